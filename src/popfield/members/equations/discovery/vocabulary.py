"""The terms that a search may use, and how unlikely each is before the data are seen."""

import math
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement, product
from typing import NamedTuple, Self

import numpy as np

from popfield.members.equations.discovery.terms import Factor, Term

_RICH = 4  # With more variables than this, terms have two factors at most.
_REPEATED = 6.0  # The rarity of a term that another rate has.


class Word(NamedTuple):
    """A term with the logarithms of the shapes that are tried, and its family.

    A family's `rarity` is -2 log of its prior odds against the linear terms. Its terms share those odds.
    """

    term: Term
    family: str
    rarity: float
    shapes: tuple[float, ...] = ()


def monomials(count: int, degree: int, origins: np.ndarray | None = None) -> list[Term]:
    """Those of exactly this degree, in `count` variables."""
    shifts = [0.0] * count if origins is None else origins.tolist()
    return [
        tuple(Factor("power", k, n, shifts[k]) for k, n in Counter(picks).items())
        for picks in combinations_with_replacement(range(count), degree)
    ]


@dataclass(frozen=True)
class Vocabulary:
    """Words, with each term's penalty in two parts: BIC for its constants, and -2 log of its prior odds."""

    words: list[Word]
    complexity: dict[Term, float]
    rarity: dict[Term, float]

    @classmethod
    def of(cls, values: np.ndarray, noise: np.ndarray, count: int) -> Self:
        """For smooth paths (variables, points), fitted to `count` measurements with these SDs of noise."""
        # An input that is only ever on or off is the same whatever function is taken of it.
        switches = {k for k, row in enumerate(values) if len(np.unique(row)) <= 2}
        words = [
            word
            for word in (*_polynomial(len(values)), *_periodic(values, noise), *_one_sided(values))
            if all(each == Factor("power", each.variable) for each in word.term if each.variable in switches)
        ]
        sizes = Counter(word.family for word in words)
        complexity = {word.term: math.log(count) * (1.5 if word.shapes else 1) for word in words}
        return cls(
            words, complexity, {word.term: word.rarity + 2 * math.log(sizes[word.family]) for word in words}
        )

    def penalty(self, term: Term, elsewhere: Container[Term]) -> float:
        """A term that is in another rate is no surprise: what leaves one state often enters another."""
        rarity = self.rarity.get(term, math.inf)
        return self.complexity.get(term, math.inf) + (min(rarity, _REPEATED) if term in elsewhere else rarity)


def _polynomial(count: int) -> Iterator[Word]:
    """Mass action, and the normal forms of bifurcations."""
    for degree in range(4 if count <= _RICH else 3):
        family = f"degree {max(degree, 1)}"
        yield from (Word(term, family, (0, 0, 2, 3.5)[degree]) for term in monomials(count, degree))
    for k, n in product(range(count), (4, 5) if count <= _RICH else (3,)):
        yield Word((Factor("power", k, n),), "high power", 6)


def _linear(count: int) -> list[Term]:
    return monomials(count, 1) if count <= _RICH else []


def _periodic(values: np.ndarray, noise: np.ndarray) -> Iterator[Word]:
    """Gravity, rotation and coupled phases, for variables that are measured to well within a radian."""
    angles = [k for k, row in enumerate(values) if row.std() > 0.1 and noise[k] < 0.7]
    waves = [Factor(kind, k) for k in angles for kind in ("sin", "cos")]
    yield from (Word((wave,), "wave", 4) for wave in waves)
    for (first, second), kind in product(combinations(angles, 2), ("sin", "cos")):
        yield Word((Factor(kind, first, other=second),), "phase difference", 6)
    yield from (Word((*by, wave), "scaled wave", 7) for by, wave in product(_linear(len(values)), waves))
    if len(values) <= _RICH:
        yield from (Word(pair, "two waves", 7) for pair in combinations(waves, 2))


def _one_sided(values: np.ndarray) -> Iterator[Word]:
    """Saturation, switches, exponentials, drag and power laws, alone or in proportion to a variable."""
    linear = _linear(len(values))
    for k, row in enumerate(values):
        low, high = np.quantile(row, [0.01, 0.99])
        sd, size, own = row.std(), max(-low, high), (Factor("power", k),)
        others = [by for by in linear if by != own]
        signed = low < -0.1 * sd

        origin = float(f"{row.mean():.3g}") if abs(row.mean()) > 5 * sd else 0.0
        rates = _grid(0.4 / sd, 3.6 / sd, 3)
        for kind in ("decay", "growth"):
            factor = Factor(kind, k, origin=origin)
            yield Word((factor,), "exponential", 6, rates)
            yield from (Word((*by, factor), "scaled exponential", 8, rates) for by in linear)

        for kind, n in product(("rising", "falling"), (2, 4) if signed else (1, 2, 3, 4, 6)):
            factor = Factor(kind, k, n)
            halves = _grid(size / 30, size, 4) if n == 1 else _grid(size / 10, size, 3 + n // 2)
            family, rarity = ("saturating", 3) if n == 1 else ("hill", 4 + n / 2)
            yield Word((factor,), family, rarity, halves)
            if n <= 2:
                scaled = linear if (kind, n) == ("rising", 1) else others
                yield from (Word((*by, factor), f"scaled {family}", rarity + 2, halves) for by in scaled)

        if signed:
            yield Word((Factor("tanh", k),), "tanh", 7, _grid(0.7 / sd, 6 / sd, 3))
            yield Word((*own, Factor("abs", k)), "drag", 7)
            continue
        yield Word((*own, Factor("log", k)), "logarithm", 5)
        yield Word((Factor("sqrt", k),), "root", 6)
        yield Word((Factor("free power", k),), "power law", 6, _grid(0.4, 3.2, 4))
        if low > 0.05 * sd:
            yield Word((Factor("log", k),), "logarithm", 5)
            yield from (Word((*by, Factor("inverse", k)), "ratio", 6) for by in [(), *others])


def _grid(low: float, high: float, count: int) -> tuple[float, ...]:
    return tuple(np.linspace(np.log(low), np.log(high), count).tolist())
