"""The estimator, the field in the user's units, and the model file."""

from popfield.model.autoencoder import Autoencoder
from popfield.model.estimator import PopulationModel, Prediction, load
from popfield.model.presets import PRESETS

__all__ = ["PRESETS", "Autoencoder", "PopulationModel", "Prediction", "load"]
