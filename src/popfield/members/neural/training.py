"""The one training loop."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from popfield.engine import soap
from popfield.engine.compiled import compiled
from popfield.engine.layers import Linear
from popfield.members.neural.batch import Batch
from popfield.members.neural.network import Network
from popfield.members.neural.recipes import Weights, loss


class Schedule(NamedTuple):
    """One value per step. A step with rate zero is skipped, so a run may end inside a chunk."""

    rate: Any
    decay: Any  # of the hidden layers' weights, which pulls the model towards a linear one
    blend: Any  # share of the new weights in their running average
    early: Any


class _Carried(NamedTuple):
    """What a step changes. The learned arrays lie end to end in one vector."""

    weights: soap.Vector
    average: soap.Vector
    adam: Any
    covariances: list[soap.Sides]
    typical: Float[Array, ""]  # running size of the gradient
    density: Any  # of solver steps, if they may span several nodes


class Training(NamedTuple):
    """A network in training. The paper's recipes use plain Adam; the tuned ones add clipping and SOAP."""

    start: Network
    decayed: np.ndarray  # one for each weight that decays
    frame: soap.Frame
    carried: _Carried

    @property
    def net(self) -> Network:
        """With the averaged weights, which are the ones that are judged and kept."""
        return _with_weights(self.start, self.carried.average)


def begin(net: Network, window: int) -> Training:
    """For batches of `window` nodes."""
    arrays = _learned(net)
    weights = np.concatenate([array.ravel() for array in arrays.values()])
    decays = [name.endswith(".weight") and (".layers" in name or ".spread" in name) for name in arrays]
    decayed = np.repeat(decays, [array.size for array in arrays.values()]).astype(np.float32)
    positions = _with_weights(net, np.arange(len(weights)))
    layers = [
        np.column_stack([part.weight, part.bias])
        for part in jax.tree.leaves(positions, is_leaf=lambda part: isinstance(part, Linear))
        if isinstance(part, Linear) and net.architecture.tuned
    ]
    frame, covariances = soap.begin(layers, len(weights))
    adam = optax.ScaleByAdamState(np.zeros((), np.int32), 0 * weights, 0 * weights)
    typical: Any = np.zeros((), np.float32)
    density = np.ones(window - 1, np.float32) if net.architecture.spanning else None
    return Training(net, decayed, frame, _Carried(weights, weights, adam, covariances, typical, density))


def train(training: Training, batches: Batch, schedule: Schedule, terms: Weights) -> tuple[Training, Any]:
    """One step for each of the stacked batches. A non-finite step changes nothing and reports NaN."""
    net, decayed, frame, carried = training
    frame, mu, nu = soap.refresh(frame, carried.covariances, carried.adam.mu, carried.adam.nu)
    carried = carried._replace(adam=carried.adam._replace(mu=mu, nu=nu))
    carried, losses = _train(net, decayed, frame, carried, batches, schedule, terms)
    return Training(net, decayed, frame, carried), losses


@compiled
def _train(
    net: Network,
    decayed: Array,
    frame: soap.Frame,
    carried: _Carried,
    batches: Batch,
    schedule: Schedule,
    terms: Weights,
) -> tuple[_Carried, Array]:
    tuned = net.architecture.tuned
    optimiser = optax.scale_by_adam(b2=soap.MEMORY, eps=1e-9) if tuned else optax.scale_by_adam()

    def step(old: _Carried, inputs: tuple[Batch, Schedule]) -> tuple[_Carried, Array]:
        batch, now = inputs
        (value, density), slopes = jax.value_and_grad(loss, has_aux=True)(
            _with_weights(net, old.weights), batch, terms, now.early, old.density
        )
        gradient = jnp.concatenate([slope.ravel() for slope in _learned(slopes).values()])
        size, typical = jnp.sqrt(gradient @ gradient), old.typical
        if tuned:
            limit = jnp.where(typical > 0, jnp.minimum(size, 2.0 * typical), size)
            gradient *= limit / (size + 1e-20)
            typical = jnp.where(typical > 0, 0.95 * typical + 0.05 * limit, size)
        direction, adam = optimiser.update(soap.turn(gradient, frame), old.adam)
        weights = old.weights - now.rate * soap.turn(direction, frame, back=True)
        weights *= 1 - now.rate * now.decay * decayed
        average = old.average + now.blend * (weights - old.average) if tuned else weights
        new = _Carried(
            weights, average, adam, soap.observe(gradient, frame, old.covariances), typical, density
        )
        sound = jnp.isfinite(value + size)
        return optax.tree.where(sound & (now.rate > 0), new, old), jnp.where(sound, value, jnp.nan)

    return jax.lax.scan(step, carried, (batches, schedule))


def _parts(net: Network) -> tuple[Network, Network]:
    """The arrays that are learned, and the field's fixed ones."""
    learned = jax.tree.map_with_path(lambda path, _: path[-1].name not in ("trend", "span", "rest"), net)
    return eqx.partition(net, learned)


def _learned(net: Network) -> dict[str, Any]:
    return {jax.tree_util.keystr(path): array for path, array in jax.tree.leaves_with_path(_parts(net)[0])}


def _with_weights(net: Network, vector: Any) -> Network:
    learned, fixed = _parts(net)
    arrays, structure = jax.tree.flatten(learned)
    ends = np.cumsum([array.size for array in arrays])
    cut = [
        vector[end - array.size : end].reshape(array.shape) for array, end in zip(arrays, ends, strict=True)
    ]
    return eqx.combine(jax.tree.unflatten(structure, cut), fixed)
