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
from popfield.members.equations.system import System
from popfield.members.equations.theta import Theta
from popfield.population import Population, ragged

_NUDGE = 1e-6
_PIECE = 250_000  # Rows times draws that are held at once.


def units_of(data: Population, *, per_series: bool) -> np.ndarray:
    """The unit of each series: its subject, in the order in which they first come, or else itself."""
    return np.arange(len(data)) if per_series else pd.factorize(data.subjects)[0]


def place_of(data: Population, row: int) -> str:
    """A row as a message names it."""
    return f"subject {data.subjects[data.series_index[row]]} at time {data.row_times[row]:g}"


def require_finite(values: np.ndarray, data: Population) -> None:
    """`values` has the rows of `data` on its first axis."""
    for row in np.flatnonzero(~np.isfinite(values).all(axis=tuple(range(1, values.ndim))))[:1]:
        raise FitError(f"The solution blows up, or is not a number, for {place_of(data, row)}.")


@dataclass(frozen=True, eq=False)
class Problem:
    """Arrays over measurements hold those of the first channel, then those of the second, and so on.

    Attributes:
        values: (rows, channels) of the whole data set, NaN where there is nothing to fit.
        units: The unit of each series of the design.
    """

    system: System
    design: Design
    values: np.ndarray
    units: np.ndarray
    accuracy: Accuracy = FITTING

    @classmethod
    def of(cls, system: System, data: Population, *, per_series: bool = False) -> Self:
        units = units_of(data, per_series=per_series or system.per_series)
        return cls(system, design_of(system, data), data.values, units)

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
        return solve(self.system, self.design, coordinates[self.units], self.accuracy)[self.measured]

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
        self,
        theta: Theta,
        expected: np.ndarray,
        work: Callable[[Noise, np.ndarray, np.ndarray, list], np.ndarray],
    ) -> np.ndarray:
        """`work(noise, y, expected, sizes)` on each channel's measurements."""
        y = self.y.reshape(-1, *[1] * (expected.ndim - 1))
        parts = zip(theta.noises, self.channels, theta.sizes, strict=True)
        return np.concatenate(
            [work(noise, y[own], expected[own], list(sizes)) for noise, own, sizes in parts]
        )

    def log_densities(self, theta: Theta, expected: np.ndarray) -> np.ndarray:
        return self.by_channel(theta, expected, lambda noise, *rest: noise.log_density(*rest))

    def scores(self, theta: Theta, expected: np.ndarray) -> np.ndarray:
        return self.by_channel(theta, expected, lambda noise, *rest: noise.score(*rest))

    def residuals(self, theta: Theta, expected: np.ndarray) -> np.ndarray:
        return self.by_channel(theta, expected, lambda noise, *rest: noise.residual(*rest))

    def informations(self, theta: Theta, expected: np.ndarray) -> np.ndarray:
        return self.by_channel(theta, expected, lambda noise, _, *rest: noise.information(*rest))

    def log_joint(self, theta: Theta, own: np.ndarray, expected: np.ndarray | None = None) -> np.ndarray:
        """log p(a unit's values, its coordinates `own`), as (units, draws). A failed solve is impossible."""
        expected = self.expected(theta.completed(own)) if expected is None else expected
        total = self.totals(self.log_densities(theta, expected)) + theta.log_prior(own)
        return np.where(np.isfinite(total), total, -np.inf)
