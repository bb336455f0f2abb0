"""The rates of fitted equations, at states whose last columns are a subject's own parameters."""

import numpy as np
import pandas as pd

from popfield.members.base import DRAWS, Dynamics, Values
from popfield.members.equations.design import indicated
from popfield.members.equations.expressions import Program
from popfield.members.equations.syntax import LEVEL
from popfield.members.equations.theta import Theta
from popfield.members.schema import Schema


class WrittenDynamics(Dynamics):
    def __init__(self, theta: Theta, doubt: np.ndarray, schema: Schema, names: tuple[str, ...]) -> None:
        """`doubt` is a root of the covariance of the typical coordinates."""
        self._theta, self._doubt, self._schema, self._names = theta, doubt, schema, names
        self.time_dependent = "t" in theta.system.rates.names

    def rates(self, states: np.ndarray, time: np.ndarray, covariates: Values, inputs: Values) -> np.ndarray:
        moving = self._evaluate(self._theta.system.rates, states, time, covariates, inputs)
        return np.pad(moving, [(0, 0), (0, states.shape[1] - moving.shape[1])])

    def jacobian(
        self, states: np.ndarray, time: np.ndarray, covariates: Values, inputs: Values
    ) -> np.ndarray:
        """By central differences."""
        sizes = np.abs(states) + 1e-3 * np.abs(states).max(axis=0, initial=0)
        steps, columns = 1e-6 * np.where(sizes > 0, sizes, 1), []
        for k, unit in enumerate(np.eye(states.shape[1])):
            up, down = (
                self.rates(states + sign * unit * steps, time, covariates, inputs) for sign in (1, -1)
            )
            columns.append((up - down) / (2 * steps[:, k, None]))
        return np.stack(columns, axis=2)

    def diffusion(
        self, states: np.ndarray, time: np.ndarray, covariates: Values, inputs: Values
    ) -> np.ndarray:
        return np.zeros(states.shape)

    def decode(self, states: np.ndarray, time: np.ndarray, covariates: Values, inputs: Values) -> np.ndarray:
        values = self._schema.scaling.backward(np.zeros((len(states), len(self._schema.active))))
        values[:, self._schema.scaling.active] = self._evaluate(
            self._theta.system.measured, states, time, covariates, inputs
        )
        return values

    def plausible(
        self, states: np.ndarray, time: np.ndarray, covariates: Values, inputs: Values
    ) -> np.ndarray:
        """A parameter that is part of the state moves as its typical value does."""
        system, states = self._theta.system, states.copy()
        half = np.random.default_rng(0).standard_normal((DRAWS // 2, 1, self._doubt.shape[1]))
        changes = np.concatenate([half, -half]) @ self._doubt.T
        for k, parameter in enumerate(system.parameters):
            if parameter.name in self._names:
                own = states[..., self._names.index(parameter.name)]
                with np.errstate(all="ignore"):
                    own[:] = parameter.value(parameter.coordinate(own) + changes[..., k])
        rates = np.zeros(states.shape)
        rates[..., : len(system.states)] = self._evaluate(
            system.rates, states, time, covariates, inputs, changes
        )
        return rates

    def _evaluate(
        self,
        program: Program,
        states: np.ndarray,
        time: np.ndarray,
        covariates: Values,
        inputs: Values,
        changes: np.ndarray | float = 0.0,
    ) -> np.ndarray:
        system, drivers, count = self._theta.system, self._schema.drivers, len(time)
        stated = drivers.stated_covariates(covariates, count) | drivers.stated_inputs(inputs, count)
        known = (
            system.values(self._theta.centre + changes)
            | dict(zip(self._names, np.moveaxis(states, -1, 0), strict=True))
            | {"t": time}
        )
        for name in system.drivers:
            level = LEVEL.fullmatch(name)
            known[name] = indicated(name, pd.Series(stated[level["column"] if level else name]))
        with np.errstate(all="ignore"):
            columns = [np.broadcast_to(value, states.shape[:-1]) for value in program(known)]
        return np.stack(columns, axis=-1).astype(float)
