"""The report's first lines: what was read, how well it is predicted, the dynamics, and what to be wary of."""

from collections import Counter
from collections.abc import Sequence

from popfield.analysis.findings import Findings
from popfield.analysis.groups import GroupComparison
from popfield.analysis.scoring import MODEL, Evaluation, Task
from popfield.population.names import listed
from popfield.report.page import number

TASKS = {"forecast": "forecasting", "gap": "filling gaps"}


def summary(found: Findings) -> list[str]:
    """A few short paragraphs in plain words."""
    groups = [] if found.groups is None else [group_verdict(found.groups)]
    wary = warnings(found)
    return [_read(found), _scores(found.evaluation), dynamics(found), *groups] + [
        "Be wary: " + " ".join(wary)
    ] * bool(wary)


def count(amount: int, noun: str) -> str:
    """ "1 trait", "3 traits"."""
    return f"{amount:,} {noun}{'s' * (amount != 1)}"


def joined(items: Sequence[str]) -> str:
    """ "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def duration(found: Findings, value: float) -> str:
    """A length of time with its unit."""
    return f"{number(value)} {found.model.time_unit_ or 'time units'}"


def place(found: Findings, values: Sequence[object], most: int = 3) -> str:
    """The first few channels with their values and units."""
    model = found.model
    shown = [
        f"{name} {value if isinstance(value, str) else number(value)} {model.units_.get(name, '')}".strip()  # type: ignore[arg-type]
        for name, value in zip(model.channels_[:most], values, strict=False)
    ]
    return ", ".join(shown) + ", …" * (len(model.channels_) > most)


def _read(found: Findings) -> str:
    data = found.data
    subjects = len(set(data.subjects.tolist()))
    what = joined(data.channels) if len(data.channels) <= 3 else count(len(data.channels), "channel")
    shortest, longest = data.lengths.min(), data.lengths.max()
    points = f"{longest:,}" if shortest == longest else f"{shortest:,} to {longest:,}"
    whose = "" if subjects == len(data) else f" from {count(subjects, 'subject')}"
    return f"Read {len(data):,} series of {what}{whose}, with {points} points each."


def _scores(evaluation: Evaluation | None) -> str:
    if evaluation is None:
        return (
            "The model was not scored on held-out subjects, so this page does not say how well it predicts."
        )
    if not evaluation.tasks:
        return (
            "The held-out series are too short to hide anything, so how well the model predicts is not known."
        )
    tasks = evaluation.tasks
    lost = [TASKS[name] for name, task in tasks.items() if task.ratio > 1]
    verdict = (
        f"A plain baseline beats the model at {joined(lost)}."
        if lost
        else "The model beats the plain baselines."
    )
    details = "; ".join(_versus(name, task) for name, task in tasks.items())
    return (
        f"{verdict} On {evaluation.description}, its error is {details}. "
        f"Its 90% intervals hold {_cover(evaluation):.0%} of the hidden values."
    )


def _versus(name: str, task: Task) -> str:
    gap = abs(task.ratio - 1)
    size = (
        f"{number(task.ratio, 2)} times"
        if task.ratio >= 2
        else f"{gap:.0%}"
        if gap >= 0.01
        else "less than 1%"
    )
    side = "" if task.ratio >= 2 else " above" if task.ratio > 1 else " below"
    unsure = task.ratio_range is not None and task.ratio_range[0] < 1 < task.ratio_range[1]
    rival = {"own last value": "each series' own last value", "neighbours": "nearest neighbours"}
    return (
        f"{size}{side} that of {rival.get(task.rival, task.rival)} at {TASKS[name]}"
        + " (within chance)" * unsure
    )


def _cover(evaluation: Evaluation) -> float:
    tasks = evaluation.tasks.values()
    return sum(task.cover * task.count for task in tasks) / sum(task.count for task in tasks)


def dynamics(found: Findings) -> str:
    """What the field looks like."""
    model, field = found.model, found.model.field_
    parts = [count(len(field.moving), "moving state")]
    if model.trait_names_:
        parts.append(f"{count(len(model.trait_names_), 'constant trait')} for what differs between series")
    words = f"The model describes a series by {joined(parts)}."
    features = [f"a cycle that repeats every {duration(found, cycle.period)}" for cycle in found.cycles[:3]]
    kinds = Counter(point.kind for point in found.points)
    for point in found.points if len(found.points) <= 3 else []:
        features.append(
            f"{'an' if point.kind[0] == 'u' else 'a'} {_KINDS[point.kind]} at "
            f"{place(found, point.measured.tolist(), 2)}"
        )
    if len(found.points) > 3:
        features.append(
            f"{len(found.points)} fixed points ({', '.join(f'{n} {kind}' for kind, n in kinds.items())})"
        )
    if field.time_dependent:
        when = f"{model.time_name_} {number(field.typical['time'])} {model.time_unit_}".strip()
        frozen = f"; held at {when}, it has {joined(features)}" if features else ""
        return f"{words} The field that moves them changes with time{frozen}."
    if not features:
        return f"{words} Where the data went, its field has no fixed point and no cycle."
    return f"{words} For a typical series, its field has {joined(features)}."


_KINDS = {
    "stable node": "resting point (stable node)",
    "stable focus": "resting point that paths spiral into (stable focus)",
    "unstable node": "unstable point that paths leave (unstable node)",
    "unstable focus": "unstable point that paths spiral away from (unstable focus)",
    "saddle": "tipping point (saddle)",
    "centre": "point that paths circle (centre)",
    "neutral": "place where paths neither settle nor leave (neutral)",
}


def group_verdict(groups: GroupComparison) -> str:
    """Whether the groups differ, and in what."""
    if groups.clearest is None:
        return f"There are too few subjects to test whether the groups of {groups.label} differ."
    test = f"p = {groups.p_value:.2g}, permutation test over {count(groups.tested, 'subject')}"
    if groups.p_value > 0.05:
        return f"No clear difference was found between the groups of {groups.label} ({test})."
    return (
        f"The groups of {groups.label} differ ({test}), most clearly in their {groups.clearest}, "
        f"where {groups.label} explains {groups.effect:.0%} of the variance."
    )


def warnings(found: Findings) -> list[str]:
    """What should make a reader careful."""
    model, evaluation = found.model, found.evaluation
    wary = ["Training was interrupted, so this is the best model up to then."] * model.interrupted_
    if evaluation is not None and evaluation.tasks:
        if (cover := _cover(evaluation)) < 0.8 or cover > 0.98:
            wary.append(f"The intervals are too {'narrow' if cover < 0.8 else 'wide'}.")
        if (subjects := len(set(evaluation.test.subjects.tolist()))) < 20:
            wary.append(
                f"The scores rest on only {count(subjects, 'subject')}, so another split could change them."
            )
        if "forecast" in evaluation.tasks and evaluation.tasks["forecast"].errors[MODEL] > 0.9:
            wary.append(
                "Forecasts miss by about as much as the values vary, so read little into the field's "
                "long-run features."
            )
    return [*wary, *model.notes_[:3]] + [f"{len(model.notes_) - 3} more such notes are below."] * (
        len(model.notes_) > 3
    )


def subject_of(found: Findings) -> str:
    """The page's title."""
    channels = found.data.channels
    return f"Population dynamics of {listed(channels, 3) if len(channels) > 3 else joined(channels)}"
