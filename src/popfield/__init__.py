"""One vector field for a population of recordings.

The public names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from popfield import datasets as datasets
    from popfield import plot as plot
    from popfield.analysis import metrics as metrics
    from popfield.analysis.groups import compare_groups as compare_groups
    from popfield.analysis.ranking import rank as rank
    from popfield.analysis.scoring import evaluate as evaluate
    from popfield.base.errors import DataError as DataError
    from popfield.base.errors import FitError as FitError
    from popfield.model import PRESETS as PRESETS
    from popfield.model import Autoencoder as Autoencoder
    from popfield.model import PopulationModel as PopulationModel
    from popfield.model import load as load
    from popfield.paper.run import reproduce as reproduce
    from popfield.population import Population as Population
    from popfield.readers import read as read
    from popfield.workflows.compare import compare as compare
    from popfield.workflows.fit import fit_and_report as fit_and_report
    from popfield.workflows.fit import write_report as write_report
    from popfield.workflows.search import search as search

__version__ = "0.2.0"

_MODULES = {
    "datasets": "popfield.datasets",
    "metrics": "popfield.analysis.metrics",
    "plot": "popfield.plot",
}
_HOMES = {
    "DataError": "popfield.base.errors",
    "FitError": "popfield.base.errors",
    "Population": "popfield.population",
    "PopulationModel": "popfield.model",
    "load": "popfield.model",
    "read": "popfield.readers",
    "compare": "popfield.workflows.compare",
    "compare_groups": "popfield.analysis.groups",
    "evaluate": "popfield.analysis.scoring",
    "fit_and_report": "popfield.workflows.fit",
    "rank": "popfield.analysis.ranking",
    "search": "popfield.workflows.search",
    "write_report": "popfield.workflows.fit",
    "reproduce": "popfield.paper.run",
    "PRESETS": "popfield.model",
    "Autoencoder": "popfield.model",
}
__all__ = sorted(_MODULES | _HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(_MODULES[name])
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'popfield' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
