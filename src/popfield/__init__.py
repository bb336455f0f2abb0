"""One vector field for a population of recordings.

The public names load on first use, so that importing the package costs nothing.
"""

from popfield.base.version import __version__ as __version__
lazy import popfield.datasets as datasets
lazy import popfield.plot as plot
lazy from popfield.analysis import metrics
lazy from popfield.analysis.groups import compare_groups
lazy from popfield.analysis.ranking import rank
lazy from popfield.analysis.scoring import evaluate
lazy from popfield.base.errors import DataError, FitError, FitWarning
lazy from popfield.members.catalogue import simulate
lazy from popfield.model import PRESETS, Autoencoder, PopulationModel, load
lazy from popfield.paper.run import reproduce
lazy from popfield.population import Population
lazy from popfield.readers import read
lazy from popfield.workflows.compare import compare
lazy from popfield.workflows.fit import fit_and_report, write_report
lazy from popfield.workflows.search import search

__all__ = [
    "PRESETS",
    "Autoencoder",
    "DataError",
    "FitError",
    "FitWarning",
    "Population",
    "PopulationModel",
    "compare",
    "compare_groups",
    "datasets",
    "evaluate",
    "fit_and_report",
    "load",
    "metrics",
    "plot",
    "rank",
    "read",
    "reproduce",
    "search",
    "simulate",
    "write_report",
]
