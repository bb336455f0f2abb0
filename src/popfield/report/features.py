"""What the report says of the curves' named features, and of many channels' loadings."""

import pandas as pd

from popfield.analysis.findings import Findings
from popfield.analysis.quantities import FEW_CHANNELS
from popfield.plot import style
from popfield.plot.comparisons import draw_loadings
from popfield.report.page import Block, Figures, Section, Table, number
from popfield.report.words import joined, quantity

_LEADING = ("growth_rate", "lag", "period", "peak", "half_life", "area")


def headline(found: Findings) -> str:
    """The main channel's usual features, where its series follow one course."""
    if len(found.data.channels) > 2 or found.feature_summary.empty:
        return ""
    channel = found.main_channels[0]
    own = found.feature_summary.query("channel == @channel").set_index("feature")
    own = own[own["series"] > found.features.index.nunique() / 2]
    names = [name for name in _LEADING if name in own.index]
    if len(own) <= 2:  # any curve has a peak and an area
        return ""
    values = [
        f"{style.spoken(name)} {number(own['median'][name])} {own['unit'][name]}".strip()
        for name in names[:4]
    ]
    return f"Features of {style.titled(channel)}, as medians over the series: {joined(values)}."


def section(found: Findings) -> Section | None:
    """The features of few channels, or the loadings of many."""
    if len(found.data.channels) > FEW_CHANNELS:
        return _loadings(found)
    covered, total = found.features.index.nunique(), len(found.data)
    if not covered:
        return None
    summary = found.feature_summary[found.feature_summary["channel"].isin(found.main_channels[:3])]
    table = pd.DataFrame(
        {
            "feature": [quantity(found, row.feature, row.channel, row.unit) for row in summary.itertuples()],
            "series that have it": summary["series"],
            "median": summary["median"],
            "10% are below": summary["tenth"],
            "10% are above": summary["ninetieth"],
            "usual doubt (±)": summary["doubt"],
        }
    )
    source = "fitted equations" if found.model.equations is not None else "final blend"
    caption = (
        f"Read from each series' noise-free curve under the {source}, over its own span. The growth rate is "
        "the steepest slope of the logarithm, the lag is where that tangent meets the starting level, and "
        "the half-life is that of the last decline. The doubt is half the width of a series' 90% interval. "
        f"features.csv has every series{'' if covered == total else f' of a random {covered:,}'}."
    )
    return Section("Features of the curves", [Table(table, caption)])


def _loadings(found: Findings) -> Section | None:
    if (table := found.loadings) is None:
        return None
    strengths = (table**2).mean().sort_values(ascending=False, kind="stable").dropna()
    table = table[list(strengths.index[:24])]
    ax = draw_loadings(style.panel((9.6, 1.3 + 0.2 * table.shape[1])), table)
    rows = [
        (
            state,
            round(100 * strengths[state]),
            ", ".join(f"{name} ({own[name]:+.2f})" for name in own.abs().nlargest(5).index),
        )
        for state, own in table.iloc[:, :8].items()
    ]
    columns = ["state", "variance shared (%)", "channels that follow it most closely"]
    blocks: list[Block] = [
        Figures(
            [ax],
            "Each channel's loading on each of the lead's states, as their correlation. Channels of one "
            "colour in a row rise and fall together. loadings.csv has the numbers.",
        ),
        Table(
            pd.DataFrame(rows, columns=columns),
            "The variance shared is the mean squared loading. States may overlap, so shares do not add up.",
        ),
    ]
    return Section("Which channels move together", blocks) if rows else None
