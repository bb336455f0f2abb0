"""The estimator, the field in the user's units, and the model file."""

from popfield.base.presets import PRESETS
from popfield.model.autoencoder import Autoencoder
from popfield.model.estimator import PopulationModel, Prediction, load

__all__ = ["PRESETS", "Autoencoder", "PopulationModel", "Prediction", "load"]
