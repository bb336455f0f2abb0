"""A network's field in the user's units."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Array

from popfield.engine.compiled import compiled
from popfield.members.base import Dynamics, Values
from popfield.members.neural.network import Network
from popfield.members.schema import Schema

_BLOCK = 256


@compiled
def _rates(net: Network, z: Array, time: Array, drive: Array) -> tuple[Array, ...]:
    assert net.field is not None
    return net.field(z, time, drive), net.field.diffusion(z), net.decode(z)


@compiled
def _slopes(net: Network, z: Array, time: Array, drive: Array) -> tuple[Array, ...]:
    assert net.field is not None
    return net.field.linearised(z, time, drive)


class NeuralDynamics(Dynamics):
    """In observed space, the leading states are in the channels' units. Others are the network's."""

    def __init__(self, net: Network, schema: Schema) -> None:
        a = net.architecture
        self.net, self.schema, self.observed = net, schema, a.channels * a.observed
        self.time_dependent = a.harmonics is not None or bool(schema.timing.warp)

    def to_user(self, z: np.ndarray) -> np.ndarray:
        if not self.observed:
            return z.astype(float)
        scaling = self.schema.scaling
        values = scaling.backward(z[:, : self.observed])
        return np.hstack([values[:, scaling.active], z[:, self.observed :]])

    def to_network(self, states: np.ndarray) -> np.ndarray:
        if not self.observed:
            return states
        scaling = self.schema.scaling
        values = np.zeros((len(states), len(scaling.sd)))
        values[:, scaling.active] = states[:, : self.observed]
        return np.hstack([scaling.forward(values), states[:, self.observed :]])

    def rates(self, states: np.ndarray, time: np.ndarray, covariates: Values, inputs: Values) -> np.ndarray:
        z, (rate, _, _) = self._evaluate(_rates, states, time, covariates, inputs)
        return rate * self._stretch(z)[0] * self.schema.timing.pace(time)[:, None]

    def jacobian(
        self, states: np.ndarray, time: np.ndarray, covariates: Values, inputs: Values
    ) -> np.ndarray:
        z, (rate, slopes) = self._evaluate(_slopes, states, time, covariates, inputs)
        stretch, bend = self._stretch(z)
        slopes = slopes * stretch[:, :, None] / stretch[:, None] + (rate * bend)[:, None] * np.eye(z.shape[1])
        return slopes * self.schema.timing.pace(time)[:, None, None]

    def diffusion(
        self, states: np.ndarray, time: np.ndarray, covariates: Values, inputs: Values
    ) -> np.ndarray:
        z, (_, sigma, _) = self._evaluate(_rates, states, time, covariates, inputs)
        return sigma * self._stretch(z)[0] * self.schema.timing.pace(time)[:, None] ** 0.5

    def decode(self, states: np.ndarray, time: np.ndarray, covariates: Values, inputs: Values) -> np.ndarray:
        _, (_, _, measured) = self._evaluate(_rates, states, time, covariates, inputs)
        return self.schema.scaling.backward(measured)

    def _stretch(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """d(user's state)/dz at each of `z`, and the slope of its logarithm."""
        slope, bend = np.ones(z.shape), np.zeros(z.shape)
        if count := self.observed:
            slope[:, :count], bend[:, :count] = self.schema.scaling.slopes(z[:, :count])
        return slope, bend

    def _evaluate(
        self, function: Callable[..., Any], states: np.ndarray, time: Any, covariates: Values, inputs: Values
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """The states as the network has them, and the function's results with the states first."""
        count, z = len(states), self.to_network(states)
        columns = (
            z.T,
            self.schema.timing.scaled(time),
            self.schema.drivers.stated(covariates, inputs, count).T,
        )
        extra = -count % _BLOCK if count else _BLOCK
        padded = tuple(np.pad(x.astype(np.float32), [(0, 0)] * (x.ndim - 1) + [(0, extra)]) for x in columns)
        blocks = [
            function(self.net, *(x[..., lo : lo + _BLOCK] for x in padded))
            for lo in range(0, count + extra, _BLOCK)
        ]
        joined = (np.concatenate(parts, axis=-1) for parts in zip(*blocks, strict=True))
        return z, [np.moveaxis(part, -1, 0)[:count].astype(float) for part in joined]
