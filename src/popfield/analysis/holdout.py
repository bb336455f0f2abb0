"""Which values are kept from training, and which of those are hidden and asked for."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from popfield.analysis import grid as grids
from popfield.base.errors import DataError
from popfield.population import Population, ragged
from popfield.population.cutting import gather
from popfield.population.scaling import Scaling, tamed, without

_LONG, _PIECE = 1000, 200  # a series of more rows than the first is scored in pieces of the second
_SERIES, _VALUES = 2000, 500_000  # enough to score on
NO_SUBJECT_LEFT = (
    "No subject is left to test on, since each has a category or channel that no other has. "
    "Leave such columns out of `covariates` and `values`."
)


@dataclass(frozen=True)
class Holdout:
    """An outer split.

    Attributes:
        train: All that the model may be fitted on.
        examples: `train` cut as `test` is, for the baselines to learn from.
        test: The series to score on.
        fresh: The rows of `test` that are not in `train`. No others are ever scored.
        cut: Whether `examples` and `test` are pieces of longer series.
        description: The test series, in words.
        context: How much of a test series a forecast sees; None for half of it.
    """

    train: Population
    examples: Population
    test: Population
    fresh: np.ndarray
    cut: bool
    description: str
    context: float | None


def hold_out(
    data: Population, share: float, seed: int, context: float | None = None, horizon: float | None = None
) -> Holdout:
    """Hold out `share` of the subjects; of a single subject, the last series, or the end of each."""
    if not 0 < share < 1:
        raise DataError(f"The share to test on must lie between 0 and 1, but is {share}. Try 0.25.")
    if len(set(data.subjects.tolist())) > 1:
        return by_subject(*split(data, share, seed), context, horizon)
    if len(data) >= 4:
        return _by_series(data, share, context, horizon)
    return _by_time(data, share)


def _by_time(data: Population, share: float) -> Holdout:
    early = np.floor(data.lengths * (1 - share))
    ends = np.maximum(early, 1)
    late = grids.positions(data) >= ends[data.series_index]
    if late.sum() < 2 or (~late).sum() < 4:
        raise DataError(
            f"One subject with {len(late)} points is too little to fit on and to test on. "
            "If the file holds several series, name their column with `id`."
        )
    train = data.take_rows(~late)
    # Each test piece begins with as many rows to see, taken from before, as it has rows to score.
    held = np.bincount(data.series_index, late, len(data)).astype(int)
    half = max(1, int(min(held.max(), _PIECE // 2, train.lengths.max() // 3)))
    counts = -(-held // half)
    series = np.repeat(np.arange(len(data)), counts)
    starts = (data.offsets[1:] - held)[series] + half * ragged.ranges(counts * 0, counts)
    lowest, highest = data.offsets[series], data.offsets[series + 1]
    begin, end = (starts - half).clip(lowest), (starts + half).clip(max=highest)
    most = max(2, min(_SERIES, _VALUES // (2 * half * len(data.channels))))
    test, rows = _pieces(data, series[:most], begin[:most], (end - begin)[:most])
    fresh = rows >= np.repeat(starts[:most], test.lengths)
    stride = max(1, half // 4, len(train.row_times) // _SERIES)
    words = f"the last {share:.0%} of the one subject's recording"
    return Holdout(train, _cut(train, 2 * half, stride), test, fresh, True, words, None)


def split(data: Population, share: float, seed: int) -> tuple[Population, Population]:
    """(train, test): a random split of subjects, less those that training cannot spare."""
    held = spared(data, np.isin(data.subjects, data.split(test=share, seed=seed)[1].subjects))
    if not held.any():
        raise DataError(NO_SUBJECT_LEFT)
    return data[~held], data[held]


def spared(data: Population, held: np.ndarray) -> np.ndarray:
    """The mask `held`, less a subject for each category, channel and kind of dose that the rest lack."""
    kinds = [
        np.logical_or.reduceat(has, data.offsets[:-1]) for has in (~np.isnan(data.values), data.doses != 0)
    ]
    for _, column in data.covariates.items():
        numeric = column.dtype.kind == "f" or column.nunique() > 1000  # the model refuses so many categories
        kinds.append((column.notna().to_frame() if numeric else pd.get_dummies(column)).to_numpy())
    for has in np.hstack(kinds).T:
        if has.any() and held[has].all():
            held = held & (data.subjects != data.subjects[has.argmax()])
    return held


def screened(train: Population, test: Population) -> tuple[Population, Population, str]:
    """Both without wild values, as judged from `train` alone; and words for how many `test` lost.

    One 9999 would swell the SD that errors are measured in, or drown every method's error.
    """
    train = tamed(train)[0]
    wild = Scaling.fit(train.values).wild(test.values)
    words = f" (without {wild.sum():,} wild value{'s' * int(wild.sum() > 1)})" if wild.any() else ""
    return train, without(test, wild), words


def _by_series(data: Population, share: float, context: float | None, horizon: float | None) -> Holdout:
    start = data.original_times()[data.offsets[:-1]].to_numpy()
    order = np.argsort(start, kind="stable")
    count = int(np.clip(round(share * len(data)), 1, len(data) - 2))
    train, test = data[np.sort(order[:-count])], data[np.sort(order[-count:])]
    # Windows of one recording may overlap, and then the last training ones hold test values.
    if data.origins is not None and start[order[0]] < start[order[-count]]:
        train = train[train.original_times()[train.offsets[1:] - 1].to_numpy() < start[order[-count]]]
    if not len(train):
        raise DataError(
            "The one subject's series all overlap in time, so none can be held out to test on. "
            "Cut shorter windows, or leave `window` or `subject` out."
        )
    words = f"the last {count:,} of the one subject's {len(data):,} series"
    return replace(by_subject(train, test, context, horizon), description=words)


def by_subject(train: Population, test: Population, context: float | None, horizon: float | None) -> Holdout:
    """A holdout from two populations that share no value."""
    count = len(set(test.subjects.tolist()))
    words = f"{count:,} held-out subject{'s' * (count > 1)}"
    examples, cut = train, bool(np.median(test.lengths) > _LONG) and context is None
    if cut:
        examples, test = (
            _cut(part, _PIECE, max(_PIECE, len(part.row_times) // _SERIES)) for part in (train, test)
        )
        words += f", in pieces of {_PIECE} points"
    elif context is not None and horizon is not None:
        examples, test = (part.take_rows(within(part, context, horizon)) for part in (train, test))
    if len(few := grids.thinned(test, _SERIES, _VALUES)) < len(test):
        words += f" (a random {len(few):,} of their {len(test):,} series)"
    return Holdout(train, examples, few, np.ones(len(few.row_times), bool), cut, words, context)


def tail(data: Population, context: float | None = None) -> np.ndarray:
    """The rows after each series' first `context` time units, or else the later half of its measured rows."""
    if context is not None:
        return grids.since_start(data) > context
    rank, count = _measured(data, True)
    return rank >= np.maximum((count + 1) // 2, 1)


def within(data: Population, context: float | None, horizon: float | None) -> np.ndarray:
    """The rows no further than `horizon` past what a forecast of the `tail` may see."""
    times, reach = grids.since_start(data), np.inf if horizon is None else horizon * (1 + 1e-9)
    if context is not None:
        return times <= context + reach
    seen = np.maximum.reduceat(np.where(tail(data), 0, times), data.offsets[:-1])
    return times <= seen[data.series_index] + reach


def gap(data: Population, among: np.ndarray | bool = True) -> np.ndarray:
    """The middle third of each series' measured rows."""
    rank, count = _measured(data, among)
    edge = (count + 1) // 3
    return among & (count >= 3) & (rank >= edge) & (rank < count - edge)


def _measured(data: Population, among: np.ndarray | bool) -> tuple[np.ndarray, np.ndarray]:
    """For each row: how many rows of its series with a value come before it, and how many there are."""
    totals = ragged.offsets_of(~np.isnan(data.values).all(axis=1) & among)
    edges = totals[data.offsets]
    return totals[:-1] - edges[data.series_index], np.diff(edges)[data.series_index]


def _cut(data: Population, size: int, stride: int) -> Population:
    counts = np.maximum(data.lengths - size, 0) // stride + 1
    series = np.repeat(np.arange(len(data)), counts)
    starts = data.offsets[series] + stride * ragged.ranges(counts * 0, counts)
    lengths = data.lengths[series].clip(max=size)
    return _pieces(data, series, starts, lengths)[0]


def _pieces(
    data: Population, series: np.ndarray, starts: np.ndarray, lengths: np.ndarray
) -> tuple[Population, np.ndarray]:
    """Stretches of rows as series of their own, at their own times; and which rows those are."""
    rows = ragged.ranges(starts, lengths)
    part = gather(replace(data, inputs=ragged.held(data.inputs, data.offsets)), series, rows, lengths)
    names = part.ids + " from point " + (starts - data.offsets[series] + 1).astype(str)
    return replace(part, ids=names), rows
