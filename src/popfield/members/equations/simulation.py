"""Noise-free values from equations whose guesses are taken as true."""

from dataclasses import replace

import numpy as np

from popfield.base.errors import DataError
from popfield.members.equations.design import design_of
from popfield.members.equations.library import written_for
from popfield.members.equations.parser import parse
from popfield.members.equations.problem import require_finite, units_of
from popfield.members.equations.solve import FINE, solve
from popfield.members.equations.system import bind, first_values
from popfield.members.equations.theta import correlation_guess
from popfield.population import Population


def simulate(equations: str, design: Population, seed: int = 0) -> Population:
    """The noise-free values of `equations` at the rows of `design`, under its covariates, inputs and doses.

    Each subject's parameters are drawn from their `~` lines, with an SD of 0.3 where a line gives none.
    A state whose start the text leaves unknown starts from the series' first value in `design`.

    >>> design = Population.from_arrays([[np.nan] * 3], channels=["x"])
    >>> simulate("x' = -log(2) * x \\n x(0) = 8", design).values[:, 0].round(6)
    array([8., 4., 2.])
    """
    text = parse(written_for(equations, design))
    system = replace(bind(text, design), optional=())
    if system.networks:
        raise DataError("A text holds no weights for learn(...). Use the fitted model's predict or sample.")
    units, count = units_of(design, per_series=False), system.varying
    normal = np.random.default_rng(seed).normal(size=(units.max(initial=-1) + 1, count))
    spreads = [parameter.coordinate_spread for parameter in system.parameters[:count]]
    coordinates = np.tile(system.guesses, (len(design), 1))
    coordinates[:, :count] += (normal @ np.linalg.cholesky(correlation_guess(system)).T * spreads)[units]
    for k, parameter in enumerate(system.parameters):
        if parameter.name not in text.lines:
            first = first_values(design, parameter.name.removesuffix("(0)"))
            if np.isnan(first).any():
                raise DataError(
                    f"The equations need a line {parameter.name} = ..., or the design a first value."
                )
            with np.errstate(divide="ignore"):
                coordinates[:, k] = parameter.coordinate(first)
    values = solve(system, design_of(system, design), coordinates[:, None], FINE)[..., 0].T
    require_finite(values, design)
    return design.with_values(values, censoring=0)
