"""The states and channels of series at their rows, for many draws of their parameters at once."""

import threading
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from popfield.base.errors import FitError
from popfield.members.equations import linear
from popfield.members.equations.design import Design
from popfield.members.equations.expressions import Program
from popfield.members.equations.system import System
from popfield.members.equations.timeline import padded, picked, timeline
from popfield.population import ragged
lazy from popfield.members.equations import rosenbrock

type Values = Mapping[str, np.ndarray]  # Each parameter as (series, draws).
STOP: ContextVar[threading.Event | None] = ContextVar("stop", default=None)  # Ends the solves of a thread.
_BATCH = 150_000  # Events times lanes times states, so that a batch stays in the cache.


@dataclass(frozen=True)
class Accuracy:
    """The relative error allowed in a step, and the most steps between two events."""

    tolerance: float
    most_steps: int


ROUGH, FITTING = Accuracy(1e-3, 150), Accuracy(1e-5, 2_000)
PREDICTING, FINE = Accuracy(1e-5, 100_000), Accuracy(1e-8, 1_000_000)


def solve(
    system: System,
    design: Design,
    coordinates: np.ndarray,
    accuracy: Accuracy,
    wanted: Program | None = None,
    shifts: np.ndarray | None = None,
) -> np.ndarray:
    """(channels, rows, draws) from (series, draws, parameters); or `wanted` in place of the channels.

    `shifts` (series, states) is added to the initial states. From where a solve blows up, its values are NaN.
    """
    wanted = wanted or system.measured
    offsets, draws = ragged.offsets_of(design.lengths), coordinates.shape[1]
    result = np.empty((len(wanted.results), offsets[-1], draws))
    with np.errstate(all="ignore"):
        for series in _batches(design, draws * max(len(system.states), 1)):
            if (stop := STOP.get()) is not None and stop.is_set():
                raise FitError("The fit was stopped.")
            part, values = design.take(series), system.values(coordinates[series])
            rows, real = padded(part.spans[0])
            known = values | part.known_at(rows)
            if system.states:
                start = _initial(system, values | part.known_at(rows[0]), (len(series), draws))
                if shifts is not None:
                    start = start + shifts[series].T[..., None]
                states = _states(system, part, values, start, accuracy)
                known |= dict(zip(system.states, states.swapaxes(0, 1), strict=True))
            places = (offsets[series] + np.arange(len(rows))[:, None])[real]
            for k, value in enumerate(wanted(known)):
                result[k, places] = np.broadcast_to(value, (*rows.shape, draws))[real]
    return result


def _batches(design: Design, width: int) -> Iterator[np.ndarray]:
    """Groups of series with about as many events."""
    events = design.spans[:, 1].sum(axis=0)
    order = np.argsort(-events, kind="stable")
    while len(order):
        count = max(_BATCH // (events[order[0]] * width), -(-128 // width))
        yield order[:count]
        order = order[count:]


def _initial(system: System, known: Values, shape: tuple[int, ...]) -> np.ndarray:
    return np.array([np.broadcast_to(value, shape) for value in system.initial(known)])


def _states(
    system: System, design: Design, values: Values, start: np.ndarray, accuracy: Accuracy
) -> np.ndarray:
    """(rows, states, series, draws), with the last row repeated in shorter series."""
    if system.solution:
        times = design.times[padded(design.spans[0])[0]][..., None]
        others = (values[name] for name in system.names if not name.endswith("(0)"))
        return np.stack(system.solution(times - times[0], *start, *others), axis=1)
    line = timeline(system, design, values, _restarted(system, design, values, start, accuracy))
    if system.linear and len(start) <= linear.MOST_STATES:
        return picked(linear.advance(system, start, values, line), line.places)
    return picked(
        rosenbrock.advance(system, start, values, line, accuracy.tolerance, accuracy.most_steps), line.places
    )


def _restarted(
    system: System, design: Design, values: Values, start: np.ndarray, accuracy: Accuracy
) -> np.ndarray:
    """(restarts, states, series, draws): the initial state after a reset, or a steady state."""
    index, real = padded(design.spans[2])
    fresh = np.repeat(start[None], len(index), axis=0)
    slot, series = np.nonzero(real & (design.restarts["interval"][index] > 0))
    if len(slot) and design.cycles is not None:
        own = index[slot, series]
        theirs = {name: value[series] for name, value in values.items()}
        steady = _steady(system, design.cycles.take(own), theirs, start[:, series], accuracy)
        steady -= start[:, series] * design.restarts["adds"][own, None]
        fresh[slot, :, series] = steady.swapaxes(0, 1)
    return fresh


def _steady(
    system: System, cycles: Design, values: Values, start: np.ndarray, accuracy: Accuracy
) -> np.ndarray:
    """The states (states, cycles, draws) that one cycle brings back, by Newton's method; NaN if none.

    A state that no rate depends on, such as an area under the curve, has no steady value and keeps its start.
    """
    moving = [k for k, name in enumerate(system.states) if name in system.rates.names]
    size, draws = len(moving), start.shape[2]
    copies = {name: np.tile(value, size + 1) for name, value in values.items()}
    state = start.copy()
    if not system.linear:
        for _ in range(2):
            state[moving] = _states(system, cycles, values, state, accuracy)[1, moving]
    for _ in range(25 if size else 0):
        sizes = np.abs(state[moving])
        scale = sizes + 1e-3 * sizes.max(axis=0)
        nudge = np.ones_like(scale) if system.linear else 1e-5 * scale + 1e-100
        trial = np.repeat(state[:, :, None], size + 1, axis=2)
        trial[moving, :, range(1, size + 1)] += nudge
        ends = _states(system, cycles, copies, trial.reshape(*state.shape[:2], -1), accuracy)[1, moving]
        ends = ends.reshape(size, -1, size + 1, draws)
        slopes = (ends[:, :, 1:] - ends[:, :, :1]).transpose(1, 3, 0, 2) / nudge.transpose(1, 2, 0)[
            :, :, None
        ]
        gap = (ends[:, :, 0] - state[moving]).transpose(1, 2, 0)[..., None]
        matrix = np.where(np.isfinite(slopes), (1 + 1e-13) * np.eye(size) - slopes, np.eye(size))
        matrix[np.linalg.det(matrix) == 0] = np.nan
        step = np.linalg.solve(matrix, gap)[..., 0].transpose(2, 0, 1)
        if system.linear:
            state[moving] += step
            return state
        # No step crosses zero, or goes up more than tenfold, where the rates may be quite different.
        state[moving] += np.where(
            step * state[moving] < 0, step.clip(-0.9 * scale, 0.9 * scale), step.clip(-9 * scale, 9 * scale)
        )
        unsettled = (np.abs(step) > accuracy.tolerance * scale).any(axis=0)
        if not unsettled.any():
            break
    return np.where(unsettled, np.nan, state) if size else state
