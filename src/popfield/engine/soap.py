"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each layer's gradient covariance."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from popfield.engine.layers import Linear

_WIDEST = 160  # a longer side is left unrotated, which keeps the cost linear in channels
_MOMENTUM, _MEMORY = 0.9, 0.99


class _Side(NamedTuple):
    covariance: Array
    basis: Any


class _Layer(NamedTuple):
    momentum: Array
    squares: Array  # in the rotated basis
    left: _Side | None
    right: _Side | None


class State(NamedTuple):
    taken: Array
    layers: list[_Layer]


def _split(tree: Any) -> tuple[list[Any], Any]:
    return jax.tree.flatten(tree, is_leaf=lambda node: isinstance(node, Linear))


def _matrix(part: Any) -> Array:
    """A layer's weights with its bias as one more column; any other array as one column."""
    if isinstance(part, Linear):
        return jnp.concatenate([part.weight, part.bias[:, None]], axis=1)
    return part.reshape(-1, 1)


def _rotate(x: Array, layer: _Layer, back: bool = False) -> Array:
    if layer.left is not None:
        x = (layer.left.basis if back else layer.left.basis.T) @ x
    if layer.right is not None:
        x = x @ (layer.right.basis.T if back else layer.right.basis)
    return x


def _init(params: Any) -> State:
    def layer(part: Any) -> _Layer:
        zeros = jnp.zeros_like(_matrix(part))
        sides = [
            _Side(jnp.zeros((n, n), zeros.dtype), jnp.eye(n, dtype=zeros.dtype))
            if isinstance(part, Linear) and 1 < n <= _WIDEST
            else None
            for n in zeros.shape
        ]
        return _Layer(zeros, zeros, *sides)

    return State(jnp.zeros((), jnp.float32), [layer(part) for part in _split(params)[0]])


def _update(updates: Any, state: Any, params: Any = None) -> tuple[Any, State]:
    parts, structure = _split(updates)
    count = state.taken + 1
    correction = jnp.sqrt(1 - _MEMORY**count) / (1 - _MOMENTUM**count)
    steps, layers = [], []
    for part, layer in zip(parts, state.layers, strict=True):
        g = _matrix(part)
        momentum = _MOMENTUM * layer.momentum + (1 - _MOMENTUM) * g
        squares = _MEMORY * layer.squares + (1 - _MEMORY) * _rotate(g, layer) ** 2
        step = _rotate(correction * _rotate(momentum, layer) / (jnp.sqrt(squares) + 1e-9), layer, back=True)
        left, right = (
            side and side._replace(covariance=_MEMORY * side.covariance + x @ x.T)
            for side, x in ((layer.left, g), (layer.right, g.T))
        )
        layers.append(_Layer(momentum, squares, left, right))
        steps.append(
            Linear(step[:, :-1], step[:, -1]) if isinstance(part, Linear) else step.reshape(part.shape)
        )
    return jax.tree.unflatten(structure, steps), State(count, layers)


def refresh(state: State) -> State:
    """Turn to the current eigenbases, carrying the second moments along. This runs on the host."""
    layers = []
    for layer in state.layers:
        squares, sides = layer.squares, []
        for side in (layer.left, layer.right):
            if side is not None:
                basis = np.linalg.eigh(side.covariance)[1]
                squares, side = (basis.T @ side.basis) ** 2 @ squares, side._replace(basis=basis)
            squares = squares.T
            sides.append(side)
        layers.append(_Layer(layer.momentum, squares, *sides))
    return State(state.taken, layers)


scale_by_soap = optax.GradientTransformation(_init, _update)
