"""Each unit's most probable parameters, given its values and the population."""

import functools

import numpy as np
from scipy.special import chdtrc, ndtri
from scipy.stats import qmc

from popfield.members.equations.problem import Problem
from popfield.members.equations.theta import Theta

_TRIES = 32
_UNUSUAL = 0.1
_MOST_RETRIED = 500  # Values of one unit. With more, some misfit is sure, and other starts are slow.


@functools.cache
def uniform_points(count: int, size: int) -> np.ndarray:
    """(count, size) points that fill the unit cube evenly. `count` is a power of two."""
    return qmc.Sobol(size, rng=0).random(count).clip(1e-9, 1 - 1e-9) if size else np.empty((count, 0))


def curvatures(problem: Problem, weights: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """leftᵀ diag(weights) right over each unit's measurements."""
    return problem.totals((weights[:, None] * left)[:, :, None] * right[:, None])


def inverted(precisions: np.ndarray) -> np.ndarray:
    """The inverses of positive definite matrices whose entries may be of very different sizes."""
    size = precisions.shape[-1]
    precisions = np.where(np.isfinite(precisions).all(axis=(-2, -1), keepdims=True), precisions, np.eye(size))
    scales = 1 / np.sqrt(np.diagonal(precisions, axis1=-2, axis2=-1))
    outer = scales[..., None] * scales[..., None, :]
    return np.linalg.inv(precisions * outer + 1e-13 * np.eye(size)) * outer


def climbed(
    problem: Problem, theta: Theta, start: np.ndarray, rounds: int = 12, tolerance: float = 1e-3
) -> tuple[np.ndarray, np.ndarray]:
    """The nearest modes (units, varying) and their log densities, by Fisher scoring with halved steps."""
    which = np.arange(start.shape[1])

    def visit(part: Problem, own: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The log density, the step from here, and twice the gain that it promises."""
        expected, slopes = part.linearised(theta.completed(own)[:, None], which)
        value, expected, slopes = (
            part.log_joint(theta, own[:, None], expected)[:, 0],
            expected[:, 0],
            slopes[:, 0],
        )
        gradient = (
            part.totals(part.scores(theta, expected)[:, None] * slopes) - (own - theta.mean) @ theta.precision
        )
        precision = curvatures(part, part.informations(theta, expected), slopes, slopes) + theta.precision
        step = np.nan_to_num(np.matvec(inverted(precision), gradient), posinf=0, neginf=0)
        step /= np.abs(step / problem.system.widths(own)).max(axis=1, keepdims=True, initial=1)
        return value, step, np.vecdot(step, gradient)

    modes = start.copy()
    values, steps, gains = visit(problem, modes)
    shares = np.ones(len(modes))
    for _ in range(rounds):
        active = np.flatnonzero(shares * gains > tolerance)
        if not len(active):
            break
        trial = modes[active] + shares[active, None] * steps[active]
        value, step, gain = visit(problem.take(active), trial)
        better = value > values[active]
        # A step that gains little of what it promised has overshot a curved ridge.
        ample = value - values[active] > 0.2 * shares[active] * gains[active]
        doubled = np.minimum(2 * shares[active], 1)
        cut = shares[active] / np.where(better, 2, 4)
        shares[active] = np.where(ample, doubled, cut)
        moved = active[better]
        modes[moved], values[moved], steps[moved], gains[moved] = (
            trial[better],
            value[better],
            step[better],
            gain[better],
        )
    return modes, values


def searched(problem: Problem, theta: Theta, start: np.ndarray, rounds: int = 20) -> np.ndarray:
    """The modes nearest to `start`, or better ones for the units that those fit badly.

    Such a unit is climbed again from the best of many draws, and from either side of each typical value.
    """
    if not start.size:
        return start
    modes, values = climbed(problem, theta, start, rounds)
    doubtful, size = np.flatnonzero(_misfits(problem, theta, modes)), start.shape[1]
    draws = theta.mean + 1.3 * ndtri(uniform_points(_TRIES, size)) @ theta.factor.T
    sides = theta.mean + 1.5 * np.vstack([theta.factor.T, -theta.factor.T])
    for places, part in problem.take(doubtful).pieces(_TRIES) if len(doubtful) else ():
        units, count = doubtful[places], len(places)
        best = draws[part.log_joint(theta, np.broadcast_to(draws, (count, *draws.shape))).argmax(axis=1)]
        starts = np.vstack([best, sides.repeat(count, axis=0)])
        found, heights = climbed(part.repeated(len(sides) + 1), theta, starts, rounds)
        highest = heights.reshape(-1, count).argmax(axis=0) * count + np.arange(count)
        better = heights[highest] > values[units] + 0.01
        modes[units[better]] = found[highest[better]]
    return modes


def _misfits(problem: Problem, theta: Theta, modes: np.ndarray) -> np.ndarray:
    """Whether a unit has a residual, or a sum of their squares, that is unusual for so many."""
    expected = problem.expected(theta.completed(modes)[:, None])[:, 0]
    squares = np.nan_to_num(problem.residuals(theta, expected) ** 2, nan=np.inf)
    largest, counts = np.zeros(len(modes)), np.bincount(problem.owners, minlength=len(modes))
    np.maximum.at(largest, problem.owners, squares)
    total = problem.totals(squares) + (((modes - theta.mean) @ theta.whitening.T) ** 2).sum(axis=1)
    return (
        (counts > 0)
        & (counts <= _MOST_RETRIED)
        & (np.minimum(counts * chdtrc(1, largest), chdtrc(counts, total)) < _UNUSUAL)
    )
