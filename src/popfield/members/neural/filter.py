"""An extended Kalman filter and smoother on the learned field."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from popfield.engine.compiled import compiled
from popfield.engine.layers import Linear, spread
from popfield.engine.losses import student, weighted_mean
from popfield.engine.measured import Marks
from popfield.engine.solver import Interval, Matrices, States
from popfield.members.neural.batch import Batch, Estimate
from popfield.members.neural.network import Network

_WIDEST = 9.0  # a linearised forecast's variance would otherwise grow without end
_LOST, _LOST_GROWTH = 0.05, 100  # a forecast is lost past this variance, if that is so many steps' worth
_QUIETEST = 1e-5  # least measurement variance: single precision cannot resolve less


class Belief(NamedTuple):
    mean: States
    covariance: Matrices


class _Update(NamedTuple):
    """One scalar measurement, `row @ state` plus unit noise, as the smoother needs it."""

    row: States
    gain: States
    error: Float[Array, "1 batch"]
    variance: Float[Array, "1 batch"]


def _product(a: Array, b: Array) -> Array:
    """Many small matrix products as one broadcast sum."""
    return (a.swapaxes(0, 1)[:, :, None] * b[:, None]).sum(0)


def _apply(a: Matrices, v: States) -> States:
    return (a * v[None]).sum(1)


def _eye(size: int, like: Array) -> Matrices:
    return jnp.eye(size, dtype=like.dtype)[:, :, None]


def _noise(net: Network) -> Float[Array, "channels 1 1"]:
    assert net.log_noise is not None
    return (jnp.exp(2 * net.log_noise) + _QUIETEST)[:, None, None]


def prior(net: Network, batch: Batch) -> Belief:
    """Augmented states start at exactly zero, but are unknown midway through a series.

    With `batch.noise`, the mean is a draw from the prior.
    """
    a, p, field = net.architecture, net.prior, net.field
    assert p is not None and field is not None
    midway = batch.midway[None]
    means = p.mean(batch.intervals.drive[0, : a.covariates])
    sd = jnp.exp(p.log_sd).reshape(2, a.latent)
    root = sd[0, :, None] * (jnp.eye(a.latent, dtype=sd.dtype) + jnp.tril(p.shear.reshape(a.latent, -1), -1))
    root, first = jnp.pad(root, (0, a.augment)), jnp.pad(means[: a.latent], [(0, a.augment), (0, 0)])
    if a.resting:
        root, first = root * (1 - field.resting_mask(first)), field.rested(first)
    later = jnp.pad(sd[1], (0, a.augment), constant_values=1)
    middle = jnp.pad(means[a.latent :], [(0, a.augment), (0, 0)])
    if batch.noise is not None:
        first, middle = first + root @ batch.noise[0], middle + later[:, None] * batch.noise[0]
    covariance = jnp.where(midway[None] > 0, jnp.diag(later**2)[:, :, None], (root @ root.T)[:, :, None])
    return Belief(jnp.where(midway > 0, middle, first), covariance)


class _Values(NamedTuple):
    """A batch's measurements, with the nodes first."""

    values: Array
    seen: Array
    marks: Marks


def _evidence(net: Network, values: Array, precision: Array) -> tuple[Array, Array]:
    """(nodes, channels, batch) values as `front` unit-noise measurements of the leading states.

    Without a decoder these are the channels, and the first result holds their scale (nodes, front, batch).
    With one, any number of channels is summed into that few, with rows (nodes, front, front, batch).
    """
    if not isinstance(net.decoder, Linear):
        scale = (precision > 0) * jnp.sqrt(precision + 1e-20)
        return scale, scale * values
    weight, front = net.decoder.weight, net.architecture.front
    information = jnp.einsum("ncb,cij->nijb", precision, weight[:, :, None] * weight[:, None])
    pull = jnp.einsum("ncb,ci->nib", precision * (values - net.decoder.bias[None, :, None]), weight)
    eye, rows, targets = _eye(front, weight)[None], [], []
    information += eye * (1e-6 + 1e-5 * (information * eye).sum((1, 2), keepdims=True) / front)
    for i in range(front):  # Cholesky's factor, for all of the batch at once
        size = jax.lax.rsqrt(information[:, i, i])
        rows.append(information[:, i] * size[:, None])
        targets.append(pull[:, i] * size)
        information -= rows[i][:, :, None] * rows[i][:, None]
        pull -= rows[i] * targets[i][:, None]
    return jnp.stack(rows, 1), jnp.stack(targets, 1)


