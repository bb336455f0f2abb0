"""One experiment from its data to its verdicts."""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from popfield import __version__
from popfield.base.errors import DataError
from popfield.base.files import write_atomically
from popfield.base.parameters import check
from popfield.base.progress import Progress
from popfield.jobs.parallel import Where
from popfield.paper import experiments
from popfield.paper.claims import judge
from popfield.paper.experiments import Experiment
from popfield.paper.pages import page
from popfield.readers.sources import format_of
from popfield.workflows import search as searching
from popfield.workflows.compare import Fit, score_all
from popfield.workflows.compare_fits import BASELINES
from popfield.workflows.output import PathLike, claim_folder, clear_earlier_run, to_json


@dataclass(frozen=True)
class Effort:
    """How much is run. Every model of a recipe gets the same steps."""

    seeds: int
    steps: dict[str, int]
    trials: int


FULL = Effort(seeds=3, steps={"paper": 2000, "joint": 1000}, trials=200)
QUICK = Effort(seeds=1, steps={"paper": 500, "joint": 300}, trials=5)
# Table 3 and the search tune the paper recipe, so joint keeps its defaults, except that the models on x get
# as many augmented states as those on z, and that batches are halved for speed.
_JOINT = {"augment": 8, "batch_size": 64}
_RESULTS, _PAGE = "results.json", "report.html"


@dataclass(frozen=True)
class Reproduction:
    """The result of `reproduce`.

    Attributes:
        claims: A verdict for each claim, setting and recipe.
        fits: The scores of every fit: one row per setting, recipe, model and seed.
        notes: What was run, on which data.
    """

    claims: pd.DataFrame
    fits: pd.DataFrame
    notes: list[str]


def reproduce(
    experiment: Literal["synthetic", "ecg", "fmri"],
    output: PathLike,
    *,
    data: PathLike | None = None,
    quick: bool = False,
    search: bool = False,
    joint_steps: int | None = None,
    radius: int = 4,
    overwrite: bool = False,
    workers: int | None = None,
    executor: Where = None,
    progress: Progress | None = None,
) -> Reproduction:
    """Run one of the paper's experiments under the `paper` and `joint` recipes, over three seeds.

    Args:
        experiment: Which one.
        output: A folder for `results.json` and `report.html`.
        data: For "ecg", a folder of WFDB records; MIT-BIH is downloaded if none is given.
            For "fmri", a folder with one 4-D NIfTI file per subject.
        quick: One seed, less training, and 9 of the 35 synthetic populations.
        search: Choose the paper recipe's hyperparameters by the paper's search, on the training subjects.
            It is stored under `output`, and resumes if stopped.
        joint_steps: Training steps under `joint`, which take most of the time. By default 1,000.
        radius: Of the spiral that the fMRI lines cross, in voxels.
        overwrite: Replace an earlier result in `output`. A stored search is kept.
        workers: Local processes; by default one per core.
        executor: A Dask client or scheduler address, or a `concurrent.futures.Executor`, to use instead.
        progress: Called with a stage, the fits done and their number.
    """
    source = None if data is None else Path(data)
    effort = QUICK if quick else FULL
    if joint_steps is not None:
        check({"steps": joint_steps})
        effort = replace(effort, steps=effort.steps | {"joint": joint_steps})
    loaders = {
        "synthetic": lambda: experiments.synthetic(quick),
        "ecg": lambda: experiments.ecg(source, progress),
        "fmri": lambda: experiments.fmri(source, radius),
    }
    if experiment not in loaders:
        raise DataError(f"There is no experiment {experiment!r}. Choose one of: {', '.join(loaders)}.")
    inputs = filter(format_of, source.rglob("*")) if source else ()
    folder = claim_folder(output, "reproduce", inputs=inputs, overwrite=overwrite)
    where: dict[str, Any] = {"workers": workers, "executor": executor, "progress": progress}
    plan = loaders[experiment]()
    if search:
        plan = _searched(plan, folder, effort, where)
    settings, fits = plan.settings, _fits(plan, effort)
    scores = score_all({name: (each.train, each.test) for name, each in settings.items()}, fits, **where)
    table = pd.DataFrame(
        {"setting": fit.setting, **settings[fit.setting].cell, "model": fit.model}
        | {name: fit.params[name] for name in ("recipe", "seed")}
        | score.row()
        for fit, score in zip(fits, scores, strict=True)
    )
    table["raw_rmse"] = table.rmse * table.setting.map({n: s.train.values.std() for n, s in settings.items()})
    claims = judge(
        table, [score.errors for score in scores], {n: s.test.subjects for n, s in settings.items()}
    )
    failed = table[table.failure != ""]
    notes = [
        *plan.notes,
        f"Seeds: {effort.seeds}. A code is one number. Training steps, the same for every model: "
        + ", ".join(f"{count:,} under {recipe}" for recipe, count in effort.steps.items())
        + ".",
        *(
            f"{f.model} failed on {f.setting} ({f.recipe}, seed {f.seed}): {f.failure}"
            for f in failed.itertuples()
        ),
    ]
    results = {
        "experiment": experiment,
        "popfield": __version__,
        "notes": notes,
        "steps": effort.steps,
        "hyperparameters": {name: setting.params for name, setting in settings.items()},
        "claims": claims.to_dict("records"),
        "fits": table.to_dict("records"),
    }
    clear_earlier_run(folder, "reproduce")
    write_atomically(folder / _RESULTS, to_json(results))
    models = {
        (fit.setting, fit.params["recipe"], fit.model): score.model
        for fit, score in zip(fits, scores, strict=True)
        if fit.params["seed"] == 0 and score.model is not None
    }
    write_atomically(folder / _PAGE, page(experiment, plan, table, claims, models, notes))
    return Reproduction(claims, table, notes)


def _fits(plan: Experiment, effort: Effort) -> list[Fit]:
    fits = []
    for (recipe, steps), model, (name, setting), seed in product(
        effort.steps.items(), (*plan.models, *BASELINES), plan.settings.items(), range(effort.seeds)
    ):
        own = setting.params if recipe == "paper" else _JOINT
        fits.append(
            Fit(name, model, {**own, "recipe": recipe, "scale": "linear", "steps": steps, "seed": seed})
        )
    return fits


def _searched(plan: Experiment, folder: Path, effort: Effort, where: dict[str, Any]) -> Experiment:
    """The plan with each setting's winner. A grid takes that of its central population."""
    winners, notes = {}, list(plan.notes)
    for name in [plan.central] if plan.central else plan.settings:
        store = folder / ("search" if plan.central else f"search-{name}")
        train, steps = plan.settings[name].train, effort.steps["paper"]
        result = searching.search(train, store, trials=effort.trials, steps=steps, scale="linear", **where)
        winners[name] = {key: result.params[key] for key in searching.SPACE}
        best = (
            f"the best of {len(result.trials)} trials has a validation RMSE of {result.trials.rmse[0]:.3f}."
        )
        notes.append(" ".join([f"Search on {name}: {best}", *result.notes]))
    settings = {name: replace(s, params=winners[plan.central or name]) for name, s in plan.settings.items()}
    return replace(plan, settings=settings, notes=notes)
