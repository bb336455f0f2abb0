"""What the report says of groups: the verdict, how they differ, and the overall test."""

import numpy as np
import pandas as pd

from popfield import plot
from popfield.analysis.differences import KEYS
from popfield.analysis.findings import Findings
from popfield.analysis.groups import CLEAR, TOGETHER, GroupComparison, group_names
from popfield.analysis.quantities import FEW_CHANNELS
from popfield.plot import style
from popfield.plot.colouring import largest_first
from popfield.plot.comparisons import MOST_GROUPS
from popfield.plot.portrait import draw_field
from popfield.population.names import listed
from popfield.report.page import Block, Bullets, Figures, Section, Table, number
from popfield.report.words import between, count, joined, measured_view, quantity

_QUANTITIES, _ROWS = 6, 24
_ORDER = {"growth_rate": 1, "lag": 2, "period": 3, "peak": 4, "area": 5, "half_life": 6, "peak_time": 7}


def verdict(found: Findings, groups: GroupComparison) -> str:
    """Whether the groups differ, and in what."""
    whom = f"the groups of {groups.label}"
    after = f", adjusting for {joined(list(groups.adjusted))}" if groups.adjusted else ""
    test = f"{_p(groups.p_value)}, permutation test over {count(groups.tested, 'subject')}{after}"
    clear = groups.differences[groups.differences["p_adjusted"] <= CLEAR].sort_values("p_value")
    firsts = clear.drop_duplicates("quantity")
    firsts = firsts.sort_values("quantity", key=lambda names: names.map(_ORDER), na_position="first").head(3)
    named = "; ".join(_sentence(found, groups.label, row) for row in firsts.itertuples())
    tally = f"{len(clear):,} of {count(int(groups.differences['p_value'].count()), 'difference')}"
    how = f"{tally} {'is' if len(clear) == 1 else 'are'} clear: {named}." if len(clear) <= 1 else (
        f"{tally} are clear, among them: {named}."
    )  # fmt: skip
    if groups.clearest is None:
        return f"There are too few subjects to test whether {whom} differ."
    if groups.p_value > CLEAR:
        words = f"No clear difference was found between {whom}"
        return f"{words} overall ({test}). Taken pair by pair, {how}" if len(clear) else f"{words} ({test})."
    sentences = [f"The groups of {groups.label} differ ({test})."]
    if len(moved := groups.coupling.index[groups.coupling["p_value"] <= CLEAR]):
        sentences.append(
            f"{len(moved):,} of {len(groups.coupling):,} channels move differently with the others: "
            f"{listed(moved, 10)}."
        )
    if len(clear):
        sentences.append(how)
    if len(sentences) == 1:
        sentences.append(
            f"That is clearest in their {groups.clearest}, where {groups.label} explains {groups.effect:.0%} "
            "of the variance. No single difference between two groups is clear."
        )
    return " ".join(sentences)


def _p(value: float) -> str:
    digits = 3 if CLEAR < value < CLEAR + 0.001 else 2  # so that it does not read as the limit itself
    return f"p = {value:.{digits}g}" if value >= 1e-4 else "p < 0.0001"


def _sentence(found: Findings, label: str, row: pd.Series) -> str:
    """With the higher group first, so that the numbers are positive."""
    high, low = (row.group, row.versus) if row.difference > 0 else (row.versus, row.group)
    ends = sorted(np.sign(row.difference) * np.array([row.lower, row.upper]))
    if max(len(high), len(low)) < 4 or high[0].isdigit():
        high = f"{label} {high}"
    size = f"{number(abs(row.difference))} {row.unit}".strip()
    return (
        f"{quantity(found, row.quantity, row.channel)} is {size} higher in {high} than in {low} "
        f"(95% interval {number(ends[0])} to {number(ends[1])})"
    )


def section(found: Findings, groups: GroupComparison) -> Section:
    """For few channels the named differences come first, and for many, how they move together."""
    opening = "The model never saw this label, and each subject counts once."
    if groups.within_subjects:
        opening += " Subjects are in several groups, so groups are compared within each subject."
    if groups.adjusted:
        kinds = [f"{name} (as a {kind})" for name, kind in groups.adjusted.items()]
        opening += f" Means, differences and tests are adjusted for {joined(kinds)}."
    named, together = _named(found, groups), _together(groups)
    parts = [*together, *named] if len(found.data.channels) > FEW_CHANNELS else [*named, *together]
    notes = [Bullets(groups.notes)] if groups.notes else []
    return Section(
        f"Groups of {groups.label}", [opening, *notes, *parts, *_overall(groups), *_fields(found, groups)]
    )


