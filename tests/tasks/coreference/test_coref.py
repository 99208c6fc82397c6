import random

import numpy as np
import pytest

import lmjax
from lmjax.data.batching.inference_batches import document_batches
from lmjax.models.task_model import encode_layers
from tests.promises.interface import assert_has_pinned_keys
from tests.support import TOPICS, predict, report_of, rescore

NAMES = {"Ann": "(0)", "Sue": "(1)", "Bob": "(2)", "New York": "(3 3)"}


def write_stories(path, count, seed=0):
    """Each is longer than the encoder, and a name's mentions form its cluster."""
    rng, lines = random.Random(seed), []
    for number in range(count):
        lines.append(f"#begin document (story{number}); part 000")
        for name in rng.choices(list(NAMES), k=14):
            words = [*zip(name.split(), NAMES[name].split(), strict=True), (rng.choice(TOPICS["sea"]), "-"), (".", "-")]
            lines += [f"story{number} 0 {index} {word} {mark}" for index, (word, mark) in enumerate(words)] + [""]
        lines.append("#end document")
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture(scope="module")
def linker(train, tmp_path_factory):
    return train("coref", write_stories(tmp_path_factory.mktemp("coref") / "stories.conll", 30))


def test_clusters_are_learned_across_pieces_and_written_for_the_official_scorer(linker, tmp_path):
    assert (linker["f1"], linker["examples"]) == (100, 3)
    assert_has_pinned_keys("finetune coref", linker)
    data, output = write_stories(tmp_path / "new.conll", 2, seed=1), tmp_path / "out.conll"
    predict(linker["model"], data, output=str(output))
    assert rescore("coref", data, output)["f1"] == 100
    assert (report_of(linker) / "predictions.conll").read_text().startswith("#begin document (story")


def test_raw_text_gets_clusters_with_its_own_offsets(linker):
    text = "Ann whale.  New York storm. " + "Sue anchor. " * 12 + "New\nYork island. Ann sailor."
    answer, empty = lmjax.load(linker["model"]).predict([text, ""])
    clusters = [[text[x["start"] : x["end"]] for x in cluster] for cluster in answer["clusters"]]
    assert clusters == [["Ann"] * 2, ["New York", "New\nYork"], ["Sue"] * 12] and empty == {"clusters": []}


def test_a_document_in_pieces_gets_the_vectors_of_each_piece_alone(linker):
    model = lmjax.load(linker["model"])
    words = TOPICS["sea"] * 7
    ((window,),) = model.description.head.task.featurize(
        [model.description.head.task.parse_input(" ".join(words))], model.tokenizer, 32
    )
    inputs = next(document_batches([window.text], 32)).inputs()
    vectors = encode_layers(model.module.bind({"params": model.params}), inputs, 32, all_layers=False)[0, :, 0]
    alone = [piece.layers[-1] for piece in model.encode([" ".join(words[:30]), " ".join(words[30:])])]
    np.testing.assert_allclose(vectors[:46], np.concatenate(alone), atol=1e-5)
