"""A scan whose length is known only as it runs, and which can be differentiated all the same."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

type Step = Callable[[Any, Any, Any], tuple[tuple[Any, Any], Any]]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def scan_first(step: Step, weights: Any, carry: Any, inputs: Any, count: Array) -> tuple[Any, Any]:
    """The stacked outputs and notes of `(carry, output), note = step(weights, carry, input)`.

    Only the first `count` of the stacked `inputs` are taken, and only they cost time; later rows are zero.
    Gradients pass from the outputs to `weights` and `carry`, exactly, in reverse mode.
    """
    return _forward(step, weights, carry, inputs, count)[0]


def _forward(step: Step, weights: Any, carry: Any, inputs: Any, count: Array) -> tuple[Any, Any]:
    @jax.jit  # so that it is traced once, and its pull-backs have one structure
    def recorded(weights: Any, carry: Any, given: Any) -> tuple[Any, Any, Any]:
        (carry, output), pull, note = jax.vjp(lambda w, c: step(w, c, given), weights, carry, has_aux=True)
        return carry, (output, note), pull

    def advance(k: Array, state: tuple) -> tuple:
        carry, *found = recorded(weights, state[0], _row(inputs, k))
        put = partial(lax.dynamic_update_index_in_dim, index=k, axis=0, allow_negative_indices=False)
        return carry, jax.tree.map(put, state[1], found)

    most = len(jax.tree.leaves(inputs)[0])
    _, *shapes = recorded.eval_shape(weights, carry, _row(inputs, 0))
    tables = jax.tree.map(lambda x: jnp.zeros((most, *x.shape), x.dtype), shapes)
    results, pulls = lax.fori_loop(0, count, advance, (carry, tables))[1]
    return results, (pulls, count, weights, carry)


def _backward(_: Step, kept: tuple, slopes: tuple) -> tuple[Any, Any, None, None]:
    pulls, count, *primals = kept

    def retreat(done: Array, state: list) -> list:
        k = count - 1 - done
        by_weights, by_carry = _row(pulls, k)((state[1], _row(slopes[0], k)))
        return [jax.tree.map(jnp.add, state[0], by_weights), by_carry]

    by_weights, by_carry = lax.fori_loop(0, count, retreat, jax.tree.map(jnp.zeros_like, primals))
    return by_weights, by_carry, None, None


def _row(tables: Any, k: Array | int) -> Any:
    return jax.tree.map(
        lambda x: lax.dynamic_index_in_dim(x, k, keepdims=False, allow_negative_indices=False), tables
    )


scan_first.defvjp(_forward, _backward)
