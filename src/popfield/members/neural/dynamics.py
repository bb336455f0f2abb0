"""A network's field in the user's units."""

from collections.abc import Callable
from typing import Any

import numpy as np

from popfield.members.base import Dynamics, Values
from popfield.members.neural import evaluation
from popfield.members.neural.evaluation import evaluate
from popfield.members.neural.network import Network
from popfield.members.schema import Schema


class NeuralDynamics(Dynamics):
    """In observed space, the leading states are in the channels' units. Others are the network's."""

    def __init__(self, net: Network, schema: Schema, draws: np.ndarray | None) -> None:
        """`draws` are changes to the last layer's weights, from their posterior."""
        a, self.draws = net.architecture, draws
        self.net, self.schema, self.observed = net, schema, a.channels * a.observed
        self.time_dependent = a.harmonics is not None or bool(schema.timing.warp or schema.season)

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
        z, (rate, _, _) = self._evaluate(evaluation.values, states, time, covariates, inputs)
        return rate * self._stretch(z)[0] * self.schema.timing.pace(time)[:, None]

    def jacobian(
        self, states: np.ndarray, time: np.ndarray, covariates: Values, inputs: Values
    ) -> np.ndarray:
        z, (rate, slopes) = self._evaluate(evaluation.slopes, states, time, covariates, inputs)
        stretch, bend = self._stretch(z)
        slopes = slopes * stretch[:, :, None] / stretch[:, None] + (rate * bend)[:, None] * np.eye(z.shape[1])
        return slopes * self.schema.timing.pace(time)[:, None, None]

    def diffusion(
        self, states: np.ndarray, time: np.ndarray, covariates: Values, inputs: Values
    ) -> np.ndarray:
        z, (_, sigma, _) = self._evaluate(evaluation.values, states, time, covariates, inputs)
        return sigma * self._stretch(z)[0] * self.schema.timing.pace(time)[:, None] ** 0.5

    def decode(self, states: np.ndarray, time: np.ndarray, covariates: Values, inputs: Values) -> np.ndarray:
        _, (_, _, measured) = self._evaluate(evaluation.values, states, time, covariates, inputs)
        return self.schema.scaling.backward(measured)

    def plausible(
        self, states: np.ndarray, time: np.ndarray, covariates: Values, inputs: Values
    ) -> np.ndarray | None:
        if self.draws is None:
            return None
        count, z = len(states), self.to_network(states.reshape(-1, states.shape[2]))
        drive, timing = self._drive(time, covariates, inputs), self.schema.timing
        when, drive = np.tile(timing.scaled(time), count), np.tile(drive, (count, 1))
        rate, features = evaluate(evaluation.features, self.net, z, when, drive)
        change = np.einsum("dnsf,dsf->dns", features.reshape(*states.shape, -1), self.draws)
        stretch = self._stretch(z)[0].reshape(states.shape)
        return (rate.reshape(states.shape) + change) * stretch * timing.pace(time)[:, None]

    def _drive(self, time: np.ndarray, covariates: Values, inputs: Values) -> np.ndarray:
        stated, season = self.schema.drivers.stated(covariates, inputs, len(time)), self.schema.season
        return stated if season is None else np.hstack([stated, season(time)])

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
        z, drive = self.to_network(states), self._drive(time, covariates, inputs)
        return z, evaluate(function, self.net, z, self.schema.timing.scaled(time), drive)
