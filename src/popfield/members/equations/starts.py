"""Where to start: least squares with one set of parameters for all, from many points around the guesses."""

from dataclasses import replace

import numpy as np

from popfield.members.equations.modes import uniform_points
from popfield.members.equations.problem import Problem
from popfield.members.equations.solve import ROUGH
from popfield.members.equations.system import System

_TRIED, _CLIMBED, _KEPT = 64, 8, 2
_DOUBT = np.log(10)  # The SD of a guess's logarithm.
_EVIDENCE = 100  # One subject's residuals go together, so all of them count as no more than so many.
_NUDGE = 1e-5


def _knees(system: System) -> np.ndarray:
    """Nearer to zero than this, a factor means nothing for a normal parameter."""
    return np.array([max(each.coordinate_spread, 0.25) for each in system.parameters])


def stretched(system: System, centre: np.ndarray) -> np.ndarray:
    """Coordinates in which a factor of ten is the same distance for every kind of parameter."""
    return np.where(system.of_kind("normal"), np.asinh(centre / _knees(system)), centre)


def _unstretched(system: System, points: np.ndarray) -> np.ndarray:
    return np.where(system.of_kind("normal"), np.sinh(points) * _knees(system), points)


def _trust(system: System) -> np.ndarray:
    """The precision of the guesses. Each may be off tenfold, and so may all together."""
    guessed = ~system.of_kind("weight")
    own = np.where(guessed, _DOUBT**2, 1)
    shared = _DOUBT**2 * np.outer(guessed, guessed)
    return np.linalg.inv(np.diag(own) + shared)


def surprise(system: System, centre: np.ndarray) -> np.ndarray:
    """How far typical values are from the guesses, as a negative log density. It settles mirror solutions."""
    distances = stretched(system, centre) - stretched(system, system.guesses)
    return 0.5 * np.vecdot(distances @ _trust(system), distances)


def softened(problem: Problem, expected: np.ndarray) -> np.ndarray:
    """Residuals (measurements, ...) on a scale that turns logarithmic for large values."""
    residuals = np.empty_like(expected)
    for own in problem.channels:
        y = problem.y[own].reshape(-1, *[1] * (expected.ndim - 1))
        knee = np.abs(y).mean() / 3 if y.any() else 1.0
        residuals[own] = np.asinh(y / knee) - np.asinh(expected[own] / knee)
    return problem.shortfalls(residuals)


