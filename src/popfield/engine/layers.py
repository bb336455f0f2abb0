"""Dense layers that act on the first axis, so that the batch can be the last."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_TINY = 1024  # so few multiplications cost less than calling a matrix kernel


@jax.custom_jvp
def _softsign(x: Array) -> Array:
    return x / (1 + jnp.abs(x))


# Taking the slope from the output saves a division.
_softsign.defjvps(lambda tangent, y, _: tangent * (1 - jnp.abs(y)) ** 2)


def _mish(x: Array) -> Array:
    """x tanh(softplus x), with one exponential."""
    e = jnp.exp(jnp.minimum(x, 20))
    n = e * (e + 2)
    return x * n / (n + 2)


def _swish(x: Array) -> Array:
    return 0.5 * x * (1 + jnp.tanh(0.5 * x))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "softsign": _softsign,
    "hardtanh": jax.nn.hard_tanh,
    "leakyrelu": jax.nn.leaky_relu,
    "mish": _mish,
    "selu": jax.nn.selu,
    "swish": _swish,
    "tanh": jnp.tanh,
}


def _product(weight: Array, x: Array) -> Array:
    """weight @ x."""
    if weight.size * x.shape[1] <= _TINY:
        return (weight.T[:, :, None] * x[:, None]).sum(0)
    return _kernel(weight, x)


@jax.custom_jvp
def _kernel(weight: Array, x: Array) -> Array:
    """weight @ x, whose backward pass gets the weights laid out as the fast kernels want them."""
    return weight @ x


@_kernel.defjvp
def _kernel_tangent(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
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
    def random(cls, inputs: int, out: int, rng: np.random.Generator, gain: float = 1.0) -> Linear:
        weight = rng.normal(0, 1 / np.sqrt(max(inputs, 1)), (out, inputs))
        return cls(single(gain * weight), single(gain * rng.normal(0, 0.1, out)))

    @classmethod
    def of(cls, weight: Any, bias: Any = 0.0) -> Linear:
        return cls(single(weight), single(np.zeros(len(weight)) + bias))

    def __call__(self, x: Float[Array, "inputs ..."]) -> Float[Array, "out ..."]:
        flat = x.reshape(len(x), int(np.prod(x.shape[1:])))
        # As a product, the bias gets its gradient from a vectorised kernel, where a plain sum is scalar.
        bias = self.bias[:, None] @ jnp.ones((1, flat.shape[1]), flat.dtype)
        return (_product(self.weight, flat) + bias).reshape(len(self.bias), *x.shape[1:])


@partial(jax.checkpoint, prevent_cse=False, static_argnums=2)
def _activate_then(layer: Linear, h: Array, activation: str) -> Array:
    """The backward pass keeps only `h`: activating it again is cheaper than storing the result."""
    return layer(ACTIVATIONS[activation](h))


@partial(jax.checkpoint, prevent_cse=False, static_argnums=3)
def _pull_back(weight: Array, h: Array, slopes: Array, activation: str) -> Array:
    """From (units, out, batch) derivatives by a layer's activations to those by its inputs."""
    slope = jax.jvp(ACTIVATIONS[activation], (h,), (jnp.ones_like(h),))[1]
    through = slope[:, None] * slopes
    return _product(weight.T, through.reshape(len(h), -1)).reshape(-1, *through.shape[1:])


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
    ) -> MLP:
        """`sizes` runs from inputs to outputs; `gain` scales the output layer."""
        hidden = [Linear.random(a, b, rng) for a, b in pairwise(sizes[:-1])]
        return cls((*hidden, Linear.random(sizes[-2], sizes[-1], rng, gain)), skip, activation)

    def __call__(self, x: Float[Array, "inputs ..."]) -> Float[Array, "out ..."]:
        return self._forward(x.reshape(len(x), -1))[0].reshape(-1, *x.shape[1:])

    def linearised(
        self, x: Float[Array, "inputs batch"], count: int
    ) -> tuple[Float[Array, "out batch"], Float[Array, "out count batch"]]:
        """The output, and its derivatives by the first `count` inputs at one matrix product a layer."""
        out, hidden = self._forward(x)
        weights = [self.layers[0].weight[:, :count], *(layer.weight for layer in self.layers[1:])]
        slopes = weights[-1].T[:, :, None]
        for weight, h in zip(weights[-2::-1], hidden[::-1], strict=True):
            slopes = _pull_back(weight, h, slopes, self.activation)
        slopes = slopes.swapaxes(0, 1)
        return out, slopes if self.skip is None else slopes + self.skip.weight[:, :count, None]

    def features(self, x: Float[Array, "inputs batch"]) -> Float[Array, "features batch"]:
        """What the output is linear in: the last hidden layer, a one, and the inputs if there is a `skip`."""
        last = ACTIVATIONS[self.activation](self._forward(x)[1][-1])
        return jnp.concatenate([last, jnp.ones_like(x[:1]), *[x] * (self.skip is not None)])

    def _forward(self, x: Array) -> tuple[Array, list[Array]]:
        """The output, and each hidden layer before its activation."""
        hidden = [self.layers[0](x)]
        for layer in self.layers[1:]:
            hidden.append(_activate_then(layer, hidden[-1], self.activation))
        out = hidden.pop()
        return (out if self.skip is None else out + self.skip(x)), hidden
