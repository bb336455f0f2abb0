"""Which measurements count, and what they say at once about where each series starts."""

from collections.abc import Mapping, Sequence

import numpy as np

from popfield.base.errors import DataError
from popfield.engine.noise import NOISES, Noise
from popfield.members.equations.problem import Problem, place_of
from popfield.members.equations.syntax import nearest
from popfield.members.equations.system import System, first_values, lacking
from popfield.members.equations.theta import Theta
from popfield.population import Population

type Choice = str | Mapping[str, str]


def named_noises(channels: tuple[str, ...], noise: Choice) -> list[Noise | None]:
    """The noise of each channel, or None where it is to be chosen."""
    if isinstance(noise, str):
        return [NOISES.get(noise)] * len(channels)
    for name in noise.keys() - set(channels):
        raise DataError(f"noise= names {name!r}, which is not a channel.{nearest(name, channels)}")
    return [NOISES.get(noise.get(channel, "auto")) for channel in channels]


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
        if kind is not None and not kind.allows(np.zeros(1))[0] and (early := empty[own] & (y != 0)).any():
            raise DataError(
                f"The equations give no {channel} before a dose, yet {place_of(data, rows[early][0])} has "
                f"some, which {kind.name} noise cannot explain. Use combined noise, or add a baseline."
            )
        # Zeros that are bound to be zero would drive the constant part of the noise to nothing.
        idle[own] |= empty[own] & (y == 0) & (kind is not NOISES["normal"])
        if kind is not None:
            idle[own] |= ~kind.allows(y)
        if idle[own].all():
            raise DataError(f"The channel {channel!r} has no values that can be fitted.")
    return problem.without(idle)


def informative(problem: Problem, data: Population, theta: Theta) -> Problem:
    """With only the measurements that can say something about a subject's parameters."""
    allowed = problem.by_channel(theta, problem.y, lambda noise, y, *_: noise.allows(y))
    return problem.without(~allowed | np.any(bound_to_zero(problem, data), axis=0))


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
    offsets = np.zeros((len(data), len(centre)))
    for k, parameter in enumerate(system.parameters[: system.varying]):
        if parameter.name.endswith("(0)"):
            offsets[:, k] = parameter.coordinate(first_values(data, parameter.name[:-3])) - centre[k]
    return np.where(np.isfinite(offsets), offsets, 0)


def own_starts(problem: Problem, data: Population, theta: Theta) -> np.ndarray:
    """(units, varying): typical values, but for the starts that were measured."""
    if not theta.system.per_series:
        return np.tile(theta.mean, (len(problem), 1))
    return theta.mean + offsets_of(theta.system, data, theta.centre)[:, : len(theta.mean)]
