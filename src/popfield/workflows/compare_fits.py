"""One model fitted to training series and scored on how it reconstructs others."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from popfield.analysis import metrics
from popfield.base.errors import DataError, FitError
from popfield.base.parameters import PARAMETERS, check
from popfield.model import Autoencoder, PopulationModel
from popfield.model.base import idle_parameters
from popfield.population import Population
from popfield.population.scaling import moments
from popfield.workflows.compare_pca import pca_reconstruction

AUTOENCODERS = ("AE", "HRNN")
EQUATIONS: dict[str, dict[str, Any]] = {
    "ODE(x)": {"dynamics": "ode", "space": "observed"},
    "ODE(z)": {"dynamics": "ode", "space": "latent"},
    "SDE(x)": {"dynamics": "sde", "space": "observed", "adjoint": False},
    "SDE(z)": {"dynamics": "sde", "space": "latent", "adjoint": False},
}
MODELS = (*AUTOENCODERS, *EQUATIONS)
BASELINES = ("PCA", "mean")


@dataclass(frozen=True)
class Score:
    """How one model did on the test series, in training SDs. A failed fit has NaN, and says why."""

    errors: np.ndarray  # each series' mean squared error
    rmse: float = np.nan
    cosine_dissimilarity: float = np.nan
    dynamical_variance: float = np.nan  # of the states that the model works on
    relative_dynamical_variance: float = np.nan
    numbers_kept: float = np.nan
    seconds: float = np.nan
    failure: str = ""
    model: Any = field(default=None, repr=False)

    def row(self) -> dict[str, Any]:
        """The figures that go in a table."""
        return {name: value for name, value in vars(self).items() if name not in ("errors", "model")}


def checked(params: Mapping[str, Any]) -> dict[str, Any]:
    """`params`, with the paper's recipe unless they name one. Wrong ones are refused before any work."""
    if unknown := sorted(set(params) - set(PARAMETERS)):
        raise DataError(f"The model has no parameter {unknown[0]}. It has: {', '.join(PARAMETERS)}.")
    check(params)
    return {"recipe": "paper", **params}


def fitted(model: Any, data: Population) -> Any:
    """`model.fit(data)`, except that Ctrl-C stops the work: half a fit must not be scored as a whole one."""
    if model.fit(data).interrupted_:
        raise KeyboardInterrupt
    return model


def standardised(data: Population, train: Population) -> Population:
    """`data` in units of the training set's SD, about its mean. A constant channel becomes missing."""
    mean, sd = moments(train.values)
    return replace(data, values=(data.values - mean) / sd, units={})


def reconstructed(model: Any, data: Population, train: Population) -> Population:
    """The model's reconstruction of `data`, standardised."""
    result = standardised(model.reconstruct(data), train)
    if not np.isfinite(result.values[~np.isnan(standardised(data, train).values)]).all():
        raise FitError("Its reconstructions are not finite.")
    return result


def series_errors(truth: Population, guess: Population) -> np.ndarray:
    """Each series' mean squared error over its observed values; NaN for one with none."""
    seen = ~np.isnan(truth.values)
    squares = np.where(seen, guess.values - truth.values, 0) ** 2
    total, count = (np.add.reduceat(x.sum(axis=1), truth.offsets[:-1]) for x in (squares, seen))
    return np.divide(total, count, out=np.full(len(total), np.nan), where=count > 0)


def codes_over_time(model: Any, data: Population) -> Population:
    """The paper's z: the encoded path, without augmented dimensions."""
    paths = model.latent_paths(data)
    return paths.with_values(paths.values[:, : model.latent_dim_], paths.channels[: model.latent_dim_])


def evaluate(name: str, params: Mapping[str, Any], train: Population, test: Population) -> Score:
    """Fit one of `MODELS` or `BASELINES`. Unless `params` says otherwise, a code has one number a channel."""
    size, truth = params.get("latent_dim", len(train.channels)), standardised(test, train)
    start, model, states = time.perf_counter(), None, None
    try:
        if name in BASELINES:
            guess, kept = pca_reconstruction(standardised(train, train), truth, size * (name == "PCA"))
        else:
            model = fitted(_model(name, dict(params) | {"latent_dim": size}, train), train)
            guess = reconstructed(model, test, train)
            states = truth if name.endswith("(x)") else codes_over_time(model, test)
            kept = len(states.channels) * (test.lengths.mean() if name in AUTOENCODERS else 1)
    except FitError as error:
        return Score(np.full(len(test), np.nan), seconds=time.perf_counter() - start, failure=str(error))
    seconds = time.perf_counter() - start
    raw, relative = (
        np.nan if states is None else metrics.dynamical_variance(states, relative=scale_free)
        for scale_free in (False, True)
    )
    rmse, cosine = metrics.rmse(truth, guess), metrics.cosine_dissimilarity(truth, guess)
    return Score(series_errors(truth, guess), rmse, cosine, raw, relative, float(kept), seconds, model=model)


def _model(name: str, params: dict[str, Any], train: Population) -> Any:
    """With those of `params` that this one of the models has a part for."""
    absent = ("recipe",) if name in AUTOENCODERS else ("latent_dim", "traits") * name.endswith("(x)")
    params = {key: value for key, value in params.items() if key not in absent}
    if name in AUTOENCODERS:
        model: Any = Autoencoder(recurrent=name == "HRNN", **params)
    else:
        model = PopulationModel(**params | EQUATIONS[name])
    return model.set_params(**{key: PARAMETERS[key].default for key in idle_parameters(model, train)})
