"""The variances of the noise, of the drift and between series, by Fellner and Schall's update."""

from dataclasses import replace

import numpy as np

from popfield.members.equations.discovery.differences import rescaled
from popfield.members.equations.discovery.model import Model
from popfield.members.equations.discovery.nodes import Nodes
from popfield.members.equations.discovery.shooting import Linearised, Reduced, descended, reduced

LEAST_DRIFT = 0.02  # Between two measurements, in noise SDs: the paths are then as good as continuous.
_NUDGE = 0.02
_KNEES = (
    np.inf,
    3.0,
    1.0,
    0.3,
    0.1,
    0.03,
)  # The size of value at which noise has doubled, over the mean size.
_WILD = 4.0  # In noise SDs. Residuals beyond it count less and less.


def without_terms(nodes: Nodes, blur: float) -> Reduced:
    """Every series as a random walk: the model of no dynamics."""
    count = len(nodes.series)
    paths = np.repeat(np.nanmean(nodes.values, axis=1, keepdims=True), count, axis=1)
    noise, drift = np.outer(0.2 * nodes.sd, np.ones(count)), nodes.sd / nodes.unit**0.5
    none = np.zeros(0)
    model = Model(nodes, (), none, np.diag(none), np.zeros((0, nodes.count)), paths, noise, drift, blur)
    return settled(Reduced(Linearised(model)), 20)


def through_runs(walks: Model) -> Model:
    """With paths that follow runs of far values. To a random walk, the top of a fast rise is outliers.

    A value stays one only as far as it lies from the median of itself and its two neighbours.
    """
    nodes, noise = walks.nodes, walks.noise.copy()
    for values, seen, own in zip(nodes.values, nodes.seen, noise, strict=True):
        x, joined = values[seen], np.diff(nodes.series[seen]) == 0
        before, after = np.roll(x, 1), np.roll(x, -1)
        sides = (
            np.where(np.append(False, joined), before, after),
            np.where(np.append(joined, False), after, before),
        )
        apart = np.abs(x - np.median([x, *sides], axis=0))
        own[seen] = np.minimum(own[seen], apart.clip(np.median(own)))
    return descended(Reduced(Linearised(replace(walks, noise=noise))), 8).near.model


def settled(now: Reduced, rounds: int) -> Reduced:
    """The fit at which constants, paths and variances agree with each other."""
    now = reduced(_rebalanced(now.near.model)) or now
    for _ in range(rounds):
        now = descended(now, 3, tolerance=1)
        old, new = now.near.model, _updated(now)
        now = reduced(new) or now
        ratios = [new.drift / old.drift, np.mean(new.noise / old.noise, axis=1) ** 4]
        if np.abs(np.log(ratios)).max() < 0.1:
            break
    return descended(now, 8)


def _rebalanced(model: Model) -> Model:
    """With at least as much noise as drift between measurements, since the update cannot leave zero noise."""
    drifts = model.drift * model.nodes.gap**0.5
    noises = np.median(model.noise, axis=1)
    even = ((drifts**2 + 2 * noises**2) / 3) ** 0.5
    noise = np.where((noises < drifts)[:, None], even[:, None], model.noise)
    return replace(model, noise=noise, drift=np.minimum(drifts, even) / model.nodes.gap**0.5)


def _freedom(near: Linearised) -> tuple[np.ndarray, np.ndarray]:
    """The degrees of freedom left to each state's residuals, and to its defects."""
    model, size = near.model, len(near.misses)
    base = np.log(near.factor[0])

    def used(weights: np.ndarray, continuity: np.ndarray) -> float:
        logarithms = np.log(near.band(weights, continuity)[0])
        return 2 * np.sum(logarithms - base) / _NUDGE

    nudges = np.exp(_NUDGE * np.eye(size))[..., None]
    measured = [used(model.weights * nudge, model.continuity) for nudge in nudges]
    joined = [used(model.weights, model.continuity * nudge) for nudge in nudges]
    return model.nodes.seen.sum(axis=1) - measured, model.nodes.joined.sum() - np.array(joined)


def _updated(now: Reduced) -> Model:
    near, model, nodes = now.near, now.near.model, now.near.model.nodes
    residual, defect = _freedom(near)
    # The prior has the weight of one value, and takes the drift to nothing where the data cannot see it.
    strain = np.vecdot(model.continuity, near.defects**2) / (defect.clip(0) + 1)
    noise = np.array([_noise(model, near.misses[k], k, free) for k, free in enumerate(residual)])
    least = LEAST_DRIFT * np.median(noise, axis=1) / nodes.gap**0.5
    # The plain update, which takes the root, converges slowly.
    factor = np.clip(strain**0.75, 0.25, 4)
    drift = np.maximum(model.drift * factor, least)
    between, block = model.between.copy(), np.ix_(model.varying, model.varying)
    root = np.linalg.cholesky(between[block])
    whitening = np.linalg.inv(root)
    scores, covariance = model.own[model.varying].T @ whitening.T, whitening @ now.covariance @ whitening.T
    between[block] = rescaled(root, scores, covariance, correlated=model.correlated)
    return replace(model, noise=noise, drift=drift, between=between)


def _noise(model: Model, misses: np.ndarray, state: int, freedom: float) -> np.ndarray:
    """The SD at each node. It grows with the value if the residuals say so, and is large for an outlier."""
    seen, sizes = model.nodes.seen[state], np.abs(model.paths[state])
    forms = 1 + sizes / np.array(_KNEES)[:, None] / sizes.mean()
    squares = (misses / forms)[:, seen] ** 2
    caps = (_WILD / 0.6745) ** 2 * np.median(squares, axis=1, keepdims=True)
    totals = np.minimum(squares, caps).sum(axis=1) + 1e-300
    volumes = np.log(forms[:, seen]).sum(axis=1)
    costs = seen.sum() * np.log(totals) + 2 * volumes
    costs[1:] += np.log(seen.sum())
    best = costs.argmin()
    sd = forms[best] * (totals[best] / max(freedom, 1)) ** 0.5
    sd = sd.clip(model.blur * model.nodes.sd[state])
    return np.maximum(sd, misses**2 / sd / _WILD**2)
