"""What a search found, as users read it: the terms, and whether they explain the data."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from popfield.members.equations.discovery.model import Model
from popfield.members.equations.discovery.search import Outcome
from popfield.members.equations.discovery.writing import Writer, summed
from popfield.members.equations.laplace import Laplace
from popfield.members.parametric import Discovery, FoundRate, FoundTerm
from popfield.population import Population

_DOUBTFUL = 0.1  # Of a channel's drift, left unexplained.
_LONG = 5  # Terms. A rate with so many is short only if it leaves nothing visible unexplained.
_SUPPORTED = 0.9


def described(outcome: Outcome, writer: Writer, table: pd.DataFrame, channels: Sequence[str]) -> Discovery:
    """`table` has the parameters by name."""
    model, terms, rates = outcome.model, [], []
    for k, (state, _) in enumerate(model.entries):
        shape = f"{table.estimate[writer.names[model.shapes[k]]]:.4g}" if k in model.shapes else ""
        name, differing = writer.names[k], np.flatnonzero((model.owners == k) & (model.spreads > 0))
        found = FoundTerm(
            state=channels[state],
            term=writer.term(k, shape),
            estimate=float(writer.signs[k] * table.estimate[name]),
            se=float(table.se[name]),
            support=float(outcome.support[k]),
            parameter=name,
            differs=", ".join(writer.names[place] for place in differing),
        )
        terms.append(found)
    for state, channel in enumerate(channels):
        own = [term for term in terms if term.state == channel]
        text = summed([(np.sign(term.estimate), f"{abs(term.estimate):.4g}", term.term) for term in own])
        share = float(outcome.unexplained[state])
        # A channel that keeps its level in each series, while other channels move, is explained by no term.
        still = bool(outcome.still[state]) and bool(model.entries)
        drift, noise = model.drift[state] * model.nodes.gap**0.5, np.median(model.noise[state])
        exact = drift < max(noise / 3, 0.01 * model.nodes.sd[state])
        explains = still or bool(own and share <= _DOUBTFUL and (exact or len(own) < _LONG))
        rates.append(
            FoundRate(channel, f"{writer.variables[state]}' = {text}", 0.0 if still else share, explains)
        )
    return Discovery(tuple(rates), tuple(terms))


def doubts_about(found: Discovery) -> list[str]:
    doubts = []
    bare = [rate.state for rate in found.rates if not rate.explains and not found.of(rate.state)]
    if bare:
        doubts.append(
            f"No short equation explains {', '.join(bare)}, so {'each' if bare[1:] else 'its'} rate is left "
            "at 0. The changes may be noise, or depend on something that was not measured."
        )
    for rate in found.rates:
        if not rate.explains and rate.state not in bare:
            flaw = f"leaves {100 * rate.unexplained:.2g}% of its changes unexplained"
            if rate.unexplained <= _DOUBTFUL:
                flaw = f"takes {len(found.of(rate.state))} terms and still {flaw}"
            doubts.append(
                f"No short equation explains {rate.state} well: the best {flaw}. Take it as a description, "
                "not a law. Something that matters may not have been measured."
            )
    return doubts


def notes_on(found: Discovery, model: Model, state: Laplace, data: Population) -> list[str]:
    notes = []
    if weak := [f"{term.term} in {term.state}'" for term in found.terms if term.support < _SUPPORTED]:
        notes.append(f"Other terms fit about as well as {', '.join(weak)}.")
    if (used := model.nodes.seen.sum()) < (given := np.isfinite(data.values).sum()) / 2:
        notes.append(f"The search for equations used {used:,} of the {given:,} values.")
    if data.censored:
        notes.append("The search for equations, and so their constants, left out the censored values.")
    problem = state.problem
    gaps = (
        (problem.y - state.expected)
        * (problem.sides == 0)
        / problem.exposures[problem.rows, problem.measured[0]]
    )
    misses = [np.mean(gaps[own] ** 2) ** 0.5 for own in problem.channels]
    if found.terms and np.any(misses > np.maximum(3 * model.noise.mean(axis=1), 0.1 * model.nodes.sd)):
        notes.append(
            "Solved over a whole series, the equations lose track of it, as happens with chaos or "
            "disturbances. The noise, and so each prediction's interval, includes that error."
        )
    return notes
