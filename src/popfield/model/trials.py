"""Fixed questions for held-out subjects: they decide stopping, the recipe, and the width of intervals."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from popfield.engine.losses import student
from popfield.model.design import Design
from popfield.model.hedge import Hedge, Situation
from popfield.model.inference import Runner
from popfield.model.nodes import Nodes

_LONGEST = 128  # nodes of a question, unless the series are fitted whole or a horizon asks for more
_CELLS = 1_500_000
_ASTRAY = 0.25  # SDs of error, below which a hedge would not change the choice of recipe
_WORTH_HEDGING = 0.96  # of the squared error
_TAIL, _GAP, _SPECKS, _BLIND = range(4)
_KINDS = [_TAIL, _GAP] * 3 + [_SPECKS, _TAIL, _GAP, _TAIL, _GAP, _TAIL, _GAP, _TAIL, _GAP, _BLIND]


class Score(NamedTuple):
    """Errors compare recipes, and costs compare one recipe's checkpoints."""

    source: np.ndarray
    squares: np.ndarray  # of each question's judged values, each capped at 5 SDs
    counts: np.ndarray
    costs: np.ndarray  # negative log likelihoods: the filter's, or with a scale for each series and channel

    @property
    def error(self) -> float:
        """The root mean square, in SDs."""
        return float(np.sqrt(self.squares.sum() / self.counts.sum()))

    def clearly_beats(self, other: Score) -> bool:
        """By two standard errors of the paired difference over series."""
        size = max(self.source.max(), other.source.max()) + 1
        mine, theirs = (np.bincount(s.source, s.squares, size) / s.counts.sum() for s in (self, other))
        gain = (theirs - mine)[np.unique(self.source)]
        return bool(gain.mean() > 2 * gain.std() / np.sqrt(len(gain)) or self.error < 0.8 * other.error)


@dataclass(frozen=True)
class Trials:
    shown: Nodes
    source: np.ndarray  # the series that each question was cut from
    truth: np.ndarray
    hidden: np.ndarray  # (nodes, channels): measured, but not shown
    judged: np.ndarray  # the values whose error is minimised

    @classmethod
    def pose(
        cls,
        nodes: Nodes,
        series: np.ndarray,
        design: Design,
        count: int,
        rng: np.random.Generator,
        longest: int,
    ) -> Trials:
        """Hidden tails and gaps in equal parts, or tails alone for a horizon; and a few other kinds."""
        a = design.architecture
        count = int(np.clip(_CELLS // (min(longest, nodes.lengths.max()) * a.channels), 16, count))
        which = np.resize(rng.permutation(series), count)
        kind = np.array(_KINDS)[
            (np.arange(count) + np.arange(count) // len(series) * (len(series) % 2 == 0)) % len(_KINDS)
        ]
        if design.horizon is not None:
            kind[kind == _GAP] = _TAIL
        if nodes.driven:
            kind[rng.random(count) < 0.2] = _BLIND
        total = nodes.lengths[which]
        slack = total - np.minimum(total, longest) * (1 if design.context is None or not a.sliding else 0.6)
        starts = (rng.random(count) * slack * (kind != _BLIND)).astype(int)
        pieces = nodes.pieces(which, starts, np.minimum(total - starts, longest))
        owner, measured = pieces.series_index, np.isfinite(pieces.values)
        time = pieces.time - pieces.time[pieces.offsets[:-1]][owner]
        first = np.minimum.reduceat(np.where(measured.any(axis=1), time, time.max()), pieces.offsets[:-1])
        span = time[pieces.offsets[1:] - 1] - first
        place = rng.random(count)
        begin = np.where(kind == _GAP, 0.05 + 0.65 * place, 0.3 + 0.45 * place) * span
        width = np.where(kind == _GAP, 0.25 * span, design.horizon or np.inf)
        if design.context is not None:
            begin = np.where(kind == _TAIL, np.minimum(design.context, 0.9 * span), begin)
        since = time - (first + begin)[owner] - 1e-6
        within = (since > 0) & (since <= width[owner])
        hide = np.choose(kind[owner], [since > 0, within, rng.random(len(time)) < 0.15, True])[:, None]
        counted = np.choose(kind[owner], [within, within, False, nodes.driven])[:, None]
        return cls(pieces.hiding(hide), which, pieces.values, hide & measured, counted & measured)

    def score(self, runner: Runner) -> Score:
        design, seen = runner.framer.design, np.isfinite(self.shown.values)
        inferred = runner.infer(self.shown)
        miss = inferred.mean - self.truth
        judged = self.judged if self.judged.any() else seen
        sums, counts = self._totals(miss, judged)
        if design.architecture.recipe == "filter":
            reach = design.tail * design.window * design.stride * self.shown.spacing[0]
            near = judged & ((design.tail > 0.5) | (runner.distance(self.shown) <= reach))
            costs = np.append(inferred.cost[seen], student(miss[near], inferred.sd[near] ** 2))
        else:
            # A small code is asked for to describe whole series, so its checkpoints are judged on that.
            total, count = self._totals(miss, seen) if design.compresses else (sums, counts)
            floor = 0.1 * total.sum() / count.sum() + 1e-9
            costs = np.log(total[count > 0] / count[count > 0] + floor) / 2
        if design.hedges and sums.sum() > _ASTRAY**2 * counts.sum():  # compare recipes as they would predict
            known = Situation.of(self.shown, inferred)
            if hedge := fit_hedge([self], [known]):
                sums = self._totals(hedge(known)[0] - self.truth, judged)[0]
        return Score(self.source, sums.sum(axis=1), counts.sum(axis=1), costs)

    def _totals(self, miss: np.ndarray, counted: np.ndarray) -> list[np.ndarray]:
        """The squared error and the number of values, for each question and channel."""
        squares = np.where(counted, np.minimum(miss**2, 25), 0)
        return [np.add.reduceat(x, self.shown.offsets[:-1], dtype=float) for x in (squares, counted)]


def fit_hedge(trials: list[Trials], situations: list[Situation]) -> Hedge | None:
    """The best hedge for these questions, if it makes their errors markedly smaller."""
    rows = []
    for posed, known in zip(trials, situations, strict=True):
        asked = posed.hidden & np.isfinite(known.distance)
        rows.append((posed.truth[asked], *known.at(asked)))
    truth, *parts = map(np.concatenate, zip(*rows, strict=True))
    known = Situation(*parts)
    if not len(truth) or not np.isfinite(known.mean + known.sd + known.shift).all():
        return None
    hedge = Hedge.fit(known, truth)
    plain, hedged = (((mean - truth) ** 2).sum() for mean in (known.mean, hedge(known)[0]))
    return hedge if hedged < _WORTH_HEDGING * plain else None


def longest_question(designs: list[Design], nodes: Nodes) -> int:
    """One length for all the recipes that are compared."""
    reach = [d.window if not d.architecture.sliding else d.window * d.stride for d in designs]
    return int(min(max(_LONGEST, *reach), nodes.lengths.max()))
