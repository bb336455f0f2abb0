"""Which measurements count, and what they say at once about where each series starts."""

from collections.abc import Mapping, Sequence

import numpy as np

from popfield.base.errors import DataError
from popfield.engine.noise import NOISES, Noise
from popfield.members.equations.problem import Problem, place_of
from popfield.members.equations.system import System, first_values, lacking, levels
from popfield.members.equations.theta import Theta
from popfield.population import Population

type Choice = str | Mapping[str, str]


def named_noises(channels: tuple[str, ...], noise: Choice) -> list[Noise | None]:
    """The noise of each channel, or None where it is to be chosen."""
    return [NOISES.get(noise if isinstance(noise, str) else noise.get(name, "auto")) for name in channels]


def possible(kind: Noise, problem: Problem, own: slice) -> np.ndarray:
    """Which of these measurements a kind of noise can give. A limit need not be a whole number."""
    y = problem.y[own]
    return kind.allows(y) | ((problem.sides[own] != 0) & (y > 0))


def prepared(system: System, data: Population, wanted: Sequence[Noise | None]) -> Problem:
    """The measurements that are fitted. Those that no fit could explain are refused."""
    problem = Problem.of(system, data)
    empty, idle = bound_to_zero(problem, data)
    for channel, kind, own in zip(system.channels, wanted, problem.channels, strict=True):
        rows, y = problem.rows[own], problem.y[own]
        if kind is NOISES["lognormal"] and (y < 0).any():
            place = place_of(data, rows[y < 0][0])
            raise DataError(
                f"Log-normal noise cannot give the negative {channel} of {place}. Use combined noise."
            )
        nothing, counts = (y == 0) | (problem.sides[own] > 0), channel in system.counted
        strict = counts or (kind is not None and not kind.allows(np.zeros(1))[0])
        if strict and (early := empty[own] & ~nothing).any():
            raise DataError(
                f"The equations give no {channel} before a dose, yet {place_of(data, rows[early][0])} has "
                f"some, which {kind.name if kind else 'counting'} noise cannot explain. Use combined noise, "
                "or add a baseline."
            )
        # Zeros that are bound to be zero would drive the constant part of the noise to nothing.
        idle[own] |= empty[own] & nothing & (kind is not NOISES["normal"])
        if kind is not None:
            idle[own] |= ~possible(kind, problem, own)
        if (idle[own] | (problem.sides[own] != 0)).all():
            but = ", only limits" * bool(problem.sides[own].any())
            raise DataError(f"The channel {channel!r} has no values that can be fitted{but}.")
    return problem.without(idle)


def informative(problem: Problem, data: Population, theta: Theta) -> Problem:
    """With only the measurements that can say something about a subject's parameters."""
    allowed = [possible(kind, problem, own) for kind, own in zip(theta.noises, problem.channels, strict=True)]
    return problem.without(~np.concatenate(allowed) | np.any(bound_to_zero(problem, data), axis=0))


def bound_to_zero(problem: Problem, data: Population) -> np.ndarray:
    """(2, measurements): those that no parameters move from zero, before any dose or for lack of a state."""
    system, doses = problem.system, data.dosing
    given = np.bincount(doses.row + ~doses.early, minlength=len(data.values) + 1).cumsum()[:-1]
    earlier = np.searchsorted(doses.row, data.offsets[:-1])[data.series_index]
    suspects = np.zeros((2, len(problem.y)), bool)
    suspects[0] = (given <= earlier)[problem.rows] & bool(system.routes)
    for state in system.optional:
        own = problem.channels[system.channels.index(state)]
        suspects[1, own] = lacking(data, state)[data.series_index[problem.rows[own]]]
    if not suspects.any():
        return suspects
    # Away from the guesses, some of which may be zero themselves.
    return suspects & (problem.expected(np.tile(system.guesses + 0.1, (len(problem), 1, 1)))[:, 0] == 0)


def offsets_of(system: System, data: Population, centre: np.ndarray) -> np.ndarray:
    """(series, parameters): how far each measured start lies from its typical value."""
    offsets, data = np.zeros((len(data), len(centre))), levels(data, system.counted)
    for k, parameter in enumerate(system.parameters[: system.varying]):
        if parameter.name.endswith("(0)"):
            offsets[:, k] = parameter.coordinate(first_values(data, parameter.name[:-3])) - centre[k]
    return np.where(np.isfinite(offsets), offsets, 0)


def own_starts(problem: Problem, data: Population, theta: Theta) -> np.ndarray:
    """(units, varying): typical values, but for the starts that were measured."""
    if not theta.system.per_series:
        return np.tile(theta.mean, (len(problem), 1))
    return theta.mean + offsets_of(theta.system, data, theta.centre)[:, : len(theta.mean)]
