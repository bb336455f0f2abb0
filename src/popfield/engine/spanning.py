"""Runge-Kutta steps that span several nodes, with dense output. Training takes them where paths are smooth.

All series of a batch end their steps at the same nodes. The mesh follows from a density of steps, and each
solve hands on a better density, from the defect of its dense output. So no step is ever rejected, a
change of mesh compiles nothing, and the finest mesh is that of `Solver.solve`.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float, Int

from popfield.engine.loops import Step, scan_first
from popfield.engine.solver import TOLERANCE, Field, Interval, Solver, States

Density = Float[Array, " nodes-1"]  # the steps that each interval needs: at most one
_PROBE = 0.5 - 3**0.5 / 6  # where in a step the defect of a cubic is largest
_ERROR = 0.325  # the largest error of a cubic, over its defect there
_STORED = 32  # intervals. With more, clearing room for every step's stages costs more than taking them again.
_GROWTH = 0.9  # a step may lengthen by about a tenth from one solve to the next; it shortens at once


def solve(
    solver: Solver, field: Field, z: States, intervals: Interval, density: Density, shown: int
) -> tuple[Float[Array, "shown nodes batch"], Density]:
    """The path of the first `shown` states from `z`, and the next density. The drive must be constant."""
    owner, elapsed = _mesh(density, intervals.length[1:])
    sizes = jnp.bincount(owner, length=len(owner))
    last = jnp.cumsum(sizes) - 1
    end, length = intervals.end[1:][last], elapsed[last]
    step: Step = partial(_step, solver, shown)
    step = step if len(owner) <= _STORED else jax.checkpoint(step, prevent_cse=False)
    cubics, defects = scan_first(step, (field, intervals.drive[0]), z, (end, length), owner[-1] + 1)
    share = elapsed / jnp.maximum(length, 1e-20)[owner]
    path = _cubic(cubics[owner].swapaxes(0, 1), share[:, None])
    errors = _ERROR * jnp.sqrt(defects / (stop_gradient(path).var((0, 2)).mean() + 1e-12))
    wanted = jnp.nan_to_num(errors / TOLERANCE, nan=jnp.inf)[owner] ** 0.25 / sizes[owner]
    density = jnp.clip(jnp.maximum(wanted, _GROWTH * density), 1 / len(density) / 2, 1)
    return jnp.concatenate([z[None, :shown], path]).swapaxes(0, 1), density


def _mesh(density: Density, lengths: Array) -> tuple[Int[Array, " nodes-1"], Float[Array, "nodes-1 batch"]]:
    """Each interval's step, which takes as many as it has room for; and the time from that step's start."""

    def add(before: tuple, interval: tuple) -> tuple[tuple, tuple]:
        (load, step, elapsed), (more, length) = before, interval
        room = load + more <= 1
        after = (room * load + more, step + ~room, room * elapsed + length)
        return after, after[1:]

    start = (jnp.zeros_like(density[0]), jnp.zeros((), int), jnp.zeros_like(lengths[0]))
    return jax.lax.scan(add, start, (density, lengths))[1]


def _step(
    solver: Solver, shown: int, given: tuple[Field, Array], z: States, times: tuple[Array, Array]
) -> tuple[tuple[States, Array], Array]:
    """The states after one step, the cubic through it, and its error."""
    (field, drive), (end, length) = given, times
    h = length[None]
    after, (k1, k2, k3, k4), *_ = solver.stages(field, z, Interval(end, length, drive, None))
    middle = k2 + k3
    cubic = jnp.stack([z, h * k1, h * (middle - 1.5 * k1 - 0.5 * k4), h * (k1 - middle + k4) / 1.5])

    field, fixed = stop_gradient((field, cubic))
    slope = fixed[1] + _PROBE * (2 * fixed[2] + 3 * _PROBE * fixed[3])
    defect = slope - h * field(_cubic(fixed, _PROBE), end - (1 - _PROBE) * length, stop_gradient(drive))
    return (after, cubic[:, :shown]), (defect**2).mean()


def _cubic(coefficients: Array, share: Array | float) -> Array:
    return coefficients[0] + share * (coefficients[1] + share * (coefficients[2] + share * coefficients[3]))
