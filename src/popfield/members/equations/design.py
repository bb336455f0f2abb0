"""What a solve needs from the data: times, drivers, and doses matched to their routes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.members.equations.syntax import LEVEL, fault, nearest, written
from popfield.members.equations.system import System, lacking, presence
from popfield.population import Population, ragged

# `rank` orders what happens at one time. A dose's `rate` is negative if its route gives its duration, its
# `interval` is 0 unless it is at steady state, and a restart cuts it off at `until`.
_EVENT = [("row", int), ("rank", float), ("interval", float)]
_DOSE = np.dtype([*_EVENT, ("route", int), ("amount", float), ("rate", float), ("until", float)])
_RESTART = np.dtype([*_EVENT, ("adds", bool)])


@dataclass(frozen=True, eq=False)
class Design:
    """Tables of rows, doses and restarts, and the run of each that belongs to each series.

    A restart is a reset or a steady state. A row's rank is its number.

    Attributes:
        spans: (3, 2, series): the first entry and the count, in each of the three tables.
        cycles: For each restart, a series that lasts one interval of its dose.
    """

    times: np.ndarray
    drivers: dict[str, np.ndarray]
    doses: np.ndarray
    restarts: np.ndarray
    spans: np.ndarray
    cycles: Design | None = None

    def __len__(self) -> int:
        return self.spans.shape[2]

    def take(self, series: np.ndarray) -> Self:
        return replace(self, spans=self.spans[:, :, series])

    @property
    def lengths(self) -> np.ndarray:
        return self.spans[0, 1]

    @cached_property
    def rows(self) -> np.ndarray:
        """The rows of its series, end to end."""
        return ragged.ranges(*self.spans[0])

    def known_at(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The time and the drivers at these rows, with a last axis for draws."""
        return {name: column[rows][..., None] for name, column in (self.drivers | {"t": self.times}).items()}


def design_of(system: System, data: Population) -> Design:
    drivers = {name: _driver(name, data) for name in system.drivers}
    drivers |= {presence(state): 1.0 - lacking(data, state)[data.series_index] for state in system.optional}
    events, times = data.dosing, data.row_times
    series = data.series_index[events.row]
    # Events lie between the ranks of rows, in their own order.
    ranks = events.row - 0.5 * events.early + 0.5 * (np.arange(len(events)) + 1) / (len(events) + 1)

    event, route = _routed(system, data)
    doses = np.zeros(len(event), _DOSE)
    doses["row"], doses["rank"], doses["route"] = events.row[event], ranks[event], route
    doses["interval"], doses["amount"], doses["until"] = events.interval[event], events.amount[event], np.inf
    doses["rate"] = _rates(system, events.rate[event], route)

    starting = np.flatnonzero(events.reset | (events.steady > 0))
    restarts = np.zeros(len(starting), _RESTART)
    restarts["row"], restarts["interval"] = events.row[starting], events.interval[starting]
    restarts["rank"] = ranks[starting] - 0.25 / (len(events) + 1)
    restarts["adds"] = (events.steady[starting] == 2) & ~events.reset[starting]
    cycles = _cycles(times, drivers, doses, restarts, event, starting)

    emptying = starting[~restarts["adds"]]
    place = np.searchsorted(emptying, event, side="right")
    same = np.append(series[emptying], -1)[place] == series[event]
    ending = emptying[place[same]]
    doses["until"][same] = times[events.row[ending]]
    bounds = [data.offsets, *(np.searchsorted(table["row"], data.offsets) for table in (doses, restarts))]
    return Design(times, drivers, doses, restarts, np.array([[b[:-1], np.diff(b)] for b in bounds]), cycles)


