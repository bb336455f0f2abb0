"""The warm-up: Fisher scoring on Laplace's likelihood, within a trust region."""

import numpy as np

from popfield.members.equations.laplace import Laplace
from popfield.members.equations.modes import searched
from popfield.members.equations.problem import Problem
from popfield.members.equations.theta import LEAST_SPREAD, Theta

_LEAST_NOISE = 1e-7  # Of a channel's size. The solve is no more exact than this.
_MOST_ENTRY = 30.0  # Keeps a correlation within ±0.9995.


def free_entries(problem: Problem, theta: Theta) -> np.ndarray:
    """Which entries are estimated. One unit says nothing of how units differ."""
    return ~np.isin(theta.part, (1, 2)) | (len(problem) > 1)


def bounds(problem: Problem, theta: Theta) -> tuple[np.ndarray, np.ndarray]:
    lower = np.array([-np.inf, np.log(LEAST_SPREAD), -_MOST_ENTRY, 0])[theta.part]
    sizes = [
        _LEAST_NOISE
        * (np.abs(problem.y[own]).max(initial=0) or 1 if name == "sd" and noise.name != "lognormal" else 1)
        for noise, own in zip(theta.noises, problem.channels, strict=True)
        for name in noise.parameters
    ]
    lower[theta.part == 3] = np.log(sizes)
    return lower, np.where(theta.part == 2, _MOST_ENTRY, np.inf)


def penalty(theta: Theta) -> tuple[float, np.ndarray, np.ndarray]:
    """The log prior of the warm-up, with its slope and its curvature.

    A network's weights are standard normal. Each spread, correlation and share of combined noise is held
    off its boundary, where its logarithm would have no slope left for the exact likelihood.
    """
    vector, weights = theta.vector, theta.weights
    value, slope, curvature = -0.5 * (vector[weights] ** 2).sum(), -vector * weights, 1.0 * weights
    counts = [len(noise.parameters) for noise in theta.noises]
    scales = theta.part == 1
    scales[theta.part == 3] = np.repeat(counts, counts) > 1
    entries = vector * (theta.part == 2)
    value += 0.5 * vector[scales].sum() - 0.5 * np.log1p(entries**2).sum()
    slope += 0.5 * scales - entries / (1 + entries**2)
    return float(value), slope, curvature + scales + (theta.part == 2) / (1 + entries**2)


def merit(state: Laplace) -> float:
    return state.value + penalty(state.theta)[0]


def warmed(state: Laplace, rounds: int = 60, tolerance: float = 0.02) -> Laplace:
    """Climb until a step promises less than `tolerance`."""
    problem, radius, refusals = state.problem, 1.5, 0
    estimated = free_entries(problem, state.theta)
    lower, upper = bounds(problem, state.theta)
    for _ in range(rounds if np.isfinite(state.value) else 0):
        theta = state.theta
        (score, information), (_, slope, curvature) = state.derivatives, penalty(theta)
        score, information = score + slope, information + np.diag(curvature)
        if not (np.isfinite(score).all() and np.isfinite(information).all()):
            break
        free = estimated & ~((theta.vector <= lower) & (score < 0))
        widths, step = theta.widths[free], np.zeros(len(score))
        scaled = _trusted(
            information[np.ix_(free, free)] * np.outer(widths, widths), score[free] * widths, radius
        )
        step[free] = scaled * widths
        promised = score @ step - 0.5 * step @ information @ step
        if promised < tolerance:
            break
        # The likelihood is nearer to a quadratic in a variance than in its logarithm.
        scales = np.isin(theta.part, (1, 3))
        ratios = 1 + 2 * step[scales]
        bounded = np.maximum(ratios, 0.1)
        step[scales] = 0.5 * np.log(bounded)
        moved = theta.at((theta.vector + step).clip(lower, upper))
        trial = Laplace.near(problem, moved, state.start_for(moved))
        gained = merit(trial) - merit(state)
        if gained > 0:
            state, refusals = trial, 0
        elif (refusals := refusals + 1) > (1 if promised < 1 else 5):
            # The score leaves out how the curvature changes with the modes, so close to the top it misleads.
            break
        if not gained > 0.2 * promised:
            radius = np.linalg.norm(scaled) / (2 if gained > 0 else 3)
        elif gained > 0.6 * promised:
            radius = min(2 * radius, 3.0)
    return state


def settled(state: Laplace, rounds: int = 60, tolerance: float = 0.02) -> Laplace:
    """`warmed`, and again for as long as some unit turns out to have a better mode."""
    for _ in range(4):
        state = warmed(state, rounds, tolerance)
        modes = searched(state.problem, state.theta, state.modes)
        if np.allclose(modes, state.modes, rtol=0, atol=0.05):
            break
        before, state = state, Laplace.near(state.problem, state.theta, modes)
        if state.value < before.value + 0.3:
            break
    return state


def _trusted(information: np.ndarray, score: np.ndarray, radius: float) -> np.ndarray:
    """The step of Levenberg and Marquardt with the least damping that keeps it within `radius`."""
    values, vectors = np.linalg.eigh(information)
    along = score @ vectors
    dampings = np.geomspace(0.02, max(np.linalg.norm(score) / radius, 0.02) * 1.01, 60)
    steps = along / (values.clip(0) + dampings[:, None])
    within = np.linalg.norm(steps, axis=1) <= radius
    first = np.argmax(within)
    return vectors @ steps[first]
