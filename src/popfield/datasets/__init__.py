"""Simulated and downloadable populations."""

from popfield.datasets.lines import lines
from popfield.datasets.mitdb import fetch_mitdb
from popfield.datasets.simulated import neurons

__all__ = ["fetch_mitdb", "lines", "neurons"]
