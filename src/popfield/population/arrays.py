"""Check arrays from a user, and lay them out as the fields of a Population."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.population import censoring, clock, exposures, names, ragged
from popfield.population.doses import Dosing


def _floats(items: Any, what: str) -> np.ndarray:
    try:
        if np.iscomplexobj(items):
            raise TypeError("they are complex")
        if np.ma.isMaskedArray(items):
            return np.ma.filled(items.astype(np.float64), np.nan)
        return np.array(items, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise DataError(f"{what} must be real numbers, with NaN where missing: {error}.") from error


def _is_list(items: Any) -> bool:
    """Whether these are one array per series, rather than one block."""
    listed = isinstance(items, list | tuple) or (isinstance(items, np.ndarray) and items.dtype == object)
    return listed and len(items) > 0 and np.ndim(items[0]) > 0


def flattened(items: Any, what: str) -> tuple[np.ndarray, np.ndarray]:
    """A new (rows, columns) array, and the length of each series."""
    shapes = f"{what} must be (series, points), (series, points, columns) or a list of one array per series"
    if not _is_list(items):
        block = _floats(items, what)
        if block.ndim not in (2, 3):
            raise DataError(f"{shapes}, but have shape {block.shape}. For one series, pass [{what}].")
        count, points, *rest = block.shape
        return block.reshape(count * points, *(rest or [1])), np.full(count, points)
    parts = [_floats(part, what) for part in items]
    parts = [part[:, None] if part.ndim == 1 else part for part in parts]
    for i, part in enumerate(parts):
        if part.ndim != 2 or part.shape[1] != parts[0].shape[1]:
            raise DataError(f"{shapes}, with the same columns in each. Series {i} has shape {part.shape}.")
    return np.concatenate(parts), np.array([len(part) for part in parts])


def flat_times(times: Any) -> tuple[pd.Index, np.ndarray | None]:
    """Times end to end, and how many each series has, or None if all series share them."""
    if _is_list(times):
        return clock.as_index(np.concatenate(times)), np.array([len(row) for row in times])
    if np.ndim(times) > 2:
        raise DataError(f"times must be (points,) or one row per series, but have shape {np.shape(times)}.")
    if np.ndim(times) == 2:
        count, points = np.shape(times)
        return clock.as_index(np.ravel(times)), np.full(count, points)
    return clock.as_index(times if np.ndim(times) else [times]), None


def _row_times(times: Any, lengths: np.ndarray) -> pd.Index:
    """A time for each row. Shorter series take the first of the times given for them."""
    if times is None:
        index, counts = pd.Index(np.arange(lengths.max(), dtype=np.float64)), None
    else:
        index, counts = flat_times(times)
    if counts is None and len(index) == lengths.max():
        return index[ragged.ranges(np.zeros_like(lengths), lengths)]
    if counts is None:
        raise DataError(
            f"There are {len(index)} times for series of {lengths.max()} points. Give one per point."
        )
    if len(counts) != len(lengths):
        raise DataError(f"times has {len(counts)} rows for {len(lengths)} series. Give one row per series.")
    if np.array_equal(counts, lengths):
        return index
    wrong = (counts != lengths) & (counts != lengths.max())
    if wrong.any():
        i = wrong.argmax()
        raise DataError(f"Series {i} has {counts[i]} times for {lengths[i]} points. Give one per point.")
    return index[ragged.ranges(ragged.offsets_of(counts)[:-1], lengths)]


def _numbered(stem: str, count: int) -> tuple[str, ...]:
    return (stem,) if count == 1 else tuple(f"{stem}{i + 1}" for i in range(count))


def _drivers(items: Any, lengths: np.ndarray, stem: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """Inputs or doses as (rows, k), with their names."""
    blocks, columns = [np.empty((lengths.sum(), 0))], list[str]()
    for name, part in (
        items if isinstance(items, Mapping) else {} if items is None else {stem: items}
    ).items():
        block, counts = flattened(part, f"{stem}s")
        if not np.array_equal(counts, lengths):
            raise DataError(f"{stem}s must have the same series and points as values: (series, points, k).")
        blocks.append(block)
        columns += _numbered(str(name), block.shape[1])
    return np.hstack(blocks), tuple(columns)


def channel_names(channels: Any, count: int) -> tuple[str, ...]:
    if channels is None:
        return _numbered("x", count)
    given = (channels,) if isinstance(channels, str) else tuple(map(str, channels))
    if len(given) != count:
        raise DataError(f"There are {len(given)} names for {count} channels. Channels are the last axis.")
    names.check_distinct(given, "channel", "Give each channel its own name.")
    return given


def _like_values(items: Any, what: str, lengths: np.ndarray, width: int) -> np.ndarray:
    """(rows, 1 or `width`), from something given for each point, for each series, or once for all."""
    if not _is_list(items) and np.ndim(items) < 2:
        numbers = _floats(items, what)
        if numbers.shape in ((), lengths.shape):
            return np.repeat(np.broadcast_to(numbers, lengths.shape), lengths)[:, None]
        if numbers.shape == (lengths.sum(),):
            return numbers[:, None]
    else:
        block, counts = flattened(items, what)
        if np.array_equal(counts, lengths) and block.shape[1] in (1, width):
            return block
    raise DataError(f"{what} must have the same series and points as values, or one number for each series.")


def measurements(
    values: Any, censored: Any, limit: Any, exposure: Any
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The values and what qualifies them, each as (rows, columns); and the length of each series."""
    flat, lengths = flattened(values, "values")
    if not flat.size:
        raise DataError("values is empty. Give at least one series, point and channel.")
    blocks, width = {"values": flat}, flat.shape[1]
    if censored is not None:
        flags = _like_values(censored, "censored", lengths, width)
        blocks["censoring"] = censoring.checked(flags, flat.shape)
        if limit is not None:
            limits = _like_values(limit, "limit", lengths, width)
            np.copyto(flat, limits, where=(flags != 0) & ~np.isnan(flags) & ~np.isnan(limits))
    elif limit is not None:
        raise DataError("`limit` needs `censored`, which says which values lie beyond it. Give both.")
    if exposure is not None:
        blocks["exposure"] = _like_values(exposure, "exposure", lengths, 1)
    return blocks, lengths


