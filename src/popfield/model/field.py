"""The lead's field, for users."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from popfield.base.errors import DataError
from popfield.members.base import DRAWS, Dynamics, Values
from popfield.model.fitted import Fitted
from popfield.phase import dynamics
from popfield.phase.support import supported_cycle, supported_point

_BLOCK = 64  # states at which all plausible fields are taken at a time


class Visited:
    """The region that the training states went through."""

    def __init__(self, fitted: Fitted) -> None:
        self._lead, self._mixture = fitted.lead, fitted.summary.visited
        corners = np.stack([self._mixture.lower, self._mixture.upper])
        self.lower, self.upper = self._lead.from_coordinates(corners)

    def sample(self, n: int, seed: int = 0) -> np.ndarray:
        return self._lead.from_coordinates(self._mixture.sample(n, np.random.default_rng(seed)))

    def log_density(self, states: ArrayLike) -> np.ndarray:
        """Up to a constant, on the scale that the channels are modelled on."""
        return self._mixture.log_density(self._lead.to_coordinates(np.asarray(states, float)))

    def contains(self, states: ArrayLike) -> np.ndarray:
        return self.log_density(states) >= self._mixture.edge


class Field:
    """Rates of change, per unit of the data's time, at (n, d) states whose columns are `state_names`.

    Time, covariates and inputs that are not given take their `typical` values. So do traits, where the
    states have a column for each moving state alone; the result then has those columns too.

    `informative` says whether the field forecast held-out values clearly better than having no dynamics does.
    It is None for a model from before that was tested, which has no plausible fields.
    """

    def __init__(self, fitted: Fitted, rates: Dynamics) -> None:
        names, schema, mixture = fitted.lead.names, fitted.schema, fitted.summary.visited
        self._dynamics, timing = rates, schema.timing
        self.state_names = sum(names, ())
        traits = len(names.moving) + np.arange(len(names.traits))
        self.moving = np.delete(np.arange(len(self.state_names)), traits)
        self.time_dependent = rates.time_dependent
        self.time_range = (timing.start, timing.end)
        self.visited, self.informative = Visited(fitted), fitted.informative
        self.typical: dict[str, Any] = {
            "time": float(timing.unscaled(np.array(timing.span / 2))),
            "covariates": {v.name: v.typical for v in schema.drivers.covariates},
            "inputs": {v.name: v.typical for v in schema.drivers.inputs},
            "state": fitted.lead.from_coordinates((mixture.weights @ mixture.means)[None])[0],
        }

    def __call__(
        self, states: ArrayLike, time: Any = None, *, covariates: Values = None, inputs: Values = None
    ) -> np.ndarray:
        rates, columns = self._evaluate(self._dynamics.rates, states, time, covariates, inputs)
        return rates[:, columns]

    def jacobian(
        self, states: ArrayLike, time: Any = None, *, covariates: Values = None, inputs: Values = None
    ) -> np.ndarray:
        """(n, d, d): how each rate (rows) changes with each state (columns)."""
        slopes, columns = self._evaluate(self._dynamics.jacobian, states, time, covariates, inputs)
        return slopes[:, columns][:, :, columns]

    def diffusion(
        self, states: ArrayLike, time: Any = None, *, covariates: Values = None, inputs: Values = None
    ) -> np.ndarray:
        """(n, d): the SD of each state's random push, per square root of time. Zero for an ODE."""
        sizes, columns = self._evaluate(self._dynamics.diffusion, states, time, covariates, inputs)
        return sizes[:, columns]

    def decode(self, states: ArrayLike, *, covariates: Values = None) -> np.ndarray:
        """(n, channels): the measurements that the states stand for."""
        return self._evaluate(self._dynamics.decode, states, None, covariates, None)[0]

    def plausible(
        self, states: ArrayLike, time: Any = None, *, covariates: Values = None, inputs: Values = None
    ) -> np.ndarray:
        """(200, n, d): the rates of fields drawn from the posterior, at (n, d) states or at (200, n, d)."""
        given = np.asarray(states, float)
        points, columns = self._completed(given.reshape(-1, given.shape[-1]) if given.ndim == 3 else given)
        points = points.reshape(*given.shape[:-1], len(self.state_names))
        points = np.broadcast_to(points, (DRAWS, *points.shape[-2:]))
        rates = self._dynamics.plausible(points, self._times(time, points.shape[1]), covariates, inputs)
        if rates is None:
            raise DataError("This model was fitted before fields had intervals. Fit it again.")
        return rates[..., columns]

    def interval(
        self,
        states: ArrayLike,
        level: float = 0.9,
        *,
        time: Any = None,
        covariates: Values = None,
        inputs: Values = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper rates, (n, d) each, between which `level` of the plausible fields lie."""
        if not 0 < level < 1:
            raise DataError(f"level must lie between 0 and 1, such as 0.9; got {level!r}.")
        given = np.asarray(states, float)
        count, ends = len(self._completed(given)[0]), np.empty((2, *given.shape))
        for lo in range(0, count, _BLOCK):
            rows = slice(lo, lo + _BLOCK)
            drivers = {"covariates": _part(covariates, rows), "inputs": _part(inputs, rows)}
            rates = self.plausible(given[rows], self._times(time, count)[rows], **drivers)
            ends[:, rows] = np.quantile(rates, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return ends[0], ends[1]

    def fixed_points(self, **at: Any) -> list[dynamics.FixedPoint]:
        """Where nothing moves, within the visited region: each with `state`, `kind` and `support`."""
        found, section = dynamics.fixed_points(self, **at), dynamics.Section(self, **at)
        return [supported_point(section, point, DRAWS) for point in found] if self.informative else found

    def nullclines(self, **at: Any) -> dict[str, list[np.ndarray]]:
        """The curves along which one state stands still."""
        return dynamics.nullclines(self, **at)

    def limit_cycles(self, **at: Any) -> list[dynamics.LimitCycle]:
        """The closed orbits that attract visited states, with their periods and support."""
        found, section = dynamics.limit_cycles(self, **at), dynamics.Section(self, **at)
        return [supported_cycle(section, cycle, DRAWS) for cycle in found] if self.informative else found

    def _evaluate(
        self,
        function: Callable[..., np.ndarray],
        states: ArrayLike,
        time: Any,
        covariates: Values,
        inputs: Values,
    ) -> tuple[np.ndarray, Any]:
        """The function's result, and which of the states were given."""
        points, columns = self._completed(np.asarray(states, float))
        return function(points, self._times(time, len(points)), covariates, inputs), columns

    def _times(self, time: Any, count: int) -> np.ndarray:
        return np.broadcast_to(np.asarray(self.typical["time"] if time is None else time, float), count)

    def _completed(self, given: np.ndarray) -> tuple[np.ndarray, Any]:
        count = len(self.state_names)
        if given.ndim != 2 or given.shape[1] not in (count, len(self.moving)):
            raise DataError(
                f"states must have one column for each of {list(self.state_names)}; got shape {given.shape}."
            )
        columns: Any = slice(None) if given.shape[1] == count else self.moving
        points = np.tile(self.typical["state"], (len(given), 1))
        points[:, columns] = given
        return points, columns


def _part(values: Values, rows: slice) -> Values:
    """Of those given for each state, the ones for these rows."""
    return values and {name: np.asarray(x)[rows] if np.size(x) > 1 else x for name, x in values.items()}
