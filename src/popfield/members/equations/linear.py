"""The exact solution of linear equations, by matrix exponentials in NumPy. Nothing is compiled."""

from collections.abc import Mapping

import numpy as np

from popfield.members.equations.system import System
from popfield.members.equations.timeline import Timeline

MOST_STATES = 6  # The cost grows with the cube of this.
_SLAB = 4096
_ORDER, _NORM = 6, 1 / 16  # Taylor's series of this order is good to 1e-11 up to this norm.


def advance(
    system: System, start: np.ndarray, values: Mapping[str, np.ndarray], line: Timeline
) -> np.ndarray:
    """(events, states, series, draws): the states after each event, from `start` (states, series, draws)."""
    size, lanes = len(start), start.shape[1:]
    lengths = np.diff(line.times, axis=0, prepend=line.times[:1])
    moving = np.flatnonzero(lengths.any(axis=(1, 2)))
    known = {**values, **{name: column[moving] for name, column in line.drivers.items()}}

    def rates(*state: float) -> list[np.ndarray]:
        return system.rates(known | dict(zip(system.states, state, strict=True)))

    constant = rates(*np.zeros(size))
    inflow = [own + line.inflow[moving, i] for i, own in enumerate(constant)]
    forced = any(each.any() for each in inflow)
    # Each interval's matrix [A b] times its length, where x' = A x + b.
    matrix = np.empty((size, size + forced, len(moving), *lanes))
    for j, unit in enumerate(np.eye(size)):
        for i, rate in enumerate(rates(*unit)):
            np.multiply(rate - constant[i], lengths[moving], out=matrix[i, j])
    for i in range(size * forced):
        np.multiply(inflow[i], lengths[moving], out=matrix[i, size])
    flat = matrix.reshape(size, size + forced, -1)
    for first in range(0, flat.shape[2], _SLAB):
        flat[..., first : first + _SLAB] = exponential(flat[..., first : first + _SLAB])

    states, state = np.empty((len(lengths), *start.shape)), start
    steps = dict(zip(moving.tolist(), np.moveaxis(matrix, 2, 0), strict=True))
    empties, jumps = ~line.keep.all(axis=(1, 2)), line.jump.any(axis=(1, 2, 3))
    for event in range(len(lengths)):
        if (step := steps.get(event)) is not None:
            state = np.einsum("ij...,j...->i...", step[:, :size], state)
            if forced:
                state += step[:, size]
        if empties[event]:
            state = line.keep[event] * state
        if jumps[event]:
            state = state + line.jump[event]
        states[event] = state
    return states


def exponential(matrix: np.ndarray) -> np.ndarray:
    """exp(A) of (size, size, count). For [A b] it gives [exp(A) φ(A) b], where φ(A) = (exp(A) - 1) / A."""
    size = len(matrix)
    if size == 1:
        rate = matrix[:, :1]
        return np.concatenate(
            [np.exp(rate), matrix[:, 1:] * _phi(rate) if matrix.shape[1] > 1 else rate[:, :0]], 1
        )
    if matrix.shape[:2] == (2, 2) and not (matrix[0, 1] * matrix[1, 0] < 0).any():
        return _two_by_two(matrix)
    # Scaling and squaring of exp(A) - 1, which keeps slow rates exact beside fast ones.
    norms = np.abs(matrix[:, :size]).sum(axis=0).max(axis=0)
    largest = norms.max(where=norms < 1e15, initial=_NORM)
    halvings = int(np.ceil(np.log2(largest / _NORM)))
    small = matrix * np.where(norms < 1e15, 0.5**halvings, np.nan)
    result = small / _ORDER
    for power in range(_ORDER - 1, 0, -1):
        result = np.einsum("ijn,jkn->ikn", small[:, :size], result)
        result += small
        result *= 1 / power
    for _ in range(halvings):
        square = np.einsum("ijn,jkn->ikn", result[:, :size], result)
        result *= 2
        result += square
    result[range(size), range(size)] += 1
    return result


def _phi(rate: np.ndarray) -> np.ndarray:
    return np.where(rate == 0, 1, np.expm1(rate) / rate)


def _two_by_two(matrix: np.ndarray) -> np.ndarray:
    """Putzer's formula, for real eigenvalues: exp(A) = exp(low) + (A - low) (exp(high) - exp(low)) / gap."""
    (a, b), (c, d) = matrix
    half, coupling = np.abs(a - d) / 2, b * c
    # How far the eigenvalues lie outside the diagonal, written so that nothing cancels.
    beyond = coupling / (np.sqrt(half * half + coupling) + half + 1e-300)
    first, second = np.maximum(a, d), np.minimum(a, d)
    slope = np.exp(first + beyond) * _phi(-2 * (half + beyond))
    low = np.exp(second - beyond)
    diagonal = [low + slope * (entry - second + beyond) for entry in (a, d)]
    return np.array([[diagonal[0], slope * b], [slope * c, diagonal[1]]])
