"""Laplace's approximation to the posterior of the field's last layer."""

import numpy as np

from popfield.members.base import DRAWS
from popfield.members.neural import evaluation
from popfield.members.neural.evaluation import evaluate
from popfield.members.neural.inference import Runner
from popfield.members.neural.nodes import Nodes
from popfield.population.ragged import padded

_WORK = 3e9  # multiplications, which bound the nodes that are used
_MOST_NODES, _LONGEST = 12_000, 256
_NUDGE = 0.02  # of a state, for the decoder's slopes


def weight_draws(runner: Runner, nodes: Nodes, noise: np.ndarray, measured: int) -> np.ndarray:
    """(DRAWS, states, features) changes to the weights, given a sample of `measured` training values in all.

    The precision is the Fisher information plus that of a normal prior, whose scale is by MacKay's evidence.
    """
    a, field = runner.net.architecture, runner.net.field
    assert field is not None
    last = [field.net.layers[-1].weight, field.net.layers[-1].bias[:, None]]
    weights = np.hstack(last + ([field.net.skip.weight] if field.net.skip else []))
    room = min(_WORK / (a.states * weights.size**2), _MOST_NODES, 2e7 / (a.states * a.channels))
    lengths = nodes.lengths.clip(max=max(min(int(room), _LONGEST), 2))
    series = np.arange(max(int(lengths.cumsum().searchsorted(room)), 1))
    nodes = nodes.pieces(series, 0, lengths[series])
    share = measured / max(int(np.isfinite(nodes.values).sum()), 1)
    moving = np.delete(np.arange(a.states), np.arange(a.moving, a.latent))
    sizes, vectors = np.linalg.eigh(share * np.nan_to_num(_information(runner, nodes, noise, moving)))
    sizes, prior = sizes.clip(0), 1.0
    for _ in range(30):
        prior = float(np.clip((sizes / (sizes + prior)).sum() / ((weights**2).sum() + 1e-9), 1e-2, 1e2))
    half = np.random.default_rng(0).standard_normal((DRAWS // 2, len(sizes)))
    changes = np.vstack([half, -half]) @ (vectors / (sizes + prior) ** 0.5) @ vectors.T
    draws = np.zeros((DRAWS, a.states, weights.shape[1]), np.float32)
    draws[:, moving] = changes.reshape(DRAWS, *weights.shape)
    return draws


def _information(runner: Runner, nodes: Nodes, noise: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """Of a Kalman filter linearised about the inferred paths, whose estimates carry slopes by the weights."""
    carry, jolts, features, evidence = (padded(x, nodes.lengths) for x in _linearised(runner, nodes, noise))
    count, length, size, width = features.shape
    eye, own = np.eye(size), np.arange(len(moving))
    covariance, slopes = np.tile(eye, (count, 1, 1)), np.zeros((count, size, len(moving) * width))
    total = np.zeros((slopes.shape[2], slopes.shape[2]))
    for node in range(length):
        on = np.flatnonzero(nodes.lengths > node)
        step, known = carry[on, node], evidence[on, node]
        pushes = np.zeros((len(on), size, len(moving), width))
        pushes[:, moving, own] = features[on, node][:, moving] / 2
        pushed = pushes.reshape(len(on), size, -1)
        ahead = step @ covariance[on] @ step.mT + eye * jolts[on, node, None]
        moved = step @ (slopes[on] + pushed) + pushed
        precision = np.linalg.solve(eye + known @ ahead, known)  # of the innovation, among the states
        weighted = precision @ moved
        total += moved.reshape(-1, len(total)).T @ weighted.reshape(-1, len(total))
        slopes[on], after = moved - ahead @ weighted, ahead - ahead @ precision @ ahead
        covariance[on] = (after + after.mT) / 2
    return (total + total.T) / 2


def _linearised(runner: Runner, nodes: Nodes, noise: np.ndarray) -> tuple[np.ndarray, ...]:
    """For the step that ends at each node: its transition matrix, its process variance, its slopes by the
    weights; and the precision that the node's values give the states.
    """
    net, inferred = runner.net, runner.infer(nodes)
    z, precision = inferred.states.astype(float), runner.as_normal(nodes, inferred, noise).marks.precision
    before = np.arange(len(z)) - (nodes.positions > 0)
    length, eye = (nodes.time - nodes.time[before])[:, None], np.eye(z.shape[1])
    drive = np.hstack([nodes.covariates[nodes.series_index], nodes.inputs[before]])
    at = ((z + z[before]) / 2, (nodes.time + nodes.time[before]) / 2, drive)
    rate, jacobian = evaluate(evaluation.slopes, net, *at)
    variance = evaluate(evaluation.values, net, *at)[1] ** 2
    if net.log_noise is None:  # an encoder has no process noise, but its states stray from the field
        plain = ~nodes.doses[before].any(axis=1)
        strays = (z - z[before] - rate * length)[plain]
        variance = variance.clip((strays**2).sum(axis=0) / max(length[plain].sum(), 1e-9))
    slope = jacobian * length[..., None]
    directions = np.vstack([0 * eye[0], eye])
    nudges = _NUDGE * directions[:, None]
    nudged = (z + nudges).reshape(-1, len(eye))
    repeated = (np.tile(x.T, len(eye) + 1).T for x in (nodes.time, drive))
    decoded = evaluate(evaluation.values, net, nudged, *repeated)[2].reshape(len(eye) + 1, len(z), -1)
    seen = np.isfinite(nodes.values) * (1 / noise.clip(1e-3) if precision is None else precision**0.5)
    reading = ((decoded[1:] - decoded[0]) * seen / _NUDGE).swapaxes(0, 1)
    features = evaluate(evaluation.features, net, *at)[1] * length[..., None]
    return eye + slope @ (eye + slope / 2), variance * length, features, reading @ reading.mT
