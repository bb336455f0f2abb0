"""Series on the times that the solver steps through."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from popfield.base.errors import DataError
from popfield.engine.measured import Marks
from popfield.members.neural.doses import boluses
from popfield.members.schema import Scaled
from popfield.population.ragged import keys, offsets_of, ranges

_MOST_ADDED = 50_000_000
_MOST_IN_A_GAP = 2_000_000


@dataclass(frozen=True)
class Nodes:
    """Stored end to end, as a Population's rows are."""

    time: np.ndarray
    values: np.ndarray  # (nodes, channels), NaN where missing
    inputs: np.ndarray
    doses: np.ndarray
    offsets: np.ndarray
    covariates: np.ndarray  # (series, columns)
    midway: np.ndarray  # (series,): whether it was cut from the middle of a longer one
    rows: np.ndarray | slice = field(default_factory=lambda: slice(None))  # the Population's, among the nodes
    marks: Marks = field(default_factory=Marks)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def driven(self) -> bool:
        """Whether there are inputs or doses."""
        return bool(self.inputs.shape[1] or self.doses.shape[1])

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def spacing(self) -> tuple[float, bool]:
        """The mean time between nodes, and whether they are evenly spaced."""
        steps = np.diff(self.time)
        steps = np.delete(steps, self.offsets[1:-1] - 1)
        if not len(steps):
            return 1.0, True
        return float(steps.mean()), bool(np.ptp(steps) <= 0.01 * steps.mean())

    @cached_property
    def series_index(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def row_nodes(self) -> np.ndarray:
        return np.arange(len(self.time))[self.rows]

    @cached_property
    def positions(self) -> np.ndarray:
        """Each node's place in its series."""
        return np.arange(len(self.time)) - self.offsets[:-1].repeat(self.lengths)

    @cached_property
    def last_measured(self) -> np.ndarray:
        """For each series, the position of its last node with a value, or -1."""
        marked = np.where(np.isfinite(self.values).any(axis=1), self.positions, -1)
        return np.maximum.reduceat(marked, self.offsets[:-1])

    def pieces(self, series: np.ndarray, starts: np.ndarray | int, lengths: np.ndarray) -> Nodes:
        """New series cut from these: `lengths` nodes, from `starts` nodes into each of `series`."""
        index = ranges(self.offsets[series] + starts, lengths)
        return Nodes(
            self.time[index],
            self.values[index],
            self.inputs[index],
            self.doses[index],
            offsets_of(lengths),
            self.covariates[series],
            self.midway[series] | (starts > 0),
            marks=self.marks.take(index),
        )

    def divided(self, parts: int) -> Nodes:
        """With every step cut into equal parts."""
        gaps = np.diff(self.time, prepend=0.0)
        gaps[self.offsets[:-1]] = 0
        return _spread(self, gaps, np.where(gaps > 0, parts, 1))

    def hiding(self, hidden: np.ndarray | bool) -> Nodes:
        return replace(self, values=np.where(hidden, np.float32(np.nan), self.values))


def nodes_of(data: Scaled, from_start: bool) -> Nodes:
    """With `from_start`, series that begin late get empty nodes back to the first training time."""
    population, drivers, timing = data.data, data.schema.drivers, data.schema.timing
    time, values, offsets = data.time, data.values, population.offsets
    inputs, amounts, rows = drivers.of_rows(population), population.doses, None
    marks = data.marks
    if drivers.doses and not population.dosing.plain:
        series, times, columns, given = boluses(population, timing)
        own, added = keys(population.series_index, time), keys(series, timing.scaled(times))
        merged = np.union1d(own, added)
        rows, owner = merged.searchsorted(own), merged.real.astype(int)
        amounts = np.zeros((len(merged), amounts.shape[1]))
        np.add.at(amounts, (merged.searchsorted(added), columns), given)
        values = np.full((len(merged), values.shape[1]), np.nan, np.float32)
        values[rows] = data.values
        previous, firsts = own.searchsorted(merged, "right") - 1, offsets[owner]
        nearest = np.maximum(previous, firsts)
        inputs, marks = inputs[nearest], marks.take(nearest)
        time, offsets = merged.imag, offsets_of(np.bincount(owner))
    doses = drivers.of_doses(population.dose_names, amounts)
    nodes = Nodes(time, values, inputs, doses, offsets, data.covariates, data.midway, marks=marks)
    nodes = _place(nodes, timing.step / timing.unit, from_start, population.ids)
    if season := data.schema.season:  # like an input, it holds until the next node
        halfway = timing.unscaled(nodes.time + np.diff(nodes.time, append=nodes.time[-1]).clip(0) / 2)
        waves = season(halfway + season.shifts(population)[nodes.series_index])
        nodes = replace(nodes, inputs=np.hstack([nodes.inputs, waves]))
    return nodes if rows is None else replace(nodes, rows=nodes.row_nodes[rows])


def _place(own: Nodes, step: float, from_start: bool, ids: np.ndarray) -> Nodes:
    """Divide every gap longer than `step` evenly; with `from_start`, also the one since time zero."""
    firsts = own.offsets[:-1]
    gaps = np.diff(own.time, prepend=0.0)
    lead = own.time[firsts]
    gaps[firsts] = lead * (lead > 1e-9) * from_start
    if gaps.max() <= 1.1 * step and not gaps[firsts].any():
        return own
    parts = np.maximum(np.ceil(gaps / step - 0.1), 1)
    if parts.max() > _MOST_IN_A_GAP or parts.sum() - len(parts) > _MOST_ADDED:
        series = ids[np.searchsorted(own.offsets, parts.argmax(), side="right") - 1]
        raise DataError(
            f"Series {series} has a gap of {parts.max():,.0f} solver steps, which is too far to follow. "
            "Check its times and their unit, or cut it into separate series."
        )
    return _spread(own, gaps, parts)


def _spread(own: Nodes, gaps: np.ndarray, parts: np.ndarray) -> Nodes:
    """Cut the gap before each node into its number of parts, with empty nodes between them."""
    firsts, counts = own.offsets[:-1], parts.astype(np.int64)
    counts[firsts] += gaps[firsts] > 0
    rows = np.cumsum(counts) - 1
    owner = np.repeat(np.arange(len(rows)), counts)
    left = rows[owner] - np.arange(len(owner))
    leading = np.zeros(len(rows), bool)
    leading[firsts] = True
    values = np.full((len(owner), own.values.shape[1]), np.nan, np.float32)
    doses = np.zeros((len(owner), own.doses.shape[1]), np.float32)
    values[rows], doses[rows] = own.values, own.doses
    added = (left > 0) & ~leading[owner]
    lasts = rows[own.offsets[1:] - 1]
    return Nodes(
        time=own.time[owner] - left * (gaps / parts)[owner],
        values=values,
        inputs=own.inputs[owner - added],
        doses=doses,
        offsets=np.concatenate([[0], lasts + 1]),
        covariates=own.covariates,
        midway=own.midway,
        rows=rows,
        marks=own.marks.take(owner),
    )
