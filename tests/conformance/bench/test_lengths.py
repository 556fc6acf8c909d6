"""The file of `--lengths`."""

from pathlib import Path

import pytest

from lodcheck.conformance import UsageError
from lodcheck.conformance.bench.lengths import read_lengths

pytestmark = pytest.mark.usefixtures("scratch")


def read(text):
    Path("lengths").write_text(text, encoding="utf-8")
    return read_lengths("lengths")


@pytest.mark.parametrize(
    "text",
    [
        "3,100,0,1200",
        "3;100;0;1200\n",
        "[3, 100,\n 0, 1200]",
        "[   3  100\n    0 1200]",
        "[\n  3,\n  100,\n  0,\n  1200\n]",
        "3, 100, 0,\n1200",
        '"length"\r\n"3"\r\n"100"\r\n\r\n"0"\r\n"1200"',
        "length,\n3,\n100,\n,\n0,\n1200,\n",
        "# of 2 days\n3.0\n1.000000000000000000e+02\n0\n1200  # the longest",
    ],
)
def test_a_list_or_a_column(text):
    assert read(text) == (3, 100, 0, 1200)


def test_two_lengths_that_look_like_one_number():
    assert read("[1,200]") == read("1, 200") == read_lengths("1,200") == (1, 200)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("30\n1,200\n7", 2),
        ("1,200\n30", 1),
        ("30\n1,200", 2),
        ("1,200", 1),
        ('30\n"1,200"\n7', 2),
        ("30\n1 200\n7", 2),
        ("30\n1\u202f200\n7", 2),
        ("30\n1.200\n7", 2),
        ("30\n1.000\n7", 2),
        ("1,048,576\n7", 1),
        ("1,200,\n3,400,\n", 1),
        ("[\n30,\n1,200,\n7\n]", 3),
        ("30\n7,5\n7", 2),
        ("id,length\n0,30\n1,7", 2),
        ("0,30,\n1,7,\n", 1),
        ("0\t30\n1\t7\n2", 1),
        ("30\n7.5", 2),
        ("NaN\n30\n7", 1),
        ("30\n#DIV/0!\n7", 2),
    ],
)
def test_what_could_be_misread_is_refused_with_its_line(text, line):
    with pytest.raises(UsageError, match=f"lengths, line {line} has "):
        read(text)
