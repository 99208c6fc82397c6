import pytest

from lmjax.interop.hf.model_card import was_trained_to_abstain


@pytest.mark.parametrize(
    ("name", "card", "expected"),
    [
        ("reader", "---\ndatasets:\n- rajpurkar/squad_v2\n---\n", True),
        ("models--deepset--roberta-base-squad2/snapshots/0a1b", None, True),
        ("reader", "---\ndatasets: squad\n---\nIt was not trained on squad_v2.", False),
        ("runs/squad2", None, False),
        ("reader", "---\ndatasets: [\n---\n", False),
    ],
)
def test_a_model_abstains_if_its_card_or_its_name_on_the_hub_has_squad_2(tmp_path, name, card, expected):
    folder = tmp_path / name
    folder.mkdir(parents=True)
    if card:
        (folder / "README.md").write_text(card)
    assert was_trained_to_abstain(folder) == expected
