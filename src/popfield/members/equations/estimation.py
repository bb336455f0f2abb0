"""Maximum likelihood for a nonlinear mixed-effects model, from rough guesses to the exact top.

Pooled least squares from many points gives a few starts. Each is warmed up on a sample of the units, where
the noise is chosen too. The best is warmed up on all of them, and finished on the exact likelihood.
"""

from dataclasses import dataclass, replace

import numpy as np

from popfield.base.errors import FitError
from popfield.engine.noise import COUNTS, NOISES, Noise
from popfield.members.equations import learning
from popfield.members.equations.laplace import Laplace
from popfield.members.equations.links import USUAL_SPREAD
from popfield.members.equations.measurements import (
    Choice,
    named_noises,
    offsets_of,
    own_starts,
    possible,
    prepared,
)
from popfield.members.equations.modes import searched
from popfield.members.equations.problem import Problem, place_of
from popfield.members.equations.quadrature import log_likelihood, maximised, tuned
from popfield.members.equations.scoring import bounds, merit, settled, warmed
from popfield.members.equations.starts import pooled, surprise
from popfield.members.equations.system import System
from popfield.members.equations.theta import LEAST_SPREAD, Theta
from popfield.population import Population
from popfield.population.scaling import find_wild, name_values, without

_SAMPLE_UNITS, _SAMPLE_VALUES = 16, 500  # A sample has at least so many of both, if the data do.
_MOST_CLIMBS, _MOST_POINTS = 10, 256
_SHORTFALL = 5.0  # Of the log-likelihood.
_TIE = 5.0  # In log-likelihood.


@dataclass(frozen=True)
class Estimate:
    """The model linearised at the estimates; the log-likelihood there; and whether it is at its top."""

    state: Laplace
    log_likelihood: float
    converged: bool
    mirrors: tuple[np.ndarray, ...] = ()


def estimate(system: System, data: Population, noise: Choice = "auto") -> Estimate:
    with np.errstate(all="ignore"):
        sample, mirrors = sampled(system, data, noise)
        return replace(finished(completed(sample, data)), mirrors=tuple(mirrors))


def resumed(theta: Theta, data: Population, *, exact: bool) -> Estimate:
    """From estimates on similar data. Unless `exact`, it stops at the top of Laplace's approximation."""
    with np.errstate(all="ignore"):
        state = _placed(prepared(theta.system, data, theta.noises), theta, data)
        state = settled(state) if exact else warmed(state, 15, 0.05)
        return finished(state) if exact else Estimate(state, state.value, True)


def explained(system: System, data: Population, noise: Choice) -> tuple[Population, list[str]]:
    """Without the values that lie far from all others, unless a fit to those explains them; and notes."""
    wild = find_wild(data)[0]
    notes: list[str] = []
    if not wild.any():
        return data, notes
    with np.errstate(all="ignore"):
        state = completed(sampled(system, without(data, wild), noise, choosing=False)[0], data)
        whole = replace(state.problem, values=np.where(wild, data.values, np.nan))
        expected = whole.expected(state.theta.completed(state.modes)[:, None])[:, 0]
        # Subjects differ, so only a value of another order than its prediction stays out.
        near = (np.abs(whole.residuals(state.theta, expected)) < 6) | (
            np.abs(np.log10(whole.y / expected)) < 0.5
        )
    wild[whole.rows[near], whole.measured[0][near]] = False
    for c in np.flatnonzero(wild.any(axis=0)).tolist():
        named = name_values(data, np.flatnonzero(wild[:, c]), c)
        notes.append(f"The fit left out {named}, far from the others and from the equations.")
    return without(data, wild), notes


