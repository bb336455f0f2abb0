"""Which of the library's laws explains a data set best, found cheaply enough for every default fit."""

from collections.abc import Iterable

import numpy as np
from scipy.stats import rankdata

from popfield.base.errors import DataError, FitError
from popfield.members.equations import guesses
from popfield.members.equations.estimation import Choice, sampled
from popfield.members.equations.laplace import Laplace
from popfield.members.equations.library import drug_name, system_for
from popfield.members.equations.system import levels
from popfield.population import Population

_LEAST_SUBJECTS = 4
_LONGEST = 400  # Rows in a typical series. Over longer ones, few things follow one law from their start.
_GROWTH = ("logistic", "baranyi", "gompertz", "gompertz_zwietering")


def best_law(data: Population, noise: Choice, counted: tuple[str, ...] = ()) -> tuple[str, Laplace] | None:
    """The law with the best Bayesian information criterion and its fit to a sample, if any suits the data."""
    with np.errstate(all="ignore"):
        fits = _screened(suited(levels(data, counted)), data, noise, counted)
        if fits and data.dose_names:
            oral = _best(fits) == drug_name(1, oral=True, saturable=False)
            richer = (drug_name(2, oral=oral, saturable=False), drug_name(1, oral=oral, saturable=True))
            fits |= _screened(richer, data, noise, counted)
    return (name := _best(fits), fits[name]) if fits else None


def suited(data: Population) -> list[str]:
    """The laws whose curves have the shape of these."""
    if data.input_names or len(set(data.subjects)) < _LEAST_SUBJECTS or np.median(data.lengths) > _LONGEST:
        return []
    if data.dose_names:
        single = (
            len(data.channels) == len(data.dose_names) == 1 and len(set(data.dosing.compartment) - {0}) <= 1
        )
        return [drug_name(1, oral=oral, saturable=False) for oral in (False, True)] if single else []
    if len(data.channels) > 2 or not guesses.typical(data, lambda t, y: len(t)) >= 4:
        return []
    positive = np.nanmin(data.values) > -0.05 * np.nanmax(data.values)
    # A sine explains a sixth of white noise, on 30 values, and much of a random walk only by a single turn.
    turns = guesses.typical(
        data, lambda t, y: (t[-1] - t[0]) / (best := guesses.sinusoid(t, y))[0] * (best[1] > 0.2 + 8 / len(t))
    )
    if len(data.channels) == 2:
        return ["lotka_volterra"] if turns > 1.5 and np.nanmin(data.values) >= 0 else []
    if turns > 1.5:
        return ["damped_oscillator"]
    trend = guesses.typical(data, lambda t, y: np.corrcoef(rankdata(t), rankdata(y))[0, 1])
    if positive and guesses.typical(data, lambda t, y: max(y[0], y[-1]) / y.max()) < 0.3:
        return ["sir"]
    if abs(trend) > 0.7:
        return ["turnover", *["exponential", *_GROWTH * (trend > 0).item()] * bool(positive)]
    return []


def _screened(
    names: Iterable[str], data: Population, noise: Choice, counted: tuple[str, ...]
) -> dict[str, Laplace]:
    fits = {}
    for name in names:
        try:
            fits[name] = sampled(system_for(name, data, counted), data, noise, quick=True, choosing=False)[0]
        except DataError, FitError:
            continue
    return fits


def _best(fits: dict[str, Laplace]) -> str:
    return max(
        fits,
        key=lambda name: (
            fits[name].value - 0.5 * len(fits[name].theta.vector) * np.log(len(fits[name].expected))
        ),
    )
