"""One self-contained HTML page from sections of text, tables and figures.

Every string is escaped, and figures are embedded as images, so nothing in a user's file can become markup.
"""

import base64
import io
import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from urllib.parse import quote

import jinja2
import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

_BITMAP = re.compile(rb'(?<=<image xlink:href="data:image/png;base64,)[^"]+')


@dataclass(frozen=True)
class Bullets:
    """A list of sentences."""

    items: Sequence[str]


@dataclass(frozen=True)
class Code:
    """Text to be copied as it stands."""

    text: str


@dataclass(frozen=True)
class Table:
    """A table without its index. `strong` holds the (row, column) positions to print in bold."""

    frame: pd.DataFrame
    caption: str = ""
    strong: Sequence[tuple[int, int]] = ()


@dataclass(frozen=True)
class Figures:
    """Panels that sit side by side where there is room, above one caption that says how to read them."""

    panels: Sequence[Axes | Figure]
    caption: str


Block = str | Bullets | Code | Table | Figures


@dataclass(frozen=True)
class Section:
    """A heading and what follows it. A string is a paragraph."""

    heading: str
    blocks: Sequence[Block]


def render(title: str, opening: Sequence[Block], sections: Sequence[Section]) -> str:
    """The page: `opening` stands in a box under the title, before the contents and the sections."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("popfield.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(kind=lambda block: type(block).__name__, cell=cell, image=_image)
    environment.tests["numeric"] = pd.api.types.is_numeric_dtype
    return environment.get_template("page.html").render(title=title, opening=opening, sections=sections)


def number(value: float, digits: int = 3) -> str:
    """A number for reading: `digits` significant figures, and no exponent at everyday sizes."""
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if 10**digits <= abs(value) + 0.5 < 1e15:
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.0f}"
    return f"{value:.{digits}g}"


def cell(value: object) -> str:
    """The text of one table cell."""
    if value is None or value is pd.NA or value is pd.NaT or (isinstance(value, Real) and value != value):
        return "—"
    if isinstance(value, Integral) and not isinstance(value, bool):
        return f"{int(value):,}"
    return number(float(value)) if isinstance(value, Real) and not isinstance(value, bool) else str(value)


def _smaller(bitmap: re.Match[bytes]) -> bytes:
    """A picture's dense lines are stored as a bitmap, which with a palette takes a fifth of the room."""
    buffer = io.BytesIO()
    Image.open(io.BytesIO(base64.b64decode(bitmap[0]))).quantize(128).save(buffer, "png")
    return base64.b64encode(buffer.getvalue())


def _image(panel: Axes | Figure) -> dict[str, object]:
    figure = panel.get_figure(root=True)
    assert figure is not None
    buffer = io.BytesIO()
    # The browser draws the text with its own fonts, so letters that Matplotlib's font lacks do no harm.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        if engine := figure.get_layout_engine():
            engine.execute(figure)
            figure.set_layout_engine(None)  # or saving would draw everything twice
        figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    first = figure.axes[0]
    words = [
        first.get_title("left"),
        " against ".join(filter(None, [first.get_ylabel(), first.get_xlabel()])),
    ]
    return {
        "source": "data:image/svg+xml," + quote(_BITMAP.sub(_smaller, buffer.getvalue()), safe=" /+=:;,()"),
        "width": round(figure.get_figwidth() * 96),
        "height": round(figure.get_figheight() * 96),
        "alt": ": ".join(filter(None, words)).replace(r"\$", "$") or "Figure",
    }
