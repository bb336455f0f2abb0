"""Do labelled groups differ? A permutation test over subjects, on states inferred without the label."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.stats import rankdata

from popfield.analysis import grid as grids
from popfield.base.errors import DataError
from popfield.population import Population
from popfield.population.scaling import moments
lazy from popfield.model import PopulationModel


@dataclass(frozen=True)
class GroupComparison:
    """How the groups of one label differ.

    Attributes:
        label: The column that names the groups.
        sizes: For each group, largest first, its numbers of series and subjects.
        traits: For each group, the mean of each trait over its subjects.
        aspects: For each aspect of the inferred states, `effect`, the share of the variance between subjects
            that the groups explain beyond chance, and `p_value`, corrected for testing them all.
            Empty where the subjects are too few for a test.
        within_subjects: Whether groups were compared within subjects, because some subject is in several.
        tested: The number of subjects in the test.
    """

    label: str
    sizes: pd.DataFrame
    traits: pd.DataFrame
    aspects: pd.DataFrame
    within_subjects: bool
    tested: int

    @property
    def p_value(self) -> float:
        """The chance of a difference this clear in any aspect, were the label assigned at random."""
        return float(self.aspects["p_value"].min())

    @property
    def clearest(self) -> str | None:
        """The aspect in which the groups differ most clearly."""
        order = self.aspects.sort_values(["p_value", "effect"], ascending=[True, False]).index
        return order[0] if len(order) else None

    @property
    def effect(self) -> float:
        """The effect size of the clearest aspect, from 0 to 1."""
        return np.nan if self.clearest is None else float(self.aspects["effect"][self.clearest])

    def to_dict(self) -> dict[str, Any]:
        """The comparison, as `metrics.json` holds it."""
        return {
            "label": self.label,
            "p_value": self.p_value,
            "effect": self.effect,
            "within_subjects": self.within_subjects,
            "subjects_tested": self.tested,
            "aspects": self.aspects.to_dict("index"),
            "sizes": self.sizes.to_dict("index"),
            "mean_traits": self.traits.to_dict("index"),
        }


def as_groups(column: pd.Series) -> pd.Series:
    """A column of categories or numbers as text, NaN where it is missing."""
    return column.map(lambda x: x if isinstance(x, str) else f"{x:.15g}", na_action="ignore")


def group_names(data: Population, label: str) -> pd.Series:
    """Each series' group as text, NaN where it has none. Refuses a column that cannot name groups."""
    if label not in data.labels:
        label = next((n for n in [*data.labels, *data.covariates] if n.casefold() == label.casefold()), label)
    if label in data.covariates:
        raise DataError(
            f"{label!r} is a covariate: the model sees it, so a test of its groups would be circular. "
            "Read it as a label instead, or compare another column."
        )
    if label not in data.labels:
        raise DataError(
            f"There is no label {label!r}. The labels are: {', '.join(data.labels) or 'none'}. "
            "Name the column in `labels` when reading the data."
        )
    column = as_groups(data.labels[label])
    if not 2 <= column.nunique() <= column.count() / 2:
        raise DataError(
            f"{label!r} takes {column.nunique():,} value(s) among {column.count():,} series, so it does not "
            "divide them into groups. Choose a column of a few categories."
        )
    return column


def compare_groups(model: PopulationModel, data: Population, label: str, *, seed: int = 0) -> GroupComparison:
    """Test whether the groups that `label` names differ in the states that `model` infers for them."""
    group_names(data, label)
    return compare_paths(model.latent_paths(data), model.trait_names_, label, seed=seed)


def compare_paths(paths: Population, traits: Sequence[str], label: str, *, seed: int = 0) -> GroupComparison:
    """`compare_groups`, given the inferred states and the names of those that are traits."""
    groups = group_names(paths, label)
    keys = [groups.rename("group"), pd.Series(paths.subjects, name="subject")]
    features = _aspects(paths, list(traits)).groupby(keys).mean()
    cells = features.index.to_frame(index=False)
    sizes = pd.DataFrame({"series": groups.value_counts(), "subjects": cells["group"].value_counts()})
    sizes = sizes.sort_index().sort_values("series", ascending=False, kind="stable")
    each = features["traits"] if len(traits) else pd.DataFrame(index=features.index)
    means = each.groupby(level="group").mean()
    shared = cells["subject"].duplicated(keep=False).to_numpy()
    if within := bool(shared.any()):
        features, cells = features[shared], cells[shared]
    aspects = _test(
        features, pd.factorize(cells["group"])[0], pd.factorize(cells["subject"])[0], within, seed
    )
    return GroupComparison(
        str(groups.name), sizes, means.loc[sizes.index], aspects, within, cells["subject"].nunique()
    )


