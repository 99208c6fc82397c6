"""`generate` on files, with the stored tiny models."""

import pytest

import lmjax
from lmjax.inference.jax_backend import JaxBackend
from tests.support import ROOT

STORED = ROOT / "tests/promises/v1"
LONG = "The whale and the anchor. " * 20 + "The goat and the"


@pytest.fixture
def asked(monkeypatch):
    """The prompts that reach the model, which writes each in capitals."""
    prompts = []

    def write(backend, chunks, _):
        for chunk in chunks:
            given = [backend.tokenizer.decode(text.ids[text.words >= 0]) for text in chunk.texts]
            prompts.extend(given)
            yield chunk, [prompt.upper() for prompt in given]

    monkeypatch.setattr(JaxBackend, "generate", write)
    return prompts


def generate(model, path):
    return list(lmjax.run(lmjax.GenerateConfig(model=STORED / model, input=path, max_tokens=4)))


@pytest.mark.parametrize(
    ("name", "content"),
    [("prompts.txt", "one\n\ntwo\n\n\nthree\n"), ("prompts.csv", "text,n\none,1\n,\ntwo,3\n,4\n,\nthree,6\n")],
)
def test_each_line_gets_one_output_and_an_empty_one_gets_no_text(tmp_path, monkeypatch, asked, name, content):
    monkeypatch.setattr("lmjax.inference.prompt_stream._PROMPTS_PER_CHUNK", 2)
    (tmp_path / name).write_text(content)
    expected = [{"prompt": prompt, "text": prompt.upper()} for prompt in ("one", "", "two", "", "", "three")]
    assert generate("gpt", tmp_path / name) == expected and asked == ["one", "two", "three"]


@pytest.mark.parametrize(("name", "keeps", "written"), [("gpt", str.endswith, 4), ("t5", str.startswith, 0)])
def test_a_long_prompt_is_cut_to_fit_and_marked(tmp_path, caplog, asked, name, keeps, written):
    (tmp_path / "prompts.txt").write_text(f"{LONG}\nThe sea\n")
    long, short = generate(name, tmp_path / "prompts.txt")
    assert (long["prompt"], long["cut"], "cut" in short) == (LONG, True, False) and "Prompts cut" in caplog.text
    model = lmjax.load(STORED / name)
    assert keeps(LONG, asked[0])
    assert len(model.tokenizer.encode(asked)[0].ids) == model.tokenizer.max_text_tokens(
        model.config.max_length - written
    )


def test_a_causal_model_goes_on_from_a_prompt_that_is_longer_than_it_reads(tmp_path):
    (tmp_path / "prompts.txt").write_text(f"{LONG}\n" + "\n" * 300)
    first, *empty = generate("gpt", tmp_path / "prompts.txt")
    assert first["text"] and empty == [{"prompt": "", "text": ""}] * 300
