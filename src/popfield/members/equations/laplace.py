"""The model linearised around each unit's mode: Laplace's likelihood, its score, and Fisher's information."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from popfield.members.equations.modes import climbed, curvatures, inverted
from popfield.members.equations.problem import Problem
from popfield.members.equations.theta import Theta

_NUDGE = 1e-6


@dataclass(frozen=True, eq=False)
class Laplace:
    """`modes` is (units, varying), `expected` (measurements,), and `slopes` (measurements, parameters)."""

    problem: Problem
    theta: Theta
    modes: np.ndarray
    expected: np.ndarray
    slopes: np.ndarray

    @classmethod
    def near(cls, problem: Problem, theta: Theta, start: np.ndarray) -> Self:
        return cls.at(problem, theta, climbed(problem, theta, start)[0] if start.size else start)

    @classmethod
    def at(cls, problem: Problem, theta: Theta, modes: np.ndarray) -> Self:
        expected, slopes = problem.linearised(theta.completed(modes)[:, None], np.arange(len(theta.centre)))
        return cls(problem, theta, modes, expected[:, 0], slopes[:, 0])

    @property
    def _own_slopes(self) -> np.ndarray:
        return self.slopes[:, : self.modes.shape[1]]

    @cached_property
    def _weights(self) -> np.ndarray:
        return self.problem.informations(self.theta, self.expected)

    @cached_property
    def _scores(self) -> np.ndarray:
        return self.problem.scores(self.theta, self.expected)

    @cached_property
    def _pulls(self) -> np.ndarray:
        return self.problem.totals(self._scores[:, None] * self._own_slopes)

    @cached_property
    def _curvatures(self) -> list[np.ndarray]:
        """Each unit's information: about its own coordinates, and between those and the shared ones."""
        both = curvatures(self.problem, self._weights, self._own_slopes, self.slopes)
        return np.split(both, [self.modes.shape[1]], axis=2)

    def posterior(self, theta: Theta) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's mean and covariance under other population parameters, were the model linear."""
        own, crossed = self._curvatures
        covariances = inverted(own + theta.precision)
        pulls = (
            self._pulls
            - crossed @ (theta.shared - self.theta.shared)
            - (self.modes - theta.mean) @ theta.precision
        )
        return self.modes + np.nan_to_num(np.matvec(covariances, pulls), posinf=0, neginf=0), covariances

    def start_for(self, theta: Theta) -> np.ndarray:
        """Where the modes are expected to be under other population parameters."""
        room = theta.system.widths(self.modes)
        return self.modes + (self.posterior(theta)[0] - self._posterior[0]).clip(-room, room)

    def responses(self, changes: np.ndarray) -> np.ndarray:
        """(units, draws, parameters): how units follow changes (draws, parameters) of the centre."""
        mean, shared = np.split(changes, [self.modes.shape[1]], axis=1)
        own = (mean @ self.theta.precision - shared @ self._curvatures[1].mT) @ self._posterior[1]
        return np.concatenate(
            [np.nan_to_num(own), np.broadcast_to(shared, (len(own), *shared.shape))], axis=2
        )

    @cached_property
    def _posterior(self) -> tuple[np.ndarray, np.ndarray]:
        return self.posterior(self.theta)

    @cached_property
    def value(self) -> float:
        """Laplace's approximation of the log-likelihood."""
        joint = self.problem.log_joint(self.theta, self.modes[:, None], self.expected[:, None]).sum()
        volumes = np.linalg.slogdet(self._posterior[1])[1]
        total = joint + 0.5 * volumes.sum()
        return float(total) if np.isfinite(total) and np.isfinite(self._curvatures[0]).all() else -np.inf

    @cached_property
    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """The score and the expected information of the linearised model, over all of theta."""
        theta, size = self.theta, self.modes.shape[1]
        (own, crossed), covariances = self._curvatures, self._posterior[1]
        kept = theta.precision @ covariances
        marginal = kept @ own  # (A⁻¹ + Ω)⁻¹, where A is a unit's information and Ω the covariance.
        pulls = (self.modes - theta.mean) @ theta.precision
        shared = self.slopes[:, size:]
        between = (kept @ crossed).sum(axis=0)
        within = (shared.T * self._weights) @ shared - np.einsum(
            "nja,njb->ab", crossed, covariances @ crossed
        )
        centre = np.block([[marginal.sum(axis=0), between], [between.T, within]])

        nudged = [
            theta.at(theta.vector + _NUDGE * unit) for unit in np.eye(len(theta.vector))[theta.part > 0]
        ]
        count = np.isin(theta.part, (1, 2)).sum()
        changes = np.reshape(
            [(each.covariance - theta.covariance) / _NUDGE for each in nudged[:count]], (count, size, size)
        )
        spread_score = 0.5 * np.einsum("ajk,jk->a", changes, pulls.T @ pulls - marginal.sum(axis=0))
        noise_score, noise_changes, direct = self._noise_derivatives(nudged[count:])
        # For variances the information is ½ tr(V⁻¹ dV V⁻¹ dV), here in terms of each unit's small matrices.
        first, second = marginal[:, None] @ changes, covariances[:, None] @ noise_changes
        mixed = -np.einsum(
            "ajk,bkj->ab", changes, (theta.precision @ (second @ kept.mT[:, None])).sum(axis=0)
        )
        variances = np.block([[_traces(first), mixed], [mixed.T, direct + _traces(second)]]) / 2

        score = np.concatenate([pulls.sum(axis=0), self._scores @ shared, spread_score, noise_score])
        # The modes are not exact, and what is left of their slopes counts too.
        left = self._pulls - pulls
        score[: len(centre)] += np.concatenate(
            [np.matvec(kept, left).sum(0), -np.einsum("nja,nj->a", crossed, np.matvec(covariances, left))]
        )
        information = block_diag(centre, variances)
        return score, (information + information.T) / 2

    def _noise_derivatives(self, nudged: list[Theta]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each noise size: its score, the change of units' information, and Σ a b (1 - 2 leverage)."""
        problem, slopes = self.problem, self._own_slopes
        covariances = self._posterior[1][problem.owners]
        spread = np.matvec(covariances, slopes)
        leverages = self._weights * np.vecdot(slopes, spread)
        here = problem.log_densities(self.theta, self.expected)
        full = problem.informations(self.theta, self.expected, exact=True)
        gains, ratios = np.zeros(len(nudged)), np.zeros((len(nudged), len(here)))
        changes = np.zeros((len(problem), len(nudged), *[slopes.shape[1]] * 2))
        for k, each in enumerate(nudged):
            gains[k] = (problem.log_densities(each, self.expected) - here).sum() / _NUDGE
            ratios[k] = (
                np.nan_to_num(problem.informations(each, self.expected, exact=True) / full - 1) / _NUDGE
            )
            changes[:, k] = curvatures(problem, self._weights * ratios[k], slopes, slopes)
        # A censored value says as much less about the noise as it does about the curve.
        shares = np.nan_to_num(self._weights / full).clip(max=1)
        return gains - 0.5 * ratios @ leverages, changes, (ratios * shares * (1 - 2 * leverages)) @ ratios.T


def _traces(matrices: np.ndarray) -> np.ndarray:
    """Σ over units of tr(M_a M_b), from (units, count, size, size)."""
    return np.tensordot(matrices, matrices, axes=([0, 2, 3], [0, 3, 2]))
