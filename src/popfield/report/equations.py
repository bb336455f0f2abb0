"""The report's sections on fitted equations: the text, its parameters, and whether it describes the data."""

from itertools import combinations

import numpy as np
import pandas as pd

from popfield.analysis.findings import Findings
from popfield.analysis.grid import thinned
from popfield.members.parametric import Parametric
from popfield.plot import diagnostics, style
from popfield.population import Population
from popfield.report import discovery
from popfield.report.page import Block, Bullets, Code, Figures, Section, Table, number
from popfield.report.words import joined

_SMALL, _WIDE = (3.2, 2.6), (7.2, 3.8)
_SHOWN = 6  # Individual fits, for each channel.


def headline(found: Findings) -> str:
    """Which equations were fitted, and their first few parameters."""
    if (law := found.law) is None:
        return ""
    table, account = law.parameters, law.account
    if account.discovery:
        return discovery.headline(account.discovery)
    table = table[~table.index.str.contains(r"^corr\(|\.(?:sd|cv|dispersion)$")]
    values = [
        f"{name} {number(row.estimate)}"
        + (f" ({number(row.lower)} to {number(row.upper)})" if row.se >= 0 else "")
        for name, row in table.head(6).iterrows()
    ]
    listed = f" Typical values, with 95% intervals: {joined(values)}." if values else ""
    if found.model.equations is not None:
        return f"Fitted {account.title} by maximum likelihood.{listed}"
    if not found.led_by_equations:
        return f"The library's best law is {account.title} ({account.name}), but it does not lead the blend."
    return f"Of the library's laws, {account.title} ({account.name}) explains the data best.{listed}"


def sections(found: Findings) -> list[Section]:
    if (law := found.law) is None:
        return []
    data = thinned(found.data, 300, 20_000)
    channels = [name for name in found.main_channels if name in law.account.noise][:3]
    checks = [block for channel in channels for block in _checks(found, data, channel)]
    search = [discovery.section(found, law.account.discovery)] if law.account.discovery else []
    return [*search, _estimates(found, law), Section("How well the equations fit", checks)]


def only_settles(found: Findings) -> bool:
    """Whether dosed equations merely come to rest, so that their field says no more than the text."""
    return (
        found.led_by_equations and bool(found.data.dose_names) and len(found.points) < 2 and not found.cycles
    )


def subjects(found: Findings) -> Section | None:
    """Subjects' own parameters against what goes most closely with them: covariates, or else each other."""
    data = thinned(found.data, 1000, 50_000)
    own = found.model.individuals(data)
    if len(own) < 3 or own.columns.empty:
        return None
    known = data.covariates.groupby(data.subjects, sort=False).first()
    pairs = [(known[name], own[parameter]) for name in known for parameter in own]
    pairs = sorted(pairs, key=_closeness, reverse=True)[:6]
    among = sorted(((own[a], own[b]) for a, b in combinations(own, 2)), key=_closeness, reverse=True)[:3]
    if not pairs + among:
        return None
    caption = (
        "Each dot is a subject's most probable value. A trend with a covariate that the equations leave out "
        "suggests adding it, and one between two parameters suggests correlate(...). The closest pairs come "
        "first."
    )
    panels = [diagnostics.draw_pair(style.panel(_SMALL), *pair) for pair in pairs + among]
    return Section("How the subjects differ", [Figures(panels, caption)])


def _closeness(pair: tuple[pd.Series, pd.Series]) -> float:
    """The size of the rank correlation, where categories are ranked by their means."""
    x, y = pair
    x = x if pd.api.types.is_numeric_dtype(x) else y.groupby(x).transform("mean")
    both = pd.DataFrame({"x": x, "y": y}).dropna()
    return float(np.nan_to_num(abs(both.corr("spearman").to_numpy()[0, 1])))


