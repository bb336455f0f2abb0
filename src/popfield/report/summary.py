"""The report's first lines: what was read, how well it is predicted, the dynamics, and what to be wary of."""

from collections import Counter

import numpy as np

from popfield.analysis.baselines import LAST, NEIGHBOURS
from popfield.analysis.findings import Findings
from popfield.analysis.grid import lined_up, spans, staggered, thinned
from popfield.analysis.groups import mean_paths
from popfield.analysis.scoring import MODEL, Evaluation, Task
from popfield.phase.dynamics import FixedPoint
from popfield.phase.support import SUPPORTED
from popfield.plot.style import titled
from popfield.population.names import listed
from popfield.report import equations, features, groups
from popfield.report.page import number
from popfield.report.words import between, channels, count, duration, joined, moment, place

ODD = -3  # the score below which a series is called odd
TASKS = {"forecast": "forecasting", "gap": "filling gaps"}


def summary(found: Findings) -> list[str]:
    """A few short paragraphs in plain words."""
    wary, asked = warnings(found), found.model.equations is not None
    paragraphs = [
        _read(found),
        equations.headline(found) if asked else "",
        groups.verdict(found, found.groups) if found.groups else "",
        features.headline(found),
        _scores(found.evaluation),
        " ".join(filter(None, [speakers(found) * (len(found.model.members_) > 1), noise(found)])),
        "" if asked else equations.headline(found),
        _form(found),
        _odd(found),
        " ".join(["Be wary:", *wary]) if wary else "",
    ]
    return [paragraph for paragraph in paragraphs if paragraph]


def _form(found: Findings) -> str:
    """Equations speak for themselves, unless they run freely and so have a long-run course to tell of."""
    if equations.only_settles(found) or (found.led_by_equations and not found.field):
        return ""
    return dynamics(found) if found.field else "The model describes whole curves, and has no dynamics."


def _read(found: Findings) -> str:
    data = found.data
    subjects = len(set(data.subjects.tolist()))
    shortest, longest = data.lengths.min(), data.lengths.max()
    points = f"{longest:,}" if shortest == longest else f"{shortest:,} to {longest:,}"
    whose = "" if subjects == len(data) else f" from {count(subjects, 'subject')}"
    each = " each" * (len(data) > 1)
    return f"Read {len(data):,} series of {channels(found)}{whose}, with {points} points{each}."


def _scores(evaluation: Evaluation | None) -> str:
    if evaluation is None:
        return (
            "The model was not scored on held-out subjects, so this page does not say how well it predicts."
        )
    if not evaluation.tasks:
        return (
            f"There was nothing to hide and score in {evaluation.description}, so how well the model "
            "predicts is not known."
        )
    tasks = evaluation.tasks
    lost = [TASKS[name] for name, task in tasks.items() if task.ratio > 1]
    if lost:
        verdict = f"A plain baseline beats the model at {joined(lost)}."
    elif all(task.errors[MODEL] > 0.95 for task in tasks.values()):
        verdict = "Neither the model nor a plain baseline predicts much better than the overall mean."
    elif all(task.ratio > 0.98 or _unsure(task) for task in tasks.values()):
        verdict = "The model is about level with the best plain baseline."
    else:
        verdict = "The model beats the plain baselines."
    details = ", and ".join(_versus(name, task) for name, task in tasks.items())
    return (
        f"{verdict} On {evaluation.description}, the model's error is {details}. "
        f"Its 90% intervals hold {_cover(evaluation):.0%} of the hidden values."
    )


def _versus(name: str, task: Task) -> str:
    if task.ratio >= 2:
        size = f"{number(task.ratio, 2)} times"
    else:
        gap, side = abs(task.ratio - 1), "above" if task.ratio > 1 else "below"
        size = f"{gap:.0%} {side}" if gap >= 0.01 else f"less than 1% {side}"
    rival = {LAST: "each series' own last value", NEIGHBOURS: "nearest neighbours"}.get(
        task.rival, task.rival
    )
    return f"{size} that of {rival} at {TASKS[name]}{' (within chance)' if _unsure(task) else ''}"


def _unsure(task: Task) -> bool:
    return task.ratio_range is not None and task.ratio_range[0] < 1 < task.ratio_range[1]


def _cover(evaluation: Evaluation) -> float:
    tasks = evaluation.tasks.values()
    return sum(task.cover * task.count for task in tasks) / sum(task.count for task in tasks)


def speakers(found: Findings) -> str:
    """Who answers within the training times, and who past them."""
    members = found.model.members_

    def named(column: str) -> str:
        weights = members[column].groupby(members.index.str.split(",").str[0]).sum()
        weights = weights[weights > 0].sort_values(ascending=False)
        return joined([f"{name} ({share:.0%})" if share < 0.995 else name for name, share in weights.items()])

    within, past = named("weight"), named("weight_past")
    if within == past:
        return f"Predictions come from {within}."
    return f"Within the training times, predictions come from {within}; past them, from {past}."


def noise(found: Findings) -> str:
    """The kind of noise that was chosen, and how many values are censored."""
    chosen = next((choice.value for choice in found.model.choices_ if choice.name == "noise"), None)
    words = f"The noise is {chosen}." if chosen else ""
    words = words.replace("negative_binomial", "negative binomial").replace("poisson", "Poisson")
    if beyond := int(np.count_nonzero(found.data.censoring)):
        words += f" For {count(beyond, 'value')}, only a limit is known, and the fit allows for that."
    return words.strip()


