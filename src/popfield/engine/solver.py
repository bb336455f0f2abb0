"""Moving states along the field, from node to node."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
lazy import diffrax

States = Float[Array, "states batch"]
Matrices = Float[Array, "states states batch"]
Times = Float[Array, " batch"]
Drive = Float[Array, "drivers batch"]
TOLERANCE = 0.005  # the error that steps may make, in SDs


class Interval(NamedTuple):
    """The stretch of time that ends at a node, and what acts on the state during it."""

    end: Float[Any, "*nodes batch"]
    length: Float[Any, "*nodes batch"]
    drive: Float[Any, "*nodes drivers batch"]  # covariates, then inputs
    dose: Float[Any, "*nodes doses batch"]  # given as the interval begins


class Field(Protocol):
    """What the solver asks of dynamics."""

    def __call__(self, z: States, time: Times, drive: Drive) -> States: ...

    def linearised(self, z: States, time: Times, drive: Drive) -> tuple[States, Matrices]: ...

    def diffusion(self, z: States) -> States: ...

    def dosed(self, z: States, dose: Float[Array, "doses batch"]) -> States: ...


@dataclass(frozen=True)
class Solver:
    """Classical Runge-Kutta in `substeps` steps between nodes, or Dormand-Prince with the adjoint."""

    substeps: int = 1
    adjoint: bool = False
    bound: float = 60.0  # no state leaves this box, so a forecast of any length is finite

    def advance(self, field: Field, z: States, interval: Interval) -> States:
        """The states at the interval's end, without noise."""
        z = field.dosed(z, interval.dose)
        if self.adjoint:
            return jnp.clip(_adaptive(field, z, interval), -self.bound, self.bound)
        if self.substeps == 1:
            return self.runge_kutta(field, z, interval)[0]
        return jax.lax.scan(lambda z, part: self.runge_kutta(field, z, part)[:2], z, self.divide(interval))[0]

    def divide(self, interval: Interval) -> Interval:
        """The interval's equal parts, stacked."""
        length = interval.length / self.substeps
        left = jnp.arange(self.substeps - 1, -1, -1, dtype=length.dtype)[:, None]
        parts = jax.tree.map(lambda x: jnp.stack([x] * self.substeps), interval._replace(length=length))
        return parts._replace(end=parts.end - left * parts.length)

    def solve(
        self,
        field: Field,
        z: States,
        intervals: Interval,
        restarts: tuple[Float[Array, "nodes batch"], Float[Array, "nodes states batch"]] | None = None,
        noise: Float[Array, "nodes states batch"] | None = None,
    ) -> Float[Array, "states nodes batch"]:
        """The path from `z` at the first node. `restarts` gives nodes where it is set to other states.

        With `noise`, each step adds its Euler-Maruyama increment.
        """

        def step(z: States, node: tuple) -> tuple[States, States]:
            interval, restart, draw = node
            after = self.advance(field, z, interval)
            if draw is not None:
                after += field.diffusion(z) * jnp.sqrt(interval.length)[None] * draw
            if restart is not None:
                after = jnp.where(restart[0][None] > 0, restart[1], after)
            return after, after

        later = jax.tree.map(lambda x: x[1:], (intervals, restarts, noise))
        return jnp.concatenate([z[None], jax.lax.scan(step, z, later)[1]]).swapaxes(0, 1)

    def runge_kutta(self, field: Field, z: States, interval: Interval) -> tuple[States, States, Matrices]:
        """One fourth-order step: the states at its end, those in its middle, and the Jacobian there."""
        after, _, halfway, jacobian = self.stages(field, z, interval)
        return after, halfway, jacobian

    def stages(
        self, field: Field, z: States, interval: Interval
    ) -> tuple[States, tuple[States, ...], States, Matrices]:
        """`runge_kutta`, with the four slopes in second place."""
        end, h, drive = interval.end, interval.length[None], interval.drive
        middle = end - interval.length / 2
        k1 = field(z, end - interval.length, drive)
        k2 = field(z + h / 2 * k1, middle, drive)
        halfway = z + h / 2 * k2
        k3, jacobian = field.linearised(halfway, middle, drive)
        k4 = field(z + h * k3, end, drive)
        after = z + h / 6 * (k1 + 2 * (k2 + k3) + k4)
        edge = jax.lax.stop_gradient(jnp.sign(after) * self.bound)
        return jnp.where(jnp.abs(after) < self.bound, after, edge), (k1, k2, k3, k4), halfway, jacobian


def _adaptive(field: Field, z: States, interval: Interval) -> States:
    """Each series has its own interval, so the solve runs over the share of it that has passed."""

    def rate(share: Array, z: States, args: tuple[Field, Interval]) -> States:
        field, at = args
        return at.length[None] * field(z, at.end - (1 - share).astype(z.dtype) * at.length, at.drive)

    return diffrax.diffeqsolve(
        diffrax.ODETerm(rate),  # type: ignore[arg-type]
        diffrax.Dopri5(),
        t0=0.0,
        t1=1.0,
        dt0=1.0,
        y0=z,
        args=(field, interval),
        stepsize_controller=diffrax.PIDController(rtol=1e-4, atol=1e-6),
        adjoint=diffrax.BacksolveAdjoint(),
        max_steps=256,
        throw=False,
    ).ys[0]
