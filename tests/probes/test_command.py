import re
from pathlib import Path

import pytest

from tests.support import files_of


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--model={bert}", "Name the probe.*cloze, grammar, syntax, heads, layers"),
        ("logic --model={bert}", "one of cloze, grammar, syntax, heads, layers.*'logic'"),
        ("cloze --model={bert}", "--data is missing"),
        ("cloze --model={bert} --sentence=w5", "--sentence has no meaning for `probe cloze`"),
        ("cloze --model={bert} --data=facts.tsv --output=mine.png", "mine.png exists.*--overwrite"),
        ("cloze --model={bert} --data=facts.tsv --output=mine.png/x.png", "mine.png is a file"),
        ("cloze --model={bert} --data=facts.tsv", "Every fact.*1 since the answer is not in the vocabulary"),
        ("cloze --model=vectors.txt --data=facts.tsv", "no masked-LM head"),
        ("syntax --model={bert}", "either --data or --sentence"),
        ("syntax --model={bert} --data=facts.tsv", "facts.tsv is not CoNLL-U"),
        ("syntax --model={bert} --data={trees} --sample=0", "--sample must be positive"),
        ("syntax --model={bert} --sentence=w5 --layer=0", "--layer=0 is outside the layers 1 to 2"),
        ("syntax --model={gpt} --sentence=w5", "sees both sides"),
        ("heads --model={bert} --sentence=", "--sentence has no words"),
        ("heads --model={bert} --sentence=w5 --output=page.png", "end in .html"),
        ("heads --model={bert} --sentence=" + "w5," * 70, "more than 128 tokens"),
        ("heads --model={bert} --data={trees} --max_words=1", "no arc to score"),
    ],
)
def test_a_mistake_names_its_cause_and_changes_nothing(cli, tiny, treebank, tmp_path, line, message):
    Path("mine.png").write_text("mine")
    Path("facts.tsv").write_text("w5 [MASK]\tzebra\n")
    Path("vectors.txt").write_text("zebra 1 0\ngoat 0 1\n")
    before = files_of(tmp_path)
    status, printed, err = cli("probe " + line.format(bert=tiny()[0], gpt=tiny("GPT2")[0], trees=treebank[0]))
    assert (status, printed) == (2, []) and re.search(f"error: .*{message}", err)
    assert files_of(tmp_path) == before


def test_a_picture_takes_a_free_name_and_replaces_a_file_only_when_asked(cli, tiny):
    Path("facts.tsv").write_text("w5 [MASK]\tw6\t$a_^b$\n")
    taken = Path("runs/probe-cloze/cloze.png")
    taken.parent.mkdir(parents=True)
    taken.write_text("mine")
    line = f"probe --model={tiny()[0]} cloze --data=facts.tsv"
    assert cli(line)[1][0]["picture"] == "runs/probe-cloze/cloze-2.png" and taken.read_text() == "mine"
    assert cli(f"{line} --output={taken} --overwrite")[0] == 0 and taken.read_bytes().startswith(b"\x89PNG")
