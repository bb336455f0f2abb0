"""A mixture of Gaussians over the spline coefficients of whole curves, and its conditioning."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline, PchipInterpolator
from scipy.special import softmax

from popfield.members.components import patterns
from popfield.population.ragged import padded, ranges

_GROUP_CELLS = 6_000_000


@dataclass(frozen=True)
class Splines:
    """Cubic in the count of knots rather than in time, so that uneven knots cannot make them swing."""

    knots: np.ndarray

    @cached_property
    def _parts(self) -> tuple[PchipInterpolator, CubicSpline]:
        places = np.arange(len(self.knots))
        return PchipInterpolator(self.knots, places), CubicSpline(
            places, np.eye(len(places)), bc_type="natural"
        )

    def __call__(self, time: np.ndarray) -> np.ndarray:
        """(..., knots). Beyond the ends a curve stays level."""
        place, basis = self._parts
        return basis(place(time.clip(self.knots[0], self.knots[-1])))

    def cover(self, time: np.ndarray) -> np.ndarray:
        margins = np.diff(self.knots)[[0, -1]] / 4
        return (time >= self.knots[0] - margins[0]) & (time <= self.knots[-1] + margins[1])


class Posterior(NamedTuple):
    """Of the scores of some series, which are padded to one length."""

    series: np.ndarray
    rows: np.ndarray
    live: np.ndarray  # (series, longest): the cells that are rows
    pattern: np.ndarray  # series with the same times and missing values share one
    basis: np.ndarray  # (patterns, longest * channels, 1 + scores): the mean curve, then the components
    chances: np.ndarray  # (series, Gaussians)
    means: np.ndarray  # (series, Gaussians, scores)
    covariances: np.ndarray  # (patterns, Gaussians, scores, scores)

    @property
    def mean(self) -> np.ndarray:
        return (self.chances[:, None] @ self.means)[:, 0]

    def curves(self, scores: np.ndarray) -> np.ndarray:
        """(count, rows, channels) from (series, count, scores)."""
        basis = self.basis[self.pattern] if len(self.basis) > 1 else self.basis
        flat = basis[:, None, :, 0] + scores @ basis[..., 1:].mT
        return flat.swapaxes(0, 1).reshape(scores.shape[1], *self.live.shape, -1)[:, self.live]

    def variance(self) -> np.ndarray:
        """(rows, channels) of the noise-free curve."""
        apart, size = self.means - self.mean[:, None], self.means.shape[2]
        shared = self.covariances.reshape(*self.covariances.shape[:2], -1)
        within = self.chances[:, None] @ (shared[self.pattern] if len(shared) > 1 else shared)
        covariance = within.reshape(-1, size, size) + (apart * self.chances[..., None]).mT @ apart
        shapes = (self.basis[self.pattern] if len(self.basis) > 1 else self.basis)[..., 1:]
        return ((shapes @ covariance) * shapes).sum(axis=2).reshape(*self.live.shape, -1)[self.live]


@dataclass(frozen=True)
class CurveMixture:
    """curve(t) = axes @ (splines(t) @ coefficients) @ [1, scores], with scores - covariates @ effects mixed.

    The first Gaussian is that of the whole population, and the others are those of neighbourhoods.
    """

    splines: Splines
    axes: np.ndarray  # (channels, leading components)
    coefficients: np.ndarray  # (knots, leading components, 1 + scores)
    effects: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    precisions: np.ndarray
    noise: np.ndarray  # each channel's variance

    def basis(self, time: np.ndarray) -> np.ndarray:
        """(..., channels, 1 + scores)."""
        return self.axes @ np.tensordot(self.splines(time), self.coefficients, 1)

    def condition(
        self, time: np.ndarray, values: np.ndarray, offsets: np.ndarray, covariates: np.ndarray, ridge: float
    ) -> Iterator[Posterior]:
        """Given each series' values, as if their noise were `ridge` times its variance."""
        lengths, size = np.diff(offsets), self.coefficients.shape[2]
        order = lengths.argsort(kind="stable")
        cells = lengths[order] * values.shape[1] * size + self.precisions.size
        group = cells.cumsum() // _GROUP_CELLS + np.log2(lengths[order]).astype(int)
        values = np.where(self.splines.cover(time)[:, None], values, np.nan)
        for series in np.split(order, np.flatnonzero(np.diff(group)) + 1):
            rows = ranges(offsets[series], lengths[series])
            times, given = padded(time[rows], lengths[series]), padded(values[rows], lengths[series])
            shift = covariates[series] @ self.effects
            found = self._posterior(np.nan_to_num(times), given, shift, ridge)
            yield Posterior(series, rows, np.isfinite(times), *found)

    def _posterior(self, time: np.ndarray, values: np.ndarray, shift: np.ndarray, ridge: float) -> tuple:
        count, seen = len(values), np.isfinite(values)
        first, pattern = patterns(time, seen)
        basis = self.basis(time[first])
        basis = basis.reshape(len(first), -1, basis.shape[-1])
        weight = (seen[first] / (ridge * self.noise)).reshape(len(first), -1, 1)
        shapes = basis[..., 1:]
        weighted = shapes * weight
        gram = shapes.mT @ weighted
        own = pattern if len(first) > 1 else slice(None)
        misses = np.nan_to_num(values).reshape(count, 1, -1) - basis[own, None, :, 0]
        pull = misses @ weighted[own] - shift[:, None] @ gram[own]
        prior_pull = (self.precisions @ self.means[..., None])[..., 0]
        precisions, pulls = self.precisions + gram[:, None], pull + prior_pull
        covariances = np.linalg.inv(precisions)
        if len(first) > 1:
            means = (covariances[pattern] @ pulls[..., None])[..., 0]
        else:
            means = (pulls.swapaxes(0, 1) @ covariances[0]).swapaxes(0, 1)
        volumes = np.linalg.slogdet(self.precisions)[1] - np.linalg.slogdet(precisions)[1]
        evidence = (means * pulls).sum(axis=2) - (prior_pull * self.means).sum(axis=1) + volumes[pattern]
        chances = softmax(evidence / 2 + np.log(self.weights), axis=1)
        return pattern, basis, chances, means + shift[:, None], covariances
