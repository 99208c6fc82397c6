import pytest
import pytrec_eval

from lmjax.common.errors import UserError
from lmjax.data.formats.retrieval.trec_run import read_run, run_lines

RUN = {"q1": {"a": 0.1 + 0.2, "b": 7.0}, "#2": {"a": -1e-30}}


def test_pytrec_eval_reads_the_run_that_is_written():
    lines = list(run_lines(RUN))
    assert lines[0] == "q1 Q0 b 1 7.0 lmjax\n"
    assert pytrec_eval.parse_run(lines) == RUN


def test_ids_with_spaces_are_read_back(write):
    run = RUN | {"what goats eat": {"notes/hay and grass.txt": 1.0}}
    assert read_run(write("".join(run_lines(run)))) == run


def test_a_header_comments_and_blank_lines_are_passed_over(write):
    content = "# mine\r\nqid Q0 docid rank score tag\r\n\r\nq1\t0  a 1 2e0 x\r\n"
    assert read_run(write(content)) == {"q1": {"a": 2.0}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("q1 0 a 1\n", "line 1: 'q1 0 a 1' is not a line of a TREC run"),
        ("q1 Q0 a 1 nan x\n", "is not a line of a TREC run"),
        ("q1 Q0 a 1 2 x\nq1 Q0 a 2 1 x\n", "line 2 repeats the document 'a'"),
        ("\n", "holds no hits"),
    ],
)
def test_a_bad_run_is_refused(write, content, message):
    with pytest.raises(UserError, match=message):
        read_run(write(content))
