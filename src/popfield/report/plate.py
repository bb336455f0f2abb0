"""The report's section on plates."""

import numpy as np

from popfield import plot
from popfield.analysis.findings import Findings
from popfield.plot import style
from popfield.population import Population, wells
from popfield.population.names import listed
from popfield.report.page import Block, Figures, Section
from popfield.report.summary import ODD

_MOST = 6  # pictures


def _tint(found: Findings) -> str | None:
    """The groups that are compared, or else the first column that tells wells apart and has replicates."""
    if found.groups:
        return found.groups.label
    tables = (found.data.labels, found.data.covariates)
    return next((n for table in tables for n in table if 1 < table[n].nunique() <= len(table) / 2), None)


def _plates(data: Population) -> dict[str, np.ndarray]:
    """The positions of each plate's series. There are none unless every id names a well."""
    ids = data.ids.tolist()
    if not wells.are_wells(ids, " ".join(data.reading.get("id", ()))):
        return {}
    names = np.array([well.plate for well in map(wells.parsed, ids) if well])
    return {name: np.flatnonzero(names == name) for name in dict.fromkeys(names.tolist())}


def section(found: Findings) -> Section | None:
    data = found.data
    if not (plates := _plates(data)):
        return None
    odd = found.ranking.loc[found.ranking["score"] < ODD, "id"].tolist()
    channels = found.main_channels[: max(min(_MOST // len(plates), 3), 1)]
    panels = []
    for name, series in list(plates.items())[:_MOST]:
        for channel in channels:
            panels.append(ax := style.panel((9.6, 6.6)))
            plot.plate(data[series], channel, model=found.model, color=_tint(found), marked=odd, ax=ax)
            if name or len(channels) > 1:
                style.title(ax, ": ".join(filter(None, [name, channel])))
    caption = (
        "Dots are readings, and lines are the model's estimates. An empty square is a blank, or a well that "
        "was left out or not read. Look for wells unlike their replicates, and for trends towards an edge."
    )
    blocks: list[Block] = [
        f"Odd wells are outlined in orange: {listed(odd, 24)}. If one is faulty, leave it out with "
        f"--exclude {odd[0]}."
        if odd
        else "No well is odd beside the others.",
        Figures(panels, caption),
    ]
    if len(plates) > _MOST:
        blocks.append(f"Not drawn: {listed(list(plates)[_MOST:])}.")
    return Section("The plates" if len(plates) > 1 else "The plate", blocks)
