"""Figures. Each function draws on the Matplotlib axes `ax`, or on new ones, and returns them."""

from popfield.plot.diagnostics import individual_fit, observed_predicted, predictive_check, residuals
from popfield.plot.individuals import codes, trait
from popfield.plot.plates import plate
from popfield.plot.portrait import field
from popfield.plot.series import forecast, groups, population, training

__all__ = [
    "codes",
    "field",
    "forecast",
    "groups",
    "individual_fit",
    "observed_predicted",
    "plate",
    "population",
    "predictive_check",
    "residuals",
    "training",
    "trait",
]
