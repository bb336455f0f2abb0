"""From a population to an ordinary `equations` member, whose constants are those of the search."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from popfield.base.errors import DataError, FitError
from popfield.engine.noise import NOISES, Noise
from popfield.members.equations.discovery.model import Model
from popfield.members.equations.discovery.nodes import nodes_of
from popfield.members.equations.discovery.search import Outcome, searched
from popfield.members.equations.discovery.verdict import described, doubts_about, notes_on
from popfield.members.equations.discovery.writing import Writer
from popfield.members.equations.estimation import Estimate
from popfield.members.equations.laplace import Laplace
from popfield.members.equations.measurements import Choice, named_noises, own_starts, prepared
from popfield.members.equations.member import Written, active, bounded, counted_in
from popfield.members.equations.modes import climbed
from popfield.members.equations.parser import parse
from popfield.members.equations.problem import Problem
from popfield.members.equations.syntax import written
from popfield.members.equations.system import bind, exposures
from popfield.members.equations.table import covariance_of, doubt_of, parameter_table
from popfield.members.equations.theta import Theta
from popfield.members.schema import Scaled
from popfield.population import Population, ragged

_MOST_VARIABLES = 8
_LEAST_CHANGES = 8


def require_searchable(data: Population) -> None:
    """Refuse at once what no search could do."""
    names = [*data.channels, *_inputs(data)]
    if len(names) > _MOST_VARIABLES:
        raise DataError(
            f"Discovery searches at most {_MOST_VARIABLES} channels and inputs, and these data have "
            f"{len(names)}. Choose fewer with values= and inputs=, or leave out equations= to fit a network."
        )
    if len(data.dosing):
        raise DataError(
            "Discovery cannot tell where doses go. Write the equations, with learn(...) for what is unknown."
        )
    for name in names:
        if name == "t" or not set(name).isdisjoint('`"\n'):
            why = "it is the time there" if name == "t" else "of its quotes"
            raise DataError(f"Equations cannot use the name {name!r}, because {why}. Rename that column.")
    counts = np.add.reduceat(np.isfinite(data.values) & (data.censoring == 0), data.offsets[:-1], dtype=int)
    for name, changes in zip(data.channels, (counts - 1).clip(0).sum(axis=0), strict=True):
        if changes < _LEAST_CHANGES:
            raise DataError(
                f"Discovery needs to see each channel change at least {_LEAST_CHANGES} times within series, "
                f"and {name!r} does so {changes} times. Add measurements, or leave that channel out."
            )


def _inputs(data: Population) -> dict[str, np.ndarray]:
    """Those that vary, and that every series has."""
    filled = zip(data.input_names, ragged.filled(data.inputs, data.offsets).T, strict=True)
    return {name: values for name, values in filled if values.std() > 1e-12 * np.abs(values).max()}


def discovered(train: Scaled, noise: Choice) -> Written:
    data, counted = bounded(active(train)), counted_in(train.schema)
    wanted, inputs = named_noises(data.channels, noise), _inputs(data)
    variables = [written(name) for name in (*data.channels, *inputs)]
    taken = [*train.schema.channels, *data.input_names, *map(str, data.covariates.columns)]
    # The search sees counts as rates, and no limits.
    plain = data.with_values(
        np.where(data.censoring, np.nan, data.values) / exposures(data, counted), censoring=0
    )
    with np.errstate(all="ignore"):
        outcome = searched(nodes_of(plain, np.reshape([*inputs.values()], (-1, len(data.values))).T))
        writer = Writer(outcome.model, variables, taken)
        state = _simulated(writer, data, wanted, counted)
        if not np.isfinite(state.value):
            rates = "; ".join(writer.text().split("\n\n")[0].splitlines())
            raise FitError(
                f"No short equation explains these data: the best that were found ({rates}) blow up when "
                "they are simulated. Leave out equations= to fit a network."
            )
        member = Written.of(Estimate(state, state.value, True), train.schema, data, writer.text())
        covariance = _covariance(state, outcome, writer.names)
        table = parameter_table(state, covariance, [])
    found = described(outcome, writer, table, data.channels)
    told = member.told._replace(
        title="the discovered equations",
        notes=(*notes_on(found, outcome.model, state, train.data), *member.told.notes),
        doubts=tuple(doubts_about(found)),
        discovery=found,
    )
    return replace(member, table=table.to_numpy(), doubt=doubt_of(state.theta, covariance), told=told)


def _simulated(
    writer: Writer, data: Population, wanted: Sequence[Noise | None], counted: tuple[str, ...]
) -> Laplace:
    """The equations solved over each whole series, with the noise that their residuals have."""
    system, model = bind(parse(writer.text()), data, counted), writer.model
    problem = prepared(system, data, wanted)
    spreads = np.array([each.coordinate_spread for each in system.parameters[: system.varying]])
    noises = (NOISES["normal"],) * len(wanted)
    rough = model.noise.mean(axis=1) * problem.exposures.mean(axis=0)
    theta = Theta.of(system, noises, system.guesses, spreads, rough.tolist())
    starts, own = own_starts(problem, data, theta), _own_values(model, writer, data.channels)
    for k, parameter in enumerate(system.parameters[: system.varying]):
        known = parameter.coordinate(own[parameter.name])
        starts[model.nodes.chosen, k] = np.where(np.isfinite(known), known, theta.mean[k] - 2 * spreads[k])
    state = Laplace.near(problem, theta, starts)
    if not np.isfinite(state.value):
        return state
    best = [_noise(problem, state.expected, k, kind, starts.size) for k, kind in enumerate(wanted)]
    theta = theta.with_noise(tuple(kind for kind, _ in best), [size for _, sizes in best for size in sizes])
    return Laplace.at(problem, theta, climbed(problem, theta, state.modes, 2)[0])


def _own_values(model: Model, writer: Writer, channels: Sequence[str]) -> dict[str, np.ndarray]:
    """By name, each searched series' starts and constants."""
    values = model.constants[:, None] + model.own
    signed = np.vstack([writer.signs[:, None] * values[: writer.count], np.exp(values[writer.count :])])
    return dict(
        zip([*(f"{name}(0)" for name in channels), *writer.names], [*model.starts, *signed], strict=True)
    )


