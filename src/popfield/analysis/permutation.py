"""Permutation tests of many things at once: Freedman and Lane's, with Westfall and Young's correction."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import block_diag, csr_array
from scipy.stats import rankdata

from popfield.analysis.layout import Layout

_WORK = 5e9  # multiplications for 9,999 shuffles, past which 999 are enough
_CELLS = 2_000_000


class Aspect(NamedTuple):
    """(rows, columns) values, and which columns make up each of its parts. It is as clear as its clearest."""

    values: np.ndarray
    parts: csr_array  # (parts, columns)

    @classmethod
    def whole(cls, values: np.ndarray) -> Aspect:
        return cls(values, csr_array(np.ones((1, values.shape[1]))))

    @classmethod
    def by_column(cls, values: np.ndarray) -> Aspect:
        return cls(values, csr_array(np.eye(values.shape[1])))


def shuffled(
    aspects: Mapping[str, Aspect], layout: Layout, rng: np.random.Generator
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """The `effect` and `p_value` of each aspect that varies, and of each of its parts.

    The effect is the share of the variance that the groups explain beyond chance, once the covariates have
    explained theirs. Every p-value allows for all the parts of all the aspects.
    """
    aspects = {name: each for name, each in aspects.items() if each.values.size}
    nuisance, tested = layout.bases()
    values = np.hstack([_standardised(each.values) for each in aspects.values()])
    values = layout.centred(values)
    values -= nuisance @ (nuisance.T @ values)
    parts = block_diag([each.parts for each in aspects.values()], "csr")
    shares = _shares(values, parts, nuisance, tested, layout.block, rng)
    edges = np.cumsum([each.parts.shape[0] for each in aspects.values()])[:-1]
    split = dict(zip(aspects, np.split(shares, edges, axis=1), strict=True))
    clearest = {name: own.max(axis=1) for name, own in split.items() if own.any()}
    if not clearest:
        return pd.DataFrame({"effect": [], "p_value": []}), {}
    tops = np.column_stack(list(clearest.values()))
    least = np.sort(rankdata(-tops, method="max", axis=0).min(axis=1))

    def table(own: np.ndarray, top: np.ndarray) -> pd.DataFrame:
        ranks, chance = np.sort(-top).searchsorted(-own[0], side="right"), own[1:].mean(axis=0)
        effect = (own[0] - chance) / (1 - chance).clip(1e-12)
        return pd.DataFrame(
            {"effect": effect.clip(0), "p_value": least.searchsorted(ranks, side="right") / len(least)}
        )

    overall = pd.concat([table(top[:, None], top) for top in clearest.values()]).set_axis(list(clearest))
    return overall, {name: table(split[name], top) for name, top in clearest.items()}


def _standardised(values: np.ndarray) -> np.ndarray:
    """What is missing takes the mean, and so speaks for no group."""
    known = np.isfinite(values)
    counts = known.sum(axis=0).clip(1)
    centre = np.where(known, values, 0).sum(axis=0) / counts
    centred = np.where(known, values - centre, 0)
    spread = ((centred**2).sum(axis=0) / counts) ** 0.5
    return centred / np.where(spread > 1e-6 * abs(centre), spread, np.inf)


def _shares(
    values: np.ndarray,
    parts: csr_array,
    nuisance: np.ndarray,
    tested: np.ndarray,
    block: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """(1 + shuffles, parts): the explained share of each part's variance, as labelled and shuffled."""
    basis, count = np.hstack([tested, nuisance]).T, len(values)
    totals = parts @ (values**2).sum(axis=0)
    rounds = 9999 if count <= 500 and 9999 * len(basis) * values.size <= _WORK else 999
    batch = max(_CELLS // (len(basis) * max(values.shape)), 1)

    def explained(orders: np.ndarray) -> np.ndarray:
        squares = (basis[:, orders].reshape(-1, count) @ values).reshape(len(basis), len(orders), -1) ** 2
        groups, others = np.split(squares, [tested.shape[1]])
        left = totals - others.sum(axis=0) @ parts.T if len(others) else totals
        return (groups.sum(axis=0) @ parts.T) / np.where(left > 1e-9, left, np.inf)

    found = [explained(np.arange(count)[None])]
    for done in range(0, rounds, batch):
        keys = block + rng.random((min(batch, rounds - done), count))
        found.append(explained(keys.argsort(axis=1)))
    return np.concatenate(found).round(10)
