"""The rows, doses and restarts of some series as one ordered list of events for each draw."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from popfield.members.equations.design import Design
from popfield.members.equations.system import System

_MOST_OVERLAP = 64  # Earlier doses of a steady state that may still be waiting or running.


@dataclass(frozen=True)
class Timeline:
    """Arrays of (events, ..., series, draws), where the last axis has length 1 if the draws do not differ.

    At an event the states become `keep` times themselves plus `jump`. `inflow` and `drivers` hold over the
    interval that ends there. `places` is (rows, series, draws): the event at which each row is measured.
    """

    times: np.ndarray
    keep: np.ndarray
    jump: np.ndarray
    inflow: np.ndarray
    drivers: dict[str, np.ndarray]
    places: np.ndarray


def padded(span: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(most, series): each series' entries with the last repeated, and which of them are real."""
    first, count = span
    slots = np.arange(count.max(initial=0))[:, None]
    return first + np.minimum(slots, count - 1), slots < count


def timeline(system: System, design: Design, values: Mapping[str, np.ndarray], fresh: np.ndarray) -> Timeline:
    """`values` are (series, draws). `fresh` is (restarts, states, series, draws): where each one leads."""
    rows, _ = padded(design.spans[0])
    row_times = design.times[rows][..., None]
    end, states = row_times[-1], np.arange(len(system.states))[:, None, None]
    none = np.zeros((1, len(states), 1, 1))
    # Each kind of event: time, rank, keep, jump and change of inflow.
    kinds: list[tuple] = [(row_times, rows[..., None], 1.0, none, none)]
    index, real = padded(design.spans[2])
    if len(index):
        restarts, real = design.restarts[index][..., None], real[..., None]
        at, keep = np.where(real, design.times[restarts["row"]], end), restarts["adds"] | ~real
        kinds.append((at, restarts["rank"], keep, np.where(real[:, None], fresh, 0), none))
    if system.switches.results:
        known = {**values, **design.known_at(rows[0])}
        first, last = (system.switches(known | {"t": t}) for t in (row_times[0], end))
        shares = np.array(np.broadcast_arrays(*(a / (a - b) for a, b in zip(first, last, strict=True))))
        parts = np.nan_to_num(shares).clip(0, 1)
        crossings = row_times[0] + parts * (end - row_times[0])
        at = np.minimum(crossings, end)
        kinds.append((at, np.inf, 1.0, none, none))
    if design.spans[1, 1].any():
        route, begin, stop, rank, bolus, rate = _deliveries(system, design, values, end)
        into = np.array([system.states.index(each.state) for each in system.routes])[route][:, None] == states
        flow = into * rate[:, None] if rate.any() else none
        kinds.append((begin, rank, 1.0, into * bolus[:, None], flow))
        if rate.any():
            kinds.append((stop, np.inf, 1.0, none, -flow))

    def joined(part: int) -> np.ndarray:
        arrays = [np.asarray(kind[part], float) for kind in kinds]
        draws = max(array.shape[-1] if array.ndim else 1 for array in arrays)
        tail = (*states.shape[: part > 2], len(design), draws)
        return np.concatenate(
            [np.broadcast_to(a, (len(kind[0]), *tail)) for a, kind in zip(arrays, kinds, strict=True)]
        )

    times, ranks = np.broadcast_arrays(joined(0), joined(1))
    order = np.argsort(ranks, axis=0, kind="stable")
    order = picked(order, np.argsort(picked(times, order), axis=0, kind="stable"))
    places = np.empty_like(order)
    np.put_along_axis(places, order, np.arange(len(order))[:, None, None], axis=0)

    change = picked(joined(4), order)
    inflow = np.cumsum(change, axis=0) - change
    inflow[np.abs(inflow) < 1e-12 * np.abs(change).max(axis=0)] = 0
    drivers = {}
    if wanted := [name for name in system.rates.names if name in design.drivers]:
        passed = np.maximum.accumulate(np.where(order < len(rows), order, 0), axis=0)
        source = picked(rows[..., None], np.concatenate([passed[:1] * 0, passed[:-1]]))
        drivers = {name: design.drivers[name][source] for name in wanted}
    return Timeline(
        picked(times, order),
        picked(joined(2), order),
        picked(joined(3), order),
        inflow,
        drivers,
        places[: len(rows)],
    )


def picked(array: np.ndarray, order: np.ndarray) -> np.ndarray:
    """`array` (events, [states,] series, draws) at the events `order` (any, series, draws or 1)."""
    if order.shape[-1] > 1:
        return np.take_along_axis(array, order if array.ndim == 3 else order[:, None], axis=0)
    found = array[order[..., 0], ..., np.arange(order.shape[1]), :]
    return found if array.ndim == 3 else found.swapaxes(1, 2)


def _deliveries(
    system: System, design: Design, values: Mapping[str, np.ndarray], end: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Of each dose, as (doses, series, draws): its route, start, stop and rank, its bolus, and its rate."""
    index, real = padded(design.spans[1])
    doses, real = design.doses[index][..., None], real[..., None]
    options = system.delivery({**values, **design.known_at(design.doses["row"][index])})
    chosen = [doses["route"] == k for k in range(len(system.routes))]
    lag, fraction, duration = (np.select(chosen, options[k::3], 0.0) for k in range(3))
    amount = np.where(real, doses["amount"] * fraction, 0)
    lag, length = np.maximum(lag, 0), np.zeros(doses.shape)
    if doses["rate"].any():
        stated = np.abs(amount) / np.where(doses["rate"] > 0, doses["rate"], np.inf)
        length = np.where(doses["rate"] < 0, np.maximum(duration, 0), stated)
    amount = (
        amount if np.isfinite(lag + length).all() else np.where(np.isfinite(lag + length), amount, np.nan)
    )
    lag, length = np.nan_to_num(lag, posinf=0), np.nan_to_num(length, posinf=0)

    if doses["interval"].any():
        # The earlier doses of a steady state count too, for as much of them as is still to come.
        periods = np.where(doses["interval"] > 0, (lag + length) / doses["interval"], 0)
        amount = np.where(periods > _MOST_OVERLAP, np.nan, amount)
        counts = 1 + np.ceil(periods.clip(0, _MOST_OVERLAP).max(axis=(1, 2))).astype(int)
        slots = np.repeat(np.arange(len(doses)), counts)
        back = np.concatenate([np.arange(count) for count in counts])[:, None, None]
        doses, real, length = doses[slots], real[slots], length[slots]
        amount = np.where((back == 0) | (doses["interval"] > 0), amount[slots], 0)
        lag = lag[slots] - back * doses["interval"]

    given = design.times[doses["row"]]
    limit = np.minimum(doses["until"], end)
    arrives = (length == 0) & ((lag == 0) | ((lag > 0) & (given + lag < limit)))
    begin, stop = (np.minimum(np.maximum(given + wait, given), limit) for wait in (lag, lag + length))
    # What arrives late comes after a measurement at that very time.
    rank = np.where(lag > 0, np.inf, doses["rank"])
    rate = np.where(length > 0, amount / length, 0)
    bolus = np.where(arrives | np.isnan(amount), amount, 0)
    return doses["route"], np.where(real, begin, end), np.where(real, stop, end), rank, bolus, rate
