"""The adaptive, stiff-safe solve of any equations: Hairer and Wanner's Rodas4, compiled in double precision.

One program of fixed shape serves every data set. It takes a block of lanes, each a series under one draw of
its parameters, through a block of events, and every lane chooses its own steps.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from popfield.engine.device import chosen_device, processor_for
from popfield.members.equations.expressions import Program
from popfield.members.equations.system import System
from popfield.members.equations.timeline import Timeline

_LANES, _EVENTS = 128, 64
_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}  # a twentieth off a solve
# Rates that read the clock may be flat for long and then change, so they are looked at so often in a series.
_LOOKS, _LONGEST = 100, '"longest step"'
_INSIDE = 1e-9  # Keeps the stages of a step on their own side of a switch in time.
_GAMMA = 0.25
_FIFTH = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895)
# Of each stage: its time, its share of the rates' change with time, and the weights of the earlier stages
# in its state and in its right-hand side.
_STAGES = (
    (0.0, 0.25, (), ()),
    (0.386, -0.1043, (1.544,), (-5.6688,)),
    (0.21, 0.1035, (0.9466785280815826, 0.2557011698983284), (-2.430093356833875, -0.2063599157091915)),
    (
        0.63,
        -0.0362,
        (3.314825187068521, 2.896124015972201, 0.9986419139977817),
        (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    ),
    (1.0, 0.0, _FIFTH, (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616)),
    (
        1.0,
        0.0,
        (*_FIFTH, 1.0),
        (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
    ),
)
type Rates = Callable[[jax.Array, jax.Array], jax.Array]


def advance(
    system: System,
    start: np.ndarray,
    values: Mapping[str, np.ndarray],
    line: Timeline,
    tolerance: float,
    most_steps: int,
) -> np.ndarray:
    """As `linear.advance`, but before each event's jump.

    A lane that blows up, or needs over `most_steps` between two events, turns NaN.
    """
    size, shape, events = len(start), start.shape[1:], len(line.times)
    count = start[0].size
    width = -(-count // _LANES) * _LANES
    fixed = {name: values[name] for name in system.rates.names if name in values}
    if "t" in system.rates.names:
        fixed[_LONGEST] = (line.times[-1] - line.times[0]) / _LOOKS + 1e-300

    def packed(parts: list[Any], length: int) -> np.ndarray:
        """(length, parts, lanes). Lanes past the last are NaN, and so take no steps."""
        result = np.empty((length, len(parts), width))
        result[..., count:] = np.nan
        for k, part in enumerate(parts):
            result[:, k, :count].reshape(length, *shape, copy=False)[...] = part
        return result

    # A row of the table is one interval, with the jump at its start.
    keep, jump = (np.roll(part, 1, axis=0) for part in (line.keep, line.jump))
    keep[0], jump[0] = 1, 0
    parts = [line.times, keep, *jump.swapaxes(0, 1), *line.inflow.swapaxes(0, 1), *line.drivers.values()]
    table = packed([*parts, *fixed.values()], events)
    carried = packed([*start, *np.abs(start), line.times[0], np.inf], 1)[0]
    program = _compiled(system.rates, system.states, (*line.drivers, *fixed))
    states, block = np.empty((events, size, width)), np.zeros((_EVENTS, table.shape[1], _LANES))
    # JAX's own client shares each tiny kernel among its threads, which takes five times as long.
    with jax.enable_x64(True), jax.default_device(chosen_device() or processor_for("equations")):
        for lanes in (slice(first, first + _LANES) for first in range(0, width, _LANES)):
            carry = carried[:, lanes].copy()
            for first in range(0, events, _EVENTS):
                length = min(_EVENTS, events - first)
                block[:length] = table[first : first + length, :, lanes]
                carry, found = program(carry, block, length, most_steps, tolerance)
                states[first : first + length, :, lanes] = np.asarray(found)[:length]
    return states[..., :count].reshape(events, size, *shape)


@functools.lru_cache(maxsize=32)
def _compiled(program: Program, states: tuple[str, ...], names: tuple[str, ...]) -> Any:
    """One flat loop over few arrays, since compiling takes a fixed time for each kernel."""
    size = len(states)

    def through_events(
        carry: jax.Array, table: jax.Array, length: int, most_steps: int, tolerance: float
    ) -> Any:
        """`carry` holds the states, their peaks, the time and the next step."""

        def attempt(before: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            carry, found, event, taken = before
            row = lax.dynamic_index_in_dim(table, event, keepdims=False, allow_negative_indices=False)
            target, keep, jump, inflow = row[0], row[1], row[2 : 2 + size], row[2 + size : 2 + 2 * size]
            known = dict(zip(names, row[2 + 2 * size :], strict=True))

            def rates(t: jax.Array, x: jax.Array) -> jax.Array:
                own = program(known | dict(zip(states, x, strict=True)) | {"t": t}, jnp)
                return jnp.stack([jnp.broadcast_to(rate, t.shape) for rate in own]) + inflow

            x, peak, t, step = carry[:size], carry[size : 2 * size], carry[-2], carry[-1]
            x = jnp.where(taken == 0, keep * x + jump, x)
            left = target - t
            h = jnp.minimum(jnp.minimum(step, known.get(_LONGEST, step)), left)
            new, error = _step(rates, t, x, h, timed="t" in program.names)
            peak = jnp.maximum(peak, jnp.abs(x))
            scale = (
                jnp.maximum(jnp.abs(x), jnp.abs(new))
                + 1e-4 * peak
                + 1e-9 * functools.reduce(jnp.maximum, peak)
            )
            # A state that leaves zero as a high power of time has a large relative error in any step.
            error = jnp.where((peak == 0) & (h <= 1e-6 * left), 0 * error, jnp.abs(error))
            ratio = functools.reduce(jnp.add, error / (tolerance * scale + 1e-200))
            good, reached = ratio <= 1, h >= left
            factor = jnp.where(ratio < 1e4, jnp.minimum(0.85 * lax.rsqrt(jnp.sqrt(ratio)), 6), 0.1)
            step = jnp.where((h > 0) & ~(good & reached & (step > h * factor)), h * factor, step)
            hopeless = (h <= 1e-15 * (jnp.abs(t) + left)) | jnp.isnan(functools.reduce(jnp.add, x))
            lost = (h > 0) & jnp.where(
                good, ~reached & (taken >= most_steps), hopeless | (taken >= most_steps)
            )
            x = jnp.where(lost, jnp.nan, jnp.where(good & (h > 0), new, x))
            t = jnp.where(lost | (good & reached), target, jnp.where(good, t + h, t))
            carry = jnp.concatenate([x, peak, t[None], step[None]])
            found = lax.dynamic_update_index_in_dim(
                found, carry[:size], event, 0, allow_negative_indices=False
            )
            arrived = ~(carry[-2] < target).any()
            return carry, found, event + arrived, (taken + 1) * ~arrived

        first: tuple = (carry, jnp.zeros((_EVENTS, size, _LANES)), 0, 0)
        return lax.while_loop(lambda state: state[2] < length, attempt, first)[:2]

    return jax.jit(through_events, compiler_options=_OPTIONS)


def _step(
    rates: Rates, t: jax.Array, x: jax.Array, h: jax.Array, *, timed: bool
) -> tuple[jax.Array, jax.Array]:
    """The states (states, lanes) after one step of order 4, and an estimate of its error."""
    size = len(x)
    first, change = jax.linearize(rates, t + _INSIDE * h, x)
    identity: Any = np.eye(size)[..., None]
    # Both matrices are transposed, so that their columns lie together.
    jacobian = jax.vmap(lambda unit: change(jnp.zeros_like(t), jnp.broadcast_to(unit, x.shape)))(identity)
    inverse, pace = _inverse(identity - _GAMMA * h * _finite(jacobian)), 1 / h
    drift = h * _finite(change(jnp.ones_like(t), jnp.zeros_like(x))) if timed else None
    stages: list[jax.Array] = []
    for when, share, in_state, in_side in _STAGES:
        point, side = x, first
        if stages:
            point = x + _weighted(in_state, stages)
            side = rates(t + when * (1 - _INSIDE) * h, point) + _weighted(in_side, stages) * pace
        if drift is not None and share:
            side = side + share * drift
        # XLA keeps a quotient, where it would work a product out again for each later stage.
        stages.append(_GAMMA * _weighted(list(inverse), list(side)) / pace)
    return point + stages[-1], stages[-1]


def _weighted(weights: Any, parts: list[jax.Array]) -> jax.Array:
    return functools.reduce(jnp.add, (weight * part for weight, part in zip(weights, parts, strict=True)))


def _finite(slopes: jax.Array) -> jax.Array:
    """Roots and powers have no slope at zero. The error control makes up for the one that is used instead."""
    return jnp.where(jnp.isfinite(slopes), slopes, 0)


def _inverse(matrix: jax.Array) -> jax.Array:
    """Gauss-Jordan on (size, size, lanes). A bad pivot spoils the step, which is then tried shorter."""
    for k in range(len(matrix)):
        unit = (np.arange(len(matrix)) == k)[:, None]
        row = jnp.where(unit, 1, matrix[k]) / matrix[k, k]
        matrix = jnp.where(unit[:, None], row, jnp.where(unit, 0, matrix) - matrix[:, k, None] * row)
    return matrix
