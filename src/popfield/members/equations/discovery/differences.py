"""Which constants differ between series: backward elimination in the linear mixed model around one fit."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from popfield.members.equations.discovery.model import Model
from popfield.members.equations.discovery.shooting import Reduced, reduced

_LEAST_SERIES = 4
_MOST_CORRELATION = 0.99999
_MOST_UPDATES = 30


def spread_penalty(model: Model, between: np.ndarray) -> float:
    """For each constant that differs, BIC and the odds against that one; BIC for each correlation."""
    count = np.count_nonzero(between.diagonal())
    each = np.log(model.nodes.seen.sum()) + 2 * np.log(max(len(between), 1))
    return count * each + (np.count_nonzero(between) - count) / 2 * np.log(model.nodes.count)


def rescaled(root: np.ndarray, scores: np.ndarray, covariance: np.ndarray, *, correlated: bool) -> np.ndarray:
    """The Fellner-Schall update of a covariance between series, which is `root` times its transpose.

    `scores` (series, k) and `covariance` are each series' posterior, where that covariance is the identity.
    """
    eye = np.eye(len(root))
    kept = np.ones_like(eye) if correlated else eye
    found, known = kept * (scores.T @ scores), kept * np.sum(eye - covariance, axis=0)
    freedom = 1 - 1 / max(len(scores), 2)
    values, vectors = np.linalg.eigh(known * freedom)
    whitening = vectors * values.clip(1e-9) ** -0.5 @ vectors.T
    between = root @ (0.99 * whitening @ found @ whitening + 0.01 * eye) @ root.T
    return between * (eye + _MOST_CORRELATION * (kept - eye))


class _Mixed:
    """Each series' quadratic cost in how far its constants lie from the common ones."""

    def __init__(self, now: Reduced) -> None:
        near, self.model = now.near, now.near.model
        every = np.arange(len(self.model.constants))
        pull, self.gram = near.by_series(near.columns, self.model.states, now.responses, every)
        self.pull = pull + np.matvec(self.gram, self.model.own.T)
        self.ridge = np.diag(now.ridge + 1e-10 * self.gram.sum(axis=0).diagonal())

    def fitted(self, between: np.ndarray, correlated: bool = False) -> tuple[float, np.ndarray]:
        """-2 log of the marginal likelihood, up to a constant; and a better covariance."""
        varying = np.flatnonzero(between.diagonal())
        block, better = np.ix_(varying, varying), np.zeros_like(between)
        root = np.linalg.cholesky(between[block])
        cross, pull = root.T @ self.gram[:, varying], self.pull[:, varying] @ root
        precision = cross[:, :, varying] @ root + np.eye(len(root))
        covariance = np.linalg.inv(precision)
        absorbed = cross.mT @ covariance
        common = np.sum(self.pull - np.matvec(absorbed, pull), axis=0)
        reduced = np.sum(self.gram - absorbed @ cross, axis=0)
        step = np.linalg.solve(reduced + self.ridge, common)
        gain = np.vdot(pull, np.matvec(covariance, pull)) + step @ common
        scores = np.matvec(covariance, pull - cross @ step)
        better[block] = rescaled(root, scores, covariance, correlated=correlated)
        return np.linalg.slogdet(precision)[1].sum() - gain, better

    def converged(self, between: np.ndarray, correlated: bool) -> tuple[float, np.ndarray]:
        cost, better = np.inf, self.fitted(between, correlated)[1]
        for _ in range(_MOST_UPDATES):
            before, between = cost, better
            cost, better = self.fitted(between, correlated)
            if before - cost < 0.1:
                break
        return cost, between

    def eliminated(self, correlated: bool) -> Iterator[tuple[float, np.ndarray]]:
        """Scores and covariances, from all constants differing to none."""
        model, sizes = self.model, self.gram.mean(axis=0).diagonal().clip(1e-300)
        between = np.diag(np.where(model.spreads > 0, model.spreads**2, 9 / sizes))
        none = self.fitted(0 * between)[0]
        while between.any():
            cost, between = self.converged(between, correlated)
            if not cost + np.log(model.nodes.seen.sum()) < none:
                break  # No smaller set can pay for itself either.
            yield cost + spread_penalty(model, between), between
            masks = 1 - np.eye(len(between))[between.diagonal() > 0]
            fewer = [between * np.outer(mask, mask) for mask in masks]
            between = min(fewer, key=lambda each: self.fitted(each)[0])
        yield none, 0 * between


def with_differences(now: Reduced) -> Reduced:
    """`now`, in which those constants differ between series whose spread pays its penalty."""
    model = now.near.model
    if model.nodes.count < _LEAST_SERIES or not model.entries:
        return now
    mixed = _Mixed(now)
    try:
        tried = [*mixed.eliminated(correlated=False), *mixed.eliminated(correlated=True)]
    except np.linalg.LinAlgError:  # Terms that nearly cancel cannot be told apart within one series.
        return now
    between = min(tried, key=lambda pair: pair[0])[1]
    if not between.any() and not model.between.any():
        return now
    return reduced(replace(model, between=between, own=model.own * between.any(axis=1)[:, None])) or now
