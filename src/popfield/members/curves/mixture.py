"""A mixture of Gaussians over the spline coefficients of whole curves, and its conditioning."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline, PchipInterpolator
from scipy.special import softmax

from popfield.engine.measured import Marks, Site
from popfield.members.components import patterns
from popfield.population.ragged import padded, ranges

_GROUP_CELLS = 6_000_000
_SWEEPS, _STRIDE = 4, 4.0  # of expectation propagation, and a new site's weight beside the old one's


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


class Given(NamedTuple):
    """Series end to end, on the curves' scale."""

    time: np.ndarray
    values: np.ndarray
    marks: Marks
    offsets: np.ndarray
    covariates: np.ndarray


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


def moments(posteriors: Iterator[Posterior], shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of the noise-free curves, as (rows, channels)."""
    mean, variance = np.empty(shape), np.empty(shape)
    for part in posteriors:
        mean[part.rows], variance[part.rows] = part.curves(part.mean[:, None])[0], part.variance()
    return mean, variance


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
    levels: np.ndarray | float = 0.0  # added to each channel

    def basis(self, time: np.ndarray) -> np.ndarray:
        """(..., channels, 1 + scores)."""
        basis = self.axes @ np.tensordot(self.splines(time), self.coefficients, 1)
        basis[..., 0] += self.levels
        return basis

    def condition(self, given: Given, ridge: float) -> Iterator[Posterior]:
        """Given each series' values, as if their noise were `ridge` times its variance."""
        if given.marks.plain:
            return self._condition(given, given.values, 1 / (ridge * self.noise))
        site = self.sites(given, ridge)[0]
        return self._condition(given, site.value, site.precision / ridge)

    def sites(self, given: Given, ridge: float) -> tuple[Site, np.ndarray, np.ndarray]:
        """By expectation propagation under the population's Gaussian; and the curves' mean and variance."""
        whole = replace(self, weights=np.ones(1), means=self.means[:1], precisions=self.precisions[:1])
        seen, values = np.isfinite(given.values), np.nan_to_num(given.values).astype(float)
        site = given.marks.sites(values, values, np.ones(values.shape), self.noise)
        for _ in range(_SWEEPS):
            own = site.precision * seen / ridge
            mean, variance = moments(
                whole._condition(given, np.where(seen, site.value, np.nan), own), seen.shape
            )
            others = 1 / (1 / variance.clip(1e-9) - own).clip(1e-2)
            new = given.marks.sites(values, mean + others * own * (mean - site.value), others, self.noise)
            precision = (site.precision + _STRIDE * new.precision) / (1 + _STRIDE)
            pull = (site.precision * site.value + _STRIDE * new.precision * new.value) / (1 + _STRIDE)
            site = Site(pull / precision, precision, new.cost)
        return site._replace(value=np.where(seen, site.value, np.nan)), mean, variance

    def _condition(self, given: Given, values: np.ndarray, precision: np.ndarray) -> Iterator[Posterior]:
        time, offsets = given.time, given.offsets
        lengths, size = np.diff(offsets), self.coefficients.shape[2]
        order = lengths.argsort(kind="stable")
        cells = lengths[order] * values.shape[1] * size + self.precisions.size
        group = cells.cumsum() // _GROUP_CELLS + np.log2(lengths[order]).astype(int)
        weight = np.where(self.splines.cover(time)[:, None] & np.isfinite(values), precision, 0)
        for series in np.split(order, np.flatnonzero(np.diff(group)) + 1):
            rows = ranges(offsets[series], lengths[series])
            times, *measured = (padded(x[rows], lengths[series]) for x in (time, values, weight))
            shift = given.covariates[series] @ self.effects
            found = self._posterior(shift, *map(np.nan_to_num, (times, *measured)))
            yield Posterior(series, rows, np.isfinite(times), *found)

    def _posterior(
        self, shift: np.ndarray, time: np.ndarray, values: np.ndarray, weight: np.ndarray
    ) -> tuple:
        count = len(values)
        first, pattern = patterns(time, weight)
        basis = self.basis(time[first])
        basis, weight = (
            basis.reshape(len(first), -1, basis.shape[-1]),
            weight[first].reshape(len(first), -1, 1),
        )
        shapes = basis[..., 1:]
        weighted = shapes * weight
        gram = shapes.mT @ weighted
        own = pattern if len(first) > 1 else slice(None)
        misses = values.reshape(count, 1, -1) - basis[own, None, :, 0]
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
