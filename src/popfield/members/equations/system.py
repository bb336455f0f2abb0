"""Equations bound to the columns of a data set."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import combinations
from typing import Any

import numpy as np

from popfield.base.errors import DataError
from popfield.members.equations.expressions import COMPARISONS, Node, Program, applied, named, number
from popfield.members.equations.links import Parameter
from popfield.members.equations.network import Network, extracted
from popfield.members.equations.parser import Equations, Route
from popfield.members.equations.syntax import LEVEL, fault, nearest
from popfield.population import Population

type Solution = Callable[..., list[np.ndarray]]


@dataclass(frozen=True, eq=False)
class System:
    """Everything that a solve needs, apart from the data and the parameters' values.

    Attributes:
        parameters: Those that differ between subjects come first.
        constants: The scales of the networks.
        drivers: The covariates, inputs and indicators of a covariate's level that are used.
        routes: Where doses go.
        optional: The measured states that some series lack altogether, as a culture may lack a species.
        counted: The channels of counts. For those the equations give the rate for a unit of exposure.
        solution: The states in closed form, if that is known.
    """

    equations: Equations
    channels: tuple[str, ...]
    states: tuple[str, ...]
    definitions: Mapping[str, Node]
    rates: Program
    parameters: tuple[Parameter, ...]
    constants: Mapping[str, float]
    drivers: tuple[str, ...]
    routes: tuple[Route, ...]
    networks: tuple[Network, ...]
    optional: tuple[str, ...] = ()
    counted: tuple[str, ...] = ()
    solution: Solution | None = None

    def program(self, *names: str) -> Program:
        return Program.of(map(named, names), self.definitions)

    @cached_property
    def measured(self) -> Program:
        return self.program(*self.channels)

    @cached_property
    def initial(self) -> Program:
        starts = {state: named(f"{state}(0)") for state in self.states}
        starts |= {state: applied("*", starts[state], named(presence(state))) for state in self.optional}
        return Program.of(starts.values(), self.definitions)

    @cached_property
    def delivery(self) -> Program:
        """The lag, fraction and duration of each route in turn."""
        parts = ((route.lag, route.fraction, route.duration or number(0)) for route in self.routes)
        return Program.of((node for part in parts for node in part), self.definitions)

    @cached_property
    def switches(self) -> Program:
        """For each comparison in the rates that turns at a known time, the difference of its sides."""
        tops = (*dict(self.rates.definitions).values(), *self.rates.results)
        tests = dict.fromkeys(node for top in tops for node in top.walk() if node.op in COMPARISONS)
        gaps = {(gap := applied("-", *test.arguments)): Program.of([gap], self.definitions) for test in tests}
        timed = [gap for gap, own in gaps.items() if "t" in own.names and own.is_affine_in(["t"])]
        return Program.of(
            (gap for gap in timed if set(self.states).isdisjoint(gaps[gap].names)), self.definitions
        )

    @cached_property
    def linear(self) -> bool:
        """Whether the rates are affine in the states, with coefficients that change only with inputs."""
        return "t" not in self.rates.names and self.rates.is_affine_in(self.states)

    @property
    def stepped(self) -> bool:
        """Whether a solve takes adaptive steps, and so costs many times as much."""
        return not (self.linear or self.solution)

    @cached_property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters]

    @cached_property
    def varying(self) -> int:
        """How many parameters differ between subjects."""
        return sum(parameter.varies for parameter in self.parameters)

    @cached_property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The (rows, columns) of the correlations that are estimated, below the diagonal."""
        groups = [sorted(map(self.names.index, group.names)) for group in self.equations.correlations]
        columns, rows = (
            np.array([pair for group in groups for pair in combinations(group, 2)], int).reshape(-1, 2).T
        )
        return rows, columns

    @property
    def per_series(self) -> bool:
        """Whether a state starts from an unknown of its own, so that two series cannot share one draw."""
        return any(name.endswith("(0)") for name in self.names[: self.varying])

    @cached_property
    def guesses(self) -> np.ndarray:
        return np.array([parameter.coordinate(parameter.guess) for parameter in self.parameters])

    def of_kind(self, *kinds: str) -> np.ndarray:
        return np.array([parameter.kind in kinds for parameter in self.parameters], bool)

    def widths(self, coordinates: np.ndarray) -> np.ndarray:
        """A large step in each of the first coordinates, which are on the last axis."""
        additive = self.of_kind("normal")[: coordinates.shape[-1]]
        return np.where(additive, np.maximum(np.abs(coordinates), 1), 1.0)

    def values(self, coordinates: np.ndarray) -> dict[str, Any]:
        """Parameters and constants by name, from coordinates on the last axis."""
        own = {each.name: each.value(coordinates[..., k]) for k, each in enumerate(self.parameters)}
        return own | {name: np.full(coordinates.shape[:-1], value) for name, value in self.constants.items()}


def bind(equations: Equations, data: Population, counted: tuple[str, ...] = ()) -> System:
    """Check every name against the text and the data, and settle how each state starts."""
    for channel in data.channels:
        if channel not in equations.lines:
            raise DataError(
                f"The equations do not say what the channel {channel!r} measures. Give a state or a "
                f"definition that name, or leave it out of values=.{nearest(channel, equations.lines)}"
            )
    _check_names(equations, data)
    starts, data = {}, levels(data, counted)
    for state in equations.rates:
        if f"{state}(0)" not in equations.lines and not equations.routes:
            starts[f"{state}(0)"] = _unknown_start(state, data)
    system = assemble(replace(equations, parameters=equations.parameters | starts), data.channels)
    unknown = [state for state in system.states if f"{state}(0)" in system.names and state in data.channels]
    optional = tuple(state for state in unknown if lacking(data, state).any())
    return replace(system, optional=optional, counted=counted)


