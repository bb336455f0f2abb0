"""Whether labelled groups differ, and how. The subject is the unit, and the model never saw the label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from popfield.analysis import coupling, differences
from popfield.analysis import grid as grids
from popfield.analysis.layout import Layout, adjusters, encoded
from popfield.analysis.matching import matched, measured_rows, usual_gap
from popfield.analysis.permutation import Aspect, shuffled
from popfield.analysis.quantities import (
    by_series,
    channels_by_signal,
    featured,
    own_parameters,
    well_followed,
)
from popfield.base.errors import DataError
from popfield.members.schema import with_channels
from popfield.population import Population
from popfield.population.names import listed
lazy from popfield.model import PopulationModel

CLEAR = 0.05  # the p-value up to which a difference is called one
NAMED, TOGETHER = "named quantities", "correlations between channels"


@dataclass(frozen=True, repr=False)
class GroupComparison:
    """How the groups of one label differ.

    Attributes:
        label: The column that names the groups.
        sizes: For each group, largest first, its numbers of series and subjects.
        traits: For each group, the mean of each trait over its subjects.
        aspects: The overall test. For each aspect of the series, `effect`, the share of the variance between
            subjects that the groups explain beyond chance, and `p_value`, corrected for testing them all.
            Empty where the subjects are too few for a test.
        within_subjects: Whether groups were compared within subjects, because some subject is in several.
        tested: The number of subjects in the test.
        quantities: Each subject's features and parameters, indexed by group and subject.
        means: For each feature or parameter and each group, the mean as `estimate`, and its 95% interval.
        differences: For each feature or parameter and each pair of groups, the `difference`, `group` less
            `versus`, with its 95% interval, its `p_value`, and `p_adjusted`, which allows for all the rows.
        coupling: With three channels or more, the `effect` and `p_value` of each channel's correlations
            with the others, clearest first.
        correlations: Each group's mean correlations between those channels.
        adjusted: Each column that was adjusted for, and whether as a "number" or a "category".
        notes: What was left out of the comparison, and why.
    """

    label: str
    sizes: pd.DataFrame
    traits: pd.DataFrame
    aspects: pd.DataFrame
    within_subjects: bool
    tested: int
    quantities: pd.DataFrame
    means: pd.DataFrame
    differences: pd.DataFrame
    coupling: pd.DataFrame
    correlations: dict[str, pd.DataFrame]
    adjusted: dict[str, str]
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        heading = f"Groups of {self.label}: p = {self.p_value:.2g} over {self.tested:,} subjects"
        clearest = self.differences.sort_values("p_value").head(10).set_index(["quantity", "channel"])
        shown = [self.aspects, clearest[["group", "versus", "difference", "lower", "upper", "p_adjusted"]]]
        tables = [each.to_string(float_format="{:.3g}".format) for each in shown if len(each)]
        return "\n\n".join([heading, *tables, *self.notes])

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
            "adjusted_for": self.adjusted,
            "means": self.means.head(1000).to_dict("records"),
            "clearest_differences": self.differences.sort_values("p_value").head(100).to_dict("records"),
            "coupling": self.coupling.to_dict("index"),
            "notes": self.notes,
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


class Question(NamedTuple):
    """The arguments of `compare_groups` that name columns, checked against the data and spelled as there."""

    label: str
    adjust: tuple[str, ...]
    reference: str | None

    @classmethod
    def of(cls, data: Population, label: str, adjust: str | Sequence[str] | None, reference: Any) -> Question:
        groups = group_names(data, label)
        label = str(groups.name)
        table = adjusters(data, [adjust] if isinstance(adjust, str) else adjust or [], label)
        if reference is not None:
            reference = as_groups(pd.Series([reference])).iloc[0]
            if reference not in (names := sorted(groups.dropna().unique())):
                raise DataError(f"There is no group {reference!r} in {label}. It has {listed(names, 20)}.")
        question = cls(label, tuple(table), reference)
        if question.adjust:
            _Study.of(data[_usable(data, question)], question, follow_up=False)
        return question


def compare_groups(
    model: PopulationModel,
    data: Population,
    label: str,
    *,
    adjust: str | Sequence[str] | None = None,
    reference: Any = None,
    seed: int = 0,
) -> GroupComparison:
    """Test whether the groups that `label` names differ, and say in what and by how much.

    Args:
        model: A fitted model, which gives each series its states, features and parameters.
        data: The series. Where some groups were followed for longer or more often, those are cut to match.
        label: The label that names the groups.
        adjust: Labels or covariates to adjust for, such as age, batch or plate.
        reference: A group, such as the control, to set each other group against. By default, every pair.
        seed: Of the shuffles.
    """
    return answer(model, data, Question.of(data, label, adjust, reference), seed=seed)


def answer(
    model: PopulationModel,
    data: Population,
    question: Question,
    *,
    known: tuple[Population, pd.DataFrame] | None = None,
    seed: int = 0,
) -> GroupComparison:
    """`compare_groups`. `known` holds the latent paths and the features of all of `data`, to save work."""
    rng, whole = np.random.default_rng(seed), with_channels(data, model.channels_)
    usable = _usable(whole, question)
    given = whole if usable.all() else whole[usable]
    data = matched(given, pd.factorize(as_groups(given.labels[question.label]))[0], rng)
    if as_groups(data.labels[question.label]).nunique() < as_groups(given.labels[question.label]).nunique():
        raise DataError(f"The groups of {question.label} were not measured at any of the same times.")
    named = well_followed(model, data)
    if known is None or data is not given:
        paths, features = model.latent_paths(data), featured(model, data if named else data[:0])
    else:
        paths, features = known[0][usable], known[1][usable[known[1].index]]
        features.index = usable.cumsum()[features.index] - 1
    study, traits = _Study.of(data, question), list(model.trait_names_)
    states = study.by_cell(_summaries(paths.take_rows(measured_rows(data)), traits))
    parameters = own_parameters(model, replace(data, subjects=study.cell.astype(str)))
    quantities = study.by_cell(
        by_series(data, features[features["channel"].isin(named)], parameters.reindex(study.cell.astype(str)))
    )
    rows, layout = study.rows, study.layout
    aspects = {name: Aspect.whole(states[name].to_numpy()[rows]) for name in states.columns.unique(0)}
    aspects[NAMED] = Aspect.by_column(quantities.to_numpy()[rows])
    best = set(channels_by_signal(model, data)[: coupling.affordable(len(states))])
    channels, matrices = tuple(name for name in data.channels if name in best), {}
    if len(channels) > 2:
        scores = coupling.pair_scores(with_channels(data, channels), study.cell)
        aspects[TOGETHER] = Aspect(scores[rows], coupling.pairs_of(len(channels)))
        for name, own in pd.DataFrame(scores).groupby(study.cells["group"]).mean().iterrows():
            matrices[name] = coupling.as_matrix(own.to_numpy(), channels)
    overall = pd.DataFrame({"effect": [], "p_value": []})
    parts: dict[str, pd.DataFrame] = {}
    if (tested := study.cells["subject"][rows].nunique()) >= 4:
        overall, parts = shuffled(aspects, layout, rng)
    each = parts[TOGETHER].set_axis(list(channels)) if TOGETHER in parts else overall[:0]
    means, pairs = differences.tables(quantities.iloc[rows], layout, study.names, question.reference)
    sizes = study.sizes()
    own = states["traits"] if traits else states.iloc[:, :0].droplevel(0, axis=1)
    return GroupComparison(
        label=question.label,
        sizes=sizes,
        traits=own.groupby(study.cells["group"]).mean().loc[sizes.index],
        aspects=overall,
        within_subjects=study.within,
        tested=tested,
        quantities=quantities.set_axis(pd.MultiIndex.from_frame(study.cells[["group", "subject"]])),
        means=means,
        differences=pairs,
        coupling=each.rename_axis("channel").sort_values(["p_value", "effect"], ascending=[True, False]),
        correlations=matrices,
        adjusted=study.adjusted,
        notes=(*_left_out(whole, given, data, question), *_unnamed(data, features, named)),
    )


def _usable(data: Population, question: Question) -> np.ndarray:
    """The series that have a group, a value, and all that is adjusted for."""
    groups = group_names(data, question.label)
    complete = adjusters(data, question.adjust, question.label).notna().all(axis=1) & groups.notna()
    usable = complete.to_numpy() & np.logical_or.reduceat(measured_rows(data), data.offsets[:-1])
    if groups[usable].nunique() < 2:
        needs = " and ".join(["values", *question.adjust])
        raise DataError(f"Fewer than two groups of {question.label} have series with {needs}.")
    return usable


@dataclass(frozen=True)
class _Study:
    """A cell is a subject in a group. The `rows` are the cells that are tested, in the order of `layout`."""

    cell: np.ndarray  # of each series
    cells: pd.DataFrame
    names: list[str]
    rows: np.ndarray
    layout: Layout
    within: bool
    adjusted: dict[str, str]

    @classmethod
    def of(cls, data: Population, question: Question, *, follow_up: bool = True) -> _Study:
        keys = pd.DataFrame({"subject": data.subjects, "group": as_groups(data.labels[question.label])})
        grouped = keys.groupby(["subject", "group"])
        cell, cells = grouped.ngroup().to_numpy(), grouped.size().rename("series").reset_index()
        shared = cells["subject"].duplicated(keep=False).to_numpy()
        within = bool(shared.any())
        rows = np.flatnonzero(shared | (not within))
        covariates, adjusted = encoded(adjusters(data, question.adjust, question.label), len(cells))
        first, last = grids.spans(data)
        if follow_up and np.ptp(lengths := last - first) > usual_gap(data) and len(rows) >= 8:
            # It is the same in all groups by now, but still scatters the subjects within each.
            covariates = np.column_stack([covariates, lengths / np.ptp(lengths)])
        names = in_order(cells["group"])
        layout = Layout(
            pd.Index(names).get_indexer(cells["group"])[rows],
            pd.factorize(cells["subject"])[0][rows] * within,
            pd.DataFrame(covariates).groupby(cell).mean().to_numpy(float)[rows],
            len(names),
        )
        if question.adjust and not layout.bases()[1].size:
            raise DataError(
                f"The groups of {question.label} cannot be told apart from {' and '.join(question.adjust)}, "
                "as no two groups share a value of that. Leave it out of `adjust`."
            )
        return cls(cell, cells, names, rows, layout, within, adjusted)

    def by_cell(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.groupby(self.cell).mean()

    def sizes(self) -> pd.DataFrame:
        sizes = self.cells.groupby("group")["series"].agg(series="sum", subjects="size")
        return sizes.sort_values("series", ascending=False, kind="stable")


def in_order(groups: pd.Series) -> list[str]:
    """The distinct names: by value if all are numbers, and otherwise as text."""
    names = pd.Series(sorted(groups.dropna().unique()))
    numbers = pd.to_numeric(names, errors="coerce")
    return list(names if numbers.isna().any() else names[numbers.argsort(kind="stable")])


def _summaries(paths: Population, traits: list[str]) -> pd.DataFrame:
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


def _left_out(whole: Population, given: Population, data: Population, question: Question) -> list[str]:
    notes = []
    if given is not whole:
        needs = " or ".join(["value", question.label, *question.adjust])
        notes.append(f"Left out {len(whole) - len(given):,} series with no {needs}.")
    before, after = (int(np.isfinite(each.values).sum()) for each in (given, data))
    if after < before:
        notes.append(
            f"The groups were not followed alike, so {before - after:,} of {before:,} values were set aside "
            "to make them so. Features here are those of what was kept."
        )
    return notes


def _unnamed(data: Population, features: pd.DataFrame, named: list[str]) -> list[str]:
    notes, covered = [], features.index.nunique()
    if len(named) < len(data.channels):
        notes.append(
            f"In {len(data.channels) - len(named):,} of the {len(data.channels):,} channels, features were "
            "not compared: the model follows them too loosely to say that a difference is theirs."
        )
    if named and covered < len(data):
        notes.append(f"The data are large, so features were compared in a random {covered:,} series.")
    return notes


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
