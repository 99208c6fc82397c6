from pathlib import Path

import pytest

import lmjax
from lmjax.data.formats.probing.lama import Fact
from lmjax.probes.cloze import answer_tokens, rank_answers
from lmjax.tokenizers.loading import load_tokenizer
from tests.interop.references import torch, transformers
from tests.promises.interface import assert_has_pinned_keys


def facts_of(*pairs):
    return [Fact(statement, answer, "", "") for statement, answer in pairs]


def test_precisions_follow_transformers_ranks_and_skips_are_counted(cli, tiny):
    folder, reference = tiny()
    order = reference(input_ids=torch.tensor([[2, 5, 4, 6, 4, 3]])).logits[0, 2].argsort(descending=True).tolist()
    ranks = {f"w{token}": rank for rank, token in enumerate(order, 1) if token > 4}
    assert min(ranks.values()) == 1
    lines = [f"w5 [MASK] w6 [MASK]\t{word}\t{'near' if rank <= 20 else 'far'}" for word, rank in ranks.items()]
    lines += ["w5 [MASK]\tw6 w7\tnear", "w5 [MASK]\tzebra\tnone", f"{'w5 ' * 600}[MASK]\tw6\tnone"]
    Path("facts.tsv").write_text("\n".join(lines))

    status, (result,), err = cli(f"probe cloze --model={folder} --data=facts.tsv")
    near, top = (sum(rank <= k for rank in ranks.values()) for k in (20, 10))
    assert status == 0 and "3 are skipped" in err
    assert_has_pinned_keys("probe cloze", result)
    assert (result["examples"], result["precision_at_1"], result["precision_at_10"]) == (35, 100 / 35, 100 * top / 35)
    assert result["skipped_because"] == {"several_tokens": 1, "unknown": 1, "unaskable": 1}
    assert {name: list(row.values()) for name, row in result["relations"].items()} == {
        "near": [100 / near, 100 * top / near, near, 1],
        "far": [0, 0, 35 - near, 0],
        "none": [None, None, 0, 2],
    }


def test_a_causal_model_is_asked_for_the_next_token(tiny):
    folder, reference = tiny("GPT2")
    model = lmjax.load(folder)
    logits = reference(input_ids=torch.tensor(model.inputs(["w5 w6"]).ids).long()).logits[0, -1]
    facts = facts_of(("w5 w6 [MASK] w7", "w9"), ("[MASK] w7", "w9"), ("w5 [MASK] [MASK]", "w9"))
    assert rank_answers(model, facts) == [int((logits >= logits[9]).sum()), "unaskable", "unaskable"]


def test_an_answer_is_spelled_with_the_space_before_its_mask(hub):
    folder = hub("FacebookAI/roberta-base")
    facts = facts_of(("He lives in [MASK].", "Paris"), ("[MASK] is big.", "Paris"), ("France ([MASK])", "Paris"))
    expected = transformers.AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids(["ĠParis", "Paris", "Paris"])
    assert answer_tokens(load_tokenizer(folder), facts) == [[token] for token in expected]


@pytest.mark.slow
@pytest.mark.outside_ci
def test_bert_completes_39_of_lamas_305_squad_facts(cli, hub, shared):
    folder = hub("google-bert/bert-base-cased", weights=True)
    _, (result,), _ = cli(f"probe cloze --model={folder} --data={shared}/lama/Squad")
    assert (result["examples"], result["precision_at_1"]) == (305, pytest.approx(100 * 39 / 305))
