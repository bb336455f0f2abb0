"""The hidden values of the questions, and the weights and calibration that they give."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from popfield.engine.measured import Marks
from popfield.members.base import MEDIAN, SCORES
from popfield.model.blend import Mix, interpolation, pooled
from popfield.model.calibration import LEVELS, REFERENCE, Band, Calibration, interval_scores
from popfield.model.counting import NODES, Counted, fitted_overdispersion
from popfield.model.questions import Questions
from popfield.model.weights import likeliest, stack

_PASSES = 3
_FURTHEST = 6.0  # normal score of an imputed value


class Hidden(NamedTuple):
    """The hidden values of some folds' questions, end to end."""

    truth: np.ndarray
    counted: np.ndarray
    kind: np.ndarray
    subject: np.ndarray
    distance: np.ndarray
    channel: np.ndarray
    marks: Marks

    @classmethod
    def of(cls, questions: list[Questions]) -> Hidden:
        parts, marks = [], []
        censored = any(asked.whole.data.censored for asked in questions)
        for asked in questions:
            at = row, channel = np.nonzero(asked.hidden)
            described = (asked.kinds[row], asked.subjects[row], asked.shown.distance[at], channel)
            parts.append((asked.whole.values[at], asked.counted[at], *described))
            own = asked.whole.marks.take(at)
            marks.append(own._replace(side=np.zeros(len(row))) if censored and own.side is None else own)
        joined = Marks(*(None if x[0] is None else np.concatenate(x) for x in zip(*marks, strict=True)))
        return cls._make([*map(np.concatenate, zip(*parts, strict=True)), joined])

    def estimates(self, quantiles: np.ndarray) -> np.ndarray:
        """From a member's (SCORES, values) answers: the median, or the rate that is expected of a count."""
        if self.marks.count is None:
            return quantiles[MEDIAN]
        counted, marks = self.marks.slope > 0, self.marks
        mean = Counted.of(marks.expected(interpolation(NODES, SCORES) @ quantiles), np.zeros(1)).mean
        rate = (np.log(mean) - marks.offset) / np.where(counted, marks.slope, 1)
        return np.where(counted, rate, quantiles[MEDIAN])

    def squares(self, quantiles: np.ndarray) -> np.ndarray:
        misses = self.marks.misses(self.estimates(quantiles), self.truth)[self.counted]
        return np.fmin(misses.astype(float) ** 2, 25)

    def error(self, quantiles: np.ndarray | None) -> float:
        if quantiles is None or not self.counted.any():
            return np.nan
        return float(self.squares(quantiles).mean()) ** 0.5

    def take(self, on: np.ndarray) -> Hidden:
        return Hidden._make([*(part[on] for part in self[:-1]), self.marks.take(on)])

    def mix(
        self, answered: list[np.ndarray | None], channels: int, *, spread: bool = False
    ) -> tuple[Mix, np.ndarray]:
        """For those of the members that have (SCORES, values) answers; and each channel's overdispersion.

        Where the `spread` is what matters, and not the centre, weights follow the likelihood.
        """
        heard = [k for k, a in enumerate(answered) if a is not None]
        tables, weights, on = (
            np.stack([a for a in answered if a is not None]),
            np.zeros(len(answered)),
            self.counted,
        )
        weights[heard] = 1 / len(heard)
        if len(heard) > 1 and on.any():
            own, sides = self.take(on), tables[:, MEDIAN + 1] - tables[:, MEDIAN - 1]
            centres, sds = (
                np.stack([self.estimates(table) for table in tables]),
                sides / (2 * SCORES[MEDIAN + 1]),
            )
            units, at = (
                len(set(zip(own.subject, own.channel, strict=True))),
                (centres[:, on], sds[:, on], own.truth),
            )
            weights[heard] = likeliest(*at, units) if spread else stack(*at, own.kind, units, own.marks)
        used = weights[heard] > 0
        sound = np.isfinite(tables[used]).all(axis=1).any(axis=0)
        scores = np.append(interval_scores(LEVELS), [] if self.marks.plain else NODES)
        quantiles = pooled(list(tables[used][..., sound]), weights[heard][used], scores)
        calibration, overdispersion = self.take(sound).calibrate(quantiles, channels)
        return Mix(weights, calibration), overdispersion

    def calibrate(self, quantiles: np.ndarray, channels: int) -> tuple[Calibration, np.ndarray]:
        """From the blend's quantiles at the `interval_scores` of LEVELS, then at NODES unless all is plain.

        A count or a censored value is stood in for by the blend's quantile at its randomised rank (Dunn and
        Smyth 1996). Ranks depend on the calibration, so the two are found in turn.
        """
        claimed, nodes = np.split(quantiles, [1 + 2 * len(LEVELS)])
        extra = np.zeros(channels)
        if self.marks.plain:
            return Calibration.fit(claimed, self.truth, self.distance, self.channel, channels), extra
        middle = 1 + LEVELS.tolist().index(REFERENCE)
        band, calibration = Band(*claimed[[0, middle, middle + len(LEVELS)]]), Calibration.identity(channels)
        chance = np.random.default_rng(0).random(len(self.truth))
        for _ in range(_PASSES):
            moved = replace(calibration, by_channel=calibration.by_channel[self.channel])(
                nodes, band, self.distance
            )
            ranks, extra = self._ranks(moved, chance, channels)
            imputed = _along(ndtri(ranks).clip(-_FURTHEST, _FURTHEST), NODES[:, None] + 0 * moved, moved)
            truth = np.where(np.isnan(ranks), self.truth, imputed)
            calibration = Calibration.fit(claimed, truth, self.distance, self.channel, channels)
        return calibration, extra

    def _ranks(self, nodes: np.ndarray, chance: np.ndarray, channels: int) -> tuple[np.ndarray, np.ndarray]:
        """Uniform between the probabilities of lying below and at most at what was measured; NaN if plain."""
        marks, extra = self.marks, np.zeros(channels)
        side = np.zeros(len(chance)) if marks.side is None else marks.side
        below = ndtr(_along(self.truth, nodes, NODES[:, None] + 0 * nodes))
        upto, special = below.copy(), side != 0
        for c in np.unique(self.channel[marks.slope > 0]) if marks.count is not None else ():
            on = self.channel == c
            own = marks.take(on)
            expected, exact, most = own.expected(nodes[:, on]), side[on] == 0, float(own.overdispersion[0])
            extra[c] = most and fitted_overdispersion(expected[:, exact], own.count[exact], most)
            counts = Counted.of(expected, extra[c])
            below[on], upto[on] = counts.at_most(np.ceil(own.count) - 1), counts.at_most(np.floor(own.count))
            special |= on
        low = np.select([side > 0, side < 0], [0, upto], below)
        high = np.select([side > 0, side < 0], [below, 1], upto)
        return np.where(special, low + chance * (high - low), np.nan), extra


def _along(at: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Linear interpolation, also beyond the ends, in each column of increasing `knots`."""
    left, column = ((knots < at).sum(axis=0) - 1).clip(0, len(knots) - 2), np.arange(len(at))
    (x0, x1), (y0, y1) = ((x[left, column], x[left + 1, column]) for x in (knots, values))
    return y0 + (at - x0) * (y1 - y0) / (x1 - x0).clip(1e-12)
