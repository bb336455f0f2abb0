"""Dosing events as the jumps that a network's state makes, and the channels that wait for them."""

import numpy as np

from popfield.base.errors import DataError
from popfield.members.timing import Timing
from popfield.population import Population
from popfield.population.ragged import ranges

_EARLIER_DOSES = (10, 200)  # the fewest and the most that stand for a steady state


def boluses(data: Population, timing: Timing) -> tuple[np.ndarray, ...]:
    """The series, time, column and amount of boluses that do what the events do.

    An infusion is many small ones, and a steady state is the same dose for the length of a usual series.
    """
    events = data.dosing
    series, time = data.series_index[events.row], data.row_times[events.row]
    later = events.row > data.offsets[series]
    routes = np.unique(np.column_stack([events.column, events.compartment])[events.compartment > 0], axis=0)
    for refused, what in (
        ((events.reset & later).any(), "a reset (EVID 3 or 4) within a series"),
        (((events.steady > 0) & later).any(), "a steady state (SS) after a series' first row"),
        ((events.rate < 0).any(), "a duration that the model gives (RATE -2)"),
        (len(routes) > len(np.unique(routes[:, 0])), "one column of doses into several compartments (CMT)"),
    ):
        if refused:
            raise DataError(f"A network cannot follow {what}. Give the model as equations.")
    steady = events.steady > 0
    needed = np.ceil(timing.duration / np.where(steady, events.interval, np.inf))
    counts = 1 + steady * needed.clip(*_EARLIER_DOSES).astype(int)
    which, back = np.arange(len(events)).repeat(counts), ranges(0 * counts, counts)
    events, series = events[which], series[which]
    time = time[which] - back * events.interval
    duration = events.amount / np.where(events.rate > 0, events.rate, np.inf)
    counts = np.ceil(2 * duration / timing.step).clip(1 + 3 * (duration > 0)).astype(int)
    which, part = np.arange(len(events)).repeat(counts), ranges(0 * counts, counts)
    start = time - 1e-3 * timing.step * (events.early & (duration == 0))
    each, amount = duration / counts, events.amount / counts
    return series[which], start[which] + (part + 0.5) * each[which], events.column[which], amount[which]


def zero_until_dosed(data: Population) -> np.ndarray:
    """Whether each channel is about zero before the first dose.

    Where nothing was measured that early, a channel is taken to be if it washes out to about zero.
    """
    events, firsts = data.dosing, data.offsets[:-1]
    first_dose = np.full(len(data), np.inf)
    acting = events.row - 0.5 * events.early
    np.minimum.at(first_dose, data.series_index[events.row], acting)
    dosed = np.arange(len(data.values)) > first_dose[data.series_index]
    found = []
    for column in abs(data.values.T):
        known = np.isfinite(column)
        before, after = column[known & ~dosed], column[known & dosed]
        size = float((after**2).mean()) ** 0.5 if len(after) else 0.0
        if len(before) or not size:
            found.append(bool(size) and before.mean() < 0.15 * size)
            continue
        last = np.maximum.reduceat(np.where(known, np.arange(len(column)), -1), firsts)
        fallen = column[last] < 0.7 * np.fmax.reduceat(column, firsts)
        found.append(fallen[last >= 0].mean() > 0.5 and np.quantile(after, 0.05) < 0.25 * size)
    return np.array(found, bool)