def pooled(
    problem: Problem, offsets: np.ndarray, around: np.ndarray, *, learning: bool = False
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The best few centres near `around`; and mirrors, which give the best one's curves but are further from
    the guesses. `offsets` (units, parameters) is how far each unit is known to lie from the centre.

    The weights of networks are fitted only when `learning`.
    """
    system = problem.system
    problem = replace(problem, accuracy=ROUGH)
    weights = system.of_kind("weight")
    which = np.flatnonzero(~weights | learning)
    origin, trust = stretched(system, system.guesses), _trust(system)
    share = min(1, _EVIDENCE / len(problem.y)) if len(problem) > 1 else 1
    counts = np.array([own.stop - own.start for own in problem.channels])

    def residuals_at(points: np.ndarray) -> np.ndarray:
        return softened(problem, problem.expected(_unstretched(system, points) + offsets[:, None]))

    def judged(points: np.ndarray, residuals: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cost of each point, and the weight of each residual. Each channel has its own variance."""
        squares = np.where(np.isfinite(residuals), residuals, 30) ** 2 * seen
        variances = (
            np.array([squares[own].sum(axis=0) / seen[own].sum(axis=0).clip(1) for own in problem.channels])
            + 1e-10
        )
        numbers = np.array([seen[own].sum(axis=0) for own in problem.channels])
        apart = points - origin
        misfit = (numbers * np.log(variances)).sum(axis=0)
        cost = 0.5 * share * misfit + 0.5 * np.vecdot(apart @ trust, apart)
        return cost, share * seen * np.isfinite(residuals) / np.repeat(variances, counts, axis=0)

    def descended(points: np.ndarray, seen: np.ndarray, rounds: int) -> tuple[np.ndarray, np.ndarray]:
        """Levenberg and Marquardt's method, on all points at once."""
        count, size = len(points), len(which)
        costs, dampings = np.full(count, np.inf), np.full(count, 1.0)
        gradients, hessians = np.zeros((count, size)), np.zeros((count, size, size))
        points, trial, active = points.copy(), points, np.arange(count)
        for _ in range(rounds):
            eye = np.eye(len(origin))
            directions = np.vstack([np.zeros(len(origin)), eye[which]])
            nudged = trial[:, None] + _NUDGE * directions
            found = residuals_at(nudged.reshape(-1, len(origin))).reshape(-1, len(active), size + 1)
            cost, weight = judged(trial, found[..., 0], seen[:, active])
            slopes = np.nan_to_num((found[..., 1:] - found[..., :1]) / _NUDGE, posinf=0, neginf=0).transpose(
                1, 2, 0
            )
            weighted, better = slopes * weight.T[:, None], cost < costs[active]
            moved = active[better]
            points[moved], costs[moved] = trial[better], cost[better]
            pull = np.matvec(weighted, np.nan_to_num(found[..., 0].T, posinf=0, neginf=0))
            gradients[moved] = (pull + ((trial - origin) @ trust)[:, which])[better]
            hessians[moved] = (weighted @ slopes.mT + trust[np.ix_(which, which)])[better]
            dampings[active] *= np.where(better, 0.3, 8)
            damped = hessians + (dampings + 1e-12 * np.trace(hessians, axis1=1, axis2=2))[
                :, None, None
            ] * np.eye(size)
            steps = -np.linalg.solve(damped, gradients[..., None])[..., 0]
            active = np.flatnonzero(-np.vecdot(steps, gradients) > 0.05)
            if not len(active):
                break
            trial = points[active]
            trial[:, which] += steps[active] / np.abs(steps[active] / 1.5).max(axis=1, keepdims=True).clip(1)
        return points, costs

    if not len(which):
        return [around], []
    scatter = 2 * uniform_points(_TRIED, len(origin)) - 1
    scatter[0] = 0
    unknown = ~offsets.any(axis=0) & ~weights
    points = stretched(system, around) + scatter * (0.5 * weights if learning else 1.3 * _DOUBT * unknown)
    everything = np.ones((len(problem.y), 1), bool)
    first = judged(points, residuals_at(points), everything)[0]
    first[0] = -np.inf
    points = points[np.argsort(first)[: _CLIMBED // 2 if learning else _CLIMBED]]
    if system.states and not system.routes:
        # An oscillation of the wrong period has no slope towards the right one, except over its first turn.
        elapsed = _elapsed(problem)
        early = points[: len(points) // 2]
        for part in (0.1, 0.25, 0.5):
            early = descended(
                early, (elapsed <= np.quantile(elapsed, part))[:, None].repeat(len(early), 1), 6
            )[0]
        points = np.vstack([points, early])
    points, costs = descended(points, everything.repeat(len(points), 1), 40 if learning else 25)
    if not learning and (costs < costs.min() + 1).sum() < len(costs) / 2:
        # Most starts ended elsewhere, so there may be a better place that none of them found.
        again = points[costs.argmin()] + _DOUBT * unknown * scatter[1:]
        again = again[np.argsort(judged(again, residuals_at(again), everything)[0])[:_CLIMBED]]
        again, more = descended(again, everything.repeat(_CLIMBED, 1), 15)
        points, costs = np.vstack([points, again]), np.concatenate([costs, more])
    (best, *others), mirrors = _distinct(points, costs, residuals_at(points))
    centres = _unstretched(system, points)
    best, *mirrors = sorted([best, *mirrors], key=lambda k: float(surprise(system, centres[k])))
    return list(centres[[best, *others]]), list(centres[mirrors])


def _distinct(points: np.ndarray, costs: np.ndarray, residuals: np.ndarray) -> tuple[list[int], list[int]]:
    best, *others = np.argsort(costs).tolist()
    kept = [best]
    mirrors: list[int] = []
    for k in others:
        if costs[k] < costs[best] + 6 and all(
            np.abs(points[k] - points[j]).max() > 1 for j in kept + mirrors
        ):
            same = np.linalg.norm(residuals[:, k] - residuals[:, best]) < 0.1 * np.linalg.norm(
                residuals[:, best]
            )
            (mirrors if same else kept).append(k)
    return kept[:_KEPT], mirrors


def _elapsed(problem: Problem) -> np.ndarray:
    """The time of each measurement since its series began."""
    design = problem.design
    firsts = design.times[design.spans[0, 0]]
    return design.times[problem.rows] - np.repeat(firsts, design.lengths)[problem.measured[1]]
