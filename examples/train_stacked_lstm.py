"""Train the stacked LSTM sentiment model with Adam, on any backend.

python examples/train_stacked_lstm.py                    # a generated task that needs word order
python examples/train_stacked_lstm.py --data aclImdb     # pos/ and neg/ folders of .txt files
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import click
import numpy as np
import reviews
from reviews import Review

from lodcheck.backends import BackendError
from lodcheck.backends.tape import Run, Tape, stacked_lstm
from lodcheck.reference import LoDTensor

Arrays = Mapping[str, np.ndarray]
Batch = tuple[LoDTensor, np.ndarray]  # word numbers, labels
COUNT = click.IntRange(min=1)


class Adam:
    """Updates the parameters in place."""

    def __init__(self, parameters: Arrays, learning_rate: float) -> None:
        self.parameters, self.learning_rate, self.steps = parameters, learning_rate, 0
        self.means = {name: np.zeros_like(array) for name, array in parameters.items()}
        self.squares = {name: np.zeros_like(array) for name, array in parameters.items()}

    def step(self, gradients: Arrays) -> None:
        self.steps += 1
        for name, parameter in self.parameters.items():
            mean, square = self.means[name], self.squares[name]
            mean += 0.1 * (gradients[name] - mean)
            square += 0.001 * (gradients[name] ** 2 - square)
            size = np.sqrt(square / (1 - 0.999**self.steps))
            parameter -= self.learning_rate * mean / (1 - 0.9**self.steps) / (size + 1e-8)


def batches(data: Sequence[Review], numbers: Mapping[str, int], size: int) -> Iterator[Batch]:
    for start in range(0, len(data), size):
        batch = data[start : start + size]
        ids = [numbers.get(word, reviews.UNKNOWN_WORD) for review in batch for word in review.words]
        lengths = [len(review.words) for review in batch]
        yield (
            LoDTensor.from_lengths(np.array(ids, np.int64), [lengths]),
            np.array([review.label for review in batch]),
        )


def one_pass(
    tape: Tape, parameters: Arrays, data: Iterator[Batch], optimizer: Adam | None = None
) -> Iterator[tuple[Run, np.ndarray]]:
    """The run and the labels of each batch. With an optimizer, it learns from them."""
    for ids, label in data:
        run = tape.run(stacked_lstm.forward, parameters, ids, label)
        if optimizer:
            optimizer.step(run.gradients())
        yield run, label


def score(results: Iterator[tuple[Run, np.ndarray]]) -> str:
    loss = correct = total = 0.0
    for run, label in results:
        _, probabilities = run.outputs
        loss += run.loss * len(label)
        correct += (probabilities.argmax(axis=1) == label).sum()
        total += len(label)
    return f"loss {loss / total:.4f}, accuracy {correct / total:6.1%}"


def read_borrowed(context: click.Context, option: click.Parameter, pairs: Sequence[str]) -> dict[str, str]:
    if wrong := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"{wrong[0]!r}; expected OPERATOR=BACKEND, such as embedding=numpy")
    return dict(pair.split("=", 1) for pair in pairs)


@click.command(context_settings={"show_default": True})
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder with pos/ and neg/, or with train/ and test/ that each have them. One review a UTF-8 "
    ".txt file of up to 1 MB. By default the reviews are generated.",
)
@click.option("--backend", default="numpy", help="A name, module or file.")
@click.option(
    "--borrow", multiple=True, metavar="OP=BACKEND", callback=read_borrowed, help="Run OP on another backend."
)
@click.option("--dtype", type=click.Choice(["float32", "float64"]), default="float32")
@click.option("--passes", type=COUNT, default=3)
@click.option("--batch-size", type=COUNT, default=32)
@click.option("--embedding-size", type=COUNT, default=32)
@click.option("--hidden-size", type=COUNT, default=32)
@click.option("--layers", type=COUNT, default=2)
@click.option("--learning-rate", type=click.FloatRange(0, 1, min_open=True), default=0.002)
@click.option("--vocabulary-size", type=click.IntRange(min=2), default=5000, help="Rarer words are unknown.")
@click.option("--max-words", type=COUNT, default=300, help="Longer reviews in --data are cut off.")
@click.option("--seed", type=click.IntRange(min=0), default=0)
def main(
    data: Path | None,
    backend: str,
    borrow: dict[str, str],
    passes: int,
    batch_size: int,
    learning_rate: float,
    vocabulary_size: int,
    max_words: int,
    seed: int,
    dtype: str,
    **sizes: int,
) -> None:
    """Train the stacked LSTM sentiment model, and show the loss and accuracy of each pass."""
    rng = np.random.default_rng(seed)
    try:
        tape = Tape(backend, borrow=borrow)
        if data:
            training, held_out = reviews.read_folder(data, max_words, rng)
        else:
            training, held_out = reviews.generate(2000, rng), reviews.generate(500, rng)
    except (BackendError, ValueError, reviews.DataError) as error:
        raise click.ClickException(str(error)) from None
    numbers = reviews.number_words(training, vocabulary_size)
    source = data or 'GENERATED, not real reviews (the opinion after "but" gives the label)'
    click.echo(f"Data: {source}")
    click.echo(f"{len(training)} reviews to train on, {len(held_out)} held out, {len(numbers)} known words")
    click.echo(f"Model: {sizes['layers']} layers in {dtype} on {tape}")

    parameters = stacked_lstm.initial_parameters(
        vocabulary_size=len(numbers) + 1, dtype=dtype, seed=seed, **sizes
    )
    optimizer = Adam(parameters, learning_rate)
    for number in range(1, passes + 1):
        start, shuffled = time.perf_counter(), [training[k] for k in rng.permutation(len(training))]
        try:
            trained = score(one_pass(tape, parameters, batches(shuffled, numbers, batch_size), optimizer))
            tested = score(one_pass(tape, parameters, batches(held_out, numbers, batch_size)))
        except NotImplementedError as error:
            raise click.ClickException(f"{error}. Here that is --borrow OP=BACKEND") from None
        except BackendError as error:
            raise click.ClickException(str(error)) from None
        click.echo(
            f"pass {number}: training {trained}; held out {tested}; {time.perf_counter() - start:.1f} s"
        )


if __name__ == "__main__":
    main()
