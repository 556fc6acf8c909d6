"""The `lodcheck bench` command."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import fields, replace
from itertools import product
from pathlib import Path
from typing import Any, get_args

import click
from click.core import ParameterSource

from lodcheck.backends.errors import did_you_mean
from lodcheck.conformance.bench.built_in import DEFAULT_WORKLOADS, MODEL, WORKLOADS, BuiltInWorkload
from lodcheck.conformance.bench.choosing import (
    Wishes,
    allowed_sizes,
    defined_workloads,
    read_wishes,
    width_of,
)
from lodcheck.conformance.bench.lengths import log_normal_lengths, read_lengths
from lodcheck.conformance.bench.process import Processes
from lodcheck.conformance.bench.session import Contender, Settings, compare_on, meet
from lodcheck.conformance.bench.sources import loaded_files
from lodcheck.conformance.bench.workload import PHASES, PREFILL, Workload, in_phase
from lodcheck.conformance.cases.choices import checked_choice
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.cli.options import define
from lodcheck.conformance.cli.outputs import Outputs
from lodcheck.conformance.errors import UsageError, chosen
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.operators.registry import Registry, load_registry
from lodcheck.conformance.running import machine
from lodcheck.reference import SIGNATURES
from lodcheck.reports.model.benchmark import Benchmark, Mode, write_benchmark
from lodcheck.reports.model.files import check_writable
from lodcheck.reports.render.benchmark import comparison_table

MODEL_SIZES = ("vocabulary_size", "embedding_size", "hidden_size", "layers")
_Decorator = Callable[[Callable[..., None]], Callable[..., None]]


class _Count(click.ParamType):  # type: ignore[type-arg]  # not generic in older versions of click
    """An `IntRange` that keeps its bounds out of the help text."""

    name = "integer"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return click.IntRange(1, 10**6).convert(value, param, ctx)


def _size(*names: str, default: Any, help: str, **more: Any) -> _Decorator:
    return click.option(
        *names, type=_Count(), metavar="N", default=default, show_default=True, help=help, **more
    )


@click.command(short_help="Time backends side by side, after checking their results.")
@click.argument("backends", metavar="BACKEND...", nargs=-1, required=True)
@define
@click.option(
    "--op",
    "ops",
    multiple=True,
    metavar="NAME",
    help=f"An operator, or one of the workloads {', '.join(WORKLOADS)}.",
)
@click.option(
    "--set",
    "wishes",
    multiple=True,
    metavar="NAME=VALUE",
    help="A size, attribute or optional input of an operator, or page_size.",
)
@click.option("--dtype", "dtypes", multiple=True, default=["float32"], show_default=True, metavar="DTYPE")
@click.option("--mode", "modes", multiple=True, type=click.Choice(get_args(Mode)), help="[default: both]")
@click.option(
    "--phase",
    "phases",
    multiple=True,
    type=click.Choice(PHASES),
    help="Whole sequences, or one new row of each.",
)
@_size("--width", "widths", default=[32, 128, 512], multiple=True, help="D of the operators.")
@_size("--sequences", "--batch-size", "sequences", default=32, help="Sequences in the batch.")
@_size("--median-length", default=180, help="Of their log-normal lengths.")
@click.option("--lengths", metavar="LIST|FILE", help="Your own lengths instead: 12,0,7 or a file of them.")
@_size("--vocabulary-size", default=5000, help=f"Of {MODEL}.")
@_size("--embedding-size", default=128, help=f"Of {MODEL}.")
@_size("--hidden-size", default=128, help=f"Of {MODEL}.")
@_size("--layers", default=3, help=f"Of {MODEL}.")
@click.option(
    "--borrow", multiple=True, metavar="OP=BACKEND", help=f"Take an operator of {MODEL} from there."
)
@click.option(
    "--form", "forms", multiple=True, metavar="NAME", help="Of a backend that has it, only this form."
)
@click.option("--baseline", metavar="BACKEND[/FORM]", help="What ratios are taken to.  [default: the first]")
@click.option("--threads", type=_Count(), metavar="N", help="For each backend.  [default: all cores]")
@_size("--repeats", default=9, help="Samples of each time.")
@click.option(
    "--max-seconds",
    type=_Count(),
    metavar="S",
    default=15,
    show_default=True,
    help="Stop sampling a backend whose samples add up to this.",
)
@click.option(
    "--timeout", type=_Count(), metavar="S", default=300, show_default=True, help="For a warm-up or a sample."
)
@click.option(
    "--check",
    type=click.Choice(["sample", "all", "none"]),
    default="sample",
    show_default=True,
    help="Which sequences of a large workload to compare with the reference.",
)
@click.option("--queue-calls", is_flag=True, help="Wait for the device once a sample, not after each call.")
@click.option(
    "--reuse-processes", is_flag=True, help="For all workloads: quicker, but no memory is measured."
)
@click.option("--seed", type=click.IntRange(min=0), metavar="N", default=0, show_default=True)
@click.option("--json", "json_path", metavar="FILE", help="Write the benchmark file, for `lodcheck report`.")
@click.option(
    "--cprofile", type=Path, metavar="FOLDER", help="Profile one more call of each, to .prof files."
)
@click.option("--cuda-profile", is_flag=True, help="Run one more call of each in a CUDA profiler range.")
def bench(**options: Any) -> None:
    """Time BACKENDs on ragged workloads, in turns, each in a process of its own.

    With --define and no --op, the defined operators are the workloads. The built-in recurrent ones are timed as
    layers, with the input projection. Options that name one thing may be repeated.
    Exit status: 0 all is well; 1 a result is wrong, or a backend crashed or hung; 2 wrong usage;
    3 a backend had nothing timed.
    """
    settings = _settings(options)
    with closing(Processes(settings.threads, settings.timeout, settings.reuse_processes)) as processes:
        raise SystemExit(_run(options, settings, processes).exit_status)


def _run(options: dict[str, Any], settings: Settings, processes: Processes) -> Benchmark:
    specs = list(dict.fromkeys(options["backends"]))
    registry = load_registry(options["define"])
    workloads = list(_workloads(options, registry))
    if options["json_path"] is not None:
        check_writable(options["json_path"])
    contenders = meet(specs, processes, {workload.op for workload in workloads})
    lenders = meet(sorted(set(settings.borrow.values())), processes)
    processes.release()
    _protect_inputs(options, contenders + lenders)
    _keep_forms(contenders, options["forms"])
    if not options["ops"]:
        offered = [w for w in workloads if any(c.forms or w.op in c.ops for c in contenders)]
        workloads = offered or workloads[:1]
    modes = dict.fromkeys(options["modes"] or get_args(Mode))
    plan = [
        (w, mode)
        for w, mode in product(workloads, modes)
        if mode == "forward" or (w.differentiable and not w.context)
    ]
    if not plan and workloads[0].context:
        raise UsageError("decoding has no backward pass to time")
    if not plan:
        raise UsageError(f"{workloads[0].op} returns only integers, so it has no backward pass to time")
    benchmark = Benchmark(
        created=machine.now(),
        complete=False,
        seed=options["seed"],
        baseline=_baseline(options["baseline"] or specs[0], contenders),
        machine=machine.versions("lodcheck") | machine.hardware() | {"threads": str(settings.threads)},
        backends={contender.spec: contender.info for contender in contenders},
        comparisons=[],
    )

    def save() -> None:
        if options["json_path"] is not None:
            write_benchmark(benchmark, options["json_path"])

    if settings.cprofile:
        settings.cprofile.mkdir(parents=True, exist_ok=True)
    try:
        for workload, mode in plan:
            operator = registry[workload.op]
            benchmark.comparisons.append(
                compare_on(workload, operator, mode, contenders, settings, processes)
            )
            click.echo(comparison_table(benchmark.comparisons[-1], benchmark.baseline) + "\n")
            save()  # so that a run that is killed still leaves its results
        benchmark.complete = True
    except KeyboardInterrupt:
        click.echo("Interrupted: the remaining workloads were not timed.", err=True)
    save()
    return benchmark


def _protect_inputs(options: dict[str, Any], backends: list[Contender]) -> None:
    reads = {*loaded_files(), *(file for backend in backends for file in backend.files)}
    if options["lengths"] and os.path.exists(options["lengths"]):
        reads.add(options["lengths"])
    profiles = map(str, options["cprofile"].glob("*.prof")) if options["cprofile"] else ()
    Outputs().check(writes=[options["json_path"], *profiles], reads=list(reads))


def _workloads(options: dict[str, Any], registry: Registry) -> Iterator[Workload]:
    defined = {name: operator for name, operator in registry.items() if name not in WORKLOADS}
    names = _names(options["ops"] or registry.defined or DEFAULT_WORKLOADS, [*WORKLOADS, *defined])
    wishes = read_wishes(options["wishes"], [defined[name] for name in names if name in defined])
    if MODEL not in names:
        _refuse_given((*MODEL_SIZES, "borrow"), f"applies only to --op {MODEL}")
    if names == [MODEL]:
        _refuse_given(["widths"], f"does not apply to {MODEL}; use --hidden-size")
    elif not any(name != MODEL and (name not in defined or width_of(defined[name])) for name in names):
        _refuse_given(["widths"], f"does not apply to {' or '.join(names)}")
    if options["lengths"] is None:
        lengths = log_normal_lengths(options["sequences"], options["median_length"], options["seed"])
    else:
        _refuse_given(["sequences", "median_length"], "does not go with --lengths")
        lengths = read_lengths(options["lengths"])
    for name, dtype in product(names, chosen("dtype", options["dtypes"], DTYPES)):
        has_real_sizes = name in defined and defined[name].real_choices is not None
        for phase in dict.fromkeys(options["phases"] or (PHASES if has_real_sizes else [PREFILL])):
            if name in defined:
                wished = _with_widths(defined[name], wishes[name], options["widths"])
                yield from defined_workloads(defined[name], wished, dtype, lengths, options["seed"], phase)
                continue
            widths = [{"width": width} for width in dict.fromkeys(options["widths"])]
            own, context = in_phase(lengths, phase)
            for sizes in [{size: options[size] for size in MODEL_SIZES}] if name == MODEL else widths:
                yield BuiltInWorkload(name, dtype, own, sizes, options["seed"], context=context)


def _names(given: Sequence[str], known: Sequence[str]) -> list[str]:
    try:
        return chosen("workload", given, dict.fromkeys(known))
    except UsageError as error:
        end = "" if str(error).endswith("?") else "."
        raise UsageError(f"{error}{end} For an operator of your own, give --define FILE") from None


def _with_widths(operator: Operator, wishes: Wishes, widths: Sequence[int]) -> Wishes:
    if (size := width_of(operator)) is None:
        return wishes
    if size in wishes:
        _refuse_given(["widths"], f"does not go with --set {size}: both choose {size} of {operator.name}")
        return wishes
    if _is_given("widths"):
        return {size: [checked_choice(operator, size, width) for width in widths], **wishes}
    return wishes if operator.real_choices else {size: allowed_sizes(operator, size, widths), **wishes}


def _is_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


def _refuse_given(names: Sequence[str], why: str) -> None:
    for option in click.get_current_context().command.params:
        if option.name in names and _is_given(option.name):
            raise UsageError(f"{option.opts[0]} {why}")


def _settings(options: dict[str, Any]) -> Settings:
    borrow = {}
    for item in options["borrow"]:
        op, _, lender = item.partition("=")
        if not lender:
            raise UsageError(f"--borrow is {item!r}; expected OP=BACKEND")
        borrow[chosen("operator", op, SIGNATURES)[0]] = lender
    if options["cprofile"]:
        check_writable(options["cprofile"] / "bench.prof")
    given = {each.name: options[each.name] for each in fields(Settings)}
    return replace(Settings(**given), threads=options["threads"] or machine.cores(), borrow=borrow)


def _keep_forms(contenders: list[Contender], wanted: Sequence[str]) -> None:
    known = list(dict.fromkeys(form for contender in contenders for form in contender.forms))
    for form in wanted:
        if form not in known:
            raise UsageError(
                f"unknown form {form!r}; {did_you_mean(form, known) if known else 'these backends have none'}"
            )
    for contender in contenders:
        contender.forms = [form for form in contender.forms if form in wanted] or contender.forms


def _baseline(name: str, contenders: list[Contender]) -> str:
    labels = [label for c in contenders for label in (c.spec, *(f"{c.spec}/{form}" for form in c.forms))]
    if name not in labels:
        raise UsageError(f"the baseline {name!r} is not among those timed; {did_you_mean(name, labels)}")
    return name
