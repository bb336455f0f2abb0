"""The commands that fit many models."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from popfield.cli.commands import read
from popfield.cli.display import progress_display, say, show_table
from popfield.cli.options import Files, OutputFolder, Overwrite, Scheduler, TestShare
lazy from popfield.engine.cache import use_disk_cache
lazy from popfield.paper import reproduce as reproduce_experiment
lazy from popfield.workflows.compare import compare as compare_models
lazy from popfield.workflows.search import search as search_parameters

Workers = Annotated[int | None, typer.Option(metavar="N", help="Local processes. Default: one per core.")]


def compare(
    files: Files,
    output: OutputFolder,
    test: TestShare = 0.4,
    workers: Workers = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
    *,
    reading: dict[str, Any],
    parameters: dict[str, Any],
) -> None:
    """Score the paper's six models beside PCA and the mean curve, on one split.

    The recipe is paper, or joint if asked for. Writes comparison.csv, results.json and report.html.
    """
    data = read(files, reading)
    with progress_display() as progress:
        result = compare_models(
            data, output, test=test, overwrite=overwrite,
            workers=workers, executor=scheduler, progress=progress, **parameters,
        )  # fmt: skip
    show_table(
        result.table[["model", "rmse", "cosine_dissimilarity", "numbers_kept", "seconds", "p_subjects"]]
    )
    say(f"Open {output / 'report.html'}")


def search(
    files: Files,
    output: OutputFolder,
    trials: Annotated[int, typer.Option(metavar="N", help="Sets of hyperparameters to try.")] = 200,
    folds: Annotated[int, typer.Option(metavar="N", help="Folds of whole subjects.")] = 5,
    sampler: Annotated[Literal["random", "tpe"], typer.Option(help="How trials are drawn.")] = "random",
    workers: Workers = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
    *,
    reading: dict[str, Any],
    parameters: dict[str, Any],
) -> None:
    """Search hyperparameters by cross-validation, and fit the winner.

    Model options that you give are held fixed; the recipe is paper unless given.

    Writes search.json, trials.csv and model.safetensors. The same command resumes a stopped search.
    """
    data = read(files, reading)
    use_disk_cache()
    with progress_display() as progress:
        result = search_parameters(
            data, output, trials=trials, folds=folds, sampler=sampler, overwrite=overwrite,
            workers=workers, executor=scheduler, progress=progress, **parameters,
        )  # fmt: skip
    show_table(result.trials.head(3).drop(columns="failure").astype(object).T.reset_index(), header=False)
    say(*result.notes, f"Wrote the winner to {output / 'model.safetensors'}")


def reproduce(
    experiment: Annotated[Literal["synthetic", "ecg", "fmri"], typer.Argument(help="Which experiment.")],
    output: OutputFolder,
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="ecg: WFDB records, by default MIT-BIH, downloaded. fmri: one 4-D NIfTI file per subject.",
        ),
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="One seed, less training, fewer settings.")] = False,
    search: Annotated[bool, typer.Option("--search", help="Run the paper's search first.")] = False,
    joint_steps: Annotated[
        int | None, typer.Option(metavar="N", help="Training steps under the joint recipe. Default: 1000.")
    ] = None,
    radius: Annotated[int, typer.Option(metavar="VOXELS", help="fmri: the radius of the spiral.")] = 4,
    workers: Workers = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Run one of the paper's experiments, and judge its claims.

    Writes results.json and report.html.
    """
    use_disk_cache()
    with progress_display() as progress:
        result = reproduce_experiment(
            experiment, output, data=data, quick=quick, search=search, joint_steps=joint_steps, radius=radius,
            overwrite=overwrite, workers=workers, executor=scheduler, progress=progress,
        )  # fmt: skip
    say(*result.notes)
    show_table(result.claims[["claim", "setting", "recipe", "ratio", "verdict"]])
    say(f"Open {output / 'report.html'}")
