"""The command line. Each command imports its dependencies lazily, so that `--help` responds quickly."""

import io
import sys
from typing import Annotated

import typer

from common.runtime.errors import CrowdwatchError
from common.runtime.process import ProcessRole, configure_process
from crowdwatch.cli import operating, recordings, reporting, serving
from crowdwatch.cluster.interrupts import install_signal_handlers

app = typer.Typer(
    description="Alerts on standing, loitering, running, surges and crushes, from corridor cameras.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command_group in (recordings.app, serving.app, operating.app, reporting.app):
    app.add_typer(command_group)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"crowdwatch {version('crowdwatch')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    pass


def main() -> None:
    """Configure the process and run the command. An expected error is printed as one line, with exit status 1."""
    configure_process(ProcessRole.COMMAND)
    install_signal_handlers()
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # The terminal's encoding may not cover every name.
    try:
        app()
    except CrowdwatchError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        if error.filename:
            sys.exit(f"Error: {error.filename}: {error.strerror}.")
        sys.exit(f"Error: {error}.")