def _measurements(net: Network, batch: Batch) -> tuple:
    """What `_observe` takes at each node. Normal values are summed up beforehand, for all nodes at once."""
    given = jax.tree.map(lambda x: x.swapaxes(0, 1), _Values(batch.values, batch.seen, batch.marks))
    if not given.marks.plain:
        return given
    precision = 1 / _noise(net).swapaxes(0, 1) if given.marks.precision is None else given.marks.precision
    return _evidence(net, given.values, given.seen * precision)


def _observe(net: Network, belief: Belief, node: tuple) -> tuple[Belief, list[_Update]]:
    """Counts and censored values enter by their sites, which depend on the forecast."""
    if isinstance(node, _Values):
        mean, variance = (x[:, 0] for x in _noise_free(net, belief.mean[None], belief.covariance[None]))
        site = node.marks.sites(node.values, *jax.lax.stop_gradient((mean, variance)), _noise(net)[:, 0])
        node = tuple(x[0] for x in _evidence(net, site.value[None], (node.seen * site.precision)[None]))
    return _correct(belief, *node)


def _forecast(net: Network, belief: Belief, interval: Interval, inflation: Array) -> tuple[Belief, Matrices]:
    """The belief at the interval's end, and the matrix that carried errors there."""
    field, solver = net.field, net.architecture.solver
    assert field is not None
    eye = _eye(len(belief.mean), belief.mean)

    def part(belief: Belief, at: Interval) -> tuple[Belief, Matrices]:
        mean, halfway, jacobian = solver.runge_kutta(field, belief.mean, at)
        slope = jacobian * at.length[None, None]
        carry = eye + _product(slope, eye + slope / 2)
        jolt = (field.diffusion(halfway) ** 2 + inflation) * at.length[None] / 2
        half = eye * jolt[None]
        moved = _product(carry, _product(carry, belief.covariance + half).swapaxes(0, 1)) + half
        shrink = jax.lax.stop_gradient(jax.lax.rsqrt(jnp.maximum((moved * eye).sum(0) / _WIDEST, 1)))
        return Belief(mean, moved * shrink[None] * shrink[:, None]), carry * shrink[:, None]

    belief = belief._replace(mean=field.dosed(belief.mean, interval.dose))
    if solver.substeps == 1:
        return part(belief, interval)
    belief, carries = jax.lax.scan(part, belief, solver.divide(interval))
    carry = carries[0]
    for later in carries[1:]:
        carry = _product(later, carry)
    return belief, carry


def _correct(belief: Belief, rows: Array, targets: Array) -> tuple[Belief, list[_Update]]:
    """One scalar update per measurement; a missing one has a zero row and changes nothing."""
    (mean, covariance), updates = belief, []
    for i, (row, target) in enumerate(zip(rows, targets, strict=True)):
        lo, hi = (i, i + 1) if row.ndim == 1 else (0, len(row))
        row = row.reshape(hi - lo, -1)
        reach = (covariance[lo:hi] * row[:, None]).sum(0)
        variance = 1 + jnp.maximum((reach[lo:hi] * row).sum(0, keepdims=True), 0)
        error = target[None] - (mean[lo:hi] * row).sum(0, keepdims=True)
        gain = reach / variance
        mean, covariance = mean + gain * error, covariance - gain[:, None] * reach[None]
        updates.append(_Update(jnp.pad(row, [(lo, len(mean) - hi), (0, 0)]), gain, error, variance))
    return Belief(mean, (covariance + covariance.swapaxes(0, 1)) / 2), updates


def _measured(net: Network, means: Array, covariances: Array) -> tuple[Array, Array]:
    """The mean and variance of a new measurement, or of a count's rate."""
    mean, variance = _noise_free(net, means, covariances)
    return mean, variance + _noise(net) * net.architecture.normal[:, None, None]


def _noise_free(net: Network, means: Array, covariances: Array) -> tuple[Array, Array]:
    """The channels' mean and variance, from stacked beliefs about the leading states."""
    front = net.architecture.front
    covariances = covariances[:, :front, :front]
    if isinstance(net.decoder, Linear):
        weight = net.decoder.weight
        variance = jnp.einsum("cij,nijb->cnb", weight[:, :, None] * weight[:, None], covariances)
    else:
        variance = jnp.stack([covariances[:, i, i] for i in range(front)])
    return net.decode(means.swapaxes(0, 1)), jnp.maximum(variance, 0)


