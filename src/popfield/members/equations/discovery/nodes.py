"""The times at which the states are unknowns: every measurement, and more where those lie far apart."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from popfield.members.timing import Timing
from popfield.population import Population, ragged

_STEPS = 5  # Segments in the time that a series takes to move by its SD.
_MOST_PIECES = 24  # Of one gap between rows.
_MOST_NODES, _MOST_UNKNOWNS = 5000, 15_000
_MOST_SERIES = 200
_LEAST_NODES = 100  # Of a series that is cut short.


@dataclass(frozen=True, eq=False)
class Nodes:
    """The nodes of all series, end to end. A segment joins a node to the next one of its series.

    Attributes:
        values: (channels, nodes), NaN where nothing was measured.
        inputs: (inputs, nodes), which hold over the segment that follows.
        steps: (nodes - 1,): the length of each segment, and 0 between series.
        chosen: The place of each series in the population.
        scales: The SD of each channel, and then of each input.
        unit: About how long a series takes to move by its SD.
    """

    values: np.ndarray
    inputs: np.ndarray
    steps: np.ndarray
    series: np.ndarray
    chosen: np.ndarray
    scales: np.ndarray
    unit: float

    @cached_property
    def seen(self) -> np.ndarray:
        return np.isfinite(self.values)

    @cached_property
    def joined(self) -> np.ndarray:
        return np.diff(self.series) == 0

    @cached_property
    def count(self) -> int:
        """The number of series."""
        return len(self.chosen)

    @cached_property
    def gap(self) -> float:
        """The mean time between measurements."""
        return float(self.steps.sum() / max(self.seen.any(axis=0).sum() - self.count, 1))

    @property
    def sd(self) -> np.ndarray:
        return self.scales[: len(self.values)]


def nodes_of(data: Population, inputs: np.ndarray) -> Nodes:
    """A bounded part of `data`, whose channels all vary. `inputs` (rows, k) has no gaps."""
    scales = np.concatenate([np.nanstd(data.values, axis=0), inputs.std(axis=0)])
    order = np.random.default_rng(0).permutation(np.flatnonzero(data.lengths > 1))
    chosen = np.sort(order[:_MOST_SERIES])
    rows = ragged.ranges(data.offsets[chosen], data.lengths[chosen].clip(max=10**6 // len(chosen)))
    standard = (data.values[rows] - np.nanmean(data.values, axis=0)) / scales[: len(data.channels)]
    times, series = data.row_times[rows], data.series_index[rows]
    unit = Timing.fit(times, series, standard, (times.min(), times.max()), warps=False).unit

    rows = _affordable(data, inputs, rows, order, unit / _STEPS)
    chosen, series = np.unique(data.series_index[rows], return_inverse=True)
    gaps, pieces = _pieces(data.row_times[rows], series, unit / _STEPS)
    values = np.full((len(data.channels), pieces.sum()), np.nan)
    values[:, ragged.offsets_of(pieces)[:-1]] = data.values[rows].T
    steps = np.repeat(gaps / pieces, pieces)[:-1]
    held = inputs[rows].T.repeat(pieces, axis=1)
    return Nodes(values, held, steps, series.repeat(pieces), chosen, scales, unit)


def _pieces(times: np.ndarray, series: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """The time from each row to the next of its series, and the number of segments that it is cut into."""
    gaps = np.diff(times, append=0) * (np.diff(series, append=-1) == 0)
    return gaps, np.ceil(gaps / step).clip(1, _MOST_PIECES).astype(int)


def _affordable(
    data: Population, inputs: np.ndarray, rows: np.ndarray, order: np.ndarray, step: float
) -> np.ndarray:
    """Those of `rows` that fit the budget: dense series are thinned, long ones cut, and some left out."""
    times, series = data.row_times[rows], data.series_index[rows]
    budget = min(_MOST_NODES, _MOST_UNKNOWNS // len(data.channels))
    if _pieces(times, series, step)[1].sum() <= budget:
        return rows
    # No finer than a step, nor coarser than the budget asks. Rows at which an input changes all stay.
    width = min(step, _pieces(times, series, step)[0].sum() / budget)
    marks = np.column_stack([series, times // width, inputs[rows]])
    rows = rows[np.diff(marks, axis=0, prepend=np.nan).any(axis=1)]
    times, series = data.row_times[rows], data.series_index[rows]
    pieces = _pieces(times, series, step)[1]
    totals = pieces.cumsum()
    so_far = totals - (totals - pieces)[np.searchsorted(series, series)]
    early = so_far <= max(budget // len(np.unique(series)), _LEAST_NODES)
    sizes = np.bincount(series, pieces * early, len(data))[order]
    within = sizes.cumsum() <= budget
    kept = np.isin(series, order[within])
    return rows[early & kept]
