"""The `lodcheck` command."""

from importlib import import_module
from typing import Any

import click

from lodcheck.backends import BackendError
from lodcheck.conformance.cli import process
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.operators.supervision import DEFAULT_TIMEOUT, definitions_within
from lodcheck.reports.model.files import FileError
from lodcheck.reports.render.terminal import printable

# Each is defined by the module of its name, which is imported only when it is used.
_COMMANDS = ("run", "compare", "replay", "report", "backends", "bench", "export", "verify")


class _Refusal(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with definitions_within(DEFAULT_TIMEOUT):  # until a command sets its own
                return super().invoke(ctx)
        except (UsageError, BackendError, FileError, ChildProcessError) as error:
            raise _Refusal(printable(str(error))) from None
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="lodcheck")
def lodcheck() -> None:
    """Check ragged-sequence kernels against the reference.

    Exit status: 0 conforms; 1 does not; 2 wrong usage, bad file or backend unavailable; 3 nothing was checked,
    or nothing of what was asked for by name.
    """


def main() -> None:
    process.stop_on_signals()
    with process.forgiving_streams():
        lodcheck(prog_name="lodcheck")
