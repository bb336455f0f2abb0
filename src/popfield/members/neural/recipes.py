"""How each recipe infers states, and what it minimises."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Float

from popfield.engine import spanning
from popfield.engine.compiled import compiled
from popfield.engine.layers import Linear
from popfield.engine.losses import bounded_complexity, complexity, weighted_mean
from popfield.engine.solver import States
from popfield.members.neural import filter as kalman
from popfield.members.neural.batch import Batch, Estimate
from popfield.members.neural.network import AUTOENCODERS, Architecture, Network

Path = Float[Array, "states nodes batch"]
_LATENT_WEIGHT = 0.01  # of the latent error beside the data error, in the joint recipe
_INFLATION = 0.01  # process variance that lets an untrained filter follow the data
_COMPLEXITY_WEIGHT = 1e-5


class Weights(NamedTuple):
    """Settings of the loss. They are traced, so changing them compiles nothing."""

    encoder_l1: Any
    field_l1: Any
    decoder_l1: Any
    complexity_lower: Any
    complexity_upper: Any


def loss(
    net: Network, batch: Batch, weights: Weights, early: Array, density: Array | None = None
) -> tuple[Array, Array | None]:
    """The recipe's loss with its L1 terms. `early` falls from one to zero during training.

    With a `density` of solver steps, those may span several nodes, and the second result is the next one.
    """
    recipe = net.architecture.recipe
    if recipe == "filter":
        total = kalman.loss(net, batch, _INFLATION * early**2)
    elif recipe in AUTOENCODERS:
        total = _data_error(net, _autoencode(net, batch, _rest(net, batch))[0], batch)
    else:
        z = _starts(net, batch)
        path, density = _trained_path(net, stop_gradient(z) if recipe == "paper" else z, batch, density)
        total = (_paper_loss if recipe == "paper" else _joint_loss)(net, z, path, batch, weights)
    field = net.memory if net.field is None else net.field.net
    for strength, part in zip(weights[:3], (net.encoder, field, net.decoder), strict=True):
        if part is not None and strength is not None:
            total += strength * jnp.abs(jnp.concatenate([x.ravel() for x in jax.tree.leaves(part)])).sum()
    return total, density


@compiled
def infer(net: Network, batch: Batch, onward: Any) -> Estimate:
    """States and measurements at every node. `onward` joins batches of one series.

    The filter's estimate is from earlier values alone, until it is smoothed.
    """
    a = net.architecture
    if a.recipe == "filter":
        return kalman.follow(net, batch, onward)
    if a.recipe in AUTOENCODERS:
        z, onward = _autoencode(net, batch, onward)
        return Estimate(z, net.decode(z), None, onward)
    z = _starts(net, batch)
    path = _follow(net, z, batch, onward)
    # The paper's z is what the encoder gave, wherever it had something to go on.
    assert batch.view is not None
    encoded = (batch.view.present[None] > 0) & (a.recipe == "paper")
    states = path.at[: a.latent].set(jnp.where(encoded, z[: a.latent], path[: a.latent]))
    return Estimate(states, net.decode(path), None, path[:, -1])


def certain(a: Architecture, z: np.ndarray) -> Any:
    """States as they pass between batches. Zeros stand for no neighbouring batch."""
    if a.recipe == "filter":
        return kalman.Belief(z, np.zeros((a.states, *z.shape), np.float32))  # type: ignore[arg-type]
    return (z, z) if a.recipe == "recurrent" else z


def _rest(net: Network, batch: Batch) -> Any:
    return certain(
        net.architecture, np.zeros((net.architecture.states, len(batch.midway)), batch.values.dtype)
    )


def _paper_loss(net: Network, z: Path, path: Path, batch: Batch, weights: Weights) -> Array:
    """Three losses, cut apart so that each reaches one network."""
    if net.architecture.observed:
        return _data_error(net, path, batch)
    return (
        _complexity_loss(net, z, batch, weights)
        + _latent_error(net, path, stop_gradient(z), batch)
        + _data_error(net, stop_gradient(path), batch)
    )


def _joint_loss(net: Network, z: Path, path: Path, batch: Batch, weights: Weights) -> Array:
    a = net.architecture
    total = _data_error(net, path, batch)
    if not a.observed:
        total += _LATENT_WEIGHT * _latent_error(net, path, z, batch)
        total += _COMPLEXITY_WEIGHT * _complexity_loss(net, z, batch, weights)
    if a.stochastic:
        total += _step_likelihood(net, stop_gradient(z), stop_gradient(path), batch)
    return total


def _data_error(net: Network, path: Path, batch: Batch) -> Array:
    """Squared errors or deviances. A censored value costs by its likelihood, at the errors' own size."""
    decoded, marks = net.decode(path), batch.marks
    squares = marks._replace(side=None).misses(decoded, batch.values) ** 2
    if marks.side is not None:
        noise = stop_gradient(weighted_mean(squares, batch.weight * (marks.side == 0))) + 1e-4
        beyond = 2 * noise * marks.sites(batch.values, decoded, 0 * decoded, noise).cost
        squares = jnp.where(marks.side == 0, squares, beyond)
    return weighted_mean(squares, batch.weight)


def _latent_error(net: Network, path: Path, z: Path, batch: Batch) -> Array:
    assert batch.view is not None
    latent = net.architecture.latent
    return weighted_mean((path[:latent, : z.shape[1]] - z[:latent]) ** 2, batch.view.present[None] > 0)


