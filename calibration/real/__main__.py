"""Installs each pinned release in a folder of its own, and prints a row for each of its kernels."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import click

HERE = Path(__file__).parent
BESIDE = "einops==0.8.2"  # which fla-core imports


class Row(NamedTuple):
    release: str
    kernel: str  # FILE:NAME; NAME_naive and NAME_example stand beside it
    report: str = ""  # of the fault that this release has, in the library's own tracker
    example: str = "example"
    budget: int = 15


# The faulty releases and their mended ones were chosen from the reports, before any was run.
ROWS = (
    Row("fla-core==0.5.2", "fla:convolution", "#1140", budget=60),
    Row("fla-core==0.6.0", "fla:convolution", budget=60),
    Row("fla-core==0.3.2", "fla:normalised_attention", "#594"),
    Row("fla-core==0.4.0", "fla:normalised_attention"),
    Row("liger-kernel==0.4.2", "liger:token_losses", "#435", "forward_example"),
    Row("liger-kernel==0.5.0", "liger:token_losses", "", "forward_example"),
    Row("liger-kernel==0.5.8", "liger:token_losses", "#680"),
    Row("liger-kernel==0.5.9", "liger:token_losses"),
    Row("liger-kernel==0.8.0", "liger:fused_losses", "#1298"),
    Row("liger-kernel==0.8.7", "liger:fused_losses"),
    Row("liger-kernel==0.8.0", "liger:group_norm", "#1375"),
    Row("liger-kernel==0.8.7", "liger:group_norm"),
    Row("fla-core==0.6.0", "fla:delta_rule", budget=60),
    *(Row("fla-core==0.6.0", f"fla:{name}") for name in ("cumulative_sum", "l2_norm")),
    *(
        Row("liger-kernel==0.8.7", f"liger:{name}")
        for name in ("rms_norm", "layer_norm", "swiglu", "geglu", "softmax")
    ),
    Row("accelerated-scan==0.3.1", "other:scan"),
    Row("entmax==1.3", "other:sparsemax"),
    Row("", "other:attention"),  # the PyTorch that runs this
)


def installed(release: str, folder: Path) -> str:
    target = folder / release.replace("==", "-")
    if not target.exists():
        partial = target.with_name(f"{target.name}.partial")
        options = ["--quiet", "--no-deps", "--upgrade", "--only-binary", ":all:", "--target", str(partial)]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, release], check=True)
        partial.rename(target)
    return str(target.resolve())


@click.command()
@click.option("--folder", type=Path, default=Path("lodcheck-results/real-kernels"), help="For the releases.")
@click.option("--match", default="", help="Only the rows with this text.")
def main(folder: Path, match: str) -> None:
    click.echo("| Release | Kernel | Report | Verdict | Seconds | Cases | Finding |\n" + "|---" * 7 + "|")
    folder.mkdir(parents=True, exist_ok=True)
    for row in (each for each in ROWS if match in f"{each.release} {each.kernel}"):
        file, name = row.kernel.split(":")
        names = [f"{HERE}/{file}_kernels.py:{name}{end}" for end in ("", "_naive", f"_{row.example}")]
        path = [installed(each, folder) for each in (row.release, BESIDE) if each]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([*path, os.environ.get("PYTHONPATH", "")])}
        command = [
            sys.executable,
            "-m",
            "lodcheck.conformance.cli",
            "compare",
            *names,
            "--json",
            "--interpret-triton",
        ]
        started = time.monotonic()
        line = subprocess.run(
            [*command, f"--budget={row.budget}"], env=environment, stdout=subprocess.PIPE
        ).stdout
        (folder / f"{row.release}-{name}.json").write_bytes(line)
        result = json.loads(line)
        verdict = {"fail": "caught", "pass": "missed"}.get(result["status"]) if row.report else None
        finding = "; ".join(
            f"{each['phase']}, {each['symptom']}: {each['when']}" for each in result["findings"]
        )
        cases, seconds = sum(result.get("cases", {}).values()), round(time.monotonic() - started)
        cells = (
            row.release or "torch",
            name,
            row.report,
            verdict or result["status"],
            seconds,
            cases,
            finding,
        )
        click.echo(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main()
