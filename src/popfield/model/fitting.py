"""One fit, from a Population to a Fitted: scale, list the members, train, ask, weigh, calibrate."""

import threading
import warnings
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from popfield.base.errors import DataError, FitError, FitWarning
from popfield.base.parameters import refuse_idle
from popfield.base.progress import Progress, silent
from popfield.members.base import Choice, Member
from popfield.members.catalogue import PUBLISHED, candidates, idle, stated
from popfield.members.descriptions import described_noise, described_scales
from popfield.members.schema import Scaled, Schema, cleaned
from popfield.model.blend import Blend, Mix
from popfield.model.calibration import Calibration
from popfield.model.fitted import Fitted, Summary, Tried
from popfield.model.hidden import Hidden
from popfield.model.persistence import beats_persistence
from popfield.model.questions import Fold, Span, subject_folds, time_fold
from popfield.model.selection import Entry, train
from popfield.model.weighing import Answered, ask, choose_lead, weigh
from popfield.population import Population
lazy from popfield.jobs.parallel import Where
lazy from popfield.model.remote import train_on

_JUDGING, _WEIGHING = 256, 512  # questions over all folds


@threadpool_limits.wrap(limits=1)  # the matrices are small, and the cores go to folds and members
def fit(
    population: Population, params: Mapping[str, Any], progress: Progress, executor: Where = None
) -> Fitted:
    data, notes = _scaled(population, params)
    schema, seed, stop = data.schema, params["seed"], threading.Event()
    listed, unsuited = candidates(params, data)
    refuse_idle(params, idle(listed))
    span = schema.timing.lengths(params["context"], params["horizon"])
    folds, later, judges = [Fold(data, data)], None, []
    if listed[0].folded:
        folds, later = subject_folds(data, seed), time_fold(data)
        judges = [fold.questions(_JUDGING // len(folds), span, [seed, 2, k]) for k, fold in enumerate(folds)]
    entries = [Entry(c, [*folds, later] if later and c.timeless else folds, judges, stop) for c in listed]
    interrupted = executor is not None and train_on(executor, entries, progress)
    interrupted |= train(entries, stop, progress if executor is None else silent)
    if not listed[0].calibrated:
        return _warned(_as_fitted(data, entries[0], notes))
    try:
        fitted = _conclude(data, params, entries, folds, span, interrupted, progress)
    except KeyboardInterrupt:  # the training is done, and only a second Ctrl-C throws it away
        fitted = _conclude(data, params, entries, folds, span, True, silent)
    left_out = (Tried(name, note=f"left out: {reason}") for name, reason in unsuited.items())
    return replace(fitted, members=(*fitted.members, *left_out), notes=(*notes, *_channel_notes(schema)))


def idle_parameters(population: Population, params: Mapping[str, Any]) -> dict[str, str]:
    """Those that would have no effect on this fit, whether given or not, each with the reason."""
    return idle(candidates(params, _scaled(population, params)[0])[0])


def _scaled(population: Population, params: Mapping[str, Any]) -> tuple[Scaled, list[str]]:
    population, notes = cleaned(population, tame=not stated(params))
    scale = None if stated(params) else params["scale"]
    schema = Schema.fit(
        population, scale, params["noise"], params["period"], plain=params["recipe"] in PUBLISHED
    )
    return schema.scaled(population), notes


def _as_fitted(data: Scaled, entry: Entry, notes: list[str]) -> Fitted:
    """One member's own distribution."""
    if entry.failure:
        raise entry.failure
    lead, schema = entry.best[0].finish(), data.schema
    mix = Mix(np.ones(1), Calibration.identity(len(schema.active)))
    row = Tried(entry.candidate.name, weight=1.0, weight_past=1.0, lead=True)
    blend, informative = Blend((lead,), mix, mix, lead.overdispersion), False
    if lead.dynamics is not None:
        asked = Fold(data, data).questions(_WEIGHING // 8, (None, None), [0])
        estimates = entry.best[0].judge(asked.shown, asked.whole, asked.counted)[0]
        informative = beats_persistence([asked], estimates[asked.hidden])
    return Fitted(
        schema=schema,
        blend=blend,
        lead=lead,
        summary=Summary.of(lead, blend, data),
        members=(row,),
        history=np.empty((0, 3)),
        choices=entry.best[0].choices,
        notes=(*notes, *_channel_notes(schema)),
        interrupted=False,
        informative=informative,
    )


def _warned(fitted: Fitted) -> Fitted:
    for doubt in fitted.parametric.account.doubts if fitted.parametric else ():
        warnings.warn(doubt, FitWarning, stacklevel=5)
    return fitted


def _conclude(
    data: Scaled,
    params: Mapping[str, Any],
    entries: list[Entry],
    folds: list[Fold],
    span: Span,
    interrupted: bool,
    progress: Progress,
) -> Fitted:
    progress("Calibrating", 0, 1)
    seed, folded = params["seed"], entries[0].candidate.folded
    count = _WEIGHING // len(folds) if folded else _WEIGHING // 4
    questions = [fold.questions(count, span, [seed, 5, k]) for k, fold in enumerate(folds)]
    past = [
        fold.questions(_WEIGHING // 2, span, [seed, 6])
        for fold in max((e.folds for e in entries), key=len)[len(folds) :]
    ]
    answered = ask(entries, questions + past, len(folds), refine=not interrupted)
    if not answered or any(e.candidate.dynamic for e in entries) > any(
        a.entry.candidate.dynamic for a in answered
    ):
        raise next(entry.failure for entry in entries if entry.failure)
    within = Hidden.of(questions)
    blend, rows = weigh(answered, within, Hidden.of(past) if past else None)
    leader, best = choose_lead(answered, within)
    lead = leader.fits[0]
    if folded and not interrupted:
        lead = lead.extended(data, seed, progress)
    law = next((a.fits[0] for a in answered if a.entry.candidate.parametric and a is not leader), None)
    if law and not interrupted:
        law = law.extended(data, seed, progress)
    weighed = {row.member: row for row in rows}
    return Fitted(
        schema=data.schema,
        blend=blend,
        lead=lead.with_posterior(data),
        informative=beats_persistence(questions, within.estimates(leader.within)),
        summary=Summary.of(lead, blend, data),
        members=tuple(_row(entry, weighed, leader) for entry in entries),
        history=np.array(leader.entry.history),
        choices=tuple(_choices(data.schema, params, answered, leader, best)),
        notes=(),
        interrupted=interrupted,
        law=law,
    )


@threadpool_limits.wrap(limits=1)
def extend(fitted: Fitted, population: Population, params: Mapping[str, Any], progress: Progress) -> Fitted:
    """Train every fit on more series, with the choices, scaling, weights and calibration that it has."""
    schema, seed = fitted.schema, params["seed"]
    known, notes = cleaned(schema.conform(population))
    if stated(params) or not schema.covers(known):
        return fit(population, params, progress)
    data = schema.scaled(known)
    done: dict[Hashable, Member] = {}

    def renewed(member: Member) -> Member:
        if member.origin not in done:
            done[member.origin] = member.extended(data, seed + len(done), progress)
        return done[member.origin]

    try:
        lead, law, blend = (
            renewed(fitted.lead),
            fitted.law and renewed(fitted.law),
            fitted.blend.extended(renewed),
        )
    except KeyboardInterrupt:
        return replace(fitted, interrupted=True)
    return replace(
        fitted,
        blend=blend,
        lead=lead.with_posterior(data),
        law=law,
        summary=Summary.of(lead, blend, data),
        notes=tuple(dict.fromkeys(notes + _channel_notes(schema))),
    )


def _row(entry: Entry, weighed: Mapping[str, Tried], leader: Answered) -> Tried:
    name, step = entry.candidate.name, entry.history[-1][0] if entry.history else 0
    row = weighed.get(name, Tried(name, entry.error if entry.best else np.nan))
    if entry.failure:
        known = isinstance(entry.failure, DataError | FitError)
        reason = str(entry.failure) if known else repr(entry.failure)
        return row._replace(
            lead=entry is leader.entry, note=f"{'stopped' if entry.best else 'failed'}: {reason}"
        )
    return row._replace(lead=entry is leader.entry, note=f"dropped at step {step}" if entry.dropped else "")


def _choices(
    schema: Schema, params: Mapping[str, Any], answered: list[Answered], leader: Answered, best: bool
) -> list[Choice]:
    timing, entry, found = schema.timing, leader.entry, []
    if params["recipe"] == "auto":
        why = "the best member with dynamics" if best else "no other member with dynamics did clearly better"
        found.append(Choice("recipe", leader.fits[0].recipe, f"the lead: {why}"))
    if params["scale"] == "auto":
        why = "a log scale where it predicts better; a range where the values keep to one"
        found.append(Choice("scale", described_scales(schema), why))
    if params["noise"] == "auto":
        why = "counts where whole numbers scatter as counts do; otherwise normal on the channel's scale"
        found.append(Choice("noise", described_noise(schema), why))
    if timing.warp:
        found.append(Choice("clock", "logarithmic", "the times span decades"))
    else:
        unit, step = (float(f"{value:.3g}") for value in (timing.unit, timing.step))
        found.append(Choice("time scale", unit, "about how long a series takes to move by its own SD"))
        found.append(Choice("time step", step, "the longest that the solver takes"))
    if entry.candidate.folded and entry.candidate.rounds > 1:
        found.append(
            Choice("checkpoint", entry.best[0].step, "no later step did better on held-out subjects")
        )
    others = (
        choice
        for a in answered
        if a is not leader and (a.entry.candidate.parametric or not a.entry.candidate.dynamic)
        for choice in a.choices
    )
    own = (*entry.candidate.choices, *leader.choices, *others)
    return [*found, *(c._replace(name="noise of the law") if c.name == "noise" else c for c in own)]


def _channel_notes(schema: Schema) -> list[str]:
    """On the channels that the model does not learn."""
    fates = {True: "is constant, and is predicted so", False: "has no values, so it is not predicted"}
    pairs = zip(schema.channels, schema.scaling.sd, strict=True)
    return [f"{name} {fates[sd == 0]}." for name, sd in pairs if not sd > 0]
