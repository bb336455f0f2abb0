"""Which channels are modelled on a log scale."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from popfield.base.errors import DataError
from popfield.population import Population
from popfield.population.scaling import Scaling, skewed

_CLEAR = 0.2  # nats for each value: errors a fifth smaller for their level


def choose_logged(data: Population, rows: np.ndarray, series: np.ndarray, scale: Any) -> list[int]:
    """The channels that `scale` names, and those among the rest that a log scale predicts better.

    Doses add on a linear scale, so with them nothing is logged unasked.
    """
    asked = dict(scale) if isinstance(scale, Mapping) else dict.fromkeys(data.channels, scale)
    for name in asked.keys() - set(data.channels):
        raise DataError(f"scale names {name!r}, which is not one of the channels {list(data.channels)}.")
    logged = []
    for c, name in enumerate(data.channels):
        column, wish = data.values[:, c], asked.get(name, "auto")
        if wish == "log" and (column < 0).any():
            raise DataError(
                f"{name} has negative values, so it cannot be on a log scale. Use scale='linear'."
            )
        if wish == "auto" and not data.dose_names and skewed(column):
            wish = "log" if _gain(column[rows], data.row_times[rows], series) > _CLEAR else "linear"
        if wish == "log":
            logged.append(c)
    return logged


def _gain(values: np.ndarray, times: np.ndarray, series: np.ndarray) -> float:
    """How much likelier, in nats each, values are given the two before them when taken as logarithms.

    Zeros are left out of the score, as their density depends only on where the rule for zeros puts them.
    """
    known = np.isfinite(values)
    values, times, series = values[known], times[known], series[known]
    usable = (series[2:] == series[:-2]) & (values[2:] > 0)
    if usable.sum() < 20 or np.ptp(values) == 0:
        return 0.0
    gap = np.diff(times)[1:][usable]
    gap = np.sqrt(gap / np.median(gap))
    scores = []
    for logged in ([], [0]):
        scaling = Scaling.fit(values[:, None], logged)
        z = scaling.forward(values[:, None])[:, 0]
        terms = np.stack([np.ones(len(z) - 2), z[1:-1], z[:-2]], axis=1)[usable]
        terms = np.hstack([terms, terms * gap[:, None]])
        miss = z[2:][usable] - terms @ np.linalg.lstsq(terms, z[2:][usable])[0]
        stretch = np.log(values[2:][usable] + scaling.shift[0]).mean() if logged else 0.0
        scores.append(-np.log(max(miss.std(), 1e-6) * scaling.sd[0]) - stretch)
    return float(scores[1] - scores[0])