def _estimates(found: Findings, law: Parametric) -> Section:
    account, table = law.account, law.parameters
    shown = pd.DataFrame(
        {
            "parameter": table.index,
            "estimate": table["estimate"],
            "standard error": table["se"],
            "RSE (%)": (100 * table["se"] / table["estimate"].abs()).round(1),
            "95% from": table["lower"],
            "to": table["upper"],
            "spread": table["spread"],
            "shrinkage (%)": (100 * table["shrinkage"]).round(),
        }
    )
    caption = (
        "Where a parameter differs between subjects, the estimate is its median, and the spread is its SD "
        "on its own scale: for a log-normal one that of its logarithm, which is about its coefficient of "
        "variation. Above some 30% of shrinkage, subjects' own values lean on the population's, and "
        "individual fits flatter the model. RSE is the standard error as a share of the estimate."
    )
    noise = joined([f"{kind.replace('_', ' ')} for {channel}" for channel, kind in account.noise.items()])
    blocks: list[Block] = [
        f"These are {account.title}, with the estimates written in." if not account.name
        else f"This is the library's {account.name}, with the estimates written in.",
        Code(account.equations),
        *([Bullets(account.doubts)] if account.doubts else []),
        Table(shown, caption),
        f"The noise is {noise}. The log-likelihood is {account.log_likelihood:.1f}, with all constants "
        f"(-2 log-likelihood {-2 * account.log_likelihood:.1f}).",
    ]  # fmt: skip
    if learned := law.learned():
        caption = (
            "What each network learned, over the values that the data visited, with its other arguments at "
            "their medians. The marks are evenly spaced percentiles of those values. The band is a 95% "
            "interval for the change from the median."
        )
        blocks.append(
            Figures([diagnostics.draw_learned(style.panel(), each) for each in learned[:6]], caption)
        )
    return Section("The equations", blocks)


def _checks(found: Findings, data: Population, channel: str) -> list[Block]:
    checks = diagnostics.Diagnostics(found.model, data, channel)
    if not checks.fitted.any():
        return []
    order = pd.Series(checks.z**2).groupby(data.series_index).mean().dropna().sort_values().index
    fits = []
    for k in order[np.unique(np.linspace(0, len(order) - 1, _SHOWN).round().astype(int))]:
        fits.append(diagnostics.individual_fit(found.model, data, int(k), channel, ax=style.panel(_SMALL)))
        style.title(fits[-1], f"series {data.ids[k]}")
    censored = bool(checks.sides[checks.fitted].any())
    spreads = [
        checks.discrepancies(style.panel(_SMALL)),
        *(checks.residuals(style.panel(_SMALL), by_time=by_time) for by_time in (True, False)),
    ]
    repeats = [checks.predictive_check(style.panel(_WIDE if not censored else (5.8, 3.8)))]
    repeats += [checks.censored_shares(style.panel((3.8, 3.8)))] if censored else []
    return [
        Figures(
            fits,
            f"Individual fits of {style.titled(channel)}, from the closest to the furthest. The solid line "
            "is the subject's own curve, and the dashed one a typical subject's."
            + " Marks on the time axis are doses." * bool(data.dose_names)
            + " A green triangle is a limit, and points to where the value lies." * censored,
        ),
        Figures(
            [checks.observed_predicted(style.panel(), typical=typical) for typical in (True, False)],
            "Observed against predicted. The dots should lie evenly about the diagonal.",
        ),
        Figures(
            spreads,
            "Normalised prediction discrepancies (NPD), and individual weighted residuals (IWRES). About 95% "
            "should lie between the dotted lines, and their mean, in orange, should stay near zero. A bend "
            "points to the equations, and a funnel to the noise."
            + " The residual of a count or a limit is drawn from the range that it stands for."
            * (censored or checks.counted),
        ),
        Figures(
            repeats,
            "The lines are the 10th, 50th and 90th percentiles of the measurements. Each should stay mostly "
            f"within its band, which holds that percentile in 90% of {diagnostics.REPLICATES} simulated "
            "repeats of the study."
            + " A line stops where it is censored. The second panel checks the share that is."
            * censored,
        ),
    ]
