import html
import json
import os
import re
import shutil
import subprocess
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import lmjax
from lmjax.inference.texts import tokenize_texts
from lmjax.probes.heads import attention_weights
from tests.interop.references import assert_near, torch
from tests.promises.interface import assert_has_pinned_keys
from tests.support import absent

DRIVER = """<script>
const lines = () => [...document.querySelectorAll("line")].map(
  line => ["y1", "y2", "stroke-opacity"].map(name => Number(line.getAttribute(name))));
const choose = (id, value) => {
  const select = document.getElementById(id);
  select.value = value;
  select.dispatchEvent(new Event("change"));
  return lines();
};
const texts = [...document.querySelectorAll("svg text")];
const seen = { drawings: [lines(), choose("layer", "2"), choose("head", "2")] };
texts[1].dispatchEvent(new Event("mouseenter"));
Object.assign(seen, {
  pointed: lines(), rows: texts.map(text => Number(text.getAttribute("y"))),
  tokens: texts.map(text => text.textContent),
  sentence: document.querySelector("h1").textContent, title: document.title, images: document.images.length,
});
document.body.replaceChildren(Object.assign(document.createElement("pre"), { textContent: JSON.stringify(seen) }));
</script>"""


def reference_attention(reference, ids):
    body = reference.get_encoder() if reference.config.is_encoder_decoder else reference.base_model
    return torch.cat(body(input_ids=torch.tensor([ids]), output_attentions=True).attentions).numpy()


@pytest.mark.parametrize("family", ["Albert", "GPT2", "T5"])
def test_attention_in_packed_rows_is_that_of_transformers(tiny, family):
    folder, reference = tiny(family)
    model = lmjax.load(folder)
    texts = tokenize_texts(model.tokenizer, ["w5 w6 w7", "w8 w9 w10 w11 w12"], model.config.max_length)
    found = dict(attention_weights(model, texts))
    for index, text in enumerate(texts):
        assert_near(found[index], reference_attention(reference, text.ids.tolist()))


def test_each_sentence_is_scored_by_the_head_that_is_best_on_the_others(cli, tiny, treebank, spell):
    (folder, reference), (path, trees), hits = tiny(), treebank, Counter()
    for sentence, tree in enumerate(trees[:-1]):
        ids, places = spell([word for word, _, _ in tree])
        weights = reference_attention(reference, ids)
        for layer, head in product((1, 2), repeat=2):
            own = weights[layer - 1, head - 1]
            shares = [[own[np.ix_(a, b)].sum() / len(a) if a != b else 0 for b in places] for a in places]
            chosen = np.argmax(shares, axis=1) + 1
            for word, (_, parent, name) in enumerate(tree, 1):
                hits[name, sentence, ("dependent_to_head", layer, head)] += chosen[word - 1] == parent
                hits[name, sentence, ("head_to_dependent", layer, head)] += chosen[parent - 1] == word

    _, (result,), _ = cli(f"probe heads --model={folder} --data={path}")
    assert_has_pinned_keys("probe heads", result)
    assert (result["examples"], result["arcs"], result["offset"], result["offset_accuracy"]) == (4, 10, 1, 60)
    rows = result["relations"]
    assert {name: (row["arcs"], row["offset"], round(row["offset_accuracy"])) for name, row in rows.items()} == {
        "det": (4, 1, 75),
        "obj": (3, -2, 67),
        "nsubj": (2, 1, 100),
        "amod": (1, 1, 100),
    }
    choices = list(product(("dependent_to_head", "head_to_dependent"), (1, 2), (1, 2)))

    def count(names, sentences, choice):
        return sum(hits[name, sentence, choice] for name in names for sentence in sentences)

    for name, row in rows.items():
        named = row["direction"], row["layer"], row["head"]
        assert count([name], range(3), named) == max(count([name], range(3), choice) for choice in choices)
        right = 0
        for sentence in range(3):
            others = {0, 1, 2} - {sentence}
            best = max(choices, key=lambda choice: (count([name], others, choice), count(rows, others, choice)))
            right += hits[name, sentence, best]
        assert row["accuracy"] == pytest.approx(100 * right / row["arcs"])


def test_sentences_that_are_too_long_are_counted(cli, tiny, treebank):
    _, (result,), _ = cli(f"probe heads --model={tiny()[0]} --data={treebank[0]} --max_words=4")
    assert (result["examples"], result["left_out"]) == (3, {"over_max_words": 1})


def test_in_a_browser_the_page_draws_the_chosen_head_and_keeps_markup_as_text(tiny, tmp_path):
    browser = shutil.which("chromium") or absent("chromium is not on the PATH")
    sentence = "w5 </script><script>document.title='ran'</script> <img src=x> <!-- &amp; DATA é w6"
    folder, reference = tiny()
    result = lmjax.run(lmjax.ProbeConfig(kind="heads", model=str(folder), sentence=sentence, output=str(tmp_path)))
    page = Path(result["picture"]).read_text()
    assert_has_pinned_keys("probe heads --sentence", result)
    assert not re.search(r"https?:|<link|<script[^>]* src", page)
    (tmp_path / "driven.html").write_text(page + DRIVER)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    shown = subprocess.run(
        [*command, (tmp_path / "driven.html").as_uri()], capture_output=True, timeout=120, check=True
    )
    seen = json.loads(html.unescape(re.search("<pre>(.*)</pre>", shown.stdout.decode())[1]))

    assert (seen["sentence"], seen["title"], seen["images"]) == (sentence, "Attention", 0)
    assert seen["tokens"] == 2 * result["tokens"] and "".join(result["tokens"][1:-1]) == sentence.replace(" ", "")
    expected = reference_attention(reference, lmjax.load(folder).inputs([sentence]).ids[0].tolist())
    first, second, third = seen["drawings"]
    assert first != second != third
    for lines, weights in zip(seen["drawings"], (expected[0, 0], expected[1, 0], expected[1, 1]), strict=True):
        drawn = np.zeros_like(weights)
        for start, end, opacity in lines:
            drawn[seen["rows"].index(start), seen["rows"].index(end)] = opacity
        np.testing.assert_allclose(drawn, weights, atol=0.51 / 255)
    assert seen["pointed"] == [line for line in third if line[0] == seen["rows"][1]] != []