def _complexity_loss(net: Network, z: Path, batch: Batch, weights: Weights) -> Array:
    z = z[: net.architecture.moving]
    if batch.grid is None:
        valid = (batch.intervals.length[: z.shape[1]] > 0).at[0].set(True)
    else:
        nodes = jnp.arange(z.shape[1], dtype=z.dtype)[None, :, None]
        hats = jnp.maximum(1 - jnp.abs(batch.grid[:, None] - nodes), 0)
        z, valid = jnp.einsum("gnb,cnb->cgb", hats, z), batch.grid >= 0
    measured, counted = complexity(z, valid[None].astype(z.dtype))
    each = bounded_complexity(measured, weights.complexity_lower, weights.complexity_upper)
    if net.architecture.recipe == "joint":
        each = jnp.log1p(each)  # a flat series must not drown the data error
    return weighted_mean(each, counted)


def _step_likelihood(net: Network, z: Path, path: Path, batch: Batch) -> Array:
    """Teaches the diffusion alone: how far each inferred step lands from where the drift points."""
    a, field, view = net.architecture, net.field, batch.view
    assert field is not None and view is not None
    nodes = z.shape[1]
    z = jnp.concatenate([z[: a.latent], path[a.latent :, :nodes]])
    before, after = z[:, :-1].reshape(len(z), -1), z[:, 1:].reshape(len(z), -1)
    steps = jax.tree.map(lambda x: jnp.moveaxis(x[1:nodes], 0, -2), batch.intervals)
    steps = jax.tree.map(lambda x: x.reshape(*x.shape[:-2], before.shape[1]), steps)
    miss = stop_gradient(after - a.solver.advance(field, before, steps))
    variance = field.diffusion(before) ** 2 * steps.length[None] + 1e-8
    counted = (view.present[1:] * view.present[:-1]).ravel() > 0
    return 0.01 * weighted_mean(jnp.log(variance) + miss**2 / variance, counted[None])


def _encode(net: Network, batch: Batch) -> Path:
    view, a = batch.view, net.architecture
    assert view is not None
    if net.encoder is None:
        return view.filled
    nodes = view.filled.shape[1]
    if a.sliding or net.field is None:
        return net.encoder(view, jnp.zeros_like(view.present))
    progress = jnp.clip(batch.intervals.end[:nodes] / stop_gradient(net.field.span), 0, 1)
    return net.encoder(view, 3.5 * (progress - 0.5))


def _starts(net: Network, batch: Batch) -> Path:
    """For each node in sight, the state that a solve anchored there starts from."""
    a = net.architecture
    z = _encode(net, batch)
    z = jnp.pad(z, [(0, a.states - len(z)), (0, 0), (0, 0)])
    return (
        stop_gradient(_fit_starts(stop_gradient(net), z, batch)) if a.observed and a.recipe == "joint" else z
    )


def _fit_starts(net: Network, z: Path, batch: Batch) -> Path:
    """Move each anchor's state downhill on the seen values that follow it, by exact line searches."""
    stretch = jnp.cumsum(batch.anchor, axis=0)
    together = (stretch[: z.shape[1], None] == stretch[None]).astype(z.dtype)
    free = (jnp.arange(len(z)) < net.architecture.latent).astype(z.dtype)[:, None, None]

    def improve(z: Path, _: None) -> tuple[Path, None]:
        miss, push = jax.linearize(
            lambda z: batch.marks.misses(net.decode(_follow(net, z, batch)), batch.values) * batch.seen, z
        )
        slope = jax.linear_transpose(push, z)(miss)[0] * free
        curvature = (together * (push(slope) ** 2).sum(0)[None]).sum(1)
        return z - slope * ((slope**2).sum(0) / (curvature + 1e-9))[None], None

    return jax.lax.scan(improve, z, length=3)[0]


def _follow(net: Network, z: Path, batch: Batch, onward: States | None = None) -> Path:
    """The solve from the first node, set again to `z` at each later anchor."""
    a = net.architecture
    assert net.field is not None
    start = z[:, 0] if onward is None else jnp.where(batch.anchor[:1] > 0, z[:, 0], onward)
    unsighted = [(0, len(batch.anchor) - z.shape[1]), (0, 0), (0, 0)]
    restarts = (batch.anchor, jnp.pad(z.swapaxes(0, 1), unsighted)) if a.sliding else None
    return a.solver.solve(net.field, start, batch.intervals, restarts, batch.noise)


def _trained_path(net: Network, z: Path, batch: Batch, density: Array | None) -> tuple[Path, Array | None]:
    """`_follow`, or with a density the states that the loss reads, by longer steps."""
    if density is None:
        return _follow(net, z, batch), None
    a = net.architecture
    assert net.field is not None
    read = a.states if a.stochastic or (a.tuned and not a.observed) else a.latent
    return spanning.solve(a.solver, net.field, z[:, 0], batch.intervals, density, read)


def _autoencode(net: Network, batch: Batch, onward: Any) -> tuple[Path, Any]:
    """The baselines without a field: the encoder's output, through an LSTM for the recurrent one."""
    z, gates = _encode(net, batch), net.memory
    if not isinstance(gates, Linear):
        return z, onward

    def step(
        state: tuple[States, States], node: tuple[States, Array]
    ) -> tuple[tuple[States, States], States]:
        (out, cell), (x, live) = state, node
        write, keep, show, fresh = jnp.split(gates(jnp.concatenate([x, out])), 4)
        cell = jax.nn.sigmoid(keep + 1) * cell + jax.nn.sigmoid(write) * jnp.tanh(fresh)
        after = (jax.nn.sigmoid(show) * jnp.tanh(cell), cell)
        state = jax.tree.map(lambda new, old: jnp.where(live[None], new, old), after, state)
        return state, state[0]

    live = (batch.intervals.length > 0).at[0].set(batch.anchor[0] > 0)
    onward, path = jax.lax.scan(step, onward, (z.swapaxes(0, 1), live))
    return path.swapaxes(0, 1), onward
