"""Figures. Each function draws on the Matplotlib axes `ax`, or on new ones, and returns them."""

from popfield.plot.individuals import codes, trait
from popfield.plot.portrait import field
from popfield.plot.series import forecast, groups, population, training

__all__ = ["codes", "field", "forecast", "groups", "population", "training", "trait"]