def row_fields(
    blocks: dict[str, np.ndarray],
    lengths: np.ndarray,
    times: Any,
    channels: Any,
    inputs: Any,
    doses: Any,
    origin: Any,
    time_unit: str | None,
) -> dict[str, Any]:
    """The fields of a Population that describe its rows, given its `measurements`."""
    flat = blocks["values"]
    blocks["inputs"], input_names = _drivers(inputs, lengths, "input")
    blocks["doses"], dose_names = _drivers(doses, lengths, "dose")
    blocks["doses"][np.isnan(blocks["doses"])] = 0
    index = _row_times(times, lengths)
    series = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)

    def place(row: Any) -> str:
        return f"series {series[row]}, point {row - np.searchsorted(series, series[row])}"

    for what, block in [*blocks.items(), ("times", clock.sort_key(index)[:, None])]:
        if np.isinf(block).any():
            row = np.isinf(block).any(axis=1).argmax()
            raise DataError(f"{what} holds an infinity at {place(row)}. Use NaN where a value is missing.")
    if index.hasnans:
        keep = index.notna()
        lost = ~keep & (~np.isnan(flat).all(axis=1) & (flat != 0).any(axis=1) | blocks["doses"].any(axis=1))
        if lost.any():
            raise DataError(
                f"There is a value but no time at {place(lost.argmax())}. "
                "A NaN time marks padding: give the time, or make the value NaN too."
            )
        index, series, blocks = index[keep], series[keep], {k: block[keep] for k, block in blocks.items()}
        lengths = np.bincount(series, minlength=len(lengths))
    if not lengths.all():
        raise DataError(f"Series {lengths.argmin()} has no points. Leave it out.")
    if (order := ragged.order_of(series, clock.sort_key(index))) is not None:
        index, blocks = index[order], {k: block[order] for k, block in blocks.items()}
    if (twice := ragged.repeats(series, clock.sort_key(index))).any():
        row = twice.argmax()
        raise DataError(
            f"Series {series[row]} has the time {index[row]} twice. Average repeats, and pad with NaN times."
        )
    offsets = ragged.offsets_of(lengths)
    row_times, origins, unit = clock.counted(index, offsets, origin, time_unit)
    flags, exposure = blocks.get("censoring", censoring.NONE), blocks.get("exposure")
    if censoring.present(flags) and (bare := (flags != 0) & np.isnan(blocks["values"])).any():
        row = bare.any(axis=1).argmax()
        raise DataError(f"A value is censored but NaN at {place(row)}. Give its limit there, or as `limit`.")
    if exposure is not None:
        exposure = exposures.completed(exposure[:, 0], blocks["values"], offsets, "exposure", place)
    return {
        "values": blocks["values"],
        "censoring": flags,
        "exposure": exposure,
        "inputs": blocks["inputs"],
        "dosing": Dosing.boluses(blocks["doses"]),
        "row_times": np.array(row_times) if times is not None else row_times,
        "offsets": offsets,
        "origins": origins,
        "time_unit": unit,
        "channels": channel_names(channels, flat.shape[1]),
        "input_names": input_names,
        "dose_names": dose_names,
    }


def series_fields(count: int, ids: Any, subjects: Any, covariates: Any, labels: Any) -> dict[str, Any]:
    """The fields of a Population that describe its series."""

    def text(items: Any, what: str) -> np.ndarray:
        if np.shape(items) != (count,) or pd.isna(items).any():
            raise DataError(f"{what} must name each of the {count} series, with none missing.")
        return names.as_text(items)

    if ids is None:
        ids = np.arange(count).astype(f"U{len(str(count))}")
    else:
        ids = text(pd.Index(ids), "ids")
        names.check_distinct(ids, "id", "Give each series its own id; series of one person share `subjects`.")
    return {
        "ids": ids,
        "subjects": ids if subjects is None else text(pd.Index(subjects), "subjects"),
        "covariates": names.per_series(covariates, count, "covariates"),
        "labels": names.per_series(labels, count, "labels"),
    }