def _aspects(paths: Population, traits: list[str]) -> pd.DataFrame:
    """For each series, a few numbers under each heading."""
    states = pd.DataFrame(paths.values, columns=list(paths.channels))
    moving = states.drop(columns=traits)
    each = moving.groupby(paths.series_index)
    first, last = grids.spans(paths)
    travel = each.diff().abs().groupby(paths.series_index).sum()
    parts = {
        "traits": states[traits].groupby(paths.series_index).mean(),
        "starting state": each.first(),
        "average state": each.mean(),
        "range of movement": each.std(),
        "speed": travel.div(np.where(last > first, last - first, np.nan), axis=0),
    }
    return pd.concat(parts, axis=1)


def _test(
    features: pd.DataFrame, group: np.ndarray, subject: np.ndarray, within: bool, seed: int
) -> pd.DataFrame:
    """Permutation p-values for each aspect's share of variance between groups, corrected by the least p."""
    values = features.to_numpy()
    centre, spread = moments(values)
    values = np.nan_to_num((values - centre) / spread)
    if within:
        values = values - pd.DataFrame(values).groupby(subject).transform("mean").to_numpy()
    headings = pd.get_dummies(features.columns.get_level_values(0))[features.columns.unique(0)]
    totals = (values**2).sum(axis=0) @ headings.to_numpy()
    headings, totals = headings.loc[:, totals > 1e-9], totals[totals > 1e-9]
    if subject.max() < 3 or not len(totals):
        return pd.DataFrame({"effect": [], "p_value": []})
    rng, counts, member = np.random.default_rng(seed), np.bincount(group), headings.to_numpy(float)
    order = np.argsort(subject, kind="stable")
    values, group, block = values[order], group[order], subject[order] * within
    rounds, batch = 9999 if len(group) <= 500 else 999, max(1, 500_000 // len(group))

    def explained(labels: np.ndarray) -> np.ndarray:
        rows = (labels + len(counts) * np.arange(len(labels))[:, None]).ravel()
        columns = np.tile(np.arange(len(group)), len(labels))
        sums = csr_array((np.ones(len(rows)), (rows, columns))) @ values
        return (
            (sums.reshape(len(labels), len(counts), -1) ** 2 / counts[:, None]).sum(axis=1) @ member / totals
        )

    shuffles = (
        group[np.argsort(block + rng.random((min(batch, rounds - done), len(group))), axis=1)]
        for done in range(0, rounds, batch)
    )
    shares = np.concatenate([explained(group[None]), *map(explained, shuffles)])
    alone = rankdata(-shares.round(12), method="max", axis=0)
    chance = shares[1:].mean(axis=0)
    return pd.DataFrame(
        {
            "effect": np.maximum((shares[0] - chance) / np.maximum(1 - chance, 1e-12), 0),
            "p_value": (alone.min(axis=1)[:, None] <= alone[0]).mean(axis=0),
        },
        index=headings.columns,
    )


def mean_paths(data: Population, label: str | None, channel: str) -> dict[str, pd.DataFrame]:
    """Each group's mean of one channel over time, with its standard error; every subject counts once.

    Times that fewer than a quarter of a group's subjects reach are left out.
    With no label there is one group, "all".
    """
    groups = pd.Series(["all"] * len(data)) if label is None else group_names(data, label)
    times = grids.lined_up(data, grids.staggered(data))
    grid = grids.common_grid(times, int(np.clip(2 * np.median(data.lengths), 30, 300)))
    values = grids.on_grid(
        data.with_values(data.values[:, [data.channels.index(channel)]], [channel]), times, grid
    )
    table = pd.DataFrame(values[..., 0], columns=grid).groupby([groups, data.subjects]).mean()
    paths = {}
    for name, part in table.groupby(level=0):
        path = pd.DataFrame({"mean": part.mean(), "error": part.sem()})
        paths[str(name)] = path[part.count() >= len(part) / 4]
    return paths
