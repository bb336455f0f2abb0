"""Measurements grouped into units, each of which has one draw of the individual parameters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from popfield.base.errors import FitError
from popfield.engine.noise import Noise
from popfield.members.equations.design import Design, design_of
from popfield.members.equations.solve import FITTING, Accuracy, solve
from popfield.members.equations.system import System, exposures
from popfield.members.equations.theta import Theta
from popfield.population import Population, ragged

_NUDGE = 1e-6
_PIECE = 250_000  # Rows times draws that are held at once.
type Exact = Callable[[Noise, np.ndarray, np.ndarray, list], np.ndarray]  # Of y, x and the sizes.
type Censored = Callable[[Noise, np.ndarray, np.ndarray, np.ndarray, list], np.ndarray]  # With the side too.


def units_of(data: Population, *, per_series: bool) -> np.ndarray:
    """The unit of each series: its subject, in the order in which they first come, or else itself."""
    return np.arange(len(data)) if per_series else pd.factorize(data.subjects)[0]


def place_of(data: Population, row: int) -> str:
    """A row as a message names it."""
    return f"subject {data.subjects[data.series_index[row]]} at time {data.row_times[row]:g}"


def require_finite(values: np.ndarray, data: Population) -> None:
    """`values` has the rows of `data` on its first axis."""
    for row in np.flatnonzero(~np.isfinite(values).all(axis=tuple(range(1, values.ndim))))[:1]:
        raise FitError(f"The solution blows up, or is not a number, for {place_of(data, int(row))}.")


@dataclass(frozen=True, eq=False)
class Problem:
    """Arrays over measurements hold those of the first channel, then those of the second, and so on.

    Attributes:
        values: (rows, channels) of the whole data set, NaN where there is nothing to fit.
        censoring: Like `values`: 1 where the value is a limit that was not reached, -1 where it was passed.
        exposures: Like `values`.
        units: The unit of each series of the design.
    """

    system: System
    design: Design
    values: np.ndarray
    censoring: np.ndarray
    exposures: np.ndarray
    units: np.ndarray
    accuracy: Accuracy = FITTING

    @classmethod
    def of(cls, system: System, data: Population, *, per_series: bool = False) -> Self:
        units = units_of(data, per_series=per_series or system.per_series)
        design = design_of(system, data)
        return cls(system, design, data.values, data.censoring, exposures(data, system.counted), units)

    def without(self, measurements: np.ndarray) -> Self:
        values = self.values.copy()
        values[self.rows[measurements], self.measured[0][measurements]] = np.nan
        return replace(self, values=values)

    def __len__(self) -> int:
        return int(self.units.max(initial=-1)) + 1

    def take(self, units: np.ndarray) -> Self:
        """Only these units, which must be in order."""
        if len(units) == len(self):
            return self
        places = np.full(len(self), -1)
        places[units] = np.arange(len(units))
        series = np.flatnonzero(places[self.units] >= 0)
        return replace(self, design=self.design.take(series), units=places[self.units[series]])

    def repeated(self, times: int) -> Self:
        """Copies of all units, end to end."""
        units = (self.units + len(self) * np.arange(times)[:, None]).ravel()
        return replace(
            self, design=self.design.take(np.tile(np.arange(len(self.design)), times)), units=units
        )

    def pieces(self, draws: int) -> Iterator[tuple[np.ndarray, Self]]:
        """Runs of units that fit in little memory under so many draws."""
        rows = ragged.offsets_of(np.bincount(self.units, self.design.lengths))[:-1]
        for units in np.split(np.arange(len(self)), np.flatnonzero(np.diff(rows * draws // _PIECE)) + 1):
            yield units, self.take(units)

    @cached_property
    def measured(self) -> tuple[np.ndarray, np.ndarray]:
        """The channel of each measurement, and its place among the design's rows."""
        channel, row = np.nonzero(np.isfinite(self.values[self.design.rows].T))
        return channel, row

    @cached_property
    def rows(self) -> np.ndarray:
        """The row of each measurement in the whole data set."""
        return self.design.rows[self.measured[1]]

    @cached_property
    def y(self) -> np.ndarray:
        return self.values[self.rows, self.measured[0]]

    @cached_property
    def sides(self) -> np.ndarray:
        """Of each measurement: 1 if it lies below `y`, -1 if above, and otherwise 0."""
        return self.censoring[self.rows, self.measured[0]]

    @cached_property
    def owners(self) -> np.ndarray:
        """The unit of each measurement."""
        return np.repeat(self.units, self.design.lengths)[self.measured[1]]

    @cached_property
    def channels(self) -> list[slice]:
        ends = np.searchsorted(self.measured[0], np.arange(self.values.shape[1] + 1))
        return [slice(*pair) for pair in pairwise(ends)]

    @cached_property
    def _summing(self) -> csr_array:
        offsets = ragged.offsets_of(np.bincount(self.owners, minlength=len(self)))
        entries = (np.ones(len(self.y)), np.argsort(self.owners, kind="stable"), offsets)
        return csr_array(entries, shape=(len(self), len(self.y)))

    def totals(self, terms: np.ndarray) -> np.ndarray:
        """The sum over each unit's measurements, which are on the first axis."""
        flat = terms.reshape(len(terms), int(np.prod(terms.shape[1:])))
        return (self._summing @ flat).reshape(len(self), *terms.shape[1:])

    def expected(self, coordinates: np.ndarray) -> np.ndarray:
        """(measurements, draws), from (units, draws, parameters)."""
        found = solve(self.system, self.design, coordinates[self.units], self.accuracy)[self.measured]
        return found * self.exposures[self.rows, self.measured[0], None] if self.system.counted else found

    def linearised(self, coordinates: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The expected values (measurements, draws), and on a further axis their slopes in `which`.

        The differences are solved beside the values, as further draws.
        """
        nudges = _NUDGE * self.system.widths(coordinates)[..., which]
        nudged = np.repeat(coordinates[:, :, None], len(which) + 1, axis=2)
        nudged[:, :, np.arange(len(which)) + 1, which] += nudges
        count, draws, copies, size = nudged.shape
        found = self.expected(nudged.reshape(count, draws * copies, size)).reshape(-1, draws, copies)
        slopes = (found[..., 1:] - found[..., :1]) / nudges[self.owners]
        return found[..., 0], np.where(np.isfinite(slopes), slopes, 0)

    def by_channel(
        self, theta: Theta, expected: np.ndarray, exact: Exact, censored: Censored | None = None
    ) -> np.ndarray:
        """`exact` of each channel's measurements, but where it is given, `censored` of those that are."""
        y, sides = (each.reshape(-1, *[1] * (expected.ndim - 1)) for each in (self.y, self.sides))
        found = []
        for noise, own, sizes in zip(theta.noises, self.channels, map(list, theta.sizes), strict=True):
            found.append(exact(noise, y[own], expected[own], sizes))
            if censored is not None and len(cut := np.flatnonzero(self.sides[own])):
                found[-1] = np.array(np.broadcast_to(found[-1], expected[own].shape))
                found[-1][cut] = censored(noise, y[own][cut], sides[own][cut], expected[own][cut], sizes)
        return np.concatenate(found)

    def log_densities(self, theta: Theta, expected: np.ndarray) -> np.ndarray:
        return self.by_channel(
            theta,
            expected,
            lambda noise, *rest: noise.log_density(*rest),
            lambda noise, *rest: noise.log_tail(*rest),
        )

    def scores(self, theta: Theta, expected: np.ndarray) -> np.ndarray:
        return self.by_channel(
            theta,
            expected,
            lambda noise, *rest: noise.score(*rest),
            lambda noise, *rest: noise.censored(*rest)[0],
        )

    def residuals(self, theta: Theta, expected: np.ndarray) -> np.ndarray:
        """That of a censored value is zero if it is expected beyond its limit."""
        return self.shortfalls(self.by_channel(theta, expected, lambda noise, *rest: noise.residual(*rest)))

    def shortfalls(self, misses: np.ndarray) -> np.ndarray:
        """Measured less expected values, with zero for those that are censored and on the right side."""
        return np.where((self.sides * misses.T).T > 0, 0, misses) if self.sides.any() else misses

    def informations(self, theta: Theta, expected: np.ndarray, *, exact: bool = False) -> np.ndarray:
        """If `exact`, what they would be if no value were censored."""
        return self.by_channel(
            theta, expected, lambda noise, _, *rest: noise.information(*rest), None if exact else _curvature
        )

    def log_joint(self, theta: Theta, own: np.ndarray, expected: np.ndarray | None = None) -> np.ndarray:
        """log p(a unit's values, its coordinates `own`), as (units, draws). A failed solve is impossible."""
        expected = self.expected(theta.completed(own)) if expected is None else expected
        total = self.totals(self.log_densities(theta, expected)) + theta.log_prior(own)
        return np.where(np.isfinite(total), total, -np.inf)


def _curvature(noise: Noise, limit: np.ndarray, side: np.ndarray, x: np.ndarray, sizes: list) -> np.ndarray:
    """Of a tail. Far from the limit it may bend the wrong way, and Gauss and Newton's then holds."""
    score, curvature = noise.censored(limit, side, x, sizes)
    surprise = 1e-30 - 2 * noise.log_tail(limit, side, x, sizes)
    return np.fmax(curvature, score**2 / surprise)