def sampled(
    system: System, data: Population, noise: Choice, *, quick: bool = False, choosing: bool = True
) -> tuple[Laplace, list[np.ndarray]]:
    """The warm-up on a sample of the units, and the mirrors of its start. `quick` takes one start."""
    wanted = named_noises(system.channels, noise)
    whole = prepared(system, data, wanted)
    units = _some(whole)
    problem, guesses = whole.take(units), system.guesses
    offsets = (
        offsets_of(system, data, guesses)[units]
        if system.per_series
        else np.zeros((len(units), len(guesses)))
    )

    centres, mirrors = pooled(problem, offsets, guesses)
    if system.networks:
        problem = learning.scaled(problem, centres[0] + offsets)
        centres = [centres[0], pooled(problem, offsets, centres[0], learning=True)[0][0]]
    elif quick:
        centres = centres[:1]
    trying = centres
    if not (quick or system.networks) and all(
        np.abs(each - guesses).max(initial=0) > 0.5 for each in centres
    ):
        trying = [*centres, guesses]
    noises = tuple(
        kind
        or (
            COUNTS if name in system.counted else NOISES["normal" if problem.y[own].min() < 0 else "combined"]
        )
        for name, kind, own in zip(system.channels, wanted, problem.channels, strict=True)
    )
    states = [warmed(_started(problem, noises, centre, offsets), 6, 0.3) for centre in trying]
    best = max(map(merit, states))
    if not np.isfinite(best):
        raise _failure(states[0], data)
    states = [settled(state, 30, 0.1) for state in states if merit(state) > best - 10 - 0.1 * len(problem.y)]
    state, *tied = _best(states, centres, mirrors)
    mirrors += [each.theta.centre for each in tied]
    return with_best_noise(state, data, noise) if choosing else state, mirrors


def _some(whole: Problem) -> np.ndarray:
    """A random sample of the units. Every channel is in it, however few units have that."""
    counts = np.bincount(whole.owners, minlength=len(whole))
    order = np.random.default_rng(0).permutation(np.flatnonzero(counts))
    enough = max(_SAMPLE_UNITS, np.searchsorted(np.cumsum(counts[order]), _SAMPLE_VALUES) + 1)
    rare = [
        np.unique(whole.owners[own])[:3]
        for own in whole.channels
        if not np.isin(whole.owners[own], order[:enough]).any()
    ]
    return np.unique(np.concatenate([order[:enough], *rare]))


def _best(states: list[Laplace], centres: list[np.ndarray], mirrors: list[np.ndarray]) -> list[Laplace]:
    """The best fit and any elsewhere that are about as good, from the nearest to the guesses on.

    Between mirrors the likelihood judges only how subjects are said to differ, so the guesses decide.
    """
    places = np.array([*centres, *mirrors])
    nearest = [np.abs(places - each.theta.centre).sum(axis=1).argmin() for each in states]
    states = [each for each, place in zip(states, nearest, strict=True) if place < len(centres)] or states
    top = max(states, key=merit)
    rivals = [each for each in states if np.abs(each.theta.centre - top.theta.centre).max(initial=0) > 1]
    tied = [each for each in rivals if merit(each) > merit(top) - _TIE]
    return sorted([top, *tied], key=lambda each: float(surprise(each.theta.system, each.theta.centre)))


def completed(sample: Laplace, data: Population) -> Laplace:
    """The warm-up on all units, from that on a sample."""
    whole = _whole(sample, data)
    state = settled(sample if len(sample.modes) == len(whole) else _placed(whole, sample.theta, data))
    for _ in range(3):
        if (freer := learning.regained(state)) is None:
            break
        state = warmed(freer)
    return state


def _whole(sample: Laplace, data: Population) -> Problem:
    return replace(Problem.of(sample.problem.system, data), values=sample.problem.values)


def _placed(problem: Problem, theta: Theta, data: Population) -> Laplace:
    state = _near(problem, theta, own_starts(problem, data, theta))
    if not np.isfinite(state.value):
        raise _failure(state, data)
    return state


def _near(problem: Problem, theta: Theta, start: np.ndarray) -> Laplace:
    """`Laplace.near`, with a wider search if some unit cannot be solved there."""
    state = Laplace.near(problem, theta, start)
    return (
        state if np.isfinite(state.value) else Laplace.near(problem, theta, searched(problem, theta, start))
    )


def finished(state: Laplace) -> Estimate:
    """From the warm-up to the top of the exact likelihood.

    Too few points miss the tails of curved posteriors, and that bias adds up over the units. So the points
    are made more while more of them find a higher likelihood, and move the estimates by over two errors.
    """
    found, count, shortfall, _ = _climbed(state, 0)
    while shortfall > _SHORTFALL and count < _MOST_POINTS:
        found, count, shortfall, gain = _climbed(found.state, min(4 * count, _MOST_POINTS))
        shortfall *= gain > 2
    return found


