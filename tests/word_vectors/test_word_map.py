from itertools import combinations

import numpy as np
from scipy.spatial.distance import pdist

from lmjax.word_vectors.word_map import Point, draw_map, map_figure, project_to_plane


def test_points_that_lie_in_a_plane_keep_their_distances():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(10, 2)) @ rng.normal(size=(2, 6))
    np.testing.assert_allclose(pdist(project_to_plane(vectors)), pdist(vectors), atol=1e-9)


def test_no_label_covers_another_even_where_words_share_a_spot():
    points = [Point(f"$word_{n}^$", np.eye(3)[n % 3], n % 3, n < 3) for n in range(30)]
    texts = map_figure(points).axes[0].texts
    assert {text.get_text() for text in texts} == {point.label for point in points}
    assert not any(a.overlaps(b) for a, b in combinations([text.get_window_extent() for text in texts], 2))


def test_letters_that_the_font_lacks_give_one_warning(tmp_path, caplog):
    draw_map(tmp_path / "map.svg", [Point("\U000f1234", np.ones(1), 0, True)])
    assert "<svg" in (tmp_path / "map.svg").read_text()
    assert len(caplog.messages) == 1 and "font" in caplog.text


def test_letters_that_the_font_lacks_are_taken_from_another_installed_font(tmp_path, caplog, monkeypatch):
    points = [Point(word, np.eye(3)[n], 0, False) for n, word in enumerate(["goat", "barn", "\u1d81"])]
    monkeypatch.setattr("lmjax.display.figures._FALLBACK_FONTS", ())
    draw_map(tmp_path / "boxes.png", points)
    monkeypatch.setattr("lmjax.display.figures._FALLBACK_FONTS", ("STIXGeneral",))  # It comes with matplotlib.
    draw_map(tmp_path / "letters.png", points)
    assert len(caplog.messages) == 1
