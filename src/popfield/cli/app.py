"""The `popfield` program: its commands, and how errors reach the user."""

import atexit
import gc
import io
import shlex
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from popfield.base.errors import DataError, FitError
from popfield.base.version import __version__
from popfield.cli import commands, experiments
from popfield.cli.display import say
from popfield.cli.options import shared_options, with_flags

COMMANDS: list[Callable[..., None]] = [
    commands.demo,
    commands.inspect,
    commands.fit,
    commands.predict,
    commands.rank,
    experiments.compare,
    experiments.search,
    experiments.reproduce,
]


def _version(asked: bool) -> None:
    if asked:
        say(f"popfield {__version__}")
        raise typer.Exit


def _program(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    """Fit one vector field to many recordings of a process, and forecast, rank and report with it."""


def application() -> typer.Typer:
    """The program with all its commands."""
    app = typer.Typer(
        callback=_program,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for command in COMMANDS:
        app.command()(shared_options(command))
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. What a user can cure ends in one message and a non-zero exit, with no traceback."""
    # The libraries make a million lasting objects as they load. Sweeping those costs more than a small job.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For names that the terminal cannot show.
    typed = shlex.join(["popfield", *(sys.argv[1:] if arguments is None else arguments)])
    try:
        application()(arguments, prog_name="popfield", obj=typed)
    except (DataError, FitError) as error:
        say(f"Error: {with_flags(str(error))}", error=True)
        sys.exit(1)
    except OSError as error:
        say(f"Error: {error}", error=True)
        sys.exit(1)
    except MemoryError:
        say("Error: There is not enough memory. Use fewer series, channels or times.", error=True)
        sys.exit(1)