def _shown(found: Findings, groups: GroupComparison) -> list[tuple[str, str, str]]:
    """Those that differ clearly, or that many subjects have and vary in; of too many, the clearest."""
    each = groups.differences.groupby(KEYS, sort=False)[["p_value", "p_adjusted"]].min().dropna()
    values = groups.quantities
    varied = (values.notna().mean() >= 0.25) & (values.quantile(0.75) > values.quantile(0.25))
    each = each[varied.reindex(each.index) | (each["p_adjusted"] <= CLEAR)]
    keys, channels = each.sort_values("p_value").index[:_QUANTITIES], ["", *found.data.channels]
    ordered = [key for key in values if key in keys]
    return sorted(ordered, key=lambda key: (channels.index(key[0]), _ORDER[key[1]] if key[0] else 0))


def _named(found: Findings, groups: GroupComparison) -> list[Block]:
    label, keys, many = groups.label, _shown(found, groups), len(found.data.channels) > FEW_CHANNELS
    table = groups.sizes.rename_axis("group").reset_index().head(MOST_GROUPS)
    if (table["series"] == table["subjects"]).all():
        table = table.drop(columns="series")
    if many and not (groups.differences["p_adjusted"] <= CLEAR).any():
        words = "No feature of any one channel differs clearly. They are in group_differences.csv."
        return [Table(table, "The groups, largest first."), *([words] if keys else [])]
    names = [name for name in groups.means["group"].unique() if name in set(table["group"])]
    table = table.set_index("group").loc[names or table["group"]].reset_index()
    means, headings = groups.means.set_index(KEYS).sort_index(), list(table)
    for key in keys:
        own = means.loc[[key]].set_index("group").reindex(table["group"])
        table[key] = [_with_interval(row.estimate, row.lower, row.upper) for row in own.itertuples()]
        headings.append(quantity(found, key[1], key[0], key[2]))
    caption = "Each group's mean with its 95% interval, over the subjects that have the quantity."
    if len(groups.sizes) > len(table):
        caption += f" These are the {len(table)} largest of {len(groups.sizes):,} groups."
    source = "the fitted equations" if found.model.equations is not None else "the final blend's curves"
    blocks: list[Block] = [
        Table(
            table.set_axis([label, *headings[1:]], axis=1),
            f"{caption} They come from {source}, and group_means.csv has them all.",
        )
    ]
    size = (3.2, float(np.clip(0.9 + 0.3 * len(table), 1.7, 7)))
    if panels := [plot.differences(groups, key[1], key[0], ax=style.panel(size)) for key in keys]:
        caption = "Each dot is a subject. The black mark is the group's mean, on its 95% interval."
        blocks += [Figures(panels, caption + " The dots are not adjusted." * bool(groups.adjusted))]
        blocks += [_pairs(found, groups, keys)]
    courses = [plot.groups(found.sample, label, name, ax=style.panel()) for name in found.main_channels[:2]]
    caption = (
        "Each group's mean measurement, over the subjects followed at that time. Bands are two standard "
        "errors, with each subject counted once."
    )
    return [blocks[0], Figures(courses, caption), *blocks[1:]]


def _with_interval(value: float, lower: float, upper: float) -> str | None:
    ends = between(None if np.isnan(lower) else (lower, upper)).replace(" (", "\n(")
    return None if np.isnan(value) else number(value) + ends


