"""A study as a linear model: a row for each subject in each group, and what is adjusted for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.population import Population

_PER_LEVEL = 4  # whole numbers are categories if this many subjects share each, on average


@dataclass(frozen=True)
class Layout:
    """Each row's `group`, `block` and (rows, k) `covariates`. Rows are in the order of their blocks.

    A block is a subject where groups are compared within subjects, and otherwise everyone.
    """

    group: np.ndarray
    block: np.ndarray
    covariates: np.ndarray
    groups: int

    def __getitem__(self, rows: np.ndarray) -> Layout:
        return Layout(self.group[rows], self.block[rows], self.covariates[rows], self.groups)

    def centred(self, values: np.ndarray) -> np.ndarray:
        """(rows, k) values less their block's mean."""
        starts = np.flatnonzero(np.diff(self.block, prepend=-1))
        sizes = np.diff(starts, append=len(values))
        means = np.add.reduceat(values, starts) / sizes[:, None]
        return values - means.repeat(sizes, axis=0)

    def bases(self) -> tuple[np.ndarray, np.ndarray]:
        """Orthonormal columns for the covariates, and for what the groups add to them."""
        nuisance = _basis(self.centred(self.covariates))
        dummies = self.centred(np.eye(self.groups)[self.group])
        return nuisance, _basis(dummies - nuisance @ (nuisance.T @ dummies))


def _basis(columns: np.ndarray) -> np.ndarray:
    vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, sizes > 1e-8]


def adjusters(data: Population, names: Sequence[str], label: str) -> pd.DataFrame:
    """The labels and covariates with these names, in any case."""
    known = {**dict(data.covariates.items()), **dict(data.labels.items())}
    spelled = {name.casefold(): name for name in known} | {name: name for name in known}
    columns = {}
    for name in names:
        if (found := spelled.get(name, spelled.get(name.casefold()))) is None:
            raise DataError(
                f"There is no label or covariate {name!r} to adjust for. The data have: "
                f"{', '.join(known) or 'none'}. Name the column in `labels` when reading the data."
            )
        if found == label:
            raise DataError(f"{label!r} names the groups, so it cannot also be adjusted for.")
        columns[found] = known[found]
    return pd.DataFrame(columns, index=range(len(data)))


def encoded(table: pd.DataFrame, subjects: int) -> tuple[np.ndarray, dict[str, str]]:
    """(series, k) standardised numbers and indicators, and how each column was taken.

    Batches and plates are often numbered, so whole numbers that many subjects share count as categories.
    """
    parts, kinds = [np.empty((len(table), 0))], {}
    for name, column in table.items():
        levels = column.nunique()
        if column.dtype.kind in "fiu" and ((column % 1 != 0).any() or levels * _PER_LEVEL > subjects):
            parts.append(((column - column.mean()) / (column.std(ddof=0) or 1)).to_numpy(float)[:, None])
            kinds[str(name)] = "number"
        else:
            parts.append(pd.get_dummies(column).to_numpy(float))
            kinds[str(name)] = "category"
    return np.hstack(parts), kinds
