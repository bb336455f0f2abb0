"""From training curves to mixtures of Gaussians."""

from dataclasses import replace

import numpy as np

from popfield.members.components import SplineSums, principal_axes, project, shrunk_effects
from popfield.members.curves.mixture import CurveMixture, Splines
from popfield.population.ragged import padded

_CHANNELS = 8  # more than this go through their principal components
_COEFFICIENTS = 128  # at most, over all channels
SCORES = 40  # principal components of whole curves that are kept, at most
_WORK = 4e8  # bounds the cubic cost of completing curves that each have their own times
_PRIOR = 1.0  # series that the prior of smooth curves is worth
_BANDWIDTH = 0.04  # of the smoothing along a covariance's diagonals, as a share of the knots
_NEIGHBOURHOODS, _SHARES = 16, (1 / 3, 1 / 10)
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

    def __init__(
        self,
        splines: Splines,
        time: np.ndarray,
        values: np.ndarray,
        lengths: np.ndarray,
        covariates: np.ndarray,
    ) -> None:
        self.splines, self.axes = splines, principal_axes(values, min(values.shape[1], _CHANNELS))
        times, leading = np.nan_to_num(padded(time, lengths)), padded(project(values, self.axes), lengths)
        sums = SplineSums(splines, times, leading, _PRIOR)
        series, room = np.arange(len(lengths)), max(int(_WORK / sums.pull[0].size ** 3), 200)
        series = series[sums.pattern < room] if sums.pattern.max() >= room else series
        self.moments, self.covariates = sums.estimate(series, None, 20), covariates[series]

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
        whole = CurveMixture(
            self.splines,
            self.axes,
            np.column_stack([mean, shapes]).reshape(len(noise), -1, 1 + len(sizes)).swapaxes(0, 1),
            effects,
            weights=np.ones(1),
            means=np.zeros((1, len(sizes))),
            precisions=np.linalg.inv(pooled)[None],
            noise=loadings @ (noise + left) + (1 - loadings.sum(axis=1)).clip(0),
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
