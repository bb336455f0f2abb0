"""Series that are new to a fitted model: their most probable parameters, and draws from their posteriors."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import ndtri, ndtri_exp

from popfield.engine.noise import NegativeBinomial, Noise, Poisson
from popfield.members.equations.laplace import Laplace
from popfield.members.equations.measurements import informative, own_starts
from popfield.members.equations.modes import searched, uniform_points
from popfield.members.equations.problem import Problem
from popfield.members.equations.quadrature import Quadrature
from popfield.members.equations.solve import PREDICTING, solve
from popfield.members.equations.theta import Theta
from popfield.population import Population

_POINTS, _SAMPLES = 128, 1024
_SLAB = 512  # Rows whose samples are sorted at a time.


@dataclass(frozen=True, eq=False)
class Posterior:
    """`data` has the system's channels. `doubt` is a root of the covariance of theta's centre."""

    theta: Theta
    doubt: np.ndarray
    data: Population
    per_series: bool = True

    @cached_property
    def problem(self) -> Problem:
        whole = Problem.of(self.theta.system, self.data, per_series=self.per_series)
        return informative(whole, self.data, self.theta)

    @cached_property
    def modes(self) -> np.ndarray:
        """(units, varying)."""
        with np.errstate(all="ignore"):
            return searched(self.problem, self.theta, own_starts(self.problem, self.data, self.theta))

    def solved(self, own: np.ndarray, *names: str, shifts: np.ndarray | None = None) -> np.ndarray:
        """(rows, names), or else the channels, for units with the coordinates `own`."""
        system, problem = self.theta.system, self.problem
        coordinates = self.theta.completed(np.broadcast_to(own, (len(problem), len(self.theta.mean))))
        wanted = system.program(*names) if names else None
        return solve(system, problem.design, coordinates[problem.units, None], PREDICTING, wanted, shifts)[
            ..., 0
        ].T

    def residuals(self, rng: np.random.Generator | None = None) -> np.ndarray:
        """(rows, channels) from each unit's own curve, in SDs of the noise; NaN where nothing was fitted.

        A count or a censored value stands for a range of residuals. With `rng`, one is drawn from that, so
        that all are standard normal if the model is right.
        """
        problem, theta = self.problem, self.theta
        found = np.full(problem.values.shape, np.nan)
        at = problem.rows, problem.measured[0]
        expected = (self.solved(self.modes) * problem.exposures)[at]
        with np.errstate(all="ignore"):
            found[at] = (
                problem.residuals(theta, expected)
                if rng is None
                else problem.by_channel(theta, expected, partial(_drawn, rng), partial(_drawn_beyond, rng))
            )
        return found

    def _weighted(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Noise-free values (channels, rows, count), and the running total of each series' draws' shares.

        Each draw also has typical values of its own, to which its subject's parameters give way.
        """
        theta, problem = self.theta, self.problem
        with np.errstate(all="ignore"):
            state = Laplace.at(problem, theta, self.modes)
            quadrature = Quadrature.around(state, _POINTS // 2)
            if len(problem.y):
                quadrature = quadrature.adapted()[0]
            own, shares = replace(quadrature, count=count).shares()
            if not own.size:
                own, shares = np.empty((len(problem), count, 0)), np.full((len(problem), count), 1 / count)
            half = np.random.default_rng(0).permutation(ndtri(uniform_points(count // 2, len(self.doubt))))
            errors = np.stack([half, -half], axis=1).reshape(count, -1) @ self.doubt.T
            coordinates = theta.completed(own) + state.responses(errors)
        values = solve(theta.system, problem.design, coordinates[problem.units], PREDICTING)
        shares = shares[problem.units]
        sound = np.logical_and.reduceat(np.isfinite(values).all(axis=0), self.data.offsets[:-1])
        # A few draws that blow up are left out. If most do, their values stay, and say where.
        shares = np.where((shares * sound).sum(axis=1, keepdims=True) > 0.5, shares * sound, shares)
        return values, shares.cumsum(axis=1) / shares.sum(axis=1, keepdims=True)

    def _measured(self, values: np.ndarray, normal: np.ndarray) -> np.ndarray:
        """With noise, except that the rates of counts stay as they are."""
        parts = zip(self.theta.noises, normal, values, self.theta.sizes, strict=True)
        with np.errstate(all="ignore"):
            return np.array(
                [x if noise.counts else noise.measurement(z, x, list(sizes)) for noise, z, x, sizes in parts]
            )

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """(levels, rows, channels) of new measurements; NaN from where the solution blows up."""
        values, totals = self._weighted(_POINTS)
        half = _SAMPLES // 2
        picks = _picks(totals, np.broadcast_to((np.arange(half) + 0.5) / half, (len(totals), half)))
        # Every draw meets its noise with both signs, and neighbouring draws meet very different sizes.
        sizes = ndtri(0.5 + (np.arange(half) * (0.618 * half // 2 * 2 + 1) % half + 0.5) / _SAMPLES)
        normal = np.tile(np.concatenate([sizes, -sizes]), (len(values), 1))
        place = levels * _SAMPLES - 0.5
        below, result = place.astype(int), np.empty((len(levels), values.shape[1], len(values)))
        for rows in (slice(first, first + _SLAB) for first in range(0, values.shape[1], _SLAB)):
            chosen = np.take_along_axis(values[:, rows], picks[None, self.data.series_index[rows]], axis=2)
            samples = np.sort(self._measured(np.tile(chosen, 2), normal), axis=2)
            samples[~np.isfinite(chosen).all(axis=2)] = np.nan
            result[:, rows] = (
                samples[..., below] * (1 - place % 1) + samples[..., below + 1] * (place % 1)
            ).T
        return result

    def paths(self, count: int, rng: np.random.Generator, *, noisy: bool = True) -> np.ndarray:
        """(count, rows, channels) of new measurements."""
        exponent = np.log2(2 * count)
        wanted = 2 ** np.ceil(exponent)
        values, totals = self._weighted(int(np.clip(wanted, _POINTS, 4096)))
        picks = _picks(totals, rng.random((len(totals), count)))
        chosen = np.take_along_axis(values, picks[None, self.data.series_index], axis=2)
        return self._measured(chosen, noisy * rng.standard_normal(chosen.shape)).T

    def replicates(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """As `paths`, but with counts, for new subjects and at the estimates, whatever was measured."""
        theta, problem = self.theta, self.problem
        own = theta.mean + rng.standard_normal((len(problem), count, len(theta.mean))) @ theta.factor.T
        values = solve(theta.system, problem.design, theta.completed(own)[problem.units], PREDICTING)
        values = self._measured(values * problem.exposures.T[..., None], rng.standard_normal(values.shape))
        for own, noise, sizes in zip(values, theta.noises, theta.sizes, strict=True):
            if isinstance(noise, Poisson | NegativeBinomial):
                sound = np.isfinite(own)
                own[sound] = noise.draw(own[sound], list(sizes), rng)
        return values.T


def _drawn(rng: np.random.Generator, noise: Noise, y: np.ndarray, x: np.ndarray, sizes: list) -> np.ndarray:
    """For counts, Dunn and Smyth's randomised quantile residual, worked out in the nearer tail."""
    if not noise.counts:
        return noise.residual(y, x, sizes)
    side, share = np.where(y < x, 1, -1), np.log(rng.random(y.shape)) + noise.log_density(y, x, sizes)
    return side * ndtri_exp(np.logaddexp(noise.log_tail(y, side, x, sizes), share).clip(max=-1e-12))


def _drawn_beyond(
    rng: np.random.Generator, noise: Noise, limit: np.ndarray, side: np.ndarray, x: np.ndarray, sizes: list
) -> np.ndarray:
    return side * ndtri_exp(np.log(rng.random(x.shape)) + noise.log_tail(limit, side, x, sizes))


def _picks(totals: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """For each series, the draws at which its running total of shares passes these numbers."""
    series, count = np.arange(len(totals))[:, None], totals.shape[1]
    found = np.searchsorted((totals + series).ravel(), uniform + series, side="right")
    return (found - series * count).clip(0, count - 1)
