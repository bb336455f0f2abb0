"""How much each member counts, from its answers about held-out subjects."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr, softmax

from popfield.members.base import MEDIAN, SCORES

_VALUES = 4000  # that the weights are fitted to
_PRIOR = 0.5  # pseudo-counts of the Dirichlet prior, which draws weights towards equal ones
_WORST = 1.5  # times the least error: a member past this has no weight
_LEAST = 0.03  # a smaller weight is not worth its time


def stack(quantiles: np.ndarray, truth: np.ndarray, kinds: np.ndarray, subjects: int) -> np.ndarray:
    """The weights under which the median of the mixture has the least squared error.

    `quantiles` is (members, SCORES, values). Each of the values' `kinds` counts alike, and the evidence
    counts as one observation for each subject.
    """
    few = np.random.default_rng(0).permutation(len(truth))[:_VALUES]
    quantiles, truth = quantiles[..., few].astype(float), truth[few]
    kinds = np.unique(kinds[few], return_inverse=True)[1]
    counts = np.bincount(kinds)

    def errors(estimates: np.ndarray) -> np.ndarray:
        return np.bincount(kinds, np.fmin((estimates - truth) ** 2, 25)) / counts + 1e-12

    own = np.array([np.log(errors(table[MEDIAN])).mean() / 2 for table in quantiles])
    usable = own <= own.min() + np.log(_WORST)
    tables = np.nan_to_num(quantiles[usable], nan=0).clip(-1e3, 1e3)
    centres = tables[:, MEDIAN]
    sds = ((tables[:, MEDIAN + 1] - tables[:, MEDIAN - 1]) / (2 * SCORES[MEDIAN + 1])).clip(1e-6)

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        weights = softmax(logits)
        median = _median(centres, sds, weights)
        z, squares = (median - centres) / sds, errors(median)
        density = weights @ (np.exp(-(z**2) / 2) / sds) / (2 * np.pi) ** 0.5
        moves = (0.5 - ndtr(z)) / (density + 1e-2)  # of the median with each weight
        misses = np.where(abs(median - truth) < 5, median - truth, 0)
        slope = subjects * moves @ (misses / (squares * counts)[kinds]) / len(counts) - _PRIOR / weights
        value = subjects * np.log(squares).mean() / 2 - _PRIOR * np.log(weights).sum()
        return value, weights * (slope - weights @ slope)

    found = np.zeros(len(own))
    start = (subjects**0.5 * (own.min() - own[usable])).clip(-5)
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(-10, 10)] * len(start), tol=1e-4)
    found[usable] = softmax(best.x)
    found[found < min(_LEAST, found.max())] = 0
    return found / found.sum()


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
