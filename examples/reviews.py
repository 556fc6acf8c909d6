"""Labelled reviews for train_stacked_lstm.py: read from text files, or generated."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

CLASSES = ("neg", "pos")
MAX_FILE_BYTES = 1_000_000
UNKNOWN_WORD = 0

COMPLAINTS = ("dull", "clumsy", "slow", "shallow", "silly", "tiresome")
PRAISE = ("moving", "clever", "gripping", "warm", "funny", "beautiful")
FILLERS = ("the", "film", "plot", "cast", "score", "was", "is", "rather", "often", "quite", "and", "overall")


class Review(NamedTuple):
    words: list[str]
    label: int  # an index into CLASSES


class DataError(Exception):
    """The folder cannot be used. The message says why."""


def generate(count: int, rng: np.random.Generator) -> list[Review]:
    """Made-up reviews in which the word after "but" decides: "dull but funny" is positive.

    Each has one complaint and one word of praise, so counting words tells nothing about the label.
    """
    reviews = []
    for label in rng.permutation(count) % 2:
        opinions = (rng.choice(COMPLAINTS), rng.choice(PRAISE))
        words = list(rng.choice(FILLERS, rng.integers(0, 6)))
        for word in (opinions[1 - label], "but", opinions[label]):
            words += [word, *rng.choice(FILLERS, rng.integers(0, 6))]
        reviews.append(Review([str(word) for word in words], int(label)))
    return reviews


def read_folder(folder: Path, max_words: int, rng: np.random.Generator) -> tuple[list[Review], list[Review]]:
    """Training and held-out reviews: `train/` and `test/` if the folder has both, else a random fifth."""
    if (folder / "train").is_dir() and (folder / "test").is_dir():
        return _read_classes(folder / "train", max_words), _read_classes(folder / "test", max_words)
    reviews = _read_classes(folder, max_words)
    shuffled, held_out = [reviews[k] for k in rng.permutation(len(reviews))], max(len(reviews) // 5, 1)
    return shuffled[held_out:], shuffled[:held_out]


def number_words(reviews: Sequence[Review], size: int) -> dict[str, int]:
    """The numbers of the commonest words. With UNKNOWN_WORD they make a vocabulary of at most `size`."""
    counts = Counter(word for review in reviews for word in review.words)
    return {word: number for number, (word, _) in enumerate(counts.most_common(size - 1), start=1)}


def _read_classes(folder: Path, max_words: int) -> list[Review]:
    reviews = []
    for label, name in enumerate(CLASSES):
        # Names with a leading dot are not reviews: macOS puts a ._0.txt beside 0.txt in archives.
        paths = sorted((folder / name).glob("[!.]*.[tT][xX][tT]"))
        if not paths:
            raise DataError(f"{folder / name} has no .txt files; expected pos/ and neg/, one review a file")
        reviews += [Review(_read_words(path)[:max_words], label) for path in paths]
    return reviews


def _read_words(path: Path) -> list[str]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise DataError(f"{path} is over {MAX_FILE_BYTES:,} bytes; expected one review a file")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}") from None
    text = unicodedata.normalize("NFKC", text).casefold()
    return re.findall(r"\w+", re.sub(r"<br\s*/?>", " ", text))  # IMDB's files mark paragraphs in HTML
