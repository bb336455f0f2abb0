"""How groups differ: in a named quantity, and in how channels move together."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from popfield.analysis import coupling
from popfield.analysis.groups import CLEAR, GroupComparison
from popfield.base.errors import DataError
from popfield.members.schema import with_channels
from popfield.plot import style
from popfield.plot.colouring import largest_first
from popfield.population import Population
lazy from popfield.model import PopulationModel

MOST_GROUPS = 40
_MOST_DOTS, _MOST_TICKS = 200, 24


def differences(
    comparison: GroupComparison, quantity: str, channel: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Each group's subjects as dots, and their mean with its 95% interval.

    Args:
        comparison: From `compare_groups`. Its 40 largest groups are drawn.
        quantity: A feature, such as "growth_rate", or a parameter.
        channel: By default the first that has this feature.
        ax: The axes to draw on.
    """
    means = comparison.means[comparison.means["quantity"] == quantity]
    if means.empty or (channel is not None and channel not in set(means["channel"])):
        known = ", ".join(comparison.means["quantity"].unique()) or "none"
        raise DataError(f"No {quantity!r} of {channel or 'any channel'} was compared. There are: {known}.")
    channel = means["channel"].iloc[0] if channel is None else channel
    means = means[(means["channel"] == channel) & means["group"].isin(comparison.sizes.index[:MOST_GROUPS])]
    ax, rng, unit = style.axes(ax), np.random.default_rng(0), means["unit"].max()
    values = comparison.quantities[channel, quantity, unit]
    named = largest_first(comparison.sizes.index.repeat(comparison.sizes["series"]).to_series())
    colours = dict(zip(named, style.COLORS, strict=False))
    for place, row in enumerate(means.itertuples()):
        own = rng.permutation(values.loc[row.group].dropna().to_numpy())[:_MOST_DOTS]
        heights, colour = place + rng.uniform(-0.22, 0.22, len(own)), colours.get(row.group, style.GREY)
        ax.plot(own, heights, "o", color=colour, alpha=0.5, markersize=3.5, markeredgewidth=0)
    places = np.arange(len(means))
    ax.hlines(places, means["lower"], means["upper"], color=style.INK, linewidth=1.6, zorder=3)
    ax.plot(means["estimate"], places, "|", color=style.INK, markersize=11, markeredgewidth=1.8)
    ax.set_yticks(places, [style.plain(name, 16) for name in means["group"]])
    ax.locator_params(axis="x", nbins=4)
    ax.set(ylim=(len(means) - 0.4, -0.6), xlabel=style.with_unit(style.spoken(quantity, channel), unit))
    return ax


def correlations(
    comparison: GroupComparison,
    group: str | None = None,
    versus: str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The mean correlation of each pair of channels in one group, or with `versus`, less that in another.

    Args:
        comparison: From `compare_groups`, of data with three channels or more.
        group: By default the largest.
        versus: The group to subtract. Channels whose correlations differ clearly are then marked.
        ax: The axes to draw on.
    """
    known, group = comparison.correlations, comparison.sizes.index[0] if group is None else group
    if not known:
        raise DataError("Correlations are compared only where there are three channels or more.")
    if not {group, versus or group} <= set(known):
        raise DataError(f"Choose among the groups {', '.join(list(known)[:20])}; got {group!r}, {versus!r}.")
    ax, table = style.axes(ax), known[group] if versus is None else known[group] - known[versus]
    reach = 1.0 if versus is None else max(float(table.abs().max(axis=None)), 0.01)
    _heat(ax, table, reach, "correlation" if versus is None else "difference in correlation")
    ax.set(xlabel="channel", ylabel="channel")
    if versus is not None:
        clear = table.index.get_indexer(comparison.coupling.index[comparison.coupling["p_value"] <= CLEAR])
        edge = ax.get_yaxis_transform()
        ax.plot(np.full(len(clear), 1.02), clear, "<", color=style.INK, ms=3, transform=edge, clip_on=False)
    return ax


def loadings(model: PopulationModel, data: Population, *, ax: Axes | None = None) -> Axes:
    """Each channel's correlation with each of the states that the model infers for `data`."""
    data = with_channels(data, model.channels_)
    return draw_loadings(style.axes(ax), coupling.loadings(data, model.latent_paths(data)))


def draw_loadings(ax: Axes, table: pd.DataFrame) -> Axes:
    """`loadings`, where they are known already."""
    _heat(ax, table.T, 1.0, "correlation")
    ax.set(xlabel="channel", ylabel="state")
    return ax


def _heat(ax: Axes, table: pd.DataFrame, reach: float, label: str) -> None:
    image = ax.imshow(
        table.to_numpy(), "RdBu_r", vmin=-reach, vmax=reach, aspect="auto", interpolation="none"
    )
    ax.figure.colorbar(image, ax=ax, label=label, pad=0.04).ax.tick_params(labelsize=8)
    _ticks(ax.xaxis, list(table.columns), 90 * (max(map(len, table.columns)) > 3))
    _ticks(ax.yaxis, list(table.index), 0)


def _ticks(axis: Axis, names: Sequence[str], turn: float) -> None:
    step = 1 if len(names) <= _MOST_TICKS else -(-len(names) // (_MOST_TICKS // 2))
    labels = [style.plain(name, 14) for name in names[::step]]
    axis.set_ticks(range(0, len(names), step), labels, rotation=turn, fontsize=8)
