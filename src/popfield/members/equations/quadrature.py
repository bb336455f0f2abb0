"""The exact likelihood, by adaptive importance sampling on fixed points, and the climb to its top.

Each unit's points are placed by its posterior. The estimate is then a smooth function of the population's
parameters, and most of those can change without a new solve.
"""

import functools
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax, stdtrit

from popfield.members.equations.laplace import Laplace
from popfield.members.equations.modes import uniform_points
from popfield.members.equations.problem import Problem
from popfield.members.equations.scoring import bounds, free_entries
from popfield.members.equations.theta import Theta

_TAILS = 6  # Degrees of freedom of the points, so that they reach further than a normal's would.
_NUDGE = 1e-3  # In standard errors.
_WORK = 4e6  # Rows times states times points.
_NARROW = 0.85  # The share of a variance between units that is left within them.
_SETTLED = 0.01  # The gain in log-likelihood that is left at the top: about a seventh of a standard error.


@functools.cache
def rule(count: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights for a standard normal, which give its moments exactly up to the third."""
    if not size:
        return np.empty((1, 0)), np.ones(1)
    # With their mirror images, the points lie at the middles of equal slices along every axis.
    slices = np.floor(uniform_points(count // 2, size) * (count // 2))
    half = stdtrit(_TAILS, (2 * slices + 0.5) / count)
    points = np.vstack([half, -half])
    weights = softmax((0.5 * (_TAILS + 1) * np.log1p(points**2 / _TAILS) - 0.5 * points**2).sum(axis=1))
    values, vectors = np.linalg.eigh((points.T * weights) @ points)
    return points @ (vectors / np.sqrt(values)) @ vectors.T, weights


def root(covariances: np.ndarray) -> np.ndarray:
    """Cholesky factors, which rounding in a nearly singular matrix does not prevent."""
    size = covariances.shape[-1]
    for jitter in (1e-12, 1e-6, 1e-2):
        try:
            raised = 1 + jitter * np.eye(size)
            symmetric = (covariances + covariances.mT) / 2 * raised
            return np.linalg.cholesky(symmetric)
        except np.linalg.LinAlgError:
            continue
    return np.sqrt(np.abs(covariances)) * np.eye(size)


@dataclass(frozen=True, eq=False)
class Points:
    """Each unit's coordinates (units, count, varying), their log volumes, and the values expected at them."""

    own: np.ndarray
    volumes: np.ndarray
    solved: list[tuple[Problem, np.ndarray]]
    _fits: dict[bytes, np.ndarray] = field(default_factory=dict)

    def terms(self, theta: Theta) -> np.ndarray:
        """(units, count): the logarithms of terms that sum to each unit's likelihood."""
        if (noise := theta.vector[theta.part == 3].tobytes()) not in self._fits:
            self._fits.clear()
            self._fits[noise] = np.concatenate(
                [part.totals(part.log_densities(theta, x)) for part, x in self.solved]
            )
        terms = self._fits[noise] + theta.log_prior(self.own) + self.volumes
        return np.where(np.isfinite(terms), terms, -np.inf)

    def log_likelihood(self, theta: Theta) -> float:
        terms = self.terms(theta)
        top = terms.max(axis=1, keepdims=True)
        sums = np.exp(terms - top).sum(axis=1)
        total = top.sum() + np.log(sums).sum()
        return float(total) if np.isfinite(total) else -np.inf

    def effective(self, theta: Theta) -> float:
        """The geometric mean of the units' effective numbers of points."""
        return float(np.exp(-np.log((softmax(self.terms(theta), axis=1) ** 2).sum(axis=1)).mean()))


@dataclass(frozen=True, eq=False)
class Quadrature:
    """Unit i has the points `shifts[i] + stretches[i] @ u`, in SDs of its linearised posterior."""

    state: Laplace
    count: int
    shifts: np.ndarray
    stretches: np.ndarray

    @classmethod
    def around(cls, state: Laplace, count: int) -> Self:
        units, size = state.modes.shape
        return cls(state, count, np.zeros((units, size)), np.tile(np.eye(size), (units, 1, 1)))

    def turned(self) -> Self:
        """With each unit's points turned at random, so that their errors cancel in the sum over units."""
        turns = np.linalg.qr(np.random.default_rng(0).normal(size=self.stretches.shape))[0]
        return replace(self, stretches=self.stretches @ turns)

    @cached_property
    def _pieces(self) -> list[tuple[np.ndarray, Problem]]:
        return list(self.state.problem.pieces(self.count))

    @cached_property
    def _standard(self) -> np.ndarray:
        return self.shifts[:, None] + rule(self.count, self.shifts.shape[1])[0] @ self.stretches.mT

    def placed(self, theta: Theta) -> Points:
        """The points where the posteriors would lie under `theta`."""
        nodes, weights = rule(self.count, self.shifts.shape[1])
        factors = root(self.state.posterior(theta)[1])
        own = self.state.start_for(theta)[:, None] + self._standard @ factors.mT
        solved = [(part, part.expected(theta.completed(own[units]))) for units, part in self._pieces]
        volumes = np.linalg.slogdet(factors @ self.stretches)[1]
        return Points(own, volumes[:, None] + np.log(weights) + 0.5 * (nodes**2).sum(axis=1), solved)

    def shares(self) -> tuple[np.ndarray, np.ndarray]:
        """The points (units, count, varying), and the share of its unit's posterior that each stands for."""
        points = self.placed(self.state.theta)
        shares = softmax(points.terms(self.state.theta), axis=1)
        return points.own, np.where(np.isfinite(shares), shares, rule(self.count, self.shifts.shape[1])[1])

    def adapted(self) -> tuple[Self, float]:
        """Moved towards the moments of each posterior. Also the importance ratios' mean variance before."""
        weights, size = rule(self.count, self.shifts.shape[1])[1], self.shifts.shape[1]
        shares = self.shares()[1]
        variances = ((shares - weights) ** 2).sum(axis=1) / (weights**2).sum()
        # Moments from a few heavy points are shrunk towards those in use.
        effective = 1 / (shares**2).sum(axis=1, keepdims=True)
        trust = effective / (effective + size * (size + 3) / 2)
        shares = trust * shares + (1 - trust) * weights
        shifts = np.vecmat(shares, self._standard)
        centred = self._standard - shifts[:, None]
        stretches = root((centred.mT * shares[:, None]) @ centred)
        return replace(self, shifts=shifts, stretches=stretches), float(variances.mean())


def _affordable(problem: Problem) -> float:
    """How many points one climb should solve for each unit."""
    system = problem.system
    return _WORK / (len(problem.design.rows) * max(len(system.states), 1) * (6 if system.stepped else 1))


def log_likelihood(quadrature: Quadrature, state: Laplace) -> float:
    """At `state`, on other points than those that were climbed on."""
    wanted = np.clip(_affordable(state.problem) / 2, 2 * quadrature.count, 1024)
    count = 2 ** int(np.log2(wanted))
    return replace(quadrature, state=state, count=count).placed(state.theta).log_likelihood(state.theta)


def tuned(state: Laplace, least: int = 0) -> Quadrature:
    """Adapted to the posteriors, with more points the less normal they are and the cheaper a solve is."""
    system = state.problem.system
    exponent = np.log2(max(16, least, 4 * system.varying))
    least = 2 ** int(np.ceil(exponent))
    solves = 1 + 4 * carrying(state).sum()
    most = np.clip(_affordable(state.problem) / solves, least, 512)
    quadrature, variance = Quadrature.around(state, 2 * least).turned(), np.inf
    while variance > 0.1 and quadrature.count <= max(most / 2, 2 * least):
        quadrature, variance = quadrature.adapted()
        quadrature = replace(quadrature.turned(), count=2 * quadrature.count)
    # The estimates' error from sampling, in standard errors, is about the root of variance / count.
    count = max(min(2000 * variance, most), min(200 * variance, 128), least)
    return replace(quadrature, count=2 ** int(np.log2(count)))


def carrying(state: Laplace) -> np.ndarray:
    """The entries of theta that carry the points along as they change, at the cost of a solve.

    These are the shared parameters, and those of any spread so narrow that the data hardly move a unit
    within it: fixed points would pin its estimate to where they are.
    """
    theta, size = state.theta, state.modes.shape[1]
    left = theta.precision @ state.posterior(theta)[1].mean(axis=0)
    narrow = np.diag(left) > _NARROW
    rows, columns = theta.system.pairs
    tight = np.abs(theta.correlations[rows, columns]) > _NARROW
    narrow[rows[tight]] = narrow[columns[tight]] = True
    entries = [
        narrow,
        np.ones(len(theta.centre) - size),
        narrow,
        narrow[rows] | narrow[columns],
        theta.part[theta.part == 3] * 0,
    ]
    return np.concatenate(entries).astype(bool) & ~theta.weights


class Climb(NamedTuple):
    """Where a climb ended, the log-likelihood at its start and its gain, and whether it reached a top."""

    theta: Theta
    start: float
    gain: float
    topped: bool


def maximised(quadrature: Quadrature, rounds: int = 30) -> Climb:
    """BFGS, starting from Fisher's information. It goes no further than the points can see."""
    state, theta = quadrature.state, quadrature.state.theta
    free = free_entries(state.problem, theta) & ~theta.weights
    lower, upper = bounds(state.problem, theta)
    widths = theta.widths[free]
    block = state.derivatives[1][np.ix_(free, free)]
    information = np.nan_to_num(block) * np.outer(widths, widths)
    values, vectors = np.linalg.eigh(information)
    # A step of 1 along each axis is one standard error, or a large step where the data say nothing.
    axes = np.zeros((len(free), free.sum()))
    axes[free] = widths[:, None] * vectors / np.sqrt(values.clip(0) + 1)

    carries = carrying(state)
    nudges = np.zeros(len(free))
    nudges[free] = _NUDGE * widths / np.sqrt(vectors**2 @ values.clip(0) + 1)

    @functools.lru_cache(maxsize=1)
    def points_at(carried: tuple[float, ...]) -> Points:
        vector = theta.vector.copy()
        vector[carries] = carried
        return quadrature.placed(theta.at(vector))

    def height(vector: np.ndarray) -> float:
        vector = vector.clip(lower, upper)
        return points_at(tuple(vector[carries])).log_likelihood(theta.at(vector))

    def slopes(vector: np.ndarray, value: float) -> np.ndarray:
        found = np.zeros(len(vector))
        for k in sorted(np.flatnonzero(free), key=lambda k: carries[k]):
            found[k] = (height(vector + nudges * (np.arange(len(vector)) == k)) - value) / nudges[k]
        return np.where(np.isfinite(found), found, 0) @ axes

    vector, inverse = theta.vector, np.eye(axes.shape[1])
    first = value = height(vector)
    fewest = 0.6 * points_at(tuple(vector[carries])).effective(theta)
    gradient = slopes(vector, value)
    for _ in range(rounds):
        step, hindered = inverse @ gradient, False
        if 0.5 * step @ gradient < _SETTLED:
            return Climb(theta.at(vector), first, value - first, True)
        step /= np.abs(axes @ step / theta.widths).max(initial=1)
        for _ in range(8):
            trial = (vector + axes @ step).clip(lower, upper)
            if (reached := height(trial)) > value:
                if points_at(tuple(trial[carries])).effective(theta.at(trial)) > fewest:
                    break
                hindered = True
            step /= 2 if hindered else 3
        else:
            # If no step gains, however short, this is a top, though it may have a corner.
            return Climb(theta.at(vector), first, value - first, not hindered)
        vector, value, before = trial, reached, gradient
        if hindered:
            break
        gradient = slopes(vector, value)
        if (bend := step @ (before - gradient)) > 1e-3 * step @ step:
            turn = np.eye(len(step)) - np.outer(step, before - gradient) / bend
            inverse = turn @ inverse @ turn.T + np.outer(step, step) / bend
    return Climb(theta.at(vector), first, value - first, False)
