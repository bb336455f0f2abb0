"""Folds of subjects, and the questions that every member is asked about those it did not train on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from popfield.members.schema import Scaled

_LONGEST, _LONGEST_WHOLE = 128, 512  # rows of a question; more where series are compared time by time
_USUAL_WORK = 128 * 5  # steps times (channels + 4): questions that cost more are fewer
_HIDDEN = 200  # values that are kept for each question that was wanted
_FEW_SUBJECTS, _FEW_TIMES = 100, 3000  # below either, every subject is held out once
_HELD_OUT = 30  # subjects at least, where there are many
_EARLY = 0.7  # of the measured times, that a fit has seen when it is asked about later ones
TAIL, GAP, SPECKS, BLIND, ABSENT = range(5)  # the last hides a quarter of the channels throughout
_KINDS = np.array([TAIL, GAP] * 3 + [SPECKS, TAIL, GAP, TAIL, GAP, TAIL, GAP, TAIL, SPECKS, BLIND])
Span = tuple[float | None, float | None]  # a context and a horizon, in scaled time


@dataclass(frozen=True)
class Questions:
    shown: Scaled
    whole: Scaled  # with the hidden values
    hidden: np.ndarray  # (rows, channels): measured but not shown, or a sample of many
    counted: np.ndarray  # the hidden values whose error is minimised
    kinds: np.ndarray  # (rows,)

    @cached_property
    def subjects(self) -> np.ndarray:
        """(rows,)."""
        return self.shown.data.subjects[self.shown.data.series_index]

    @classmethod
    def pose(
        cls, data: Scaled, count: int, span: Span, rng: np.random.Generator, *, after: float = -np.inf
    ) -> Questions:
        """Hidden tails and gaps, or tails for a horizon, and a few other kinds; all later than `after`."""
        (context, horizon), schema = span, data.schema
        kind, whole = _cut(data, count, span, rng, after)
        owner, firsts, time = whole.data.series_index, whole.data.offsets[:-1], whole.time
        measured = np.isfinite(whole.values)
        first = np.minimum.reduceat(np.where(measured.any(axis=1), time, time.max()), firsts)
        length, place = time[whole.data.offsets[1:] - 1] - first, rng.random(len(kind))
        begin = np.where(kind == GAP, 0.05 + 0.65 * place, 0.3 + 0.45 * place) * length
        if context is not None:
            begin = np.where(kind == TAIL, (0.9 * length).clip(max=context), begin)
        begin = (first + begin).clip(after)
        width = np.where(kind == GAP, 0.25 * length, horizon or np.inf)
        since = time - begin[owner] - 1e-6
        within, specks = (since > 0) & (since <= width[owner]), rng.random(len(time)) < 0.15
        hide = np.choose(kind[owner], [since > 0, within, specks, True, True]) & (time > after)
        counts = np.choose(kind[owner], [within, within, False, schema.drivers.driven, False])
        turn = np.random.default_rng(0).permuted(np.indices((len(kind), measured.shape[1]))[1], axis=1)
        kept = (kind == ABSENT)[:, None] & (turn >= measured.shape[1] / 4)
        hide = hide[:, None] & measured & ~kept[owner]
        hidden = hide.copy()
        hidden &= rng.random(hidden.shape) * hidden.sum() < _HIDDEN * count
        counted = counts[:, None] & hidden
        return cls(whole.hiding(hide), whole, hidden, counted if counted.any() else hidden, kind[owner])

    def squares(self, estimates: np.ndarray) -> np.ndarray:
        """The errors that count, each capped at 5 SDs. One that is not a number is at the cap."""
        misses = self.whole.misses(estimates)[self.counted]
        return np.fmin(misses.astype(float) ** 2, 25)


def _cut(
    data: Scaled, count: int, span: Span, rng: np.random.Generator, after: float
) -> tuple[np.ndarray, Scaled]:
    """Each question's kind, and its piece of a series. A few pieces are far longer."""
    (context, horizon), timing, drivers = span, data.schema.timing, data.schema.drivers
    lengths, firsts = data.data.lengths, data.data.offsets[:-1]
    early = np.add.reduceat(data.time <= after, firsts, dtype=int)
    series = np.flatnonzero(early < lengths)
    asked = (horizon or 0) + (context or horizon or 0)
    longest = _LONGEST_WHOLE if timing.aligned or drivers.doses else _LONGEST
    longest = max(longest, min(int(asked * timing.unit / timing.gap) + 1, _LONGEST_WHOLE))
    spans = data.time[firsts + lengths.clip(max=longest) - 1] - data.time[firsts]
    steps = max(min(longest, lengths.max()), spans.mean() * timing.unit / timing.step)
    work = steps * (data.values.shape[1] + 4)
    count = int(np.clip(count * _USUAL_WORK / work, min(count, 12), count))
    which, number = np.resize(rng.permutation(series), count), np.arange(count)
    shift = number // len(series) * (len(series) % 2 == 0)
    turn = (number + shift) % len(_KINDS)
    kind = _KINDS[turn]
    if horizon is not None:
        kind[kind == GAP] = TAIL
    if drivers.driven:
        kind[rng.random(count) < 0.2] = BLIND
    if data.values.shape[1] > 1 and after == -np.inf:
        more = rng.choice(series, count // 4)
        which, kind, count = np.append(which, more), np.append(kind, ABSENT + 0 * more), count + len(more)
    total, room = lengths[which], np.where(rng.random(count) < 0.06, 4 * longest, longest)
    slack = total - np.minimum(total, room) * (1 if context is None or timing.aligned else 0.6)
    lowest = np.minimum(early[which] - room // 2, slack).clip(0)
    starts = lowest + rng.random(count) * (slack - lowest)
    starts = starts.astype(int) * ((kind != BLIND) | (lowest > 0)) * (not drivers.doses)
    return kind, data.pieces(which, starts, np.minimum(total - starts, room))


@dataclass(frozen=True)
class Fold:
    train: Scaled
    held: Scaled
    after: float = -np.inf  # the last time in `train`, if later ones are what is held out

    def questions(self, count: int, span: Span, seed: list[int]) -> Questions:
        return Questions.pose(self.held, count, span, np.random.default_rng(seed), after=self.after)


def subject_folds(data: Scaled, seed: int) -> list[Fold]:
    """Four folds of few subjects, and one or two sixths of many.

    With fewer than three subjects, series stand in for them, or else stretches of time.
    """
    codes, names = pd.factorize(data.data.subjects, sort=True)
    count, lengths = len(names), data.data.lengths
    if count < 3:
        if len(data) < 3:
            parts = np.clip(lengths // 20, lengths.clip(max=3), 6)
            series = np.arange(len(data)).repeat(parts)
            part = np.concatenate([np.arange(n) for n in parts])
            starts, ends = (lengths[series] * (part + side) // parts[series] for side in (0, 1))
            data = data.pieces(series, starts, ends - starts)
        count = min(len(data), 6)
        codes = np.arange(len(data)) * count // len(data)
        data = data.as_subjects(codes)
    place = np.random.default_rng([seed, 3]).permutation(count)[codes]
    if count >= _FEW_SUBJECTS and np.isfinite(data.values).any(axis=1).sum() >= _FEW_TIMES:
        size = min(count // 6, 2000)
        fold, number = place // size, -(-_HELD_OUT // size)
    else:
        fold, number = place % 4, min(4, count)
    return [Fold(data[fold != k], data[fold == k]) for k in range(number)]


def time_fold(data: Scaled) -> Fold | None:
    """The early times to train on and the rest to be asked about, if there are enough of both."""
    measured = np.isfinite(data.values).any(axis=1)
    after = float(np.quantile(data.time[measured], _EARLY, method="lower"))
    early, firsts = data.time <= after, data.data.offsets[:-1]
    lengths, counts = (np.add.reduceat(x, firsts, dtype=int) for x in (early, early & measured))
    series = np.flatnonzero(counts > 1)
    if not len(series) or not (measured & ~early).any():
        return None
    return Fold(data.pieces(series, 0, lengths[series]), data, after)
