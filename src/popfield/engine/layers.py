"""Dense layers that act on the first axis, so that the batch can be the last."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


@jax.custom_jvp
def _softsign(x: Array) -> Array:
    return x / (1 + jnp.abs(x))


# Taking the slope from the output halves what the backward pass has to keep.
_softsign.defjvps(lambda tangent, y, _: tangent * (1 - jnp.abs(y)) ** 2)


def _mish(x: Array) -> Array:
    """x tanh(softplus x), with one exponential."""
    e = jnp.exp(jnp.minimum(x, 20))
    n = e * (e + 2)
    return x * n / (n + 2)


def _swish(x: Array) -> Array:
    return 0.5 * x * (1 + jnp.tanh(0.5 * x))


def _recomputed(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Have the backward pass keep only the input: redoing the rest is cheaper than storing it."""
    return jax.checkpoint(function, prevent_cse=False)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "softsign": _softsign,
    "hardtanh": _recomputed(jax.nn.hard_tanh),
    "leakyrelu": _recomputed(jax.nn.leaky_relu),
    "mish": _recomputed(_mish),
    "selu": _recomputed(jax.nn.selu),
    "swish": _recomputed(_swish),
    "tanh": _recomputed(jnp.tanh),
}


@jax.custom_jvp
def product(weight: Array, x: Array) -> Array:
    """weight @ x, whose backward pass gets the weights laid out as the fast kernels want them."""
    return weight @ x


@product.defjvp
def _product_tangent(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (weight, x), (weight_change, x_change) = primals, tangents
    turned = jax.lax.optimization_barrier(weight.T)
    return weight @ x, jax.lax.dot_general(turned, x_change, (((0,), (0,)), ((), ()))) + weight_change @ x


def single(values: Any) -> Any:
    """A float32 host array. Models are built on the host, where that compiles nothing."""
    return np.asarray(values, np.float32)


def spread(vector: Array, like: Array) -> Array:
    """`vector` with unit axes added, to broadcast along the first axis of `like`."""
    return vector.reshape(vector.shape + (1,) * (like.ndim - vector.ndim))


@final
class Linear(eqx.Module):
    weight: Float[Array, "out inputs"]
    bias: Float[Array, " out"]

    @classmethod
    def random(cls, inputs: int, out: int, rng: np.random.Generator, gain: float = 1.0) -> "Linear":
        weight = rng.normal(0, 1 / np.sqrt(max(inputs, 1)), (out, inputs))
        return cls(single(gain * weight), single(gain * rng.normal(0, 0.1, out)))

    @classmethod
    def of(cls, weight: Any, bias: Any = 0.0) -> "Linear":
        return cls(single(weight), single(np.zeros(len(weight)) + bias))

    def __call__(self, x: Float[Array, "inputs ..."]) -> Float[Array, "out ..."]:
        flat = x.reshape(len(x), int(np.prod(x.shape[1:])))
        return (product(self.weight, flat) + self.bias[:, None]).reshape(len(self.bias), *x.shape[1:])


@final
class MLP(eqx.Module):
    """`depth` hidden layers and a linear output, plus a direct linear path if there is a `skip`."""

    layers: tuple[Linear, ...]
    skip: Linear | None
    activation: str = eqx.field(static=True)

    @classmethod
    def random(
        cls,
        sizes: list[int],
        activation: str,
        rng: np.random.Generator,
        *,
        gain: float = 1.0,
        skip: Linear | None = None,
    ) -> "MLP":
        """`sizes` runs from inputs to outputs; `gain` scales the output layer."""
        hidden = [Linear.random(a, b, rng) for a, b in pairwise(sizes[:-1])]
        return cls((*hidden, Linear.random(sizes[-2], sizes[-1], rng, gain)), skip, activation)

    def __call__(self, x: Float[Array, "inputs ..."]) -> Float[Array, "out ..."]:
        h = x.reshape(len(x), -1)
        for layer in self.layers[:-1]:
            h = ACTIVATIONS[self.activation](layer(h))
        out = self.layers[-1](h).reshape(-1, *x.shape[1:])
        return out if self.skip is None else out + self.skip(x)

    def jacobian(self, x: Float[Array, "inputs batch"], count: int) -> Float[Array, "out count batch"]:
        """Derivatives by the first `count` inputs, as one matrix product a layer."""
        h = self.layers[0](x)
        tangent = self.layers[0].weight[:, :count, None]
        for layer in self.layers[1:]:
            h, slope = jax.jvp(ACTIVATIONS[self.activation], (h,), (jnp.ones_like(h),))
            flat = (slope[:, None] * tangent).reshape(len(h), -1)
            h, tangent = layer(h), product(layer.weight, flat).reshape(-1, count, x.shape[1])
        return tangent if self.skip is None else tangent + self.skip.weight[:, :count, None]