def exposures(data: Population, counted: tuple[str, ...]) -> np.ndarray:
    """(rows, channels): what the equations' values are multiplied by."""
    if data.exposure is None:
        return np.broadcast_to(1.0, data.values.shape)
    return np.where(np.isin(data.channels, counted), data.exposure[:, None], 1.0)


def levels(data: Population, counted: tuple[str, ...]) -> Population:
    """For guessing from: each count gives way to a rate, with half a count added so that none is zero."""
    if not counted:
        return data
    return data.with_values((data.values + 0.5 * np.isin(data.channels, counted)) / exposures(data, counted))


def presence(state: str) -> str:
    """The name of the driver that is 0 in the series that lack this state, and otherwise 1."""
    return f'"has {state}"'


def lacking(data: Population, channel: str) -> np.ndarray:
    """The series in which a channel was measured at least three times, and was always exactly zero."""
    column = data.values[:, data.channels.index(channel)]
    zeros, others = (
        np.bincount(data.series_index, found, len(data)) for found in (column == 0, abs(column) > 0)
    )
    return (zeros >= 3) & (others == 0)


def assemble(equations: Equations, channels: tuple[str, ...]) -> System:
    """As `bind`, without data: a start that is not stated is 0, and any unknown name is a driver."""
    networks: dict[Node, Network] = {}
    rates = [extracted(node, networks) for node in equations.rates.values()]
    definitions = {name: extracted(node, networks) for name, node in equations.definitions.items()}
    routes = tuple(
        replace(
            route,
            lag=extracted(route.lag, networks),
            fraction=extracted(route.fraction, networks),
            duration=route.duration and extracted(route.duration, networks),
        )
        for route in equations.routes
    )
    parameters = sorted(equations.parameters.values(), key=lambda parameter: not parameter.varies)
    constants: dict[str, float] = {}
    for network in networks.values():
        definitions |= network.definitions()
        parameters += network.weights()
        constants |= network.constants()
    own = {*equations.rates, *(parameter.name for parameter in parameters), *constants, "t"}
    defaults = {f"{state}(0)": number(0) for state in equations.rates} | {"pi": number(np.pi)}
    definitions = {name: node for name, node in defaults.items() if name not in own} | definitions
    definitions = _ordered(definitions, equations.lines)
    used = dict.fromkeys(name for _, node in equations.expressions() for name in node.names)
    drivers = tuple(name for name in used if name not in own and name not in definitions)
    system = System(
        equations, channels, tuple(equations.rates), definitions, Program.of(rates, definitions),
        tuple(parameters), constants, drivers, routes, tuple(networks.values()),
    )  # fmt: skip
    _check_known_in_advance(system)
    return system


def _ordered(definitions: dict[str, Node], lines: Mapping[str, int]) -> dict[str, Node]:
    try:
        order = list(
            TopologicalSorter({name: node.names for name, node in definitions.items()}).static_order()
        )
    except CycleError as error:
        circle = [name for name in error.args[1][1:] if name in lines]
        through = f", through {', '.join(circle[1:])}" if circle[1:] else ""
        raise fault(lines[circle[0]], f"{circle[0]!r} is defined by itself{through}.") from None
    return {name: definitions[name] for name in order if name in definitions}


def _check_known_in_advance(system: System) -> None:
    starts = [f"{state}(0)" for state in system.states]
    wanted = [(system.equations.lines.get(name, 0), [named(name)], "an initial value") for name in starts]
    for route in system.routes:
        wanted.append((route.line, [route.lag, route.fraction, route.duration or number(0)], "a dose"))
    for line, nodes, what in wanted:
        for name in Program.of(nodes, system.definitions).names:
            if name in system.states:
                raise fault(line, f"{what} cannot depend on the state {name!r}.")


def _check_names(equations: Equations, data: Population) -> None:
    columns = [*map(str, data.covariates.columns), *data.input_names]
    known = [*equations.lines, *columns, "t", "pi"]
    for line, node in equations.expressions():
        for name in node.names:
            level = LEVEL.fullmatch(name)
            if level and level["column"] not in data.covariates:
                hint = nearest(level["column"], columns)
                raise fault(
                    line, f"only a covariate can be compared with text, not {level['column']!r}.{hint}"
                )
            if not level and name not in known:
                hint = " To use a column of the data, read it with covariates= or inputs=."
                raise fault(line, f"{name[:40]!r} is not known.{nearest(name, known)}{hint}")


def _unknown_start(state: str, data: Population) -> Parameter:
    """Log-normal if the state is measured and always starts above zero, and otherwise normal."""
    first = first_values(data, state)
    first = first[np.isfinite(first) & ~lacking(data, state)] if state in data.channels else first[:0]
    if not len(first):
        return Parameter(f"{state}(0)", "normal", 0.0, 1.0)
    if first.min() > 0:
        return Parameter(f"{state}(0)", "lognormal", float(np.median(first)), max(np.log(first).std(), 0.1))
    scale = np.nanstd(data.values[:, data.channels.index(state)]) or 1.0
    return Parameter(f"{state}(0)", "normal", float(first.mean()), max(first.std(), scale / 10))


def first_values(data: Population, channel: str) -> np.ndarray:
    """Each series' earliest value of a channel; NaN where it has none, or there is no such channel."""
    result = np.full(len(data), np.nan)
    if channel in data.channels:
        column = data.values[:, data.channels.index(channel)]
        rows = np.flatnonzero(np.isfinite(column))
        series, first = np.unique(data.series_index[rows], return_index=True)
        result[series] = column[rows[first]]
    return result
