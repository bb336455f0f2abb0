"""Fitted equations as a member of the blend."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtr

from popfield.base.progress import Progress
from popfield.engine.noise import COUNTS, NOISES
from popfield.members.base import SCORES, Dynamics, Member, StateNames
from popfield.members.equations import learning
from popfield.members.equations.estimation import Estimate, estimate, explained, resumed
from popfield.members.equations.field import WrittenDynamics
from popfield.members.equations.library import LAWS, library_name, solution_of, system_for
from popfield.members.equations.links import Parameter
from popfield.members.equations.measurements import Choice
from popfield.members.equations.parser import parse
from popfield.members.equations.posterior import Posterior
from popfield.members.equations.problem import require_finite
from popfield.members.equations.remarks import doubts_about, notes_on
from popfield.members.equations.system import System, assemble
from popfield.members.equations.table import COLUMNS, covariance_of, doubt_of, parameter_table, rewritten
from popfield.members.equations.theta import Theta
from popfield.members.parametric import Account, Learned, Parametric
from popfield.members.schema import Scaled, Schema, with_channels
from popfield.population import Population

_MOST_ROWS, _MOST_STEPPED = 60_000, 12_000  # That a law is fitted to, if nobody asked for it.


@dataclass(frozen=True, eq=False)
class Written(Member, Parametric):
    """The text is stored as text, and parsed again when it is needed.

    Attributes:
        text: With the guesses that the fit began from, which fix the coordinates.
        starts: The initial values that the text leaves unknown.
        vector: Theta.
        doubt: A root of the covariance of the typical coordinates.
        ranges: For each argument of a learned term, the percentiles that the data visited.
        chosen: Whether it is a law that the data chose.
    """

    kind = "equations"
    text: str
    starts: tuple[Parameter, ...]
    optional: tuple[str, ...]
    constants: dict[str, float]
    vector: np.ndarray
    doubt: np.ndarray
    rows: tuple[str, ...]
    table: np.ndarray
    told: Account
    ranges: np.ndarray
    chosen: bool = False

    recipe = "equations"
    timeless = True

    @classmethod
    def fitted(cls, equations: str, data: Scaled, noise: Choice) -> Self:
        """`equations` is a text, or the name of a law."""
        system = system_for(equations, active(data), counted_in(data.schema))
        population, notes = explained(system, active(data), noise)
        return cls.of(estimate(system, population, noise), data.schema, population, equations).noting(notes)

    def noting(self, notes: list[str]) -> Self:
        return replace(self, told=self.told._replace(notes=(*notes, *self.told.notes)))

    @classmethod
    def of(cls, found: Estimate, schema: Schema, data: Population, equations: str) -> Self:
        state = found.state
        theta, system, name = state.theta, state.theta.system, library_name(equations)
        with np.errstate(all="ignore"):
            covariance, unknown = covariance_of(state)
            table = parameter_table(state, covariance, unknown)
            told = Account(
                name,
                LAWS[name].title if name else "the given equations",
                rewritten(theta, spreads=len(state.modes) > 1),
                {channel: noise.name for channel, noise in zip(system.channels, theta.noises, strict=True)},
                found.log_likelihood,
                tuple(notes_on(found, data)),
                tuple(doubts_about(found, unknown, data)),
            )
        starts = tuple(
            each for each in system.equations.parameters.values() if each.name not in system.equations.lines
        )
        return cls(
            schema, system.equations.text, starts, system.optional, dict(system.constants), theta.vector,
            doubt_of(theta, covariance), tuple(table.index), table.to_numpy(), told, learning.ranges(state),
        )  # fmt: skip

    @cached_property
    def theta(self) -> Theta:
        equations = parse(self.text)
        equations.parameters |= {start.name: start for start in self.starts}
        system = replace(
            assemble(equations, self.schema.active),
            constants=self.constants,
            optional=self.optional,
            counted=counted_in(self.schema),
            solution=solution_of(self.told.name),
        )
        return Theta(
            system, tuple(NOISES[self.told.noise[channel]] for channel in system.channels), self.vector
        )

    def given(self, data: Population, *, per_series: bool = True) -> Posterior:
        if self.schema.counts is not None:
            self.schema.counts.exposures(
                with_channels(data, self.schema.channels)
            )  # Refuses data that lack one.
        return Posterior(self.theta, self.doubt, with_channels(data, self.schema.active), per_series)

    @property
    def origin(self) -> Hashable:
        return self.kind, self.told.name or self.text

    def extended(self, data: Scaled, seed: int, progress: Progress) -> Written:
        if not self.chosen:
            return self.fitted(self.told.name or self.text, data, self.told.noise)
        # Nobody asked for this law, so its cost is bounded.
        system = self.theta.system
        part = bounded(active(data), system)
        found = resumed(self.theta, part, exact=not system.stepped)
        notes = [f"The law was fitted to {len(part):,} of the series."] * (len(part) < len(data))
        return replace(self.of(found, data.schema, part, self.told.name), chosen=True).noting(notes)

    def quantiles(self, data: Scaled) -> np.ndarray:
        return self._scaled(self.given(data.data).quantiles(ndtr(SCORES.astype(float))), data)

    def paths(self, data: Scaled, count: int, rng: np.random.Generator, *, noisy: bool = True) -> np.ndarray:
        return self._scaled(self.given(data.data).paths(count, rng, noisy=noisy), data)

    def estimates(self, data: Scaled) -> np.ndarray:
        """(rows, channels): each series' most probable curve, which is quicker to find than its median."""
        given = self.given(data.data)
        return self._scaled(given.solved(given.modes))

    @cached_property
    def _traits(self) -> list[int]:
        """The individual parameters that are not initial values."""
        system = self.theta.system
        return [k for k, name in enumerate(system.names[: system.varying]) if not name.endswith("(0)")]

    @property
    def names(self) -> StateNames:
        return StateNames(self.theta.system.states, tuple(self.theta.system.names[k] for k in self._traits))

    @property
    def noise(self) -> np.ndarray:
        usual = self.schema.scaling.backward(np.zeros(len(self.schema.active)))[self.schema.scaling.active]
        parts = zip(self.theta.noises, usual, self.theta.sizes, strict=True)
        sides = [
            np.full(2, x)
            if noise.counts
            else noise.measurement(np.array([1, -1]), np.full(2, x), list(sizes))
            for noise, x, sizes in parts
        ]
        high, low = self._scaled(np.transpose(sides))
        return (high - low) / 2

    @property
    def overdispersion(self) -> np.ndarray | None:
        parts = zip(self.theta.noises, self.theta.sizes, strict=True)
        extras = np.array([1 / sizes[0] if noise is COUNTS else 0.0 for noise, sizes in parts])
        return None if self.schema.counts is None else extras

    @property
    def dynamics(self) -> Dynamics | None:
        return (
            WrittenDynamics(self.theta, self.doubt, self.schema, sum(self.names, ()))
            if self.names.moving
            else None
        )

    def states(self, data: Scaled) -> np.ndarray:
        given, names = self.given(data.data), sum(self.names, ())
        states = given.solved(given.modes, *names) if names else np.empty((len(data.time), 0))
        require_finite(states, data.data)
        return states

    def solve(self, data: Scaled, codes: np.ndarray) -> np.ndarray:
        given, moving = self.given(data.data), self.names.moving
        own = np.tile(self.theta.mean, (len(codes), 1))
        own[:, self._traits] = self.to_coordinates(codes)[:, len(moving) :]
        # A code's states are those at the first row, which may already hold a dose.
        shifts = (
            codes[:, : len(moving)] - given.solved(own, *moving)[data.data.offsets[:-1]] if moving else None
        )
        return self._scaled(given.solved(own, shifts=shifts), data)

    def departures(self, data: Scaled) -> np.ndarray:
        given = self.given(data.data)
        typical = self._scaled(given.solved(self.theta.mean))
        return np.stack([-data.misses(typical), given.residuals()]).clip(-1e3, 1e3)

    def to_coordinates(self, states: np.ndarray) -> np.ndarray:
        result, system = np.array(states, float), self.theta.system
        for column, k in enumerate(self._traits, len(system.states)):
            with np.errstate(all="ignore"):
                result[:, column] = system.parameters[k].coordinate(result[:, column])
        return result

    def from_coordinates(self, coordinates: np.ndarray) -> np.ndarray:
        result, system = np.array(coordinates, float), self.theta.system
        for column, k in enumerate(self._traits, len(system.states)):
            result[:, column] = system.parameters[k].value(result[:, column])
        return result

    @property
    def parametric(self) -> Parametric:
        return self

    @property
    def account(self) -> Account:
        return self.told

    @property
    def parameters(self) -> pd.DataFrame:
        return pd.DataFrame(self.table, pd.Index(self.rows, name="parameter"), COLUMNS, copy=True)

    def individuals(self, data: Population) -> pd.DataFrame:
        given = self.given(data, per_series=False)
        own = pd.DataFrame(given.modes[given.problem.units]).groupby(data.subjects, sort=False).mean()
        parameters = self.theta.system.parameters[: own.shape[1]]
        values = {each.name: each.value(own[k].to_numpy()) for k, each in enumerate(parameters)}
        return pd.DataFrame(values, own.index.rename("subject"))

    def curves(self, data: Population) -> np.ndarray:
        given = self.given(data, per_series=False)
        curves = [given.solved(own) * given.problem.exposures for own in (self.theta.mean, given.modes)]
        return self._widened(np.stack([*curves, given.residuals(np.random.default_rng(0))]))

    def replicates(self, data: Population, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._widened(self.given(data, per_series=False).replicates(count, rng))

    def learned(self) -> list[Learned]:
        return learning.curves(self.theta, self.doubt, self.ranges)

    def _widened(self, values: np.ndarray) -> np.ndarray:
        """With NaN for the channels that did not vary in training."""
        result = np.full((*values.shape[:-1], len(self.schema.channels)), np.nan)
        result[..., self.schema.scaling.active] = values
        return result

    def _scaled(self, values: np.ndarray, data: Scaled | None = None) -> np.ndarray:
        """On the schema's scale. With `data`, a solution that has blown up is an error."""
        if data is not None:
            require_finite(np.moveaxis(values, -2, 0), data.data)
        with np.errstate(all="ignore"):
            return self.schema.scaling.forward(self._widened(values))


def active(data: Scaled) -> Population:
    return with_channels(data.data, data.schema.active)


def counted_in(schema: Schema) -> tuple[str, ...]:
    return tuple(compress(schema.active, schema.counted))


def bounded(data: Population, system: System | None = None) -> Population:
    """A random part of a large data set."""
    most = _MOST_STEPPED if system is not None and system.stepped else _MOST_ROWS
    order = np.random.default_rng(0).permutation(len(data))
    lengths = data.lengths[order]
    fitting = lengths.cumsum() - lengths < most
    kept = order[fitting]
    return data[np.sort(kept)]
