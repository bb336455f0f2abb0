"""From trained candidates to a blend: the same questions to all, then weights, then one calibration."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from loky import cpu_count

from popfield.members.base import Choice, Member
from popfield.model.blend import Blend, Mix, answers
from popfield.model.calibration import Calibration
from popfield.model.fitted import Tried
from popfield.model.hidden import Hidden
from popfield.model.questions import ABSENT, BLIND, Questions
from popfield.model.selection import Entry
from popfield.model.weights import clearly_less

_FEW = 15  # series that the members' own spread is worth


@dataclass(frozen=True)
class Answered:
    """A candidate's fits on the folds of subjects, and its answers within and past the times that it saw."""

    entry: Entry
    fits: list[Member]
    choices: tuple[Choice, ...]
    within: np.ndarray
    past: np.ndarray | None


def ask(entries: list[Entry], questions: list[Questions], folds: int, *, refine: bool) -> list[Answered]:
    """`questions` are those of the `folds` of subjects, then any about later times. A failure is recorded."""

    def answer(entry: Entry, fold: int) -> tuple[Member, tuple[Choice, ...], np.ndarray]:
        member, choices, asked = entry.best[fold].finish(), entry.best[fold].choices, questions[fold]
        if refine and fold < folds:
            member, more = entry.candidate.refine(member, entry.folds[fold].train)
            choices += more
        return member, choices, answers(member, asked.shown)[:, asked.hidden]

    found, alive = [], [entry for entry in entries if entry.best and not entry.dropped]
    with ThreadPoolExecutor(cpu_count()) as pool:
        for entry, wait in [(entry, entry.spread(pool, partial(answer, entry))) for entry in alive]:
            try:
                fits, choices, tables = zip(*wait(), strict=True)
            except Exception as failure:
                entry.failure, entry.best = failure, []
                continue
            past = tables[folds] if len(tables) > folds else None
            found.append(Answered(entry, list(fits[:folds]), choices[0], np.hstack(tables[:folds]), past))
    return found


def choose_lead(answered: list[Answered], hidden: Hidden) -> tuple[Answered, bool]:
    """The first member with dynamics that the best does not clearly beat, and whether it is the best."""
    able = [a for a in answered if a.entry.candidate.dynamic and a.entry.candidate.leads]
    able = able or [a for a in answered if a.entry.candidate.dynamic] or answered
    if len(able) == 1 or not hidden.counted.any():
        return able[0], True
    best, subjects = min(able, key=lambda a: hidden.error(a.within)), hidden.subject[hidden.counted]
    least = hidden.squares(best.within)
    lead = next(a for a in able if not clearly_less(least, hidden.squares(a.within), subjects))
    return lead, lead is best


def weigh(answered: list[Answered], within: Hidden, later: Hidden | None) -> tuple[Blend, list[Tried]]:
    """Past the training times only timeless members speak, if there are any."""
    schema = answered[0].fits[0].schema
    channels, usual = len(schema.active), within.kind != ABSENT

    def mix(
        on: np.ndarray, speaking: list[bool] | None = None, *, spread: bool = False
    ) -> tuple[Mix, np.ndarray]:
        own = within.take(on)
        tables = [a.within[:, on] if not speaking or speaking[k] else None for k, a in enumerate(answered)]
        return (own if on is usual else own._replace(counted=on[on])).mix(tables, channels, spread=spread)

    inner, overdispersion = mix(usual)
    mixes = {"within": inner, "past": inner}
    if later is not None and len(later.truth) and any(a.past is not None for a in answered):
        mixes["past"] = later.mix([a.past for a in answered], channels)[0]
    elif any(timeless := [a.entry.candidate.timeless for a in answered]) and not all(timeless):
        mixes["past"] = mix(usual, timeless)[0]
    if not usual.all():
        mixes["unseen"] = mix(~usual)[0]
    if (blind := within.kind == BLIND).any() and within.marks.plain and not schema.drivers.driven:
        # These few series can say how wide the paths must be, and no more than that.
        own, series = mix(blind, spread=True)[0], len(set(within.subject[blind]))
        factor = own.calibration.blind ** (series / (series + _FEW))
        mixes["blind"] = Mix(own.weights, replace(Calibration.identity(channels), blind=factor))
    rows = [
        Tried(
            a.entry.candidate.name, within.error(a.within), later.error(a.past) if later else np.nan, *weights
        )
        for a, *weights in zip(answered, inner.weights.tolist(), mixes["past"].weights.tolist(), strict=True)
    ]
    kept, count = np.flatnonzero(sum(m.weights for m in mixes.values())), len(answered[0].fits)
    shared = {name: Mix(m.weights[kept].repeat(count) / count, m.calibration) for name, m in mixes.items()}
    fits = tuple(fit for k in kept for fit in answered[k].fits)
    return Blend(fits, overdispersion=overdispersion if schema.counts else None, **shared), rows
