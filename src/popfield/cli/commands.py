"""The everyday commands. Their workflows load on first use, so that --help is quick."""

import os
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from popfield.base.errors import DataError, FitError
from popfield.base.reading import READING
from popfield.cli.display import progress_display, say, show, show_table
from popfield.cli.options import Files, OutputFolder, Overwrite, Scheduler, TestShare, with_flags
lazy from popfield.datasets.simulated import neurons
lazy from popfield.engine.cache import use_disk_cache
lazy from popfield.model import PopulationModel
lazy from popfield.population import Population
lazy from popfield.readers import read as read_files
lazy from popfield.readers.decoding import pieces
lazy from popfield.workflows.apply import predict_files, rank_files
lazy from popfield.workflows.fit import fit_and_report

# The demo's two channels are its whole state, so its field can be drawn exactly, in their units.
DEMO: dict[str, Any] = {"space": "observed", "traits": 1, "steps": 800}

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model.safetensors that fit wrote.")]
OutputTable = Annotated[Path, typer.Option("--output", "-o", metavar="CSV", help="The table to write.")]


def demo(
    call: typer.Context,
    output: OutputFolder = Path("popfield-demo"),
    overwrite: Overwrite = False,
    *,
    parameters: dict[str, Any],
) -> None:
    """Fit and report on a built-in simulated population."""
    _fit(show(neurons()), output, DEMO | parameters, group="treatment", overwrite=overwrite, command=call.obj)


def inspect(files: Files, *, reading: dict[str, Any]) -> None:
    """Show how files are understood, without fitting."""
    data = read(files, reading)
    first = data.take_rows(range(min(5, len(data.row_times)))).to_frame()
    say("", first.to_string(index=False, max_cols=10, max_colwidth=24))


def fit(
    call: typer.Context,
    files: Files,
    output: OutputFolder,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="A label whose groups the report compares.")
    ] = None,
    adjust: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMNS", help="Columns to adjust the groups for, such as age, batch or plate."
        ),
    ] = None,
    reference: Annotated[
        str | None,
        typer.Option(metavar="GROUP", help="The group to set the others against. Default: every pair."),
    ] = None,
    test: TestShare = 0.25,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
    *,
    reading: dict[str, Any],
    parameters: dict[str, Any],
) -> None:
    """Fit a model, score it beside plain baselines, and write a report.

    The model is scored on held-out subjects and then continues on all of them.

    Writes model.safetensors, metrics.json, report.html and tables such as features.csv.

    Ctrl-C keeps the best model so far.
    """
    named = {name.casefold() for role in ("labels", "covariates") for name in reading.get(role, [])}
    others = [name for text in adjust or [] for name in READING["labels"].parse(text)]
    wanted = [] if group is None else [group, *others]
    if more := [name for name in dict.fromkeys(wanted) if name.casefold() not in named]:
        reading = reading | {"labels": [*reading.get("labels", []), *more]}
    data, groups = read(files, reading), {"group": group, "adjust": others, "reference": reference}
    _fit(
        data,
        output,
        parameters,
        **groups,
        test=test,
        executor=scheduler,
        overwrite=overwrite,
        command=call.obj,
    )


def predict(
    model: ModelFile,
    files: Files,
    output: OutputTable,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Also forecast each series up to this time or date.")
    ] = None,
    times: Annotated[
        str | None, typer.Option(metavar="T1,T2", help="Predict at these times or dates alone.")
    ] = None,
    level: Annotated[float, typer.Option(metavar="SHARE", help="The share that intervals cover.")] = 0.9,
    overwrite: Overwrite = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Fill gaps and forecast, with intervals.

    The files are read as the model's training files were, unless options say otherwise.
    """
    use_disk_cache()
    wanted = None if times is None else [_time(text) for text in times.split(",")]
    last = None if until is None else _time(until)
    table, notes = predict_files(
        model, files, output, until=last, times=wanted, level=level, reading=reading, overwrite=overwrite
    )
    say(*map(with_flags, notes), f"Wrote {len(table):,} predictions to {output}")


def rank(
    model: ModelFile,
    files: Files,
    output: OutputTable,
    overwrite: Overwrite = False,
    *,
    reading: dict[str, Any],
) -> None:
    """List series from the oddest down, with where each departs most.

    The files are read as the model's training files were, unless options say otherwise.
    """
    use_disk_cache()
    table, notes = rank_files(model, files, output, reading=reading, overwrite=overwrite)
    say(*map(with_flags, notes))
    show_table(table.head(10), max_colwidth=24)
    say(f"Wrote {len(table):,} series to {output}")


def read(files: list[str], reading: dict[str, Any]) -> Population:
    """Read files, and show what was understood."""
    return show(read_files(files, **reading))


def _fit(data: Population, output: Path, parameters: dict[str, Any], **options: Any) -> None:
    use_disk_cache()
    data, parameters = _with_equations(data, parameters)
    try:
        with progress_display() as progress:
            run = fit_and_report(data, output, PopulationModel(**parameters), progress=progress, **options)
    except (KeyboardInterrupt, DataError, FitError) as error:
        say(*getattr(error, "__notes__", []), error=True)
        raise
    say("", *map(with_flags, run.summary), "", f"Wrote {', '.join(run.metrics['tables'])}")
    say(f"Open {output / 'report.html'}")
    if run.model.interrupted_:
        raise typer.Exit(130)


def _with_equations(data: Population, parameters: dict[str, Any]) -> tuple[Population, dict[str, Any]]:
    """With the text of the file that --equations names, which then counts among the inputs."""
    given = parameters.get("equations") or ""
    if os.path.isfile(given):
        text = "".join(islice(pieces(Path(given), None), 1))  # One piece is far past the limit of length.
        return replace(data, files=(*data.files, given)), parameters | {"equations": text}
    if "=" not in given and {".", "/", os.sep} & set(given):
        raise DataError(f"There is no file of equations at {given}.")
    return data, parameters


def _time(text: str) -> float | str:
    """A number, or else text to be read as a date."""
    try:
        return float(text)
    except ValueError:
        return text.strip()
