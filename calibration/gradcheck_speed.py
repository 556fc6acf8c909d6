"""Times `numeric_gradient` beside element-wise `torch.autograd.gradcheck`, on the same LSTM. Needs PyTorch."""

import time

import click
import torch

from lodcheck.backends import load
from lodcheck.conformance import assert_conforms, make_case

LENGTHS = [20, 30, 25, 25]


@click.command(help=__doc__)
@click.option("--width", default=32, show_default=True, type=click.IntRange(1))
def main(width: int) -> None:
    torch.set_num_threads(1)
    case = make_case("lstm", "float64", LENGTHS, width=width, has_bias=True, upstream="hidden")
    layer = torch.nn.LSTM(width, width, dtype=torch.float64)
    names = [name for name, _ in layer.named_parameters()]
    sequences = [torch.randn(length, width, dtype=torch.float64) for length in LENGTHS]
    packed = torch.nn.utils.rnn.pack_sequence(sequences, enforce_sorted=False)

    def hidden(rows: torch.Tensor, *parameters: torch.Tensor) -> torch.Tensor:
        arguments = (packed._replace(data=rows),)
        return torch.func.functional_call(layer, dict(zip(names, parameters, strict=True)), arguments)[0].data

    seconds = {}
    for name in ("numpy", "torch"):
        backend = load(name)
        # Only the second call counts: the first imports parts of autograd, for gradcheck too.
        for _ in range(2):
            started = time.perf_counter()
            assert_conforms(backend, "lstm", **case.arguments, grads=case.grads, checks="numeric_gradient")
            seconds[name] = time.perf_counter() - started

    # Unprojected rows give gradcheck fewer elements to vary than the case has, which is in its favour.
    inputs = (packed.data.clone().requires_grad_(), *layer.parameters())
    started = time.perf_counter()
    torch.autograd.gradcheck(hidden, inputs)
    peer = time.perf_counter() - started
    click.echo(f"gradcheck on {sum(each.numel() for each in inputs):,} elements: {peer:.1f} s")
    for name, own in seconds.items():
        elements = case.first.data.size + case.inputs["weight"].size + case.inputs["bias"].size
        click.echo(
            f"numeric_gradient on {name}, {elements:,} elements: {own:.3f} s, {peer / own:,.0f} times as fast"
        )


if __name__ == "__main__":
    main()
