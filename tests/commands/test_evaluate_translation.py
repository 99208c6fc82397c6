"""`evaluate --task=translate` on files of translations, against sacrebleu's own command, and T5's languages."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import lmjax
from lmjax.inference.translation_prompts import translation_prefix
from tests.support import ROOT

SOURCES = ["A man rides a red bicycle down the road.", "", "Two dogs play in the snow, near a tree."]
REFERENCES = ["Ein Mann fährt mit einem roten Rad die Straße entlang.", "", "Zwei Hunde spielen im Schnee, am Baum."]
HYPOTHESES = ["Ein mann fährt mit einem roten Fahrrad die Straße entlang.", "", "Zwei Hunde spielen im Schnee."]


def write(**lines_by_name):
    for name, lines in lines_by_name.items():
        Path(name.replace("_", ".")).write_text("".join(f"{line}\n" for line in lines))


def test_the_scores_and_signatures_are_sacrebleus_from_lines_tables_and_generates_output(cli):
    generated = [json.dumps({"prompt": source, "text": text}) for source, text in zip(SOURCES, HYPOTHESES, strict=True)]
    table = ["en\tde", *(f"{source}\t{reference}" for source, reference in zip(SOURCES, REFERENCES, strict=True))]
    write(test_en=SOURCES, test_de=REFERENCES, hyp_de=HYPOTHESES, hyp_out=generated, test_tsv=table)
    command = [sys.executable, "-m", "sacrebleu", "test.de", "-i", "hyp.de", "-m", "bleu", "chrf", "-w", "6"]
    bleu, chrf = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    for data in ("--data=test.en --target=test.de", "--data=test.tsv --text=en --label=de"):
        for predictions in ("hyp.de", "hyp.out"):
            _, (result,), _ = cli(f"evaluate --task=translate {data} --predictions={predictions}")
            assert (result["bleu"], result["chrf"]) == pytest.approx((bleu["score"], chrf["score"]), abs=1e-5)
            assert (result["signature"], result["chrf_signature"]) == (bleu["signature"], chrf["signature"])
            assert (result["examples"], result["left_out"]) == (2, {"empty_text": 1})


@pytest.mark.parametrize("data", ["--data=test.en --target=test.de", "--data=test.csv --text=1 --label=2"])
def test_too_few_translations_are_refused_with_both_counts(cli, data):
    write(test_en="abc", test_de="ABC", test_csv=["a,A", "b,B", "c,C"], hyp_txt="AC")
    status, _, error = cli(f"evaluate --task=translate {data} --predictions=hyp.txt")
    assert status == 2 and " 2 " in error and " 3." in error


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (["text,translation", "a,A", "b,B"], "no column 'prediction'"),
        (["text,prediction", "b,B", "a,A"], "another source"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(cli, table, message):
    write(test_en="ab", test_de="AB", hyp_csv=table)
    status, _, error = cli("evaluate --data=test.en --target=test.de --predictions=hyp.csv")
    assert status == 2 and message in error


@pytest.mark.parametrize(
    ("reference", "tokenizer"), [("一个男人骑着自行车。", "zh"), ("男性が自転車に乗っている。", "char")]
)
def test_text_without_spaces_is_not_scored_as_one_word(cli, reference, tokenizer):
    write(test_en=["A man on a bicycle."], test_xx=[reference], hyp_xx=[reference[:-2]])
    _, (result,), _ = cli("evaluate --data=test.en --target=test.xx --predictions=hyp.xx")
    assert f"tok:{tokenizer}" in result["signature"] and result["bleu"] > 70


def model_ending_with(end_token):
    tokenizer = SimpleNamespace(special_tokens_map=lambda: {"sep_token": end_token})
    config = lmjax.TransformerConfig(decoder_layers=1)
    return SimpleNamespace(config=config, tokenizer=tokenizer, description=SimpleNamespace(head=None))


@pytest.mark.parametrize(
    ("given", "guessed", "prefix"),
    [
        ((), ("en", "de"), "translate English to German: "),
        (("EN", "french"), ("en", "de"), "translate English to French: "),
        ((), ("English", "pt-BR"), "translate English to Portuguese: "),
    ],
)
def test_t5_is_told_the_languages_and_another_translator_is_not(given, guessed, prefix):
    assert translation_prefix(model_ending_with("</s>"), given, guessed) == prefix
    assert translation_prefix(model_ending_with("[SEP]"), given, guessed) == ""


@pytest.mark.parametrize(("given", "message"), [((), "must be told"), (("en",), "takes the"), (("en", "xx"), "'xx'")])
def test_unknown_languages_are_refused(given, message):
    with pytest.raises(lmjax.UserError, match=message):
        translation_prefix(model_ending_with("</s>"), given, ("src", "tgt"))


def test_a_model_without_a_decoder_is_refused(cli):
    write(test_en=SOURCES, test_de=REFERENCES)
    status, _, error = cli(f"evaluate --model={ROOT}/tests/promises/v1/gpt --data=test.en --target=test.de")
    assert status == 2 and "an encoder and a decoder" in error
