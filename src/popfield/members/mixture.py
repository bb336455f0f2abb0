"""A small Gaussian mixture, which a model keeps in place of its training series' states."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, ndtr, softmax
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.mixture import GaussianMixture

_POINTS = 3000


@dataclass(frozen=True)
class Mixture:
    weights: np.ndarray
    means: np.ndarray
    roots: np.ndarray  # lower Cholesky factors of the covariances
    edge: float  # the log density below which a point counts as outside
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def fit(cls, points: np.ndarray, most: int, blur: float) -> Mixture:
        """Each component stands for many points, and is at least `blur` SDs wide."""
        points = points[np.random.default_rng(0).permutation(len(points))[:_POINTS]].astype(float)
        centre, sd = points.mean(axis=0), points.std(axis=0) + 1e-6
        affordable = len(points) // (20 + 5 * points.shape[1])
        count = int(np.clip(affordable, 1, most))
        fitted = GaussianMixture(
            count, reg_covar=blur**2, max_iter=12, init_params="k-means++", random_state=0
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # a rough fit is all that is wanted
            fitted.fit(np.tile((points - centre) / sd, (1 + (len(points) == 1), 1)))
        roots = np.linalg.cholesky(fitted.covariances_) * sd[:, None]
        low, high = np.quantile(points, [0.002, 0.998], axis=0)
        mixture = cls(fitted.weights_, fitted.means_ * sd + centre, roots, 0.0, low, high)
        return replace(mixture, edge=float(np.quantile(mixture.log_density(points), 0.005)) - 1)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        inverses = np.linalg.inv(self.roots)
        squares = np.stack(
            [(((points - m) @ i.T) ** 2).sum(axis=1) for m, i in zip(self.means, inverses, strict=True)]
        )
        scaled = inverses / np.sqrt(2 * np.pi)
        heights = np.log(self.weights) + np.linalg.slogdet(scaled)[1]
        return logsumexp(heights[:, None] - squares / 2, axis=0)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        which = rng.choice(len(self.weights), count, p=self.weights / self.weights.sum())
        points = rng.normal(size=(count, self.means.shape[1]))
        for k, (mean, root) in enumerate(zip(self.means, self.roots, strict=True)):
            points[which == k] = mean + points[which == k] @ root.T
        return points

    def given(self, last: np.ndarray, normal: np.ndarray) -> np.ndarray:
        """The first columns of points, drawn given their (n, k) `last` ones.

        `normal` holds a standard normal draw for each first column, and one that picks the component.
        """
        k = last.shape[1]
        roots = np.linalg.cholesky(np.roll(self.roots @ self.roots.mT, (k, k), (1, 2)))
        means, known = np.roll(self.means, k, 1), roots[:, :k, :k]
        whitened = (last - means[:, None, :k]) @ np.linalg.inv(known).mT
        heights = np.log(self.weights) - np.linalg.slogdet(known)[1]
        chances = softmax(heights[:, None] - (whitened**2).sum(axis=2) / 2, axis=0)
        which = (chances.cumsum(axis=0)[:-1] < ndtr(normal[:, -1])).sum(axis=0)
        draws = np.hstack([whitened[which, np.arange(len(last))], normal[:, :-1]])
        points = means[which] + (roots[which] @ draws[..., None])[..., 0]
        return points[:, k:]
