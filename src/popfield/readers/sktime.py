"""The .ts files of sktime and aeon: a line per series, channels between colons, and a label last."""

import re

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.base.reading import Reading
from popfield.population import Population, clock
from popfield.readers import decoding, shaping
from popfield.readers.sources import Source

OPTIONS = {"values", "step", "time_unit", "origin", "encoding"}
_COLON = re.compile(r":(?![^(]*\))")
_PAIR = re.compile(r"\(([^()]*),([^(),]*)\)")


def _numbers(cells: list[str]) -> np.ndarray:
    return np.array([cell.replace("?", "nan") for cell in cells], np.float64)


def _stamped(channels: list[str]) -> tuple[np.ndarray, pd.Index]:
    """Values and times from channels of (time, value) pairs."""
    columns = []
    for pairs in map(_PAIR.findall, channels):
        stamps = pd.Index([stamp.strip() for stamp, _ in pairs], dtype="str")
        numbers = pd.to_numeric(stamps, errors="coerce")
        times = clock.as_index(stamps) if numbers.hasnans else stamps.astype(float)
        columns.append(pd.Series(_numbers([value for _, value in pairs]), times))
    table = pd.concat(columns, axis=1, sort=True)
    return table.to_numpy(), table.index


def _plain(channels: list[str], step: float) -> tuple[np.ndarray, pd.Index]:
    columns = [_numbers(channel.split(",")) if channel.strip() else np.empty(0) for channel in channels]
    values = np.full((max(map(len, columns)), len(columns)), np.nan)
    for k, column in enumerate(columns):
        values[: len(column), k] = column
    return values, pd.Index(np.arange(len(values)) * step)


def read(source: Source, options: Reading) -> Population:
    tags: dict[str, bool] = {}
    series, labels = [], []
    for number, line in enumerate("".join(decoding.pieces(source.path, options.encoding)).split("\n"), 1):
        line = line.strip()
        if not line or line[0] in "#%":
            continue
        if line[0] == "@":
            tag, *words = line.lower().split()
            tags[tag] = words[:1] == ["true"]
            continue
        if "@data" not in tags:
            raise DataError(f"Line {number} comes before @data, so this is not a .ts file. Check its format.")
        channels = _COLON.split(line) if tags.get("@timestamps") else line.split(":")
        if tags.get("@classlabel") or tags.get("@targetlabel"):
            labels.append(channels.pop().strip())
        try:
            series.append(
                _stamped(channels) if tags.get("@timestamps") else _plain(channels, options.step or 1.0)
            )
        except (ValueError, pd.errors.InvalidIndexError) as error:
            raise DataError(f"Line {number} is not a series ({error}). Correct or remove it.") from error
    if not series:
        raise DataError("It holds no series after @data. Check that the file is whole.")
    target = (
        {"target": pd.to_numeric(labels, errors="coerce")} if tags.get("@targetlabel") else {"class": labels}
    )
    data = Population.from_arrays(
        [values for values, _ in series],
        [times for _, times in series],
        ids=source.ids(len(series)),
        labels=target if labels else None,
        origin=options.origin,
        time_unit=options.time_unit,
    )
    return shaping.with_channels(data, options.values)
