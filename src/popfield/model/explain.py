"""A fit's decisions, in words."""

from collections.abc import Mapping
from typing import Any

from popfield.model.design import Choice
from popfield.model.schema import Schema
from popfield.model.selection import Candidate


def explain_choices(
    params: Mapping[str, Any], schema: Schema, candidates: list[Candidate], winner: Candidate
) -> list[Choice]:
    """The choices that are not one recipe's own."""
    assert winner.best is not None
    unit, step = (float(f"{value:.3g}") for value in (schema.timing.unit, schema.timing.step))
    choices = [_recipe(candidates, winner)] if params["recipe"] == "auto" else []
    choices += [_scale(schema)] if params["scale"] == "auto" else []
    choices.append(Choice("time scale", unit, "about how long a series takes to move by its own SD"))
    choices.append(Choice("time step", step, "the longest that the solver takes"))
    if winner.design.judged:
        judge = "on held-out subjects" if len(winner.folds) == 1 else "out of fold, as the data are few"
        why = f"no later step did clearly better {judge}"
        if not winner.best.step:
            why = f"training did not clearly improve on the linear guess {judge}"
        choices.append(Choice("checkpoint", winner.best.step, why))
    return choices


def explain_channels(schema: Schema) -> list[str]:
    """Notes on the channels that the model does not learn."""
    fates = {True: "is constant, and is predicted so", False: "has no values, so it is not predicted"}
    pairs = zip(schema.channels, schema.scaling.sd, strict=True)
    return [f"{name} {fates[sd == 0]}." for name, sd in pairs if not sd > 0]


def _recipe(candidates: list[Candidate], winner: Candidate) -> Choice:
    errors = ", ".join(f"{c.design.architecture.recipe} {c.error:.3g}" for c in candidates)
    why = f"held-out error in SDs: {errors}"
    if len(candidates) == 1:
        why = "the one that suits the dynamics, drivers and parameters given"
    elif winner.error > min(c.error for c in candidates):
        merit = "starts from the linear guess" if winner.design.architecture.knots else "models the noise"
        why += f"; too close to call, so the one that {merit}"
    return Choice("recipe", winner.design.architecture.recipe, why)


def _scale(schema: Schema) -> Choice:
    logged = [name for name, log in zip(schema.channels, schema.scaling.logged, strict=True) if log]
    if logged:
        return Choice("scale", "log for " + ", ".join(logged), "positive, skewed, and better predicted so")
    return Choice("scale", "linear", "no channel is better predicted on a log scale")
