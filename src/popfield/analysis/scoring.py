"""A model beside the plain baselines, on values that neither its training nor its selection saw."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from popfield.analysis import grid as grids
from popfield.analysis.baselines import Baselines, Hide
from popfield.analysis.errors import covered, plain_errors, standard_errors
from popfield.analysis.holdout import Holdout, by_subject, gap, screened, tail, within
from popfield.base.errors import DataError
from popfield.members.counts import Counts
from popfield.members.schema import with_channels
from popfield.population import Population
from popfield.population.scaling import moments, tamed, without
lazy from popfield.model import PopulationModel, Prediction

MODEL = "model"
LEVEL = 0.9


@dataclass(frozen=True)
class Task:
    """One question put to every method: some rows of the test series are hidden, and asked for.

    Attributes:
        errors: By method, the root mean square error in SDs of the training values. For counts it is that
            of deviance residuals, over that of the usual rate's. Past a censored value's limit there is none.
        channel_errors: By method and channel, the same in the channel's own units.
        cover: The share of hidden values inside the model's 90% interval.
        rival: The baseline with the least error.
        ratio_range: A 90% bootstrap interval, over subjects, for the model's error divided by the rival's;
            None where the subjects are too few.
        count: How many hidden values were scored.
        hidden: Which rows of the test series were hidden.
        prediction: What the model predicted from the rest.
    """

    errors: dict[str, float]
    channel_errors: dict[str, dict[str, float]]
    cover: float
    rival: str
    ratio_range: tuple[float, float] | None
    count: int
    hidden: np.ndarray
    prediction: Prediction

    @property
    def ratio(self) -> float:
        """The model's error divided by the best baseline's: below 1 where the model wins."""
        return self.errors[MODEL] / max(self.errors[self.rival], 1e-12)


@dataclass(frozen=True)
class Evaluation:
    """Scores on hidden tails ("forecast") and hidden middles ("gap") of the series `test`.

    A forecast sees each series' first `context` time units, or else half of it, and is scored as far
    ahead as `horizon`.
    """

    tasks: dict[str, Task]
    test: Population
    description: str
    context: float | None
    horizon: float | None

    def to_frame(self) -> pd.DataFrame:
        """Errors in training SDs, with a row for each method and a column for each task."""
        return pd.DataFrame({name: task.errors for name, task in self.tasks.items()})

    def to_dict(self) -> dict[str, Any]:
        """The scores, as `metrics.json` holds them."""
        tasks = {
            name: {
                "hidden_values": task.count,
                "rmse_in_sd": task.errors,
                "rmse": task.channel_errors,
                "best_baseline": task.rival,
                "ratio_to_best_baseline": task.ratio,
                "ratio_interval_90": task.ratio_range,
                "cover_of_90_intervals": task.cover,
            }
            for name, task in self.tasks.items()
        }
        return {"tested_on": self.description, "series": len(self.test), **tasks}


def evaluate(model: PopulationModel, train: Population, test: Population) -> Evaluation:
    """Score `model`, which was fitted on `train`, and the plain baselines on hidden parts of `test`."""
    if shared := sorted(set(train.subjects.tolist()) & set(test.subjects.tolist())):
        raise DataError(
            f"Subject {shared[0]!r} is in both the training and the test series, which would flatter the "
            "scores. Make the two with Population.split."
        )
    if not set(test.channels) == set(train.channels) == set(model.channels_):
        raise DataError(f"Both sets of series must have the model's channels: {', '.join(model.channels_)}.")
    train, test = (with_channels(part, model.channels_) for part in (train, test))
    return score(model, by_subject(train, test, model.context, model.horizon))


def score(model: PopulationModel, holdout: Holdout) -> Evaluation:
    """`evaluate`, for any way of holding values out."""
    train, test, left_out = screened(holdout.train, holdout.test)
    context, horizon, spread = holdout.context, model.horizon, moments(train.values)[1]
    counts = model.counts_
    counted = counts is not None and counts.counted
    baselines = Baselines(tamed(holdout.examples)[0], aligned=holdout.cut or None, counted=counted)
    later, near = partial(tail, context=context), partial(within, context=context, horizon=horizon)
    forecast, middle = later(test) & holdout.fresh, gap(test, holdout.fresh)
    questions: dict[str, tuple[Hide, Hide | None, np.ndarray, np.ndarray]] = {
        "forecast": (later, near, forecast, forecast & near(test)),
        "gap": (gap, None, middle, middle),
    }
    tasks, standardised = {}, test.values / spread
    known = ~np.isnan(standardised)
    for name, (hide, ask, hidden, asked) in questions.items():
        scored = asked[:, None] & known
        if scored.any():
            prediction = model.predict(without(test, hidden[:, None]), level=LEVEL)
            rivals = baselines.predict(test, hide, hidden, ask)
            tasks[name] = _task(test, hidden, scored, spread, counts, prediction, rivals)
    return Evaluation(tasks, test, holdout.description + left_out, context, horizon)


def _task(
    test: Population,
    hidden: np.ndarray,
    scored: np.ndarray,
    spread: np.ndarray,
    counts: Counts | None,
    prediction: Prediction,
    rivals: dict[str, np.ndarray],
) -> Task:
    estimates = {MODEL: prediction.mean.values} | rivals
    squares = {
        key: np.where(scored, plain_errors(each, test) ** 2, np.nan) for key, each in estimates.items()
    }
    standard = {key: standard_errors(each, test, spread, counts) for key, each in estimates.items()}
    totals = {key: np.where(scored, each**2, 0).sum(axis=1) for key, each in standard.items()}
    errors = {key: float(np.sqrt(each.sum() / scored.sum())) for key, each in totals.items()}
    rival = min(rivals, key=lambda key: np.nan_to_num(errors[key], nan=np.inf))
    inside = covered(prediction.lower.values, prediction.upper.values, test)
    return Task(
        errors=errors,
        channel_errors={
            key: dict(zip(test.channels, np.sqrt(grids.mean_of(each)).tolist(), strict=True))
            for key, each in squares.items()
        },
        cover=float(inside[scored].mean()),
        rival=rival,
        ratio_range=_ratio_range(test, totals[MODEL], totals[rival]),
        count=int(scored.sum()),
        hidden=hidden,
        prediction=prediction,
    )


def _ratio_range(test: Population, own: np.ndarray, rival: np.ndarray) -> tuple[float, float] | None:
    subject = pd.factorize(test.subjects)[0][test.series_index]
    sums = np.stack([np.bincount(subject, own), np.bincount(subject, rival)], axis=1)
    sums = sums[sums.any(axis=1)]
    if len(sums) < 5:
        return None
    picks = np.random.default_rng(0).integers(len(sums), size=(1000, len(sums)))
    mine, theirs = sums.take(picks, axis=0).sum(axis=1).T
    ratios = (mine / theirs.clip(1e-24)) ** 0.5
    low, high = np.quantile(ratios, [0.05, 0.95])
    return float(low), float(high)
