"""The paper's six models and the plain baselines on one split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from popfield.analysis import holdout
from popfield.analysis.significance import paired_test
from popfield.base.errors import DataError
from popfield.base.files import write_atomically
from popfield.base.parameters import changed
from popfield.base.progress import Progress, silent
from popfield.jobs.parallel import Where, forget_compiled_code, run_jobs
from popfield.population import Population
from popfield.readers.writing import write_table
from popfield.report.page import Table, render
from popfield.workflows.compare_fits import AUTOENCODERS, BASELINES, MODELS, Score, checked, evaluate
from popfield.workflows.output import RUNS, PathLike, claim_folder, clear_earlier_run, to_json

Splits = Mapping[str, tuple[Population, Population]]

REFERENCE = "ODE(z)"
HEADINGS = {
    "rmse": "RMSE",
    "cosine_dissimilarity": "cosine dissimilarity",
    "dynamical_variance": "dynamical variance",
    "relative_dynamical_variance": "the same, scale-free",
    "numbers_kept": "numbers kept",
    "p_series": "p, series",
    "p_subjects": "p, subjects",
}
HOW_TO_READ = (
    "Errors are those of reconstructing held-out series, in SDs of the training data. "
    "AE and HRNN keep numbers for every point of a series; the other models rebuild it from one code. "
    "The p-values are from paired t-tests. Trust the one over subjects: "
    "a subject's series are not independent."
)


class Fit(NamedTuple):
    """One of the models or baselines, on the split that `setting` names."""

    setting: str
    model: str
    params: Mapping[str, Any]


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    Attributes:
        table: One row per model. The p-values compare its errors with those of ODE(z).
        models: The fitted models by name.
    """

    table: pd.DataFrame
    models: dict[str, Any]


def compare(
    data: Population,
    output: PathLike | None = None,
    *,
    test: float = 0.4,
    overwrite: bool = False,
    workers: int | None = None,
    executor: Where = None,
    progress: Progress | None = None,
    **params: Any,
) -> Comparison:
    """Fit AE, HRNN, ODE(x), ODE(z), SDE(x), SDE(z), PCA and the mean curve, and score them on other subjects.

    Args:
        data: Split by subject, with the model's `seed`.
        output: A folder for `comparison.csv`, `results.json` and `report.html`.
        test: The share of subjects to score on.
        overwrite: Replace an earlier result in `output`.
        workers: Local processes; by default one per core.
        executor: A Dask client or scheduler address, or a `concurrent.futures.Executor`, to use instead.
        progress: Called with a stage, the fits done and their number.
        **params: Parameters of `PopulationModel`, given to every model alike. `recipe` is "paper" (the
            default) or "joint". `latent_dim` is also PCA's size, and by default the number of channels.
    """
    params = changed(checked(params))
    if params.get("recipe") not in ("paper", "joint"):
        raise DataError("The six models are built on an encoder, so the recipe must be paper or joint.")
    if varied := [name for name in ("dynamics", "space") if name in params]:
        raise DataError(f"compare tries every value of {varied[0]}, so leave it out.")
    train, held, left_out = holdout.screened(*holdout.split(data, test, params.get("seed", 0)))
    if np.isnan(held.values).all():
        raise DataError(f"No held-out value is left to score{left_out}. Check the subjects' units.")
    files = RUNS["compare"]
    folder = (
        None if output is None else claim_folder(output, "compare", inputs=data.files, overwrite=overwrite)
    )
    fits = [Fit("", name, params) for name in (*MODELS, *BASELINES)]
    found = score_all({"": (train, held)}, fits, workers=workers, executor=executor, progress=progress)
    scores = {fit.model: score for fit, score in zip(fits, found, strict=True)}
    tests = {
        name: paired_test(score.errors, scores[REFERENCE].errors, held.subjects)._asdict()
        for name, score in scores.items()
        if name != REFERENCE
    }
    table = pd.DataFrame(
        {"model": name} | score.row() | tests.get(name, {}) for name, score in scores.items()
    )
    table["failure"] = table.pop("failure")
    if folder is not None:
        split = describe_split(train, held, left_out)
        clear_earlier_run(folder, "compare")
        write_table(table, folder / files[0])
        content = {"parameters": params, "split": split, "models": table.to_dict("records")}
        write_atomically(folder / files[1], to_json(content))
        write_atomically(folder / files[2], _page(table, split, params))
    return Comparison(table, {name: score.model for name, score in scores.items() if score.model is not None})


def score_all(
    splits: Splits, fits: Sequence[Fit], *, workers: int | None, executor: Where, progress: Progress | None
) -> list[Score]:
    """The score of each fit. Put fits of one shape side by side: they share compiled code."""
    scores: dict[int, Score] = {}
    tell = progress or silent

    def finished(job: tuple[int, Fit], score: Score) -> None:
        scores[job[0]] = score
        tell("Fitting", len(scores), len(fits))

    tell("Fitting", 0, len(fits))
    run_jobs(_score, splits, enumerate(fits), finished, workers=workers, executor=executor)
    return [scores[number] for number in range(len(fits))]


def describe_split(train: Population, test: Population, remark: str = "") -> str:
    """The two sides in a sentence, which ends in `remark`."""
    sides = [f"{len(side):,} series of {len(set(side.subjects)):,} subjects" for side in (train, test)]
    return f"Trained on {sides[0]}, and scored on {sides[1]}{remark}."


@lru_cache(maxsize=1)
def _turn_to(model: str) -> None:
    """Runs only when this process last fitted another model."""
    forget_compiled_code()


def _score(splits: Splits, job: tuple[int, Fit]) -> Score:
    fit = job[1]
    _turn_to(fit.model)
    return evaluate(fit.model, fit.params, *splits[fit.setting])


def _page(table: pd.DataFrame, split: str, params: Mapping[str, Any]) -> str:
    coded = table[~table.model.isin(AUTOENCODERS)].nsmallest(1, "rmse").iloc[0]
    given = ", ".join(f"{name}={value}" for name, value in params.items())
    failures = [f"{row.model} failed: {row.failure}" for row in table.itertuples() if row.failure]
    shown = table.drop(columns="failure").rename(columns=HEADINGS)
    caption = f"{HOW_TO_READ} Each p-value compares the model with {REFERENCE}. Seconds include compiling."
    best = f"Of the models that rebuild a series from one code, {coded.model} has the lowest error."
    return render(
        "Models compared", [f"{split} Parameters: {given}.", best, *failures, Table(shown, caption)], []
    )
