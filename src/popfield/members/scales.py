"""The scale that each channel is modelled on, which also keeps it within its range."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from popfield.base.errors import DataError
from popfield.population import Population
from popfield.population.scaling import Link, Scaling, skewed

_CLEAR = 0.2  # nats for each value: errors a fifth smaller for their level
_PERCENT = ("%", "percent")


def asked_scales(scale: Any, channels: tuple[str, ...]) -> dict[str, str]:
    """The `scale` parameter, for every channel."""
    asked = dict(scale) if isinstance(scale, Mapping) else dict.fromkeys(channels, scale)
    for name in asked.keys() - set(channels):
        raise DataError(f"scale names {name!r}, which is not one of the channels {list(channels)}.")
    return dict.fromkeys(channels, "auto") | asked


def choose_links(
    data: Population,
    rows: np.ndarray,
    series: np.ndarray,
    scales: Mapping[str, str],
    noises: Mapping[str, str],
    *,
    logs: bool,
) -> dict[int, Link]:
    """What `scales` names, or the scale on which a named noise is even, or else what the values suggest.

    Nothing is logged unasked without `logs`, nor with doses, which add on a linear scale.
    """
    links = {}
    for c, (name, wish) in enumerate(scales.items()):
        column, noise = data.values[:, c], noises[name]
        known = column[np.isfinite(column)]
        if wish == "auto" and noise in ("lognormal", "proportional", "combined") and (known >= 0).all():
            links[c] = Link(softness=float(known.mean())) if noise == "combined" else Link(logged=True)
            continue
        ceiling = 100.0 if data.units.get(name, "").lower() in _PERCENT else 1.0
        if wish == "linear" or not (known != 0).any() or (wish == "auto" and known.min() < 0):
            continue
        if known.min() < 0:
            raise DataError(
                f"{name} has negative values, so it cannot be on a {wish} scale. Use scale='linear'."
            )
        if wish == "share" and known.max() > ceiling:
            raise DataError(f"{name} reaches {known.max():g}, so it is no share of {ceiling:g}. Divide it.")
        if wish == "auto" and 0 <= ceiling - known.max() < known.std():  # the values press against it
            wish = "share"
        elif wish == "auto" and logs and noise == "auto" and not data.dose_names and skewed(column):
            wish = "log" if _gain(column[rows], data.row_times[rows], series) > _CLEAR else "positive"
        if wish == "log":
            links[c] = Link(logged=True)
        else:
            links[c] = softplus(known, ceiling if wish == "share" else np.inf, sharp=bool(data.dose_names))
    return links


def softplus(values: np.ndarray, ceiling: float = np.inf, *, sharp: bool = False) -> Link:
    """A link that is linear for all but the hundredth of `values` nearest a bound; if `sharp`, for more."""
    margins = np.minimum(values, ceiling - values)
    inside = margins[margins > 0]
    softness = float(np.quantile(inside, 0.01)) / 4 if len(inside) else 0.01 * float(values.max())
    return Link(softness=min(softness, 0.01 * float(values.std())) if sharp else softness, ceiling=ceiling)


def _gain(values: np.ndarray, times: np.ndarray, series: np.ndarray) -> float:
    """How much likelier, in nats each, values are given the two before them when taken as logarithms.

    Zeros are left out of the score, as their density depends only on where the rule for zeros puts them.
    """
    known = np.isfinite(values)
    values, times, series = values[known], times[known], series[known]
    usable = (series[2:] == series[:-2]) & (values[2:] > 0)
    if usable.sum() < 20 or np.ptp(values) == 0:
        return 0.0
    gap = np.diff(times)[1:][usable]
    gap = np.sqrt(gap / np.median(gap))
    scores = []
    for logged in (False, True):
        scaling = Scaling.fit(values[:, None], {0: Link(logged)})
        z = scaling.forward(values[:, None])[:, 0]
        before = [np.ones(len(z) - 2), z[1:-1], z[:-2]]
        terms, target, level = np.column_stack(before)[usable], z[2:][usable], values[2:][usable]
        terms = np.hstack([terms, terms * gap[:, None]])
        miss = target - terms @ np.linalg.lstsq(terms, target)[0]
        size = max(miss.std(), 1e-6) * scaling.sd[0]
        scores.append(-np.log(size) - (np.log(level).mean() if logged else 0.0))
    return float(scores[1] - scores[0])
