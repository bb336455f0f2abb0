"""The vector field, with its diffusion and its response to doses."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from popfield.engine.layers import MLP, Linear
from popfield.engine.solver import Drive, Matrices, States, Times


@final
class Field(eqx.Module):
    """dz/dt = f(z, t), equation 1. States are ordered: moving, traits, augmented.

    Time runs from 0 to `span` over the training data, and the field stops changing outside that.
    Once the `resting` states are all at `rest`, only a dose can move them.
    """

    net: MLP
    trend: Float[Array, "knots front 1+traits"] | None  # fixed rates, linear in the traits, over time
    span: Float[Array, ""]
    jump: Linear | None
    spread: Linear | None
    moving: int = eqx.field(static=True)
    traits: int = eqx.field(static=True)
    harmonics: int | None = eqx.field(static=True)  # of time, given to the net; None if it gets no time
    rest: Float[Array, " states"] | None = None
    resting: tuple[int, ...] = eqx.field(static=True, default=())

    def __call__(self, z: States, time: Times, drive: Drive) -> States:
        rate = self._rate(self.net(self._inputs(z, time, drive)), z, time)
        if not self.resting:
            return rate
        idle = self._with_traits(self.net(self._inputs(self.rested(z), time, drive)))
        return rate - self.resting_mask(z) * idle

    def linearised(self, z: States, time: Times, drive: Drive) -> tuple[States, Matrices]:
        """The rate, and its Jacobian."""
        out, slopes = self.net.linearised(self._inputs(z, time, drive), len(z))
        rate, slopes = self._rate(out, z, time), self._with_traits(slopes)
        if self.trend is not None:
            trend = self._trend_at(time)[:, 1:]
            slopes = slopes.at[: len(trend), self.moving : self.moving + self.traits].add(trend)
        if not self.resting:
            return rate, slopes
        at_rest, mask = self._inputs(self.rested(z), time, drive), self.resting_mask(z)
        idle, idle_slopes = map(self._with_traits, self.net.linearised(at_rest, len(z)))
        return rate - mask * idle, slopes - mask[:, None] * (1 - mask)[None] * idle_slopes

    def features(self, z: States, time: Times, drive: Drive) -> Float[Array, "states features batch"]:
        """How each rate changes with its row of the last layer's weights."""
        own = self.net.features(self._inputs(z, time, drive))[None]
        moves = self._with_traits(jnp.ones((len(z) - self.traits, 1, 1), z.dtype))
        if self.resting:
            idle = self.net.features(self._inputs(self.rested(z), time, drive))[None]
            return moves * (own - self.resting_mask(z)[..., None] * idle)
        return moves * own

    def diffusion(self, z: States) -> States:
        """The diagonal of an Itô diffusion; zero for an ODE, for traits, and at rest."""
        if self.spread is None:
            return jnp.zeros_like(z)
        size = self._with_traits(jnp.exp(jnp.minimum(self.spread(jnp.tanh(z / 4)), 2)))
        if not self.resting:
            return size
        away = ((z - self.rested(z)) ** 2).sum(0, keepdims=True)
        return size * jnp.where(self.resting_mask(z) > 0, away * jax.lax.rsqrt((away + 1e-4) * (away + 1)), 1)

    def resting_mask(self, z: States) -> Float[Array, "states 1"]:
        return jnp.asarray(np.isin(np.arange(len(z)), self.resting), z.dtype)[:, None]

    def rested(self, z: States) -> States:
        """`z` with the resting states at rest."""
        return z if self.rest is None else jnp.where(self.resting_mask(z) > 0, self.rest[:, None], z)

    def dosed(self, z: States, dose: Float[Array, "doses batch"]) -> States:
        return z if self.jump is None else z + self._with_traits(self.jump.weight @ dose)

    def _rate(self, out: Array, z: States, time: Times) -> States:
        """The net's output, with the fixed trend added."""
        rate = self._with_traits(out)
        if self.trend is None:
            return rate
        traits = jnp.concatenate([jnp.ones_like(z[:1]), z[self.moving : self.moving + self.traits]])
        trend = (self._trend_at(time) * traits[None]).sum(1)
        return rate + jnp.pad(trend, [(0, len(z) - len(trend)), (0, 0)])

    def _progress(self, time: Times) -> Times:
        return time / jax.lax.stop_gradient(self.span)

    def _inputs(self, z: States, time: Times, drive: Drive) -> Array:
        parts = [z, drive]
        if self.harmonics is not None:
            progress = jnp.clip(self._progress(time), 0, 1)[None]
            waves = jnp.pi * jnp.arange(1.0, self.harmonics + 1, dtype=z.dtype)[:, None] * progress
            parts += [3.5 * (progress - 0.5), jnp.cos(waves)]
        return jnp.concatenate(parts)

    def _with_traits(self, rows: Array) -> Array:
        """Rows for the states that move, with zeros put in for the traits."""
        if not self.traits:
            return rows
        still = jnp.zeros((self.traits, *rows.shape[1:]), rows.dtype)
        return jnp.concatenate([rows[: self.moving], still, rows[self.moving :]])

    def _trend_at(self, time: Times) -> Float[Array, "front 1+traits batch"]:
        """The table's first and last rows hold before and after the training times."""
        assert self.trend is not None
        table, last = jax.lax.stop_gradient(self.trend), len(self.trend) - 1
        place = jnp.clip(1 + self._progress(time) * (last - 2), 0, last)
        row = jnp.minimum(place.astype(jnp.int32), last - 1)
        part = (place - row.astype(place.dtype))[:, None, None]
        return jnp.moveaxis(table[row] * (1 - part) + table[row + 1] * part, 0, -1)
