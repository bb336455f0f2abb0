"""How groups differ in one quantity: their means, and the difference of each pair."""

import numpy as np
import pandas as pd
from scipy import stats

from popfield.analysis.layout import Layout

LEVEL = 0.95


class Fit:
    """Least squares on the groups, the covariates and the blocks, with a variance for each group.

    Without covariates, a difference has Welch's t-test, and within subjects the paired one.
    """

    def __init__(self, values: np.ndarray, layout: Layout) -> None:
        """Rows where `values` is NaN are left out."""
        known = np.isfinite(values)
        values, layout = values[known], layout[known]
        dummies, covariates = np.eye(layout.groups)[layout.group], layout.covariates
        design = layout.centred(np.hstack([dummies, covariates]))
        inverse = np.linalg.pinv(design, rtol=1e-9)
        centred = layout.centred(values[:, None])[:, 0]
        residuals = centred - design @ (inverse @ centred)
        residuals[abs(residuals) <= 1e-9 * abs(values).max()] = 0
        room = 1 - (design * inverse.T).sum(axis=1) - 1 / np.bincount(layout.block)[layout.block]
        self.counts, self.freedom = dummies.sum(axis=0).astype(int), (room @ dummies).round(9)
        self.variances = residuals**2 @ dummies / np.where(self.freedom > 0, self.freedom, np.nan)
        # A group's mean is that of everyone, had they all been in that group.
        shifts = np.eye(layout.groups, design.shape[1])
        shifts[:, : layout.groups] -= dummies.mean(axis=0)
        self.weights = shifts @ inverse + 1 / len(values)
        self.unknown = shifts - shifts @ inverse @ design
        self.values, self.dummies = values, dummies

    def means(self) -> pd.DataFrame:
        """For each group its number of subjects, and its mean with an interval."""
        table = self._estimates(self.weights, self.unknown)
        return table.drop(columns="p_value").assign(subjects=self.counts)

    def differences(self, first: np.ndarray, second: np.ndarray) -> pd.DataFrame:
        """For each pair of groups, the `first` less the `second`, with an interval and a p-value."""
        pieces = np.array_split(np.arange(len(first)), len(first) * len(self.values) // 2_000_000 + 1)
        tables = [
            self._estimates(self.weights[a] - self.weights[b], self.unknown[a] - self.unknown[b])
            for a, b in ((first[piece], second[piece]) for piece in pieces)
        ]
        return pd.concat(tables, ignore_index=True).rename(columns={"estimate": "difference"})

    def _estimates(self, weights: np.ndarray, unknown: np.ndarray) -> pd.DataFrame:
        """Of weighted sums of the values, with Satterthwaite's degrees of freedom; NaN where confounded."""
        estimate = np.where(abs(unknown).max(axis=1) < 1e-6, weights @ self.values, np.nan)
        loads = weights**2 @ self.dummies
        terms = np.where(loads > 1e-12 * loads.sum(axis=1, keepdims=True), loads * self.variances, 0)
        variance = terms.sum(axis=1)
        variance[variance == 0] = np.nan
        freedom = variance**2 / (terms**2 / self.freedom.clip(1e-9)).sum(axis=1)
        error = variance**0.5
        reach = error * stats.t.ppf((1 + LEVEL) / 2, freedom)
        p_value = 2 * stats.t.sf(abs(estimate) / error, freedom)
        return pd.DataFrame(
            {"estimate": estimate, "lower": estimate - reach, "upper": estimate + reach, "p_value": p_value}
        )


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjustment for testing them all. NaN stays, and does not count.

    >>> holm(np.array([0.01, 0.04, np.nan, 0.03])).round(2).tolist()
    [0.03, 0.06, nan, 0.06]
    """
    order = p_values.argsort()[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    raised = p_values[order] * np.arange(len(order), 0, -1)
    ordered = np.maximum.accumulate(raised)
    adjusted[order] = ordered.clip(max=1)
    return adjusted


KEYS = ["channel", "quantity", "unit"]
_MEANS = [*KEYS, "group", "subjects", "estimate", "lower", "upper"]
_PAIRS = [*KEYS, "group", "versus", "group_mean", "versus_mean", "difference", "lower", "upper", "p_value"]


def tables(
    quantities: pd.DataFrame, layout: Layout, names: list[str], reference: str | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The groups' means and their differences, for each column of `quantities`, whose levels are KEYS."""
    second, first = np.triu_indices(len(names), 1)
    if reference is not None:
        first = np.delete(np.arange(len(names)), names.index(reference))
        second = np.full(len(first), names.index(reference))
    groups, means, pairs = np.array(names, object), [], []
    for key, column in quantities.items():
        if column.notna().any():
            fit, named = Fit(column.to_numpy(), layout), dict(zip(KEYS, key, strict=True))
            own = fit.means().assign(group=groups, **named)
            level = own["estimate"].to_numpy()
            sides = {"group": groups[first], "versus": groups[second]}
            levels = {"group_mean": level[first], "versus_mean": level[second]}
            means.append(own[own["subjects"] > 0])
            pairs.append(fit.differences(first, second).assign(**named, **sides, **levels))
    if not means:
        return pd.DataFrame(columns=_MEANS), pd.DataFrame(columns=[*_PAIRS, "p_adjusted"])
    table = pd.concat(pairs).dropna(subset="difference")[_PAIRS].reset_index(drop=True)
    table["p_adjusted"] = holm(table["p_value"].to_numpy())
    return pd.concat(means, ignore_index=True)[_MEANS], table
