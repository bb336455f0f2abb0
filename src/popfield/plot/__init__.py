"""Figures. Each function draws on the Matplotlib axes `ax`, or on new ones, and returns them."""

from popfield.plot.comparisons import correlations, differences, loadings
from popfield.plot.diagnostics import individual_fit, observed_predicted, predictive_check, residuals
from popfield.plot.individuals import codes, trait
from popfield.plot.plates import plate
from popfield.plot.portrait import field
from popfield.plot.series import forecast, groups, population, training

__all__ = [
    "codes",
    "correlations",
    "differences",
    "field",
    "forecast",
    "groups",
    "individual_fit",
    "loadings",
    "observed_predicted",
    "plate",
    "population",
    "predictive_check",
    "residuals",
    "training",
    "trait",
]