def _climbed(state: Laplace, least: int) -> tuple[Estimate, int, float, float]:
    """Places `least` points or more afresh while that gains.

    Also gives their number, the log-likelihood that more of them add, and the first climb's gain.
    """
    problem, gains, converged = state.problem, [], False
    heights: list[float] = []
    best = state
    for _ in range(_MOST_CLIMBS):
        quadrature = tuned(state, least)
        climb = maximised(quadrature)
        gains.append(climb.gain)
        if heights and climb.start < max(heights) + 0.1 and climb.topped | (len(heights) > 1):
            # The last climb gained nothing that fresh points can confirm.
            state, converged = state if climb.start > max(heights) else best, True
            break
        best = state if not heights or climb.start > max(heights) else best
        heights.append(climb.start)
        state = Laplace.near(problem, climb.theta, state.start_for(climb.theta))
        if converged := climb.topped and climb.gain < 1 + 0.01 * len(problem):
            break
    value = log_likelihood(quadrature, state)
    found = Estimate(state, value, bool(converged and np.isfinite(value)))
    if quadrature.count >= _MOST_POINTS:
        return found, quadrature.count, 0.0, gains[0]
    finer, theta = replace(quadrature, count=4 * quadrature.count), quadrature.state.theta
    return found, quadrature.count, finer.placed(theta).log_likelihood(theta) - climb.start, gains[0]


def _sizes(problem: Problem, noises: tuple[Noise, ...], expected: np.ndarray) -> list[float]:
    parts = zip(noises, problem.channels, strict=True)
    return [size for noise, own in parts for size in _guessed(noise, problem, own, expected)]


def _guessed(kind: Noise, problem: Problem, own: slice, expected: np.ndarray) -> list[float]:
    """From one channel's values, and from its limits only if it has nothing else."""
    exact = problem.sides[own] == 0
    exact |= ~exact.any()
    return kind.guess(problem.y[own][exact], expected[own][exact])


def _bounded(problem: Problem, theta: Theta) -> Theta:
    return theta.at(theta.vector.clip(*bounds(problem, theta)))


def _started(problem: Problem, noises: tuple[Noise, ...], centre: np.ndarray, offsets: np.ndarray) -> Laplace:
    system, size = problem.system, problem.system.varying
    spreads = np.array([
        USUAL_SPREAD * width if each.spread is None else max(each.coordinate_spread, 0.01)
        for each, width in zip(system.parameters[:size], system.widths(centre), strict=False)
    ])  # fmt: skip
    if len(problem) == 1:
        centre, offsets, spreads = centre + offsets[0], 0 * offsets, np.full(size, LEAST_SPREAD)
    expected = problem.expected((centre + offsets)[:, None])[:, 0]
    theta = _bounded(problem, Theta.of(system, noises, centre, spreads, _sizes(problem, noises, expected)))
    return _near(problem, theta, (centre + offsets)[:, :size])


def with_best_noise(state: Laplace, data: Population, noise: Choice) -> Laplace:
    """For each open channel in turn, the kind with the best Bayesian information criterion."""
    problem, whole = state.problem, _whole(state, data)
    wanted = named_noises(problem.system.channels, noise)

    def criterion(state: Laplace) -> float:
        return state.value - 0.5 * (state.theta.part == 3).sum() * np.log(len(problem.y))

    for k in (k for k, kind in enumerate(wanted) if kind is None):
        fits, own, theta = [state], problem.channels[k], state.theta
        for kind in NOISES.values():
            rival = kind is not theta.noises[k] and kind.counts == theta.noises[k].counts
            if rival and possible(kind, whole, whole.channels[k]).all():
                sizes = [
                    *theta.sizes[:k],
                    _guessed(kind, problem, own, state.expected),
                    *theta.sizes[k + 1 :],
                ]
                other = theta.with_noise(
                    (*theta.noises[:k], kind, *theta.noises[k + 1 :]), np.concatenate(sizes)
                )
                fits.append(warmed(Laplace.near(problem, _bounded(problem, other), state.modes), 15, 0.1))
        state = max(fits, key=criterion)
    return state


def _failure(state: Laplace, data: Population) -> FitError:
    densities = state.problem.log_densities(state.theta, state.expected)
    rows = state.problem.rows[~np.isfinite(densities)]
    where = place_of(data, rows.min()) if len(rows) else "some subject"
    return FitError(
        f"The solution blows up, or is not a number, for {where}, under all parameters that were tried. "
        "Check the signs in the equations, and the guesses."
    )
