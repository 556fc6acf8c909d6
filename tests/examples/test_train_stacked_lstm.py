import importlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from lodcheck.backends.tape import Tape, stacked_lstm

EXAMPLES = Path(__file__).parents[2] / "examples"
TINY = ["--passes", "1", "--hidden-size", "2", "--embedding-size", "2"]


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module("train_stacked_lstm")


def write_reviews(folder, text=b"Fine."):
    for name in ("pos", "neg"):
        (folder / name).mkdir(parents=True)
        for number in range(5):
            (folder / name / f"{number}.txt").write_bytes(text)
    return folder


def test_it_learns_the_generated_task():
    output = subprocess.check_output([sys.executable, EXAMPLES / "train_stacked_lstm.py"], text=True)
    accuracies = re.findall(r"held out loss [\d.]+, accuracy +([\d.]+)%", output)
    assert "GENERATED" in output and len(accuracies) == 3 and float(accuracies[-1]) >= 95


def test_the_generated_task_needs_word_order(example):
    reviews = example.reviews
    for words, label in reviews.generate(100, np.random.default_rng(0)):
        kinds = [
            "praise" if w in reviews.PRAISE else "complaint" if w in reviews.COMPLAINTS else w for w in words
        ]
        expected = ["complaint", "but", "praise"] if label else ["praise", "but", "complaint"]
        assert [kind for kind in kinds if kind not in reviews.FILLERS] == expected


def test_twenty_float64_losses_agree_between_backends(example):
    data = example.reviews.generate(20 * 8, np.random.default_rng(0))
    numbers = example.reviews.number_words(data, 100)

    def losses(backend):
        parameters = stacked_lstm.initial_parameters(
            vocabulary_size=len(numbers) + 1, embedding_size=32, hidden_size=32, layers=2, dtype="float64"
        )
        batches, optimizer = example.batches(data, numbers, 8), example.Adam(parameters, 0.002)
        return [run.loss for run, _ in example.one_pass(Tape(backend), parameters, batches, optimizer)]

    expected = losses("reference")
    assert len(set(expected)) == 20
    np.testing.assert_allclose(losses("numpy"), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    "text",
    [
        "Don't go.<br /><br />A dull café\n",
        "\ufeffDON\u2019T  go.\r\n\r\nA\u00a0dull cafe\u0301",
        "Don't go. A dull café, and more than the limit",
    ],
)
def test_a_review_reads_the_same_however_it_was_saved(example, tmp_path, text):
    write_reviews(tmp_path, text.encode())
    (tmp_path / "pos" / "._0.txt").write_bytes(b"\xff\x00")
    (tmp_path / "pos" / "1.txt").rename(tmp_path / "pos" / "one.TXT")
    training, held_out = example.reviews.read_folder(tmp_path, 6, np.random.default_rng(0))
    words = ["don", "t", "go", "a", "dull", "café"]
    assert len(held_out) == 2 and sorted(training + held_out) == [(words, 0)] * 5 + [(words, 1)] * 5


def test_it_trains_on_a_folder_with_its_own_split_and_empty_reviews(example, tmp_path):
    write_reviews(tmp_path / "train")
    write_reviews(tmp_path / "test", b"")
    result = CliRunner().invoke(example.main, ["--data", tmp_path, "--borrow", "fc=reference", *TINY])
    assert result.exit_code == 0 and "GENERATED" not in result.output
    assert "10 reviews to train on, 10 held out" in result.output and "{'fc': 'reference'}" in result.output


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("café".encode("cp1252"), [], "0.txt is not UTF-8 text"),
        ("fine".encode("utf-16"), [], "0.txt is not UTF-8 text"),
        (b"a" * 1_000_001, [], "0.txt is over 1,000,000 bytes"),
        (b"", ["--data", "pos"], "has no .txt files; expected pos/ and neg/"),
        (b"", ["--backend", "nmupy"], "did you mean 'numpy'?"),
        (b"", ["--backend", "math"], "has no embedding"),
        (b"", ["--borrow", "fc"], "expected OPERATOR=BACKEND"),
        (b"", ["--borrow", "fcc=numpy"], "did you mean 'fc'?"),
    ],
    ids=range(8),
)
def test_bad_input_gets_one_message(example, tmp_path, monkeypatch, content, options, message):
    monkeypatch.chdir(write_reviews(tmp_path))
    (tmp_path / "neg" / "0.txt").write_bytes(content)
    result = CliRunner().invoke(example.main, ["--data", ".", *TINY, *options])
    assert isinstance(result.exception, SystemExit) and message in result.output
