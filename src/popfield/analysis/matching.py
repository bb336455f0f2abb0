"""Groups that were watched alike. Any summary of a series depends on when, and how often, it was measured."""

import numpy as np
import pandas as pd

from popfield.analysis import grid as grids
from popfield.population import Population
from popfield.population.scaling import without

_SLACK = 1.1  # a series is thinned only if it has this many times the values that it should


def measured_rows(data: Population) -> np.ndarray:
    """Whether each row has a value."""
    return ~np.isnan(data.values).all(axis=1)


def usual_gap(data: Population) -> float:
    """The median time between rows."""
    gaps = np.delete(np.diff(data.row_times), data.offsets[1:-1] - 1)
    return float(np.median(gaps)) if len(gaps) else 0.0


def matched(data: Population, groups: np.ndarray, rng: np.random.Generator) -> Population:
    """`data`, less what makes follow-up differ between `groups`, which has a code for each series.

    This is quantile matching: the series that lasts longest in one group is cut to the longest of the group
    in which that is shortest, the median to the shortest median, and so on. The same is done for late
    starts, the number of values, and the number of a subject's series. Every series must have a value.
    """
    series, seen, firsts = data.series_index, measured_rows(data), data.offsets[:-1]
    aligned, slack, order = grids.staggered(data), usual_gap(data) / 2, rng.permutation(len(data))
    times = grids.lined_up(data, aligned)
    measured = np.where(seen, times, -np.inf)
    last = np.maximum.reduceat(measured, firsts)
    kept = times <= _least(last, groups, order)[series] + slack
    if not data.dose_names:  # a dose acts on all that follows, so no early row can go
        kept &= times >= -_least(-times[firsts], groups, order)[series] - slack
    seen = seen & kept
    counts = np.add.reduceat(seen, firsts, dtype=int)
    kept &= ((counts > 0) & _first_series(data.subjects, groups, order))[series]
    extra = seen & ~_evenly(seen, series, counts, _least(counts, groups, order))
    if kept.all() and not extra.any():
        return data
    return without(data, extra[:, None]).take_rows(kept)


def _least(amounts: np.ndarray, groups: np.ndarray, order: np.ndarray) -> np.ndarray:
    """For each amount, the least that any group has at its quantile. `order` breaks ties."""
    each = pd.Series(amounts[order]).groupby(groups[order])
    shares = np.empty(len(amounts))
    shares[order] = (each.rank(method="first") - 0.5) / each.transform("size")
    least = amounts
    for _, own in each:
        ranked = np.sort(own.to_numpy())
        least = np.minimum(least, ranked[(shares * len(ranked)).astype(int)])
    return least


def _evenly(seen: np.ndarray, series: np.ndarray, counts: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """A mask of the rows that leaves each series about `wanted` evenly spread values, with both its ends."""
    share = (wanted - 1).clip(0) / (counts - 1).clip(1)
    pace = np.where(counts > _SLACK * wanted, share, 1)[series]
    place = seen.cumsum() - 1 - (counts.cumsum() - counts)[series]
    nearest = (place * pace).round() / pace.clip(1e-12)
    return place == nearest.round()


def _first_series(subjects: np.ndarray, groups: np.ndarray, order: np.ndarray) -> np.ndarray:
    """A mask of the series. A recording that was cut into windows has more of them if it lasted longer."""
    owner, names = pd.factorize(subjects)
    theirs: np.ndarray = np.zeros(len(names), int)
    theirs[owner] = groups
    if (theirs[owner] != groups).any():  # each subject is then compared with itself
        return np.ones(len(groups), bool)
    allowed = _least(np.bincount(owner), theirs, order[order < len(names)])
    return pd.Series(owner).groupby(owner).cumcount().to_numpy() < allowed[owner]
