"""From training curves to mixtures of Gaussians."""

from dataclasses import replace

import numpy as np

from popfield.engine.measured import Site
from popfield.members.components import (
    CurveMoments,
    SplineSums,
    principal_axes,
    project,
    project_weighted,
    shrunk_effects,
)
from popfield.members.curves.mixture import CurveMixture, Given, Splines
from popfield.population.ragged import padded

_CHANNELS = 8  # more than this go through their principal components
_COEFFICIENTS = 128  # at most, over all channels
SCORES = 40  # principal components of whole curves that are kept, at most
_WORK = 4e8  # bounds the cubic cost of completing curves that each have their own times
_PRIOR = 1.0  # series that the prior of smooth curves is worth
_BANDWIDTH = 0.04  # of the smoothing along a covariance's diagonals, as a share of the knots
_NEIGHBOURHOODS, _SHARES = 16, (1 / 3, 1 / 10)
_SITE_ROUNDS = 6
_POOLED = 3.0  # series that the population's covariance is worth in a neighbourhood's


def choose_knots(time: np.ndarray, values: np.ndarray, offsets: np.ndarray) -> Splines:
    """The measured times if they are few, or else twice as many of their quantiles as a series has."""
    measured = np.isfinite(values).any(axis=1)
    counts = np.add.reduceat(measured, offsets[:-1], dtype=int)
    most = min(_COEFFICIENTS // min(values.shape[1], _CHANNELS), max(2 * int(np.median(counts)), 4))
    times = time[measured].round(9)
    knots = np.unique(times)
    if len(knots) > most:
        knots = np.unique(np.quantile(times, np.linspace(0, 1, most), method="nearest"))
    return Splines(knots)


class Estimate:
    """The curves completed by expectation-maximisation, from which mixtures are made cheaply."""

    def __init__(self, splines: Splines, given: Given) -> None:
        """Counts and censored values are replaced by their sites under the estimate so far, in turns."""
        self.splines, self.given, values = splines, given, given.values
        self.axes = principal_axes(values, min(values.shape[1], _CHANNELS))
        self.levels = np.zeros(values.shape[1])
        self.noise: np.ndarray | None = None
        self._complete(project(values, self.axes), None, None, 20 if given.marks.plain else 3)
        if given.marks.plain:
            return
        noise = self.mixture(0, local=False).noise
        exact = np.isfinite(values) & (True if given.marks.side is None else given.marks.side == 0)
        counted = np.zeros(len(noise), bool) if given.marks.count is None else given.marks.slope[0] > 0
        if counted.any():  # their own noise is that of neighbouring values
            noise[counted] = (
                given.marks.overdispersion[0, counted] / given.marks.slope[0, counted] ** 2 + 1e-4
            )
        for _ in range(_SITE_ROUNDS):
            self.noise = noise
            site, mean, variance = self.mixture(0, local=False).sites(given, 1.0)
            if len(self.axes) > _CHANNELS:
                self._regress(site, project(mean - self.levels, self.axes))
            self._complete(
                *project_weighted(site.value - self.levels, site.precision, self.axes), self.moments, 4
            )
            squares = np.where(exact, (values - mean) ** 2 + variance, 0).sum(axis=0)
            noise = np.where(counted, noise, (squares / exact.sum(axis=0).clip(1)).clip(1e-4))

    def _complete(
        self, leading: np.ndarray, precision: np.ndarray | None, start: CurveMoments | None, rounds: int
    ) -> None:
        lengths = np.diff(self.given.offsets)
        times, weights = np.nan_to_num(padded(self.given.time, lengths)), None
        if precision is not None:
            weights = padded(precision, lengths)
        sums = SplineSums(self.splines, times, padded(leading, lengths), _PRIOR, weights)
        series, room = np.arange(len(lengths)), max(int(_WORK / sums.pull[0].size ** 3), 200)
        series = series[sums.pattern < room] if sums.pattern.max() >= room else series
        self.moments, self.covariates = sums.estimate(series, start, rounds), self.given.covariates[series]

    def _regress(self, site: Site, components: np.ndarray) -> None:
        """Each channel's level and loadings, by weighted least squares on the components."""
        terms, seen = np.column_stack([np.ones(len(components)), components]), np.isfinite(site.value)
        weight, size = np.where(seen, site.precision, 0), terms.shape[1]
        gram = (weight.T @ (terms[:, :, None] * terms[:, None]).reshape(len(terms), -1)).reshape(
            -1, size, size
        )
        pull = (weight * np.nan_to_num(site.value)).T @ terms
        found = np.linalg.solve(gram + size * np.eye(size), pull[..., None])[..., 0]
        self.levels, self.axes = found[:, 0], found[:, 1:]

    def mixture(self, stationarity: float, *, local: bool) -> CurveMixture:
        """`stationarity` is how far each covariance is shrunk towards that of curves shifted in time."""
        mean, covariance, noise, completed, uncertainty = self.moments
        sizes, vectors = (x[..., ::-1] for x in np.linalg.eigh(self._smoothed(covariance, stationarity)))
        sizes = sizes.clip(1e-9)
        vectors = vectors * np.where(vectors.sum(axis=0) < 0, -1, 1)
        shapes, whitening = vectors * sizes**0.5, (vectors / sizes**0.5)[:, :SCORES]
        left = (shapes[:, SCORES:] ** 2).sum(axis=1).reshape(len(noise), -1).mean(axis=1)
        shapes, sizes = shapes[:, :SCORES], sizes[:SCORES]
        effects = shrunk_effects(self.covariates, (completed - mean) @ whitening)
        explained = self.covariates @ effects
        spectrum, turn = np.linalg.eigh(np.eye(len(sizes)) - explained.T @ explained / len(explained))
        pooled, loadings = turn * spectrum.clip(0.02) @ turn.T, self.axes**2
        unexplained = loadings @ (noise + left) + (1 - loadings.sum(axis=1)).clip(0)
        whole = CurveMixture(
            self.splines,
            self.axes,
            np.column_stack([mean, shapes]).reshape(len(noise), -1, 1 + len(sizes)).swapaxes(0, 1),
            effects,
            weights=np.ones(1),
            means=np.zeros((1, len(sizes))),
            precisions=np.linalg.inv(pooled)[None],
            noise=unexplained if self.noise is None else self.noise,
            levels=self.levels,
        )
        if not local:
            return whole
        curves = completed - mean - explained @ shapes.T
        means, covariances = [whole.means[0]], [pooled]
        for k, anchor in enumerate(
            np.resize(np.random.default_rng(0).permutation(len(curves)), _NEIGHBOURHOODS)
        ):
            distances = ((curves - curves[anchor]) ** 2).sum(axis=1)
            width = np.quantile(distances, _SHARES[k % len(_SHARES)]) + 1e-12
            shares = np.exp(-distances / width)
            shares /= shares.sum()
            centre, count = shares @ curves, 1 / (shares**2).sum()
            scatter = (curves - centre).T * shares @ (curves - centre) + uncertainty
            own = whitening.T @ self._smoothed(scatter, stationarity) @ whitening
            relative = (own.diagonal() @ sizes / (pooled.diagonal() @ sizes)) ** 0.5
            means.append(centre @ whitening)
            covariances.append((count * own + _POOLED * relative * pooled) / (count + _POOLED))
        weights = np.append(0.25, np.full(_NEIGHBOURHOODS, 0.75 / _NEIGHBOURHOODS))
        return replace(whole, weights=weights, means=np.array(means), precisions=np.linalg.inv(covariances))

    def _smoothed(self, covariance: np.ndarray, share: float) -> np.ndarray:
        """With `share` of each correlation replaced by its average along the diagonal nearby."""
        if not share:
            return covariance
        channels, knots = self.axes.shape[1], len(self.splines.knots)
        sd = covariance.diagonal() ** 0.5
        correlation = (covariance / sd / sd[:, None]).reshape(channels, knots, channels, knots)
        total, width = np.zeros_like(correlation), _BANDWIDTH * knots
        for shift in range(-int(2.5 * width), int(2.5 * width) + 1):
            to, source = (slice(max(step, 0), knots + min(step, 0)) for step in (shift, -shift))
            total[:, to, :, to] += np.exp(-((shift / width) ** 2) / 2) * correlation[:, source, :, source]
        total = total.reshape(covariance.shape)
        scale = sd / total.diagonal() ** 0.5
        return (1 - share) * covariance + share * total * scale * scale[:, None]
