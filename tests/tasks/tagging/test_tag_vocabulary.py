import json
from dataclasses import replace

import pytest

from lmjax.tasks.catalog import task_from_json, task_to_json
from lmjax.tasks.tagging.tag import Tag
from tests.tasks.tagging.helpers import ENTITIES, NER, best_answers, read


@pytest.mark.parametrize("name", ["clean", "bare", "bmes", "suffix", "underscore", "type_with_space"])
def test_predictions_are_spelled_as_the_file_is_or_as_the_training_file_was(cases, tokenizer, name):
    passages = read(cases / "tags" / f"{name}.conll")
    task = task_from_json(json.loads(json.dumps(task_to_json(NER.fit(passages)))))
    answers = best_answers(task, passages, tokenizer)
    true = [tag for passage in passages for tag in passage.tags]

    def last_column(task, examples):
        lines = "".join(task.format_predictions(zip(examples, answers, strict=True))).splitlines()
        return [line.split("\t")[-1] for line in lines if line]

    assert last_column(task, [task.parse_input(passage.words.text) for passage in passages]) == true
    other = replace(task, spelling=("O", "{}.B", "{}.I", "{}.I", "{}.B") if name != "bare" else task.spelling)
    assert last_column(other, passages) == true
    assert last_column(other, read(cases / "tags" / f"{name}.conll", labelled=False)) == true


@pytest.mark.parametrize(
    "labels",
    ["O PER-B PER-I LOC-B LOC-I", "o b_PER i_PER b_LOC i_LOC", "O PER LOC", "O B-PER M-PER E-PER B-LOC E-LOC S-LOC"],
)
def test_an_imported_head_may_spell_its_labels_in_any_way(cases, tokenizer, labels):
    head = Tag("tag", labels=tuple(labels.split()), constrained=False)
    passages = read(cases / "tags" / "clean.conll", head)
    answers = best_answers(head, passages, tokenizer)
    assert [[(x["text"], x["label"]) for x in answer["entities"]] for answer in answers] == ENTITIES
    assert head.with_head_of(head).labels == head.labels


def test_fine_tuning_keeps_an_imported_head_whose_labels_are_spelled_otherwise(cases):
    head = Tag("tag", labels=("PER-B", "PER-I", "O", "LOC-B", "LOC-I"), constrained=False)
    task = NER.fit(read(cases / "tags" / "clean.conll")).with_head_of(head)
    assert task.labels == ("B-PER", "I-PER", "O", "B-LOC", "I-LOC")
