"""The look that every figure shares, and labels that keep users' text as text."""

import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
lazy from matplotlib import pyplot

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C8C")
BLUE, RED, GREEN = COLORS[:3]
INK = "#22303C"
GREY = "#8A949E"
SIZE = (4.8, 3.6)
_SPOKEN = {"growth_rate": "growth rate", "half_life": "half-life", "peak_time": "peak time"}


def plain(text: object, width: int = 48) -> str:
    """`text` as a label: one printable line of at most `width` characters, never read as a formula."""
    line = "".join(letter if letter.isprintable() else " " for letter in str(text))
    return (line if len(line) <= width else line[: width - 1] + "…").replace("$", r"\$")


def titled(channel: str) -> str:
    """A channel's name; a bare number would be taken for a value."""
    return f"channel {channel}" if channel.isdigit() else channel


def spoken(quantity: str, channel: str = "") -> str:
    """Such as "growth rate of OD"; a parameter's name stays as it is."""
    name = _SPOKEN.get(quantity, quantity)
    return f"{name} of {titled(channel)}" if channel else name


def with_unit(name: str, unit: str | None) -> str:
    """An axis label such as "weight (g)"."""
    name = titled(name)
    return f"{plain(name, 36)} ({plain(unit, 16)})" if unit else plain(name)


def panel(size: tuple[float, float] = SIZE) -> Axes:
    """Axes on a figure that pyplot does not track, so that it needs no display and no closing."""
    return _dress(Figure(figsize=size, layout=TightLayoutEngine(pad=0.5)).add_subplot())


def axes(ax: Axes | None) -> Axes:
    """The caller's axes, or new ones that `pyplot.show` and notebooks will display."""
    if ax is not None:
        return ax
    return _dress(pyplot.figure(figsize=(6.0, 4.5), layout="constrained").add_subplot())


def title(ax: Axes, text: str) -> None:
    """A small left-aligned title, wrapped to fit a panel."""
    ax.set_title(textwrap.fill(plain(text, 110), 56), loc="left", fontsize=10, color=INK)


def legend(ax: Axes, entries: Sequence[tuple[Artist, object]], **options: Any) -> None:
    """A legend below the axes, where it hides no data."""
    if not entries:
        return
    labels = [plain(label, 28) for _, label in entries]
    columns = max(1, min(len(labels), 62 // (max(map(len, labels)) + 5)))
    place: dict[str, Any] = {
        "loc": "upper center",
        "bbox_to_anchor": (0.5, 0),
        "borderaxespad": 4.0,
        "ncols": columns,
    }
    look: dict[str, Any] = {"frameon": False, "fontsize": 9, "columnspacing": 1.2, "handlelength": 1.5}
    ax.legend([handle for handle, _ in entries], labels, **(place | look | options))


def _dress(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY, labelcolor=INK, labelsize=9)
    ax.locator_params(nbins=6)
    ax.set_prop_cycle(color=COLORS)
    return ax
