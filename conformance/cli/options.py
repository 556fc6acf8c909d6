"""Options that several commands share."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.execution.isolation import DEFAULT_TIMEOUT

DEFAULT_RESULT_FILE = "lodcheck-results/result.json"
F = TypeVar("F", bound=Callable[..., Any])


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


define = click.option(
    "--define", multiple=True, metavar="FILE|MODULE", help="Add the operators that it defines. Repeatable."
)


def selection(checks: Iterable[str], default_dtypes: str = "") -> Callable[[F], F]:
    return together(
        define,
        click.option("--op", "ops", multiple=True, metavar="OP", help="Only this operator. Repeatable."),
        click.option(
            "--dtype",
            "dtypes",
            multiple=True,
            metavar="DTYPE",
            help=f"{', '.join(DTYPES)}. Repeatable.{default_dtypes}",
        ),
        click.option(
            "--check", "checks", multiple=True, metavar="CHECK", help=f"{', '.join(checks)}. Repeatable."
        ),
        click.option(
            "--profile",
            default="standard",
            show_default=True,
            metavar="quick|standard|deep",
            help="How many cases.",
        ),
        click.option(
            "--seed", type=int, default=0, show_default=True, help="The same seed gives the same cases."
        ),
    )


isolation = together(
    click.option(
        "--timeout",
        type=click.FloatRange(0, min_open=True),
        default=DEFAULT_TIMEOUT,
        show_default=True,
        metavar="SECONDS",
        help="For one call of the backend or of a definition; ten times this for a large case.",
    ),
    click.option("--in-process", is_flag=True, help="Run the backend in this process, for a debugger."),
)
judgement = together(
    click.option("--strict", is_flag=True, help="Exit 1 if anything selected was declined or never judged."),
    click.option(
        "--known-failures", metavar="FILE", help="Failures that match this TOML file count as known."
    ),
    click.option(
        "--write-known-failures", metavar="FILE", help="Add entries for the new findings to this TOML file."
    ),
)


def pairs(
    flag: str, name: str, metavar: str, meaning: str, example: str, fold: Callable[[str], str] = str
) -> Callable[[Any], Any]:
    """A repeatable `NAME=VALUE`, which the command gets as a dict."""

    def read(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
        split = [[fold(part.strip()) for part in each.split("=", 1)] for each in given]
        if any(len(pair) != 2 for pair in split):
            raise click.BadParameter(f"expected {metavar}, such as {example}")
        return {pair[0]: pair[1] for pair in split}

    help = f"{meaning}, such as {example}. Repeatable."
    return click.option(flag, name, multiple=True, metavar=metavar, callback=read, help=help)


conventions = pairs(
    "--convention",
    "conventions",
    "NAME=VALUE",
    "A convention that the kernel follows",
    "empty_last_state=zeros",
    str.lower,
)
