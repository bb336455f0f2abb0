"""The learned field in the user's units."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from popfield.base.errors import DataError
from popfield.engine.compiled import compiled
from popfield.engine.network import Network
from popfield.model import dynamics
from popfield.model.fitted import Fitted

_BLOCK = 256
Values = Mapping[str, Any] | None


@compiled
def _rates(net: Network, z: Array, time: Array, drive: Array) -> tuple[Array, ...]:
    assert net.field is not None
    return net.field(z, time, drive), net.field.diffusion(z), net.decode(z)


@compiled
def _slopes(net: Network, z: Array, time: Array, drive: Array) -> tuple[Array, ...]:
    assert net.field is not None
    return net.field.linearised(z, time, drive)


class Visited:
    """The region that the training states went through."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted, self._mixture = fitted, fitted.summary.visited
        self.lower, self.upper = fitted.to_user(np.stack([self._mixture.lower, self._mixture.upper]))

    def sample(self, n: int, seed: int = 0) -> np.ndarray:
        return self._fitted.to_user(self._mixture.sample(n, np.random.default_rng(seed)))

    def log_density(self, states: ArrayLike) -> np.ndarray:
        """Up to a constant, on the scale that the channels are modelled on."""
        return self._mixture.log_density(self._fitted.to_engine(np.asarray(states, float)))

    def contains(self, states: ArrayLike) -> np.ndarray:
        return self.log_density(states) >= self._mixture.edge


class Field:
    """Rates of change, per unit of the data's time, at (n, d) states whose columns are `state_names`.

    Time, covariates and inputs that are not given take their `typical` values.
    """

    def __init__(self, fitted: Fitted) -> None:
        a, schema = fitted.architecture, fitted.schema
        self._fitted = fitted
        self.state_names = fitted.state_names
        self.moving = np.delete(np.arange(a.states), np.arange(a.moving, a.latent))
        self.time_dependent = a.harmonics is not None
        self.time_range = (schema.timing.start, schema.timing.end)
        self.visited = Visited(fitted)
        mixture = fitted.summary.visited
        self.typical: dict[str, Any] = {
            "time": sum(self.time_range) / 2,
            "covariates": {v.name: v.typical for v in schema.drivers.covariates},
            "inputs": {v.name: v.typical for v in schema.drivers.inputs},
            "state": fitted.to_user((mixture.weights @ mixture.means)[None])[0],
        }

    def __call__(
        self, states: ArrayLike, time: Any = None, *, covariates: Values = None, inputs: Values = None
    ) -> np.ndarray:
        z, (rate, _, _) = self._evaluate(_rates, states, time, covariates, inputs)
        return rate * self._fitted.stretch(z)[0] / self._fitted.schema.timing.unit

    def jacobian(
        self, states: ArrayLike, time: Any = None, *, covariates: Values = None, inputs: Values = None
    ) -> np.ndarray:
        """(n, d, d): how each rate (rows) changes with each state (columns)."""
        z, (rate, slopes) = self._evaluate(_slopes, states, time, covariates, inputs)
        stretch, bend = self._fitted.stretch(z)
        slopes = slopes * stretch[:, :, None] / stretch[:, None] + (rate * bend)[:, None] * np.eye(len(bend))
        return slopes / self._fitted.schema.timing.unit

    def diffusion(
        self, states: ArrayLike, time: Any = None, *, covariates: Values = None, inputs: Values = None
    ) -> np.ndarray:
        """(n, d): the SD of each state's random push, per square root of time. Zero for an ODE."""
        z, (_, sigma, _) = self._evaluate(_rates, states, time, covariates, inputs)
        return sigma * self._fitted.stretch(z)[0] / np.sqrt(self._fitted.schema.timing.unit)

    def decode(self, states: ArrayLike, *, covariates: Values = None) -> np.ndarray:
        """(n, channels): the measurements that the states stand for."""
        _, (_, _, measured) = self._evaluate(_rates, states, None, covariates, None)
        return self._fitted.schema.scaling.backward(measured)

    def fixed_points(self, **at: Any) -> list[dynamics.FixedPoint]:
        """Where nothing moves, within the visited region: each with `state`, `eigenvalues` and `kind`."""
        return dynamics.fixed_points(self, **at)

    def nullclines(self, **at: Any) -> dict[str, list[np.ndarray]]:
        """The curves along which one state stands still."""
        return dynamics.nullclines(self, **at)

    def limit_cycles(self, **at: Any) -> list[dynamics.LimitCycle]:
        """The closed orbits that attract visited states, with their periods."""
        return dynamics.limit_cycles(self, **at)

    def _evaluate(
        self, function: Callable[..., Any], states: ArrayLike, time: Any, covariates: Values, inputs: Values
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """The states in the engine's units, and the function's results with the states first."""
        fitted, points = self._fitted, np.asarray(states, float)
        if points.ndim != 2 or points.shape[1] != len(self.state_names):
            raise DataError(
                f"states must have one column for each of {list(self.state_names)}; got shape {points.shape}."
            )
        count, z = len(points), fitted.to_engine(points)
        when = np.broadcast_to(np.asarray(self.typical["time"] if time is None else time, float), count)
        columns = (
            z.T,
            fitted.schema.timing.scaled(when),
            fitted.schema.drivers.stated(covariates, inputs, count).T,
        )
        extra = -count % _BLOCK if count else _BLOCK
        padded = tuple(np.pad(x.astype(np.float32), [(0, 0)] * (x.ndim - 1) + [(0, extra)]) for x in columns)
        blocks = [
            function(fitted.runner.net, *(x[..., lo : lo + _BLOCK] for x in padded))
            for lo in range(0, count + extra, _BLOCK)
        ]
        return z, [
            np.moveaxis(np.concatenate(parts, axis=-1), -1, 0)[:count].astype(float)
            for parts in zip(*blocks, strict=True)
        ]
