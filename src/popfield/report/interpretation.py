"""The sections that read the model: its dynamics, and what differs between series."""

import numpy as np
import pandas as pd

from popfield.analysis import grid as grids
from popfield.analysis.findings import Findings
from popfield.phase.dynamics import FixedPoint, LimitCycle
from popfield.phase.support import SUPPORTED
from popfield.plot import style
from popfield.plot.individuals import draw_codes, draw_trait
from popfield.plot.portrait import draw_field
from popfield.report import summary
from popfield.report.page import Block, Figures, Section, Table, number
from popfield.report.words import between, count, joined, measured_view, moment, place

_FIELD, _ALONE = (4.8, 4.5), (5.8, 5.2)


def colour(found: Findings) -> str | None:
    """The column to colour series by: the group, or else the first covariate."""
    return found.groups.label if found.groups else next(iter(found.data.covariates), None)


def dynamics(found: Findings) -> Section:
    """The field in pictures, its fixed points and cycles, and the noise."""
    blocks: list[Block] = [summary.dynamics(found) + _held(found), _portraits(found)]
    return Section("The dynamics", [*blocks, *_features(found), _noise(found)])


def _portraits(found: Findings) -> Figures:
    model, field = found.model, found.model.field_
    moving, measured = {field.state_names[index] for index in field.moving}, measured_view(found)
    hidden = not moving <= set(model.channels_)
    views: dict[str, list[str] | None] = {}
    if measured is not None and set(measured) != moving:
        views["In measured units"] = measured
    own = "In the model's states" if hidden else "The field"
    views[f"{own}, projected" if len(moving) > 2 else own] = None
    panels, known = [], (found.points, found.cycles)
    for title, view in views.items():
        ax = style.panel(_FIELD if len(views) > 1 else _ALONE)
        panels.append(draw_field(ax, model, found.paths, view, colour(found), {}, found=known))
        style.title(ax, title)
    captions = [
        "Arrows show where the model moves a series next, and fade where there were no data.",
        "Where the ground is hatched, the data leave the direction of the field unknown.",
        "Thin coloured lines are the paths inferred for some of the series.",
    ]
    if len(moving) == 2 and field.time_dependent:
        captions.append(f"The plane of the two states is drawn at {moment(found, field.typical['time'])}.")
    if len(moving) == 2:
        captions.append(
            "On a dashed line one of the two states is momentarily steady; fixed points lie where they cross."
        )
    if len(panels) > 1 or len(moving) > 2:
        captions.append(
            "Where a picture has fewer axes than the model has states, an arrow is the mean over the "
            "states seen there, and paths may cross."
        )
    if model.trait_names_ and len(moving) <= 2:
        captions.append("The field of the states is that of typical traits, and each path follows its own.")
    if hidden and not found.led_by_equations:
        captions.append("The model's own states have no units.")
    return Figures(panels, " ".join(captions))


def _noise(found: Findings) -> str:
    sizes = list(found.model.noise_.values())
    noise = place(found, [*map(number, sizes)], 6)
    if len(sizes) > 6:
        noise = f"from {number(np.nanmin(sizes))} to {number(np.nanmax(sizes))}, by channel"
    words = f"Measurement noise, as a standard deviation: {noise}."
    if any((diffusion := found.diffusion()).values()):
        pushes = ", ".join(f"{name} {number(size, 2)}" for name, size in list(diffusion.items())[:8])
        words += f" Random pushes on the states (diffusion), per square root of time: {pushes}."
    return words


def _held(found: Findings) -> str:
    typical = found.model.field_.typical
    values = [
        f"{name} {value if isinstance(value, str) else number(value)}"
        for name, value in (typical["covariates"] | typical["inputs"]).items()
    ]
    return f" The field is shown at {joined(values)}." if values else ""


def _features(found: Findings) -> list[Table]:
    """The fixed points and cycles that have support, and apart from them those that do not."""
    field = found.model.field_
    rows: list[tuple] = []
    for cycle in found.cycles:
        ranges = [f"{number(column.min())} to {number(column.max())}" for column in cycle.measured.T[:3]]
        settling = -cycle.period / np.log(cycle.multiplier) if cycle.multiplier > 0 else 0.0
        rows.append(("limit cycle", place(found, ranges), settling, _period(cycle), cycle.support))
    for point in found.points[:12]:
        slowest = point.time_constants.max()
        # A spiral that has died out long before its first turn has no period worth telling.
        period = _period(point) if point.period and point.period < 20 * slowest else None
        rows.append((point.kind, summary.whereabouts(found, point), slowest, period, point.support))
    caption = (
        "Support is the share of plausible fields that have one of the same kind in about the same place, "
        "and ranges in brackets hold 90% of theirs. The time constant is how long a small push takes to grow "
        "or shrink by a factor of 2.7, in the slowest direction. The period is that of the cycle, or of the "
        "spiral around the point."
    )
    if field.time_dependent:  # what acts more slowly than the field changes means nothing
        rows = [row for row in rows if row[2] < np.ptp(field.time_range)]
        when = moment(found, field.typical["time"])
        caption = f"The field as it is at {when}. Since it changes, series need not reach these. {caption}"
    unit = f" ({found.model.time_unit_})" if found.model.time_unit_ else ""
    table = pd.DataFrame(rows, columns=["kind", "where", f"time constant{unit}", f"period{unit}", "support"])
    sure = table["support"] >= SUPPORTED
    doubt = (
        f"The fitted field has these, but under {SUPPORTED:.0%} of the fields that the data allow do. "
        "They are not findings."
    )
    unsure = table[~sure].iloc[:, [0, 1, 4]].rename(columns={"kind": "uncertain"})
    tables = (Table(table[sure], caption), Table(unsure, doubt))
    return [each for each in tables if len(each.frame) and field.informative is not False]


def _period(feature: FixedPoint | LimitCycle) -> str:
    return number(feature.period or np.nan) + between(feature.period_interval)


def individuals(found: Findings) -> Section | None:
    """The codes, and what the first traits do."""
    model = found.model
    if len(found.data) < 3:
        return None
    panels = [draw_codes(style.panel(), model, found.data, found.codes, colour(found))]
    style.title(panels[0], "Codes")
    names = list(model.trait_names_)[:3] or list(model.state_names_)[:1]
    # Doses and long records have no one typical course, so show as much as a typical series lasts.
    first, last = grids.spans(found.sample)
    step = np.median((last - first) / np.maximum(found.sample.lengths - 1, 1))
    span = min(np.quantile(last - first, 0.75), 300 * step)
    for name in names if span > 0 else []:
        times = np.median(first) + np.linspace(0, span, 120)
        panels.append(draw_trait(style.panel(), model, found.codes, name, times=times))
        style.title(panels[-1], f"What {name}{'' if model.trait_names_ else ' at the start'} does")
    caption = (
        f"The model sums each series up in a code of {count(model.latent_dim_, 'number')}. In the "
        "first picture each dot is a series, and series that lie close behave alike. The curves show a "
        "typical series with one number of its code set from low to high, in the channel that changes most."
    )
    if found.data.dose_names:
        caption += " No dose is given."
    return Section("How the series differ", [Figures(panels, caption)])
