"""Colours for series, by a covariate or label."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from popfield.analysis.groups import as_groups
from popfield.base.errors import DataError
from popfield.plot import style
from popfield.population import Population

SHOWN = len(style.COLORS) - 1  # further groups share the last colour


def largest_first(groups: pd.Series) -> list[str]:
    """The groups that get a colour of their own, in the order of their names."""
    return sorted(groups.value_counts().sort_index().nlargest(SHOWN).index)


def colours(
    ax: Axes,
    data: Population,
    by: str | None,
    marker: str | None = None,
    key: list[tuple[Artist, object]] | None = None,
) -> np.ndarray:
    """(series, 4) colours by the covariate or label `by`.

    Their colour bar or legend is drawn on `ax`; given `key`, the legend's entries are added to that instead.
    """
    if by is None:
        return to_rgba_array([style.BLUE]).repeat(len(data), axis=0)
    table = data.covariates if by in data.covariates else data.labels
    if by not in table:
        known = ", ".join([*data.covariates, *data.labels]) or "none"
        raise DataError(f"There is no covariate or label {by!r} to colour by. The data have: {known}.")
    column = table[by]
    if column.dtype.kind == "f" and column.nunique() > SHOWN:
        scale = ScalarMappable(cmap="viridis")
        shades = scale.to_rgba(np.ma.masked_invalid(column.to_numpy()))
        ax.figure.colorbar(scale, ax=ax, label=style.plain(by))
        return np.where(column.isna().to_numpy()[:, None], to_rgba_array([style.GREY]), shades)
    groups = as_groups(column)
    names = largest_first(groups)
    codes = pd.Index(names).get_indexer(groups)
    entries = list(zip(style.COLORS, names, strict=False))
    if (codes < 0).any():
        entries.append((style.COLORS[-1], "other"))
    handles = [
        (Line2D([], [], color=c, marker=marker, linestyle="" if marker else "-"), n) for c, n in entries
    ]
    if key is None:
        style.legend(ax, handles, title=style.plain(by), title_fontsize=9)
    else:
        key += [(handle, name if len(name) > 3 else f"{by} {name}") for handle, name in handles]
    return to_rgba_array(style.COLORS)[codes]