def _noise(
    problem: Problem, expected: np.ndarray, channel: int, wanted: Noise | None, spent: int
) -> tuple[Noise, list[float]]:
    """The kind with the best BIC, and its sizes, allowing for the degrees of freedom `spent`."""
    own = (problem.measured[0] == channel) & (problem.sides == 0)
    y, x, least = problem.y[own], expected[own], np.log(1e-4)
    counts = problem.system.channels[channel] in problem.system.counted

    def fitted(kind: Noise) -> tuple[float, Noise, np.ndarray]:
        units = np.array(
            [y.std() if name == "sd" and kind.name != "lognormal" else 1 for name in kind.parameters]
        )

        def surprise(logs: np.ndarray) -> float:
            return -kind.log_density(y, x, units * np.exp(logs)).mean()

        logs = np.log(kind.guess(y, x) / units).clip(least, 10)
        logs = minimize(surprise, logs, bounds=[(least, 10)] * len(units)).x if len(units) else logs
        cost = np.nan_to_num(2 * len(y) * surprise(logs), nan=np.inf) + len(units) * np.log(len(y))
        return cost, kind, units * np.exp(logs)

    able = [kind for kind in NOISES.values() if kind.counts == counts and kind.allows(y).all()]
    _, kind, sizes = min(map(fitted, [wanted] if wanted else able), key=lambda fit: fit[0])
    left = max(1 - spent / len(problem.y), 0.25)
    return kind, (sizes * left if counts else sizes / left**0.5).tolist()


def _covariance(state: Laplace, outcome: Outcome, names: Sequence[str]) -> np.ndarray:
    """Of theta. That of the constants is the search's, which allows for unexplained drift."""
    system, model, covariance = state.theta.system, outcome.model, covariance_of(state)[0]
    places = [system.names.index(name) for name in names]
    # The slope of each coordinate in its constant. A shape's constant is a logarithm.
    slopes = np.ones(len(names))
    slopes[: len(model.entries)] = 1 / model.constants[: len(model.entries)]
    for k, place in enumerate(places):
        low, high = system.parameters[place].coordinate(system.parameters[place].guess * np.exp([0, 1e-6]))
        slopes[k] *= (high - low) / 1e-6
    covariance[places], covariance[:, places] = 0, 0
    covariance[np.ix_(places, places)] = outcome.covariance * np.outer(slopes, slopes)
    return covariance