def loss(net: Network, batch: Batch, inflation: Array) -> Array:
    """The negative log likelihood of each value, given the seen ones before it.

    `inflation` is process variance added to every state, which training fades out.
    """
    front = net.architecture.front

    def step(belief: Belief, node: tuple) -> tuple[Belief, Belief]:
        ahead, _ = _forecast(net, belief, node[0], inflation)
        return _observe(net, ahead, node[1])[0], Belief(ahead.mean[:front], ahead.covariance[:front, :front])

    _, ahead = jax.lax.scan(step, prior(net, batch), (batch.intervals, _measurements(net, batch)))
    mean, variance = _noise_free(net, *ahead)
    scored = batch.weight * _on_track(jax.lax.stop_gradient(variance), batch.seen)
    return weighted_mean(costs(batch.values, batch.marks, mean, variance, _noise(net)), scored)


def costs(values: Any, marks: Marks, mean: Any, variance: Any, noise: Any) -> Any:
    """Negative log likelihoods, given the mean and variance of the noise-free values."""
    plain = student(values - mean, variance + noise)
    return plain if marks.plain else marks.sites(values, mean, variance, noise, plain).cost


def _on_track(variance: Array, seen: Array) -> Float[Array, "1 nodes batch"]:
    """False from where a forecast's variance has become large, and far larger than a single step's.

    Under chaos the rest of that forecast is chance, and its gradient would drown all others.
    """
    one_step = (jnp.log(variance + _QUIETEST) * seen).sum((1, 2)) / jnp.maximum(seen.sum((1, 2)), 1)
    wide = (variance > spread(jnp.maximum(_LOST_GROWTH * jnp.exp(one_step), _LOST), variance)).any(0)
    node = jnp.arange(len(wide))[:, None]
    last = jnp.where(seen.any(0), node, -1).max(0, keepdims=True)
    lost = jnp.where(wide & (node > last) & (last >= 0), node, len(wide)).min(0, keepdims=True)
    return (node < lost)[None]


def follow(net: Network, batch: Batch, onward: Belief) -> Estimate:
    """The state at each node given the seen values before it.

    `onward` is the belief that the previous batch ended with, used unless the batch is anchored.
    `batch.noise` pushes the mean as the process would. If the values are jittered too, smoothing then gives
    a draw from the posterior (Durbin and Koopman 2002).
    """
    fresh = batch.anchor[0] > 0
    start = jax.tree.map(
        lambda new, old: jnp.where(jnp.broadcast_to(fresh, old.shape), new, old), prior(net, batch), onward
    )

    def step(belief: Belief, node: tuple) -> tuple[Belief, tuple]:
        ahead, carry = _forecast(net, belief, node[0], jnp.zeros((), belief.mean.dtype))
        if node[1] is not None and net.field is not None:
            push = net.field.diffusion(belief.mean) * jnp.sqrt(node[0].length)[None] * node[1]
            ahead = ahead._replace(mean=ahead.mean + push)
        after, updates = _observe(net, ahead, node[2])
        return after, (ahead, (after, updates, carry))

    onward, (ahead, trail) = jax.lax.scan(
        step, start, (batch.intervals, batch.noise, _measurements(net, batch))
    )
    return Estimate(ahead.mean.swapaxes(0, 1), *_measured(net, *ahead), onward, trail)


@compiled
def smooth(net: Network, trail: tuple, backward: Belief) -> tuple[Belief, Array, Array, Belief]:
    """Beliefs, and measurements' means and variances, given every seen value (Durbin and Koopman).

    It inverts no matrix, so it also holds without process noise. `backward` carries the evidence of the
    next batch, and the last result carries this one's to the batch before.
    """

    def step(later: Belief, node: tuple) -> tuple[Belief, Belief]:
        (pull, bend), (after, updates, carry) = later, node
        narrowing = _product(after.covariance, _product(bend, after.covariance))
        smoothed = Belief(after.mean + _apply(after.covariance, pull), after.covariance - narrowing)
        for row, gain, error, variance in reversed(updates):
            pull += row * (error / variance - (gain * pull).sum(0, keepdims=True))
            bent = _apply(bend, gain)
            cross = row[:, None] * bent[None]
            own = 1 / variance + (gain * bent).sum(0, keepdims=True)
            bend += row[:, None] * (row * own)[None] - cross - cross.swapaxes(0, 1)
        turned = carry.swapaxes(0, 1)
        return Belief(_apply(turned, pull), _product(turned, _product(bend, carry))), smoothed

    backward, smoothed = jax.lax.scan(step, backward, trail, reverse=True)
    return smoothed, *_measured(net, *smoothed), backward
