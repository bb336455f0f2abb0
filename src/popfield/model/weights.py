"""How much each member counts, from its answers about held-out subjects."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr, softmax

from popfield.engine.losses import student
from popfield.engine.measured import Marks

_VALUES = 4000  # that the weights are fitted to
_PRIOR = 0.5  # pseudo-counts of the Dirichlet prior, which draws weights towards equal ones
_WORST = 1.5  # times the least error: a member past this has no weight
_NUDGE = 1e-4  # of an estimate, for the slope of its error
_LEAST = 0.03  # a smaller weight is not worth its time


def stack(
    centres: np.ndarray, sds: np.ndarray, truth: np.ndarray, kinds: np.ndarray, units: int, marks: Marks
) -> np.ndarray:
    """The weights under which the mixture's median, or its expected count, has the least squared error.

    `centres` and `sds` are (members, values). Each of the values' `kinds` counts alike, and the evidence
    counts as that of so many independent `units`.
    """
    few = np.random.default_rng(0).permutation(len(truth))[:_VALUES]
    centres, truth, marks = centres[:, few].astype(float), truth[few], marks.take(few)
    kinds = np.unique(kinds[few], return_inverse=True)[1]
    counts = np.bincount(kinds)

    def squares(estimates: np.ndarray) -> np.ndarray:
        return np.fmin(marks.misses(estimates, truth) ** 2, 25)

    def errors(estimates: np.ndarray) -> np.ndarray:
        return np.bincount(kinds, squares(estimates)) / counts + 1e-12

    own = np.array([np.log(errors(estimates)).mean() / 2 for estimates in centres])
    usable = own <= own.min() + np.log(_WORST)
    centres = np.nan_to_num(centres[usable], nan=0).clip(-1e3, 1e3)
    sds = np.nan_to_num(sds[usable][:, few], nan=0).clip(1e-6, 1e3)

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        weights = softmax(logits)
        centre, moves = _centre(centres, sds, weights, marks)
        means, pull = errors(centre), (squares(centre + _NUDGE) - squares(centre - _NUDGE)) / (4 * _NUDGE)
        slope = units * moves @ (pull / (means * counts)[kinds]) / len(counts) - _PRIOR / weights
        value = units * np.log(means).mean() / 2 - _PRIOR * np.log(weights).sum()
        return value, weights * (slope - weights @ slope)

    found = np.zeros(len(own))
    start = (units**0.5 * (own.min() - own[usable])).clip(-5)
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(-10, 10)] * len(start), tol=1e-4)
    found[usable] = softmax(best.x)
    return _pruned(found)


def likeliest(centres: np.ndarray, sds: np.ndarray, truth: np.ndarray, units: int) -> np.ndarray:
    """Bayesian model averaging, with the evidence counted as in `stack`."""
    costs = student(centres - truth, sds**2 + 1e-12).mean(axis=1)
    return _pruned(softmax(-units * np.nan_to_num(costs, nan=1e6)))


def _pruned(weights: np.ndarray) -> np.ndarray:
    kept = np.where(weights < min(_LEAST, weights.max()), 0, weights)
    return kept / kept.sum()


def _centre(
    centres: np.ndarray, sds: np.ndarray, weights: np.ndarray, marks: Marks
) -> tuple[np.ndarray, np.ndarray]:
    """The mixture's estimate, and how it moves with each weight."""
    median = _median(centres, sds, weights)
    z = (median - centres) / sds
    density = weights @ (np.exp(-(z**2) / 2) / sds) / (2 * np.pi) ** 0.5
    moves = (0.5 - ndtr(z)) / (density + 1e-2)
    if marks.count is None:
        return median, moves
    counted, expected = marks.slope > 0, marks.expected(centres)
    slope, mean = np.where(counted, marks.slope, 1), weights @ expected
    rate = (np.log(mean) - marks.offset) / slope
    return np.where(counted, rate, median), np.where(counted, expected / mean / slope, moves)


def _median(centres: np.ndarray, sds: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of a mixture of normal distributions, by bisection."""
    low, high = centres.min(axis=0), centres.max(axis=0)
    for _ in range(14):
        middle = (low + high) / 2
        below = weights @ ndtr((middle - centres) / sds) < 0.5
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return (low + high) / 2


def clearly_less(first: np.ndarray, second: np.ndarray, subjects: np.ndarray) -> bool:
    """Whether the `first` squared errors are less by two standard errors over subjects, or by half."""
    gains = np.bincount(np.unique(subjects, return_inverse=True)[1], second - first)
    error = gains.std() / (len(gains) - 1) ** 0.5 if len(gains) > 1 else np.inf
    return bool(gains.mean() > 2 * error or first.sum() < second.sum() / 2)
