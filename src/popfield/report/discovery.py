"""The report's section on discovered equations: each rate beside simulated paths and held-out error."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from popfield.analysis.findings import Findings
from popfield.analysis.grid import thinned
from popfield.analysis.scoring import MODEL
from popfield.members.parametric import Discovery, FoundRate
from popfield.plot import series, style
from popfield.report.page import Block, Code, Figures, Section, Table, number
from popfield.report.words import joined

_SHOWN = 6  # Series in a panel.
_POINTS = 400  # Of a simulated path, and the most measurements that are drawn beside it.


def headline(discovery: Discovery) -> str:
    """The equations, if they explain the data."""
    good = [rate.text for rate in discovery.rates if rate.explains]
    bad = [style.titled(rate.state) for rate in discovery.rates if not rate.explains]
    differing = [f"{term.term} in {term.state}'" for term in discovery.terms if term.differs]
    sentences = [
        f"Discovered {'; '.join(good)}." if good else "",
        f"No short equation explains {joined(bad)}." if bad else "",
        f"What differs between series is {joined(differing)}." if good and differing else "",
    ]
    return " ".join(filter(None, sentences))


def section(found: Findings, discovery: Discovery) -> Section:
    blocks: list[Block] = []
    for rate, panel in zip(discovery.rates, _paths(found, discovery), strict=True):
        blocks += [Code(rate.text), Figures([panel], f"{_verdict(rate)} {_held_out(found, rate.state)}")]
    if discovery.terms:
        terms = pd.DataFrame(discovery.terms).rename(columns={"state": "rate of", "se": "standard error"})
        caption = (
            "Support is the probability that a term belongs, among the sets of terms that the search tried. "
            "Below 0.9, others fit about as well. The last column names constants that differ by series."
        )
        blocks.append(Table(terms.round({"support": 2}), caption))
    opening = (
        "Dots are measurements of a few series. Each line is the equations solved from start to end of one "
        "of them, with its own starting values and constants."
    )
    return Section("What the search found", [opening, *blocks])


def _verdict(rate: FoundRate) -> str:
    if rate.explains:
        return f"This explains how {style.titled(rate.state)} changes."
    return f"No short equation explains {style.titled(rate.state)}, so this is no law."


def _held_out(found: Findings, channel: str) -> str:
    if not (task := found.evaluation and found.evaluation.tasks.get("forecast")):
        return "It was not scored on held-out subjects."
    errors = pd.Series({method: each[channel] for method, each in task.channel_errors.items()}).dropna()
    if MODEL not in errors or len(errors) < 2:
        return "It had no held-out values to forecast."
    unit = f" {found.model.units_.get(channel, '')}".rstrip()
    return (
        f"On subjects that were held out of a search, forecasts miss by {number(errors[MODEL])}{unit} "
        f"(root mean square), and the best plain baseline's by {number(errors.drop(MODEL).min())}{unit}."
    )


def _paths(found: Findings, discovery: Discovery) -> list[Axes]:
    """A panel for each rate."""
    model, data = found.model, thinned(found.data, _SHOWN, 20_000)
    panels = [style.panel((7.2, 2.8)) for _ in discovery.rates]
    for k in range(len(data)):
        one, colour = data[k], style.COLORS[k]
        dense = one.with_times(np.unique(np.linspace(one.row_times[0], one.row_times[-1], _POINTS)))[0]
        curves, every = model.law_.curves(dense)[1], len(one.row_times) // _POINTS + 1
        for ax, rate in zip(panels, discovery.rates, strict=True):
            column = model.channels_.index(rate.state)
            ax.plot(dense.row_times, curves[:, column], color=colour, linewidth=1)
            ax.plot(one.row_times[::every], one.values[::every, column], "o", color=colour, markersize=2.5)
    for ax, rate in zip(panels, discovery.rates, strict=True):
        ax.set_xlabel(series.time_label(data, False))
        ax.set_ylabel(style.with_unit(rate.state, model.units_.get(rate.state)))
    return panels
