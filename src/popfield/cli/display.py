"""What the commands show: lines, tables, and a progress bar or plain lines in its place."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

lazy import pandas as pd
lazy from rich import progress as rich
lazy from rich.console import Console

from popfield.base.progress import Progress
from popfield.cli.options import with_flags
lazy from popfield.population import Population
lazy from popfield.population.summary import facts


def say(*lines: object, error: bool = False) -> None:
    """Print lines, without the control characters that a name in a user's file may hold."""
    stream = sys.stderr if error else sys.stdout
    for line in lines:
        text = "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in str(line))
        print(text, file=stream, flush=True)


def show(data: Population) -> Population:
    """Print what a population holds, and what was inferred in reading it."""
    say(*(f"{heading:>10}: {text}" for heading, text in facts(data).items()), *map(with_flags, data.notes))
    return data


def show_table(table: pd.DataFrame, **options: Any) -> None:
    """Print a table between blank lines, with four digits to a number."""
    say("", table.to_string(index=False, na_rep="", float_format="{:.4g}".format, **options), "")


@contextmanager
def progress_display() -> Iterator[Progress]:
    """Yield a `progress(stage, done, total)` callback that writes to standard error."""
    if not sys.stderr.isatty():
        yield _plain_lines()
        return
    columns = (
        rich.SpinnerColumn(),
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.TaskProgressColumn(),
        rich.TimeElapsedColumn(),
    )
    with rich.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        tasks: dict[str, rich.TaskID] = {}

        def update(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                while tasks:
                    bar.remove_task(tasks.popitem()[1])
                tasks[stage] = bar.add_task(stage, total=None)
            bar.update(tasks[stage], completed=done, total=total if total > 1 else None)

        yield update


def _plain_lines() -> Progress:
    """One line when a stage starts, and one for each quarter of it."""
    shown: tuple[str, int] | None = None

    def update(stage: str, done: int, total: int) -> None:
        nonlocal shown
        now = (stage, 4 * done // total if total > 1 else 0)
        if now != shown:
            say(f"{stage}: {done} of {total}" if total > 1 else stage, error=True)
        shown = now

    return update
