"""The cross-validated hyperparameter search of the paper's appendix B.4."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import optuna
import pandas as pd

from popfield.analysis import metrics
from popfield.analysis.holdout import NO_SUBJECT_LEFT, spared
from popfield.base.errors import DataError, FitError
from popfield.base.parameters import ACTIVATIONS, changed, refuse_idle
from popfield.base.progress import Progress, silent
from popfield.jobs.parallel import Where, forget_compiled_code, run_jobs
from popfield.model import PopulationModel
from popfield.model.base import idle_parameters
from popfield.population import Population
from popfield.population.scaling import tamed
from popfield.readers.writing import write_table
from popfield.workflows.compare_fits import (
    checked,
    fitted,
    reconstructed,
    standardised,
)
from popfield.workflows.output import RUNS, PathLike, claim_folder, clear_earlier_run
from popfield.workflows.search_record import Record, Trial, fingerprint

_PENALTIES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 0.0)
_SEVEN = tuple(name for name in ACTIVATIONS if name != "tanh")
SPACE: dict[str, tuple[Any, ...]] = {
    "learning_rate": (1e-1, 1e-2, 1e-3, 1e-4, 1e-5),
    "batch_size": (16, 32, 64, 128),
    "decoder_activation": _SEVEN,
    "field_activation": _SEVEN,
    "encoder_l1": _PENALTIES,
    "decoder_l1": _PENALTIES,
    "field_l1": _PENALTIES,
    "decoder_width": (10, 20, 30),
    "field_width": (10, 20, 30),
    "decoder_depth": (1, 2, 3),
    "field_depth": (1, 2, 3),
    "augment": (0, 1, 2, 3, 4, 8, 16),
    "complexity_upper": (0.2, 0.5, 1.0, 1.5, 2.0),
}
SAMPLERS = {"random": optuna.samplers.RandomSampler, "tpe": optuna.samplers.TPESampler}
_RECORD, _TABLE, _MODEL = RUNS["search"]


@dataclass(frozen=True)
class SearchResult:
    """The result of `search`.

    Attributes:
        model: The winner, fitted again on all the data.
        params: Its parameters, both those that were searched and those that were given.
        trials: One row per trial, best first. `rmse` is the mean over folds, in training SDs.
        notes: What is worth knowing about this search.
    """

    model: PopulationModel
    params: dict[str, Any]
    trials: pd.DataFrame
    notes: list[str]


class _Task(NamedTuple):
    data: Population
    folds: list[tuple[np.ndarray, np.ndarray]]
    fixed: dict[str, Any]


def search(
    data: Population,
    output: PathLike | None = None,
    *,
    trials: int = 200,
    folds: int = 5,
    sampler: Literal["random", "tpe"] = "random",
    overwrite: bool = False,
    workers: int | None = None,
    executor: Where = None,
    progress: Progress | None = None,
    **params: Any,
) -> SearchResult:
    """Find the hyperparameters that best reconstruct held-out subjects, and fit them to all the data.

    Args:
        data: Cut into folds of whole subjects.
        output: A folder for `search.json`, `trials.csv` and `model.safetensors`. Each trial is stored as
            it ends, and the same call takes a stopped search up again, or extends it to more `trials`.
        trials: How many sets of hyperparameters to try.
        folds: Fewer are used if there are fewer subjects.
        sampler: With "random", the trials depend on `seed` alone. "tpe" learns from the finished ones.
        overwrite: Start afresh, and replace an earlier result in `output`.
        workers: Local processes; by default one per core.
        executor: A Dask client or scheduler address, or a `concurrent.futures.Executor`, to use instead.
        progress: Called with a stage, the trials done and their number.
        **params: Parameters of `PopulationModel` to hold fixed. `recipe` is "paper" unless given.
    """
    if trials < 1 or sampler not in SAMPLERS:
        raise DataError(f"trials must be 1 or more, and sampler random or tpe; got {trials} and {sampler!r}.")
    fixed = checked(params)
    seed, idle = fixed.get("seed", 0), idle_parameters(PopulationModel(**fixed), data)
    if not (space := {name: values for name, values in SPACE.items() if name not in {*fixed, *idle}}):
        raise DataError("Nothing is left to search: every hyperparameter is fixed or has no effect.")
    task = _Task(data, data.folds(folds, seed), {name: v for name, v in fixed.items() if name not in idle})
    folder = (
        None if output is None else claim_folder(output, "search", inputs=data.files, overwrite=overwrite)
    )
    terms: dict[str, Any] = {
        "data": fingerprint(data),
        "parameters": changed(fixed),
        "folds": len(task.folds),
        "sampler": sampler,
    }
    record = Record(terms | {"space": space}, folder and folder / _RECORD)
    if not overwrite:
        record.resume()
    if not record.trials:
        refuse_idle(fixed, idle)
    earlier, missing = len(record.trials), [n for n in range(trials) if n not in record.trials]

    tell = progress or silent

    def finished(_: object, trial: Trial) -> None:
        if folder and not record.trials:
            clear_earlier_run(folder, "search")
        record.add(trial)
        tell("Searching", len(record.trials), earlier + len(missing))

    tell("Searching", earlier, earlier + len(missing))
    jobs = ((number, _draw(number, space, record, sampler, seed)) for number in missing)
    task = _screened(task) if record.screened else task
    run_jobs(_try, task, jobs, finished, workers=workers, executor=executor, lost=_lost)

    table = _ranked(record)
    if folder:
        write_table(table, folder / _TABLE)
    best = record.trials[table.trial.iloc[0]]
    if best.failure:
        raise FitError(f"All {len(table)} trials failed. The first: {best.failure}")
    tell("Fitting the winner", 0, 1)
    model = fitted(PopulationModel(**task.fixed, **best.params), data)
    if folder:
        model.save(folder / _MODEL)
    failed = int(table.rmse.isna().sum())
    notes = [
        (terms["folds"] < folds, f"There are {terms['folds']} subjects, so as many folds, not {folds}."),
        (earlier, f"{earlier} of {len(table)} trials were already stored, and were not run again."),
        (failed, f"{failed} of {len(table)} trials failed; the table of trials says why."),
    ]
    return SearchResult(model, task.fixed | best.params, table, [note for applies, note in notes if applies])


def _screened(task: _Task) -> _Task:
    """Without wild values, which would pick the winner, and with every category on each training side."""
    data, folds = tamed(task.data)[0], []
    for _, outside in task.folds:
        if (held := spared(data, np.isin(np.arange(len(data)), outside))).any():
            folds.append((np.flatnonzero(~held), np.flatnonzero(held)))
    if not folds:
        raise DataError(NO_SUBJECT_LEFT)
    return _Task(data, folds, task.fixed)


def _draw(
    number: int, space: Mapping[str, tuple[Any, ...]], record: Record, sampler: str, seed: int
) -> dict[str, Any]:
    """Each trial has a seed of its own, so that neither a stop nor the order of work changes it."""
    own_seed = int(np.random.SeedSequence([seed, number]).generate_state(1)[0])
    choices: dict[str, Any] = {
        name: optuna.distributions.CategoricalDistribution(v) for name, v in space.items()
    }
    with _quiet():
        study = optuna.create_study(sampler=SAMPLERS[sampler](seed=own_seed))
        # A failure counts as the worst score, so that TPE learns to avoid it.
        study.add_trials(
            optuna.trial.create_trial(
                params=t.params, distributions=choices, value=np.inf if t.failure else t.rmse
            )
            for _, t in sorted(record.trials.items())
        )
        return study.ask(choices).params


@contextmanager
def _quiet() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)


def _try(task: _Task, job: tuple[int, dict[str, Any]]) -> Trial:
    """All folds of a trial run in one process, where they share its compiled code."""
    (number, params), start = job, time.perf_counter()
    errors, failure = [], ""
    try:
        for inside, outside in task.folds:
            train, held = task.data[inside], task.data[outside]
            model = fitted(PopulationModel(**task.fixed, **params), train)
            errors.append(metrics.rmse(standardised(held, train), reconstructed(model, held, train)))
    except (FitError, DataError) as error:  # the second, where these values cannot work together
        failure = str(error)
    forget_compiled_code()  # the next trial has another shape
    return Trial(number, params, errors, time.perf_counter() - start, failure)


def _lost(job: tuple[int, dict[str, Any]], reason: str) -> Trial:
    return Trial(*job, [], 0.0, reason)


def _ranked(record: Record) -> pd.DataFrame:
    rows = (
        {"trial": t.number, "rmse": t.rmse} | t.params | {"seconds": t.seconds, "failure": t.failure}
        for t in record.trials.values()
    )
    return pd.DataFrame(rows).sort_values(["rmse", "trial"], ignore_index=True)