def dynamics(found: Findings) -> str:
    """What the field looks like."""
    model, field = found.model, found.model.field_
    parts = [count(len(field.moving), "moving state")]
    if model.trait_names_:
        parts.append(f"{count(len(model.trait_names_), 'constant trait')} for what differs between series")
    words = f"The lead ({model.recipe_}) describes a series by {joined(parts)}."
    if field.informative is None:
        return f"{words} It was fitted before fields were tested, so nothing is claimed. Fit it again."
    if not field.informative:
        return (
            f"{words} Its field does not forecast clearly better than having no dynamics, so nothing is "
            "claimed about fixed points or cycles."
        )
    if field.time_dependent:
        return f"{words} The field that moves the states changes with time. {_course(found)}".strip()
    cycles = [cycle for cycle in found.cycles if cycle.support >= SUPPORTED]
    points = [point for point in found.points if point.support >= SUPPORTED]
    features = [
        f"a cycle that repeats every {duration(found, c.period)}{between(c.period_interval)}"
        for c in cycles[:3]
    ]
    if len(points) > 3:
        kinds = Counter(point.kind for point in points)
        features.append(
            f"{len(points)} fixed points ({', '.join(f'{n} {kind}' for kind, n in kinds.items())})"
        )
    else:
        features += [_KINDS[p.kind] + f" at {whereabouts(found, p)}" * (len(p.measured) <= 3) for p in points]
    unsure = len(found.points) + len(found.cycles) - len(points) - len(cycles)
    doubt = f" The report lists {count(unsure, 'uncertain one')}." * (unsure > 0)
    if not features:
        return f"{words} Where the data went, they support no fixed point and no cycle.{doubt}"
    return f"{words} For a typical series, its field has {joined(features)}. Ranges are 90% intervals.{doubt}"


def whereabouts(found: Findings, point: FixedPoint) -> str:
    """In the channels' units, with intervals if it has support."""
    tiny = 1e-6 * np.array(list(found.model.noise_.values()))  # the root finder's error is no digit to show
    ends = point.measured_interval if point.support >= SUPPORTED else None
    ranges = [None] * len(tiny) if ends is None else np.where(abs(ends) < tiny, 0, ends).T.tolist()
    places = np.where(abs(point.measured) < tiny, 0, point.measured)
    return place(found, [number(x) + between(own) for x, own in zip(places, ranges, strict=True)])


def _course(found: Findings) -> str:
    """The main channel's mean over time, in words."""
    channel = found.main_channels[0]
    paths = mean_paths(thinned(found.sample, 20_000), None, channel)
    if len(path := paths["all"]["mean"]) < 3:
        return ""
    unit, ends = found.model.units_.get(channel, ""), path.iloc[[0, -1]]
    start, end = (
        f"{number(value)} {unit}".strip() + f" at {moment(found, time)}" for time, value in ends.items()
    )
    rise, fall = path.max() - ends.max(), ends.min() - path.min()
    turn = path.idxmax() if rise > fall else path.idxmin()
    by = f"{'a peak' if rise > fall else 'a low'} of {number(path[turn])} {unit}".strip()
    via = f", through {by} at {moment(found, turn)}," if max(rise, fall) > 0.2 * np.ptp(path) else ""
    words = f"On average, {titled(channel)} goes from {start}{via} to {end}."
    last = lined_up(found.sample, staggered(found.sample))[found.sample.offsets[1:] - 1]
    if (ended := np.mean(last < path.index[-2])) > 0.25:
        words += f" By then {ended:.0%} of the series have ended, and the mean is of the rest."
    return words


def _odd(found: Findings) -> str:
    odd = found.ranking["id"][found.ranking["score"] < ODD].tolist()
    words = "stands out as odd, with the id" if len(odd) == 1 else "stand out as odd, with the ids"
    return f"{len(odd):,} series {words} {listed(odd, 3)}." if odd else ""


_KINDS = {
    "stable node": "a resting point (stable node)",
    "stable focus": "a resting point that paths spiral into (stable focus)",
    "unstable node": "an unstable point that paths leave (unstable node)",
    "unstable focus": "an unstable point that paths spiral away from (unstable focus)",
    "saddle": "a point that draws paths in and turns them away (saddle)",
    "saddle focus": "an unstable point that paths spiral away from (saddle focus)",
    "centre": "a point that paths circle (centre)",
    "neutral": "a place where paths neither settle nor leave (neutral)",
}


def warnings(found: Findings) -> list[str]:
    """What should make a reader careful."""
    model, evaluation = found.model, found.evaluation
    wary = ["Training was interrupted, so this is the best model up to then."] if model.interrupted_ else []
    if evaluation is not None and evaluation.tasks:
        if (cover := _cover(evaluation)) < 0.8 or cover > 0.98:
            wary.append(f"The intervals are too {'narrow' if cover < 0.8 else 'wide'}.")
        subjects = len(set(evaluation.test.subjects.tolist()))
        values = sum(task.count for task in evaluation.tasks.values())
        if subjects < 20 or values < 100:
            basis = count(values, "value") if values < 100 else count(subjects, "subject")
            wary.append(f"The scores rest on only {basis}, so another split could change them.")
        forecast = evaluation.tasks.get("forecast")
        if found.field and forecast and forecast.errors[MODEL] > 0.9:
            wary.append(
                "Forecasts miss by about as much as the values vary, so read little into the field's "
                "long-run features."
            )
    first, last = spans(found.sample)
    times = [point.time_constants.max() for point in found.points if point.support >= SUPPORTED]
    times += [cycle.period for cycle in found.cycles if cycle.support >= SUPPORTED]
    told = found.field and not found.field.time_dependent and not equations.only_settles(found)
    if told and max(times, default=0) > np.median(last - first):
        wary.append(
            "A fixed point or cycle acts more slowly than a typical series lasts, so it is an extrapolation."
        )
    more = len(model.notes_) - 3
    return [*wary, *model.notes_[:3], *([f"{more} more such notes are below."] if more > 0 else [])]
