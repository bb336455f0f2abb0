"""The one data type: many series, each with its own times."""

from popfield.population.core import Population

__all__ = ["Population"]
