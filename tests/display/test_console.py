"""A user's text is shown in the terminal, and never obeyed by it."""

import logging
import sys
import unicodedata

import pytest

import lmjax
from lmjax.common.control_codes import escape_control_codes
from lmjax.display.console import log_table, show_log
from tests.support import write_rows

CODES = "\x1b[2J\x9b31m\x07\x08\u202e\u2066"
SHOWN = r"\x1b[2J\x9b31m\x07\x08\u202e\u2066"


def codes_in(text):
    """Unicode's controls, and its explicit directional formatting characters."""
    directions = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    is_code = (
        unicodedata.category(c) in ("Cc", "Zl", "Zp") or unicodedata.bidirectional(c) in directions for c in text
    )
    return {c for c, found in zip(text, is_code, strict=True) if found} - set("\n\t")


def test_all_control_codes_are_spelled_out_and_all_other_text_stays():
    everything = "".join(map(chr, range(min(sys.maxunicode, 0x11000))))
    assert not codes_in(escape_control_codes(everything))
    codes = codes_in(everything)
    rest = "".join(c for c in everything if c not in codes)
    assert escape_control_codes(rest) == rest


def test_tables_log_lines_and_warnings_show_codes_as_text(cli, capsys):
    show_log()
    log_table([CODES], [[CODES]])
    logging.getLogger("lmjax.data").info("%s", CODES)
    logging.getLogger("lmjax.data").warning(CODES)
    shown = capsys.readouterr().err
    assert shown.count(SHOWN) == 4 and not codes_in(shown)


def test_no_code_in_a_cell_a_label_or_a_files_name_reaches_the_terminal(cli, tmp_path):
    rows = [[f"{CODES} text {number} {'and more ' * 100}", f"{number % 2}{CODES}"] for number in range(40)]
    path = write_rows(tmp_path / f"{CODES}.csv", [["text", "label"], *rows])
    for flags, status in (([f"--data={path}"], 0), ([f"--data={path}", "--text=body"], 2), ([f"--data=x{CODES}"], 2)):
        found, _, shown = cli(["inspect", "--task=classify", *flags])
        assert found == status and SHOWN in shown and not codes_in(shown)


def test_errors_and_warnings_show_codes_as_text_in_a_python_program_too(caplog, capsys, monkeypatch):
    with pytest.raises(lmjax.UserError) as refusal:
        lmjax.load(f"./{CODES}")
    assert SHOWN in str(refusal.value)
    logging.getLogger("lmjax.data").warning("%s", CODES)
    assert caplog.messages == [SHOWN] and capsys.readouterr().err == ""

    monkeypatch.setattr(logging.root, "handlers", [])  # as in a program that never sets up logging
    logging.getLogger("lmjax.data").warning("%s", CODES)
    assert capsys.readouterr().err == f"{SHOWN}\n"


def test_a_table_that_is_cut_says_how_many_rows_it_leaves_out(caplog):
    with caplog.at_level(logging.INFO, "lmjax"):
        log_table(["label"], [["first"], ["second"], ["third"]], max_rows=1)
    assert "first" in caplog.text and "second" not in caplog.text and "and 2 more" in caplog.text