def _cycles(
    times: np.ndarray,
    drivers: dict[str, np.ndarray],
    doses: np.ndarray,
    restarts: np.ndarray,
    event: np.ndarray,
    starting: np.ndarray,
) -> Design:
    first, last = (np.searchsorted(event, starting, side=side) for side in ("left", "right"))
    own = doses[ragged.ranges(first, last - first)]
    count, rows = len(restarts), restarts["row"]
    own["row"] = 2 * np.repeat(np.arange(count), last - first)
    own["rank"] = own["row"] + 0.5
    spans = np.zeros((3, 2, count), int)
    spans[0], spans[1] = (
        (2 * np.arange(count), np.full(count, 2)),
        (ragged.offsets_of(last - first)[:-1], last - first),
    )
    ends = np.column_stack([times[rows], times[rows] + restarts["interval"]]).ravel()
    return Design(
        ends, {name: column[rows].repeat(2) for name, column in drivers.items()}, own, restarts[:0], spans
    )


def _routed(system: System, data: Population) -> tuple[np.ndarray, np.ndarray]:
    """(event, route) for every route that each dose takes."""
    events = data.dosing
    for line in system.routes:
        if line.column not in data.dose_names:
            hint = nearest(line.column, data.dose_names) or " Name it with doses= in reading."
            raise fault(line.line, f"the data have no doses in a column {line.column!r}.{hint}")
    given = events.amount != 0
    names = np.array(data.dose_names, object)[events.column]
    own = np.array([names == route.column for route in system.routes], bool).reshape(
        len(system.routes), len(events)
    )
    numbers = np.array([route.compartment for route in system.routes], int)[:, None]
    # A line without cmt= takes what no other line does. NONMEM's default compartment is the first.
    takes = own & (numbers == events.compartment)
    for fallback in (numbers == 0, (numbers == 1) & (events.compartment == 0)):
        takes |= own & fallback & ~takes.any(axis=0)
    for lost in np.flatnonzero(given & ~takes.any(axis=0))[:1]:
        number = events.compartment[lost]
        where = f" with compartment {number}" if own[:, lost].any() else ""
        option = f", cmt={number}" if where and number else ""
        raise DataError(
            f"The equations do not say where the doses in {names[lost]!r}{where} go. "
            f"Add a line such as dose({names[lost]}, into=x{option})."
        )
    event, route = np.nonzero((takes & given).T)
    return event, route


def _rates(system: System, rates: np.ndarray, route: np.ndarray) -> np.ndarray:
    """A route's duration holds for the doses that ask for it, or if none does, for all without a rate."""
    rates = rates.copy()
    for k, each in enumerate(system.routes):
        asking = (route == k) & (rates < 0)
        if each.duration is None and asking.any():
            raise fault(each.line, "some of these doses have a RATE of -2, so the line needs duration=.")
        if each.duration is not None and not asking.any():
            rates[(route == k) & (rates == 0)] = -1
    return rates


def indicated(name: str, given: pd.Series) -> np.ndarray:
    """A covariate as numbers, or whether it is at the level that `name` states."""
    level = LEVEL.fullmatch(name)
    numbers = (given.astype(str) == level["level"]) if level else pd.to_numeric(given, errors="coerce")
    for word in given[given.notna() & numbers.isna()].iloc[:1]:
        raise DataError(f'The covariate {name!r} is text. Compare it, as in ({written(name)} == "{word}").')
    return np.where(given.isna(), np.nan, numbers.to_numpy(float, na_value=np.nan))


def _driver(name: str, data: Population) -> np.ndarray:
    """The value of a covariate, an input or an indicator at every row."""
    level = LEVEL.fullmatch(name)
    column = level["column"] if level else name
    if column in data.input_names and not level:
        values = ragged.filled(data.inputs[:, [data.input_names.index(column)]], data.offsets)[:, 0]
    elif column not in data.covariates:
        hint = nearest(column, [*map(str, data.covariates.columns), *data.input_names])
        raise DataError(
            f"The equations use {column!r}, which is not a covariate or input of these data.{hint}"
        )
    else:
        values = indicated(name, data.covariates[column])[data.series_index]
    for row in np.flatnonzero(~np.isfinite(values))[:1]:
        raise DataError(
            f"The equations use {column!r}, and series {data.ids[data.series_index[row]]} has none."
        )
    return values
