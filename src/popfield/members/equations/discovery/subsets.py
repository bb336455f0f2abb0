"""The best few subsets of candidate terms on a quadratic cost: a beam search that adds, drops and swaps."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_MOST_TERMS = 8  # In one rate.
_WIDTH = 24
_SWAPPED = 4  # Of each size, the sets from which every term is dropped in turn.

type Picks = tuple[int, ...]


class Subset(NamedTuple):
    """`cost` includes the penalties. `values` (terms, 2) are each coefficient, and each log shape's move."""

    cost: float
    picks: Picks
    values: np.ndarray


@dataclass(frozen=True)
class Candidates:
    """Each candidate has two columns: its term, and the term's slope in its shape, which may be all zero.

    Attributes:
        gram, pull: Over the first columns of all candidates, and then the second ones.
        words: Candidates that differ only in their shape have the same number here, and lie together.
        reach: How far each one's log shape may move on the strength of its slope.
    """

    gram: np.ndarray
    pull: np.ndarray
    penalties: np.ndarray
    words: np.ndarray
    reach: np.ndarray

    def _columns(self, sets: np.ndarray) -> np.ndarray:
        return np.hstack([sets, sets + len(self.words)])

    def solved(self, sets: list[Picks]) -> list[Subset]:
        """For sets of one size. A shape that would move out of reach stops at the edge."""
        picks = np.array(sets, int)
        columns, size = self._columns(picks), picks.shape[1]
        gram, pull = self.gram[columns[:, :, None], columns[:, None]], self.pull[columns]
        values = np.linalg.solve(gram, pull[..., None])[..., 0]
        moves = np.nan_to_num(values[:, size:] / values[:, :size]).clip(-self.reach[picks], self.reach[picks])
        column = moves[:, None]
        eye = np.eye(size)
        mixing = np.hstack([eye * np.ones_like(column), eye * column])
        pull = np.matvec(mixing.mT, pull)
        first = np.linalg.solve(mixing.mT @ gram @ mixing, pull[..., None])[..., 0]
        costs = self.penalties[picks].sum(axis=1) - np.vecdot(first, pull)
        return list(map(Subset, costs.tolist(), sets, np.stack([first, moves], axis=-1), strict=True))

    def grown(self, sets: list[Picks], allowed: np.ndarray) -> list[Picks]:
        """The most promising sets that have one term more than one of these."""
        picks, count = np.array(sets, int), len(self.words)
        columns = self._columns(picks)
        grams = self.gram[columns[:, :, None], columns[:, None]]
        inverse = np.linalg.inv(np.linalg.cholesky(grams))
        rows, fitted = inverse @ self.gram[columns], np.matvec(inverse, self.pull[columns])
        pull, left = (
            self.pull - np.vecmat(fitted, rows),
            self.gram.diagonal() - np.einsum("wkp,wkp->wp", rows, rows),
        )
        cross = self.gram.diagonal(count) - np.einsum("wkp,wkp->wp", rows[..., :count], rows[..., count:])
        (p, q), (a, b) = np.split(pull, 2, axis=1), np.split(left, 2, axis=1)
        moves = np.nan_to_num((a * q - cross * p) / (b * p - cross * q)).clip(-self.reach, self.reach)
        gains = (p + moves * q) ** 2 / (a + 2 * moves * cross + moves**2 * b).clip(1e-300)
        costs = (
            self.penalties - gains + (self.penalties[picks].sum(axis=1) - np.vecdot(fitted, fitted))[:, None]
        )
        costs[~allowed | (self.words[picks][..., None] == self.words).any(axis=1)] = np.inf
        edges = np.flatnonzero(np.diff(self.words, prepend=-1))
        costs[costs > np.minimum.reduceat(costs, edges, axis=1)[:, self.words]] = np.inf
        best = np.argsort(costs, axis=None)[: 3 * _WIDTH]
        possible = np.isfinite(costs.flat[best])
        parents, added = np.divmod(best[possible], count)
        return list(map(tuple, np.sort(np.column_stack([picks[parents], added])).tolist()))


def best_subsets(candidates: Candidates, seeds: Iterable[Picks], allowed: np.ndarray) -> list[Subset]:
    """Every set of words that was visited, with its best shapes, from the cheapest on."""
    levels: list[dict[Picks, Subset]] = [{} for _ in range(_MOST_TERMS + 1)]
    levels[0][()] = Subset(0.0, (), np.zeros((0, 2)))
    words, grown = candidates.words.tolist(), set()
    seen: set[Picks] = {()}

    def visit(sets: Iterable[Picks]) -> None:
        new = [picks for picks in dict.fromkeys(sets) if picks not in seen and len(picks) <= _MOST_TERMS]
        seen.update(new)
        for size in {len(picks) for picks in new}:
            for found in candidates.solved([picks for picks in new if len(picks) == size]):
                key = tuple(words[k] for k in found.picks)
                if key not in levels[size] or found.cost < levels[size][key].cost:
                    levels[size][key] = found

    def leaders(size: int, count: int) -> list[Subset]:
        return sorted(levels[size].values(), key=lambda found: found.cost)[:count]

    visit(seeds)
    for _ in range(3):
        best = min(found.cost for level in levels for found in level.values())
        costs: list[float] = []
        for size in range(_MOST_TERMS):
            beam = leaders(size, _WIDTH)
            costs.append(beam[0].cost if beam else np.inf)
            if len(costs) > 3 and min(costs[-2:]) > min(costs) and min(costs) <= best:
                break
            if fresh := [found.picks for found in beam if found.picks not in grown]:
                grown.update(fresh)
                visit(candidates.grown(fresh, allowed))
        for size in range(_MOST_TERMS, 1, -1):
            tops = [found.picks for found in leaders(size, _SWAPPED)]
            visit(picks[:k] + picks[k + 1 :] for picks in tops for k in range(size))
    return sorted((found for level in levels for found in level.values()), key=lambda found: found.cost)
