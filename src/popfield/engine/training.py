"""The one training loop."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from popfield.engine import soap
from popfield.engine.batch import Batch
from popfield.engine.compiled import compiled
from popfield.engine.network import Architecture, Network
from popfield.engine.recipes import Weights, loss


class Schedule(NamedTuple):
    """One value per step. A step with rate zero is skipped, so a run may end inside a chunk."""

    rate: Any
    decay: Any  # of the layers' weights towards where they started
    blend: Any  # share of the new weights in their running average
    early: Any


class Progress(NamedTuple):
    net: Network
    average: Network  # the weights that are judged and kept
    optimiser: Any
    typical: Float[Array, ""]  # running size of the gradient

    @property
    def architecture(self) -> Architecture:
        return self.net.architecture


def _published(net: Network) -> bool:
    """The paper trains with plain Adam; the other recipes add clipping, averaging and SOAP."""
    return net.architecture.recipe not in ("joint", "filter")


def _optimiser(net: Network) -> optax.GradientTransformation:
    return optax.flatten(optax.scale_by_adam()) if _published(net) else soap.scale_by_soap


def begin(net: Network) -> Progress:
    shapes = jax.eval_shape(_optimiser(net).init, net)
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    return Progress(net, net, state, np.zeros((), np.float32))  # type: ignore[arg-type]


def train(
    progress: Progress, batches: Batch, schedule: Schedule, weights: Weights
) -> tuple[Progress, np.ndarray]:
    """One step for each of the stacked batches. A non-finite step changes nothing and reports NaN."""
    if not _published(progress.net):
        progress = progress._replace(optimiser=soap.refresh(progress.optimiser))
    return _train(progress, batches, schedule, weights)


@compiled
def _train(
    progress: Progress, batches: Batch, schedule: Schedule, weights: Weights
) -> tuple[Progress, Array]:
    def step(old: Progress, inputs: tuple[Batch, Schedule]) -> tuple[Progress, Array]:
        batch, now = inputs
        value, gradient = jax.value_and_grad(loss)(old.net, batch, weights, now.early)
        size = jnp.linalg.norm(jnp.concatenate([g.ravel() for g in jax.tree.leaves(gradient)]))
        sound = jnp.isfinite(value + size)

        def update() -> Progress:
            clipped, typical = gradient, old.typical
            if not _published(old.net):
                limit = jnp.where(typical > 0, jnp.minimum(size, 2.0 * typical), size)
                clipped = jax.tree.map(lambda g: g * (limit / (size + 1e-20)), gradient)
                typical = jnp.where(typical > 0, 0.95 * typical + 0.05 * limit, size)
            direction, state = _optimiser(old.net).update(clipped, old.optimiser)
            net = jax.tree.map(lambda w, d: w - now.rate * d, old.net, direction)
            if _published(net):
                return Progress(net, net, state, typical)
            net = _shrink(net, now.rate * now.decay)
            return Progress(net, optax.incremental_update(net, old.average, now.blend), state, typical)  # type: ignore[arg-type]

        return jax.lax.cond(sound & (now.rate > 0), update, lambda: old), jnp.where(sound, value, jnp.nan)

    return jax.lax.scan(step, progress, (batches, schedule))


def _shrink(net: Network, amount: Array) -> Network:
    """Weight decay on the hidden layers of every MLP, which pulls the model towards a linear one."""

    def leaf(path: tuple, w: Array) -> Array:
        name = jax.tree_util.keystr(path)
        return (
            w * (1 - amount) if name.endswith(".weight") and (".layers" in name or ".spread" in name) else w
        )

    return jax.tree_util.tree_map_with_path(leaf, net)
