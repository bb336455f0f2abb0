"""Linear descriptions of a population: principal axes of its channels, and moments of its whole curves."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from sklearn.utils.extmath import randomized_svd

_SMOOTHNESS = 0.3  # the length scale of the smooth prior, as a share of the knots


class CurveMoments(NamedTuple):
    """Of spline coefficients, one channel after another."""

    mean: np.ndarray
    covariance: np.ndarray
    noise: np.ndarray  # each channel's variance about its curve
    completed: np.ndarray  # (series, coefficients): each series' posterior mean
    uncertainty: np.ndarray  # and the mean of their posterior covariances


def principal_axes(values: np.ndarray, count: int) -> np.ndarray:
    """(channels, count) from (rows, channels), scaled so that the components have about unit variance."""
    channels = values.shape[1]
    if count == channels:
        return np.eye(channels)
    rows = np.flatnonzero(np.isfinite(values).any(axis=1))
    stride = max(len(rows) // 5000, 1)
    values = values[rows[::stride]]
    values = np.vstack([np.nan_to_num(values), 1e-3 * np.eye(count, channels)])
    _, sizes, vectors = randomized_svd(values, count, random_state=0)
    return vectors.T * (sizes / len(values) ** 0.5).clip(0.1)


def project(values: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """(..., channels) as components; missing where most channels are."""
    if axes.shape[0] == axes.shape[1]:
        return values
    share = np.isfinite(values).mean(axis=-1, keepdims=True, dtype=np.float32)
    inverse = np.linalg.pinv(axes).astype(np.float32)
    return np.nan_to_num(values) @ inverse.T / np.where(share > 0.25, share, np.nan)


def project_weighted(
    values: np.ndarray, precision: np.ndarray, axes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(rows, channels) with these precisions as components, and about the precision of each."""
    if axes.shape[0] == axes.shape[1]:
        return values, precision
    weight, size = np.where(np.isnan(values), 0, precision), axes.shape[1]
    information = (weight @ (axes[:, :, None] * axes[:, None]).reshape(len(axes), -1)).reshape(-1, size, size)
    covariance = np.linalg.inv(information + 1e-3 * np.eye(size))
    found = (covariance @ ((weight * np.nan_to_num(values)) @ axes)[..., None])[..., 0]
    return found, 1 / covariance.diagonal(axis1=1, axis2=2)


def shrunk_effects(covariates: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """A ridge regression of scores of unit variance, each one's effects shrunk by how well they are known."""
    count, columns = covariates.shape
    gram = covariates.T @ covariates + 0.5 * columns * np.eye(columns)
    effects = np.linalg.solve(gram, covariates.T @ scores)
    explained = ((covariates @ effects) ** 2).mean(axis=0)
    chance = columns / count * (1 - explained) / (explained + 1e-9)
    return effects * (1 - chance).clip(0, 1)


def patterns(time: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One of each set of padded series that have the same times and missing values; and each one's set."""
    keys = np.hstack([time, seen.reshape(len(time), -1)])
    mixer = np.cos(np.arange(keys.shape[1]))
    return np.unique((keys * mixer).sum(axis=1), return_index=True, return_inverse=True)[1:]


class SplineSums:
    """Each series' sufficient statistics for its spline coefficients, from padded times and values."""

    def __init__(
        self,
        splines: Callable[[np.ndarray], np.ndarray],
        time: np.ndarray,
        values: np.ndarray,
        prior: float,
        precision: np.ndarray | None = None,
    ) -> None:
        """`prior` is how many series a prior of smooth curves is worth.

        Where each value's `precision` is known, no noise is estimated.
        """
        seen, y, self.prior = np.isfinite(values), np.nan_to_num(values).astype(float), prior
        weight, self.known = (
            seen if precision is None else np.where(seen, precision, 0),
            precision is not None,
        )
        first, self.pattern = patterns(time, weight)
        basis, counted = splines(time[first]), weight[first].swapaxes(1, 2)
        self.gram = (basis[:, None] * counted[..., None]).mT @ basis[:, None]
        self.pull = (y * weight).swapaxes(1, 2) @ basis[self.pattern]
        self.squares, self.counts = (y**2).sum(axis=1), seen.sum(axis=1)
        # People measure more often where more happens, so distance is counted in knots.
        place = np.linspace(0, 1, basis.shape[-1])
        lag = abs(place[:, None] - place) / _SMOOTHNESS
        self.smooth = (1 + lag) * np.exp(-lag)

    def estimate(self, series: np.ndarray, start: CurveMoments | None, rounds: int) -> CurveMoments:
        """By expectation-maximisation."""
        pull, (_, front, size) = self.pull[series].reshape(len(series), -1), self.pull.shape
        used, pattern, repeats = np.unique(self.pattern[series], return_inverse=True, return_counts=True)
        gram = np.einsum("pfij,fg->pfigj", self.gram[used], np.eye(front))
        gram, eye = gram.reshape(len(used), front * size, -1), np.eye(front * size)
        smooth = np.kron(np.eye(front), self.smooth) + 1e-6 * eye
        mean, covariance, noise = (
            start[:3] if start else (0 * eye[0], smooth + 0.1 * eye, np.full(front, 0.05))
        )
        squares, counts = self.squares[series].sum(axis=0), self.counts[series].sum(axis=0)

        def each(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
            return vectors @ matrices[0] if len(used) == 1 else (vectors[:, None] @ matrices[pattern])[:, 0]

        for _ in range(rounds):
            noise = np.ones(front) if self.known else noise
            weight, precision = np.repeat(1 / noise, size), np.linalg.inv(covariance)
            posterior = np.linalg.inv(precision + gram * weight)
            found = each(posterior, pull * weight + mean @ precision)
            mean, uncertainty = found.mean(axis=0), np.tensordot(repeats, posterior, 1)
            scatter = (found - mean).T @ (found - mean) + uncertainty
            sd = (scatter.diagonal() / len(series)) ** 0.5
            covariance = (scatter + self.prior * smooth * sd * sd[:, None]) / (len(series) + self.prior)
            left = (found * (each(gram, found) - 2 * pull)).sum(axis=0)
            left += repeats @ (gram * posterior).sum(axis=1)
            total = squares + left.reshape(front, size).sum(axis=1)
            noise = (total / counts.clip(1)).clip(1e-4)
        return CurveMoments(mean, covariance, noise, found, uncertainty / len(series))
