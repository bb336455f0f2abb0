"""What a user should be told about a fit: what it left out, and why not to trust it."""

import numpy as np

from popfield.members.equations.estimation import Estimate
from popfield.members.equations.problem import place_of
from popfield.members.equations.syntax import LEVEL, nearest
from popfield.members.equations.table import entry_names
from popfield.population import Population

_OUTLYING = 6.0  # SDs of the noise.


def notes_on(estimate: Estimate, data: Population) -> list[str]:
    state, notes = estimate.state, []
    problem, theta, system = state.problem, state.theta, state.theta.system
    left = (np.isfinite(data.values) & np.isnan(problem.values)).sum(axis=0)
    for channel, count, noise in zip(system.channels, left, theta.noises, strict=True):
        if count:
            why = (
                "which the equations make zero whatever the parameters are"
                if noise.allows(np.zeros(1))[0]
                else f"which {noise.name} noise cannot give"
            )
            what = "value" if data.censored else "zero"
            notes.append(f"The fit left out {count} {what}{'s' * int(count > 1)} of {channel}, {why}.")
    residuals = np.abs(problem.residuals(theta, state.expected))
    if far := int((residuals > _OUTLYING).sum()):
        worst = residuals.argmax()
        channel = system.channels[problem.measured[0][worst]]
        notes.append(
            f"{far} value{'s lie' if far > 1 else ' lies'} over {_OUTLYING:g} SDs from the fit; the "
            f"furthest is the {channel} of {place_of(data, problem.rows[worst])}."
        )
    for mirror in sorted(estimate.mirrors, key=lambda other: -np.abs(other - theta.centre).max())[:1]:
        differing = np.flatnonzero(np.abs(mirror - theta.centre) > 0.7)
        values = ", ".join(
            f"{system.names[k]} {system.parameters[k].value(mirror[k]):.2g}" for k in differing
        )
        if values:
            notes.append(
                f"Other values fit about as well: roughly {values}. Those nearer the guesses were kept."
            )
    if system.varying and len(problem) == 1:
        notes.append("One subject cannot show how subjects differ, so no spread is estimated.")
    if system.per_series and len(problem) > len(set(data.subjects)):
        notes.append(
            "Each series starts from an unknown state, so it has parameters of its own, not its subject's."
        )
    return notes


def doubts_about(estimate: Estimate, unknown: list[np.ndarray], data: Population) -> list[str]:
    theta, doubts = estimate.state.theta, []
    if not estimate.converged:
        doubts.append(
            "The fit did not converge, so its estimates and standard errors may be wrong. "
            "Try other guesses, or let fewer parameters differ between subjects."
        )
    names = entry_names(theta)
    for group in unknown:
        *others, last = (names[k] for k in group)
        if others:
            doubts.append(
                f"The data cannot tell {', '.join(others)} and {last} apart, so none has a standard error. "
                "Fix one of them, or write their combination as one parameter."
            )
        else:
            doubts.append(f"The data say almost nothing about {last}, so it has no standard error.")
    for level in filter(None, map(LEVEL.fullmatch, theta.system.drivers)):
        seen = set(data.covariates[level["column"]].astype(str))
        if level["level"] not in seen:
            doubts.append(f"No series has {level[0]}.{nearest(level['level'], seen)}")
    return doubts
