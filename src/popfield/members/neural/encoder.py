"""From measurements to a state at every node."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from popfield.engine.layers import MLP, Linear
from popfield.members.neural.batch import View

HEADS = 2
FEATURES = 16
BLOCK = 32  # nodes attend within blocks of this many, so cost is linear in length
REACH = 2  # neighbours on each side that a node sees directly


@final
class Attention(eqx.Module):
    """Linear two-head self-attention over 16 features, without positional encoding."""

    query: Linear
    key: Linear
    value: Linear
    out: Linear

    @classmethod
    def random(cls, inputs: int, out: int, rng: np.random.Generator) -> Attention:
        query, key, value = (Linear.random(inputs, FEATURES, rng) for _ in range(3))
        return cls(query, key, value, Linear.random(FEATURES, out, rng))

    def __call__(
        self, x: Float[Array, "inputs nodes batch"], present: Float[Array, "nodes batch"]
    ) -> Float[Array, "out nodes batch"]:
        _, nodes, batch = x.shape
        size = min(nodes, BLOCK)
        extra = -nodes % size

        def blocks(a: Array) -> Array:
            a = jnp.pad(a, [(0, 0), (0, extra), (0, 0)]).reshape(len(a), -1, size, batch)
            return a.swapaxes(1, 2).reshape(len(a), size, -1)

        out = self._attend(blocks(x), blocks(present[None])[0])
        return out.reshape(len(out), size, -1, batch).swapaxes(1, 2).reshape(len(out), -1, batch)[:, :nodes]

    def _attend(self, x: Array, present: Array) -> Array:
        """Keys and values are linear in x, so their maps fold into the queries and the output.

        The work over pairs of nodes is then in as many dimensions as x has, which is often one.
        The keys' bias shifts a whole row of scores, and so drops out of the softmax.
        """
        size = FEATURES // HEADS
        keys, values = (layer.weight.reshape(HEADS, size, -1) for layer in (self.key, self.value))
        ask = jnp.einsum("hsf,hsg->hfg", keys, self.query.weight.reshape(HEADS, size, -1))
        lean = jnp.einsum("hsf,hs->hf", keys, self.query.bias.reshape(HEADS, size))
        asked = Linear(ask.reshape(-1, len(x)), lean.ravel())(x).reshape(HEADS, *x.shape) / size**0.5
        # Axes: attended node, head, asking node, batch.
        scores = (asked.swapaxes(0, 1)[:, None] * x[:, :, None, None]).sum(0)
        scores += jnp.where(present > 0, 0, -1e4).astype(x.dtype)[:, None, None]
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(0, keepdims=True)))
        pooled = (weights[:, None] * x.swapaxes(0, 1)[:, :, None, None]).sum(0) / weights.sum(0)[None]
        mix = jnp.einsum("ohs,hsf->ofh", self.out.weight.reshape(-1, HEADS, size), values)
        merged = Linear(mix.reshape(len(mix), -1), self.out.weight @ self.value.bias + self.out.bias)
        return merged(pooled.reshape(-1, *x.shape[1:]))


@final
class Encoder(eqx.Module):
    """The paper's encoder is the attention alone.

    The joint recipe's has a `head` too, which also sees each node's neighbours and the series' summary,
    and which corrects the functional PCA where there is one.
    """

    attention: Attention
    embed: Linear | None  # narrows many channels
    head: MLP | None

    def __call__(
        self, view: View, progress: Float[Array, "nodes batch"]
    ) -> Float[Array, "latent nodes batch"]:
        x = view.filled if self.embed is None else self.embed(view.filled)
        if self.head is None:
            return self.attention(x, view.present)
        nodes = x.shape[1]
        marked = jnp.concatenate([x, view.present[None]])
        padded = jnp.pad(marked, [(0, 0), (REACH, REACH), (0, 0)], mode="edge")
        changes = [padded[:, i : i + nodes] - marked for i in range(2 * REACH + 1) if i != REACH]
        pooled = self.attention(jnp.concatenate([x[:2], progress[None]]), view.present)
        summary = jnp.broadcast_to(view.summary[:, None], (len(view.summary), *x.shape[1:]))
        z = self.head(jnp.concatenate([marked, *changes, pooled, progress[None], summary]))
        return z if view.linear is None else z + view.linear


def head_inputs(width: int, summary: int) -> int:
    """How many features the head gets, from tokens of `width` numbers."""
    return (2 * REACH + 1) * (width + 1) + FEATURES // HEADS + 1 + summary