def _pairs(found: Findings, groups: GroupComparison, keys: list[tuple[str, str, str]]) -> Table:
    tested = groups.differences.dropna(subset="p_value")
    top = tested.assign(place=pd.Index(keys).get_indexer(pd.MultiIndex.from_frame(tested[KEYS])))
    top = top[top["place"] >= 0].nsmallest(_ROWS, "p_value").sort_index().sort_values("place", kind="stable")
    table = pd.DataFrame(
        {
            "quantity": [quantity(found, row.quantity, row.channel, row.unit) for row in top.itertuples()],
            "group": top["group"],
            "less": top["versus"],
            "difference": top["difference"],
            "95% from": top["lower"],
            "to": top["upper"],
            "adjusted p": [_p(value).removeprefix("p ").removeprefix("= ") for value in top["p_adjusted"]],
        }
    )
    which = "Differences between groups" if len(top) < _ROWS else f"The {_ROWS} clearest differences"
    caption = (
        f"{which}. Each interval is that of one difference alone. The p-values allow for all "
        f"{len(tested):,} (Holm's method), and those up to {CLEAR} are in bold. group_differences.csv has "
        "them all."
    )
    if (top["channel"] == "").any():
        caption += " A subject's parameters lean on the population's, so with few values differences shrink."
    clear = np.flatnonzero(top["p_adjusted"] <= CLEAR).tolist()
    return Table(table, caption, [(row, column) for row in clear for column in (3, 6)])


def _together(groups: GroupComparison) -> list[Block]:
    if TOGETHER not in groups.aspects.index:
        return []
    known = groups.correlations
    largest = sorted(groups.sizes.index[:8])
    pairs = [(a, b) for k, b in enumerate(largest) for a in largest[k + 1 :]]
    group, versus = max(pairs, key=lambda pair: ((known[pair[0]] - known[pair[1]]) ** 2).sum(axis=None))
    panels = []
    for first, second in ((versus, None), (group, None), (group, versus)):
        size = (4.8, 4.1) if second is None else (6.6, 5.6)
        panels.append(plot.correlations(groups, first, second, ax=style.panel(size)))
        style.title(panels[-1], f"{groups.label} {first}" + f" less {second}" * (second is not None))
    caption = (
        "How the measured channels move together within a series, averaged over each group's subjects"
        f"{', in the two groups that differ most' * (len(known) > 2)}. In the difference, arrowheads mark "
        "the channels whose correlations differ clearly."
    ) + " The pictures are not adjusted." * bool(groups.adjusted)
    top, change = groups.coupling.head(12), known[group] - known[versus]
    table = pd.DataFrame(
        {
            "channel": top.index,
            "variance explained (%)": (100 * top["effect"]).round().astype(int),
            "p": top["p_value"].round(4),
            f"mean correlation, {group} less {versus}": (change.sum() / (len(change) - 1))[top.index].round(
                2
            ),
            "changes most with": change.abs().fillna(0).idxmax()[top.index],
        }
    )
    words = (
        "The channels whose correlations with the others differ most. The p-values allow for every channel "
        "and aspect. A channel can stand out because its partners changed. group_coupling.csv has them all."
    )
    clear = [(row, 2) for row in np.flatnonzero(top["p_value"] <= CLEAR).tolist()]
    return [Figures(panels, caption), Table(table, words, clear)]


def _overall(groups: GroupComparison) -> list[Block]:
    aspects = pd.DataFrame(
        {
            "aspect": groups.aspects.index,
            "variance explained (%)": (100 * groups.aspects["effect"]).round().astype(int),
            "p": groups.aspects["p_value"].round(4),
        }
    )
    caption = (
        "The overall test. Each aspect was compared with what shuffling the labels gives: the share of its "
        "variance that the groups explain beyond chance, and a p-value that allows for testing them all. "
        "States and traits are the lead's."
    )
    return [Table(aspects, caption)] if len(aspects) else []


def _fields(found: Findings, groups: GroupComparison) -> list[Block]:
    """Where the field is a finding, and two channels can show it."""
    model, view = found.model, measured_view(found)
    if not (model.trait_names_ and found.field and found.field.informative and view and len(view) == 2):
        return []
    names, panels = group_names(found.paths, groups.label), []
    for name, shade in list(zip(largest_first(names), style.COLORS, strict=False))[:4]:
        if name in groups.traits.index and not found.data.dose_names:
            at, own = {"traits": groups.traits.loc[name].to_dict()}, (names == name).to_numpy()
            ax = style.panel((4.8, 4.0))
            panels.append(draw_field(ax, model, found.paths, view, None, at, highlight=(own, shade)))
            style.title(ax, f"{groups.label}: {name}")
    caption = "The lead's one field at each group's mean traits, with paths from that group."
    return [Figures(panels, caption)] if panels else []
