"""A model beside the plain baselines, on values that neither its training nor its selection saw."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from popfield.analysis import grid as grids
from popfield.analysis.baselines import Baselines, Hide
from popfield.analysis.holdout import Holdout, by_subject, gap, tail
from popfield.base.errors import DataError
from popfield.population import Population
from popfield.population.scaling import Scaling, tamed

if TYPE_CHECKING:
    from popfield.model import PopulationModel

MODEL = "model"
LEVEL = 0.9


@dataclass(frozen=True)
class Task:
    """One question put to every method: some rows of the test series are hidden, and asked for.

    Attributes:
        errors: By method, the root mean square error in SDs of the training values.
        channel_errors: By method and channel, the same in the channel's own units.
        cover: The share of hidden values inside the model's 90% interval.
        rival: The baseline with the least error.
        ratio_range: A 90% bootstrap interval, over subjects, for the model's error divided by the rival's;
            None where the subjects are too few.
        count: How many values were hidden.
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
    prediction: Any

    @property
    def ratio(self) -> float:
        """The model's error divided by the best baseline's: below 1 where the model wins."""
        return self.errors[MODEL] / max(self.errors[self.rival], 1e-12)


@dataclass(frozen=True)
class Evaluation:
    """Scores on hidden tails ("forecast") and hidden middles ("gap") of the series `test`."""

    tasks: dict[str, Task]
    test: Population
    description: str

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
    if set(test.channels) != set(train.channels):
        raise DataError(f"The test series must have the training channels: {', '.join(train.channels)}.")
    test = test.with_values(test.values[:, [test.channels.index(c) for c in train.channels]], train.channels)
    return score(model, by_subject(train, test, model.context, model.horizon))


def score(model: PopulationModel, holdout: Holdout) -> Evaluation:
    """`evaluate`, for any way of holding values out."""
    # A 9999 would spoil the baselines, and drown every method's error.
    scaling, test = Scaling.fit(tamed(holdout.train)[0].values), holdout.test
    spread = np.where(scaling.sd > 0, scaling.sd, np.nan)
    wild = scaling.wild(test.values)
    test = test.with_values(np.where(wild, np.nan, test.values))
    baselines = Baselines(tamed(holdout.examples)[0], aligned=holdout.cut or None)
    questions: dict[str, tuple[Hide, np.ndarray]] = {
        "forecast": (lambda data: tail(data, model.context), tail(test, model.context) & holdout.fresh),
        "gap": (gap, gap(test, holdout.fresh)),
    }
    tasks = {}
    for name, (hide, hidden) in questions.items():
        scored = hidden[:, None] & ~np.isnan(test.values / spread)
        if not scored.any():
            continue
        prediction = model.predict(
            replace(test, values=np.where(hidden[:, None], np.nan, test.values)), level=LEVEL
        )
        estimates = {MODEL: prediction.mean.values} | baselines.predict(test, hide, hidden)
        squares = {
            key: np.where(scored, (each - test.values) ** 2, np.nan) for key, each in estimates.items()
        }
        totals = {key: np.nansum(each / spread**2, axis=1) for key, each in squares.items()}
        errors = {key: float(np.sqrt(each.sum() / scored.sum())) for key, each in totals.items()}
        rival = min((key for key in errors if key != MODEL), key=errors.__getitem__)
        inside = (prediction.lower.values <= test.values) & (test.values <= prediction.upper.values)
        tasks[name] = Task(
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
    left_out = f" (without {wild.sum():,} wild values)" if wild.any() else ""
    return Evaluation(tasks, test, holdout.description + left_out)


def _ratio_range(test: Population, own: np.ndarray, rival: np.ndarray) -> tuple[float, float] | None:
    subject = pd.factorize(test.subjects)[0][test.series_index]
    sums = np.stack([np.bincount(subject, own), np.bincount(subject, rival)], axis=1)
    sums = sums[sums.any(axis=1)]
    if len(sums) < 5:
        return None
    draws = sums[np.random.default_rng(0).integers(len(sums), size=(1000, len(sums)))].sum(axis=1)
    low, high = np.quantile(np.sqrt(draws[:, 0] / np.maximum(draws[:, 1], 1e-24)), [0.05, 0.95])
    return float(low), float(high)
