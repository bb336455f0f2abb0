"""The main job: score a fit on held-out subjects, continue on everyone, and write the results."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import clone

from popfield.analysis.findings import asked, examine
from popfield.analysis.holdout import hold_out
from popfield.analysis.scoring import Evaluation, score
from popfield.base.files import atomic, write_atomically
from popfield.base.parameters import check
from popfield.base.progress import Progress, silent
from popfield.jobs.parallel import Where
from popfield.model import PopulationModel
from popfield.population import Population
from popfield.readers import write_table
from popfield.report.compose import page
from popfield.report.summary import summary
from popfield.workflows.output import PathLike, claim_file, claim_folder, clear_earlier_run, to_json

OUTPUTS = ("model.safetensors", "metrics.json", "codes.csv", "report.html")


@dataclass(frozen=True)
class Run:
    """The final model, the content of `metrics.json`, and the report's first lines."""

    model: PopulationModel
    metrics: dict[str, Any]
    summary: list[str]


def fit_and_report(
    data: Population,
    output: PathLike,
    model: PopulationModel | None = None,
    *,
    group: str | None = None,
    adjust: str | Sequence[str] | None = None,
    reference: Any = None,
    test: float = 0.25,
    overwrite: bool = False,
    executor: Where = None,
    progress: Progress | None = None,
    command: str | None = None,
) -> Run:
    """Fit, score beside the plain baselines, continue on all subjects, and write the model and its report.

    Ctrl-C during training keeps the best model so far and reports on it. If anything stops the work after
    that, the model alone is saved.

    Args:
        data: The population.
        output: The folder for model.safetensors, metrics.json, report.html and the tables.
        model: An estimator whose parameters to use; it is not changed.
        group: A label whose groups to compare.
        adjust: Labels or covariates to adjust that comparison for.
        reference: The group to set each other one against. By default, every pair.
        test: The share of subjects that neither training nor selection sees until the model has been scored.
        overwrite: Whether to replace an earlier run's files.
        executor: A Dask client or scheduler address, or a `concurrent.futures.Executor`, to train on.
        progress: Called with a stage's name, the steps done, and their total.
        command: The command line to record in the report.
    """
    model = PopulationModel() if model is None else clone(model)
    check(model.get_params())
    asked(data, group, adjust, reference)
    holdout = hold_out(data, test, model.seed, model.context, model.horizon)
    folder = claim_folder(output, "fit", inputs=data.files, overwrite=overwrite)
    tell = progress or silent
    model.fit(holdout.train, progress=progress, executor=executor)
    try:
        tell("Scoring on held-out data", 0, 1)
        evaluation = score(model, holdout)
        if not model.interrupted_:
            model = model.extend(data, progress=progress)
        tell("Writing the report", 0, 1)
        findings = examine(
            model, data, group=group, adjust=adjust, reference=reference, evaluation=evaluation
        )
        tables, html = findings.tables(), page(findings, command)
        metrics = findings.to_dict() | {"tables": list(tables)}
    except BaseException as error:
        model.save(folder / OUTPUTS[0])
        clear_earlier_run(folder, "fit", keep=OUTPUTS[:1])
        error.add_note(f"There is no report, but the model is saved as {folder / OUTPUTS[0]}")
        raise
    _write_together(folder, model, tables, metrics, html)
    return Run(model, metrics, summary(findings))


def write_report(
    model: PopulationModel,
    data: Population,
    path: PathLike,
    *,
    group: str | None = None,
    adjust: str | Sequence[str] | None = None,
    reference: Any = None,
    evaluation: Evaluation | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the report on a fitted model and a population as one HTML file.

    Args:
        model: A fitted model.
        data: The series to show, rank and compare.
        path: The file to write.
        group: A label whose groups to compare.
        adjust: Labels or covariates to adjust that comparison for.
        reference: The group to set each other one against. By default, every pair.
        evaluation: Scores from `evaluate`. Without them the report cannot say how well the model predicts.
        overwrite: Whether to replace an earlier file.
    """
    target = claim_file(path, inputs=data.files, overwrite=overwrite)
    found = examine(model, data, group=group, adjust=adjust, reference=reference, evaluation=evaluation)
    write_atomically(target, page(found))
    return target


def _write_together(
    folder: Path, model: PopulationModel, tables: dict[str, pd.DataFrame], metrics: dict[str, Any], html: str
) -> None:
    """No earlier file is replaced until all the new ones are whole."""
    with ExitStack() as stack:
        drafts = {name: stack.enter_context(atomic(folder / name)) for name in {*OUTPUTS, *tables}}
        model.save(drafts["model.safetensors"])
        write_atomically(drafts["metrics.json"], to_json(metrics))
        for name, table in tables.items():
            write_table(table, drafts[name])
        write_atomically(drafts["report.html"], html)
        clear_earlier_run(folder, "fit", keep=drafts)
