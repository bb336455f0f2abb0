"""PopulationModel: the model of a population, in the user's units."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from popfield.base.errors import DataError
from popfield.base.limits import check_size
from popfield.base.progress import Progress, silent
from popfield.model import storage
from popfield.model.base import Estimator
from popfield.model.features import feature_table
from popfield.model.field import Field
from popfield.model.fitted import odd_judges
from popfield.model.parametric import WithEquations
from popfield.population import Population
from popfield.population.ragged import ranges
lazy from popfield.model import fitting


class Prediction(NamedTuple):
    """The median of the paths, or the expected count, and an interval for a new measurement."""

    mean: Population
    lower: Population
    upper: Population


class NoField(DataError, AttributeError):
    """So that `getattr(model, "field_", None)` works."""


class PopulationModel(Estimator, WithEquations):
    """A blend of members that explain a population, led by the best of those with dynamics.

    Every parameter is optional. Those left at "auto" follow from the data, and `choices_` says how.
    """

    @property
    def field_(self) -> Field:
        """The lead's field: call it for rates of change, or ask for its fixed points."""
        if (dynamics := self._state.lead.dynamics) is None:
            raise NoField("This model has no dynamics, and so no field. Fit one with another recipe.")
        return Field(self._state, dynamics)

    def extend(self, data: Population, *, progress: Progress | None = None) -> Self:
        """A new model that continues training on `data`, with this one's choices, weights and calibration."""
        model = clone(self)
        model._fitted = fitting.extend(self._state, data, self._settings(), progress or silent)
        return model

    def predict(self, data: Population, times: Any = None, *, level: float = 0.9) -> Prediction:
        """Denoise, fill gaps and forecast: at the data's own times or at `times`, given all its values.

        A new measurement falls between `lower` and `upper` with probability `level`.
        """
        if not 0 < level < 1:
            raise DataError(f"level must lie between 0 and 1, such as 0.9; got {level!r}.")
        fitted, schema = self._state, self._state.schema
        given, notes = schema.screen(schema.conform(data))
        data, wanted = (given, None) if times is None else given.with_times(times)
        schema.drivers.check_future(given, data)
        tables = np.empty((3, *data.values.shape))
        for _, rows, part in fitted.blocks(data, 8 * len(fitted.blend.fits)):
            tables[:, rows] = fitted.blend.intervals(part, level)
        results = [replace(data.with_values(table, censoring=0), notes=notes) for table in tables]
        return Prediction(*(result if wanted is None else result.take_rows(wanted) for result in results))

    def transform(self, data: Population) -> np.ndarray:
        """(series, latent_dim): each series' code, which is its state at its first row."""
        fitted, data = self._state, self._prepare(data)
        codes = np.empty((len(data), self.latent_dim_))
        for series, _, part in fitted.blocks(data):
            codes[series] = fitted.lead.states(part)[part.data.offsets[:-1], : self.latent_dim_]
        return codes

    def fit_transform(self, data: Population, y: Any = None) -> np.ndarray:
        """`fit`, then `transform`."""
        return self.fit(data).transform(data)

    def inverse_transform(
        self, codes: ArrayLike, times: Any, *, covariates: Mapping | None = None
    ) -> Population:
        """One noise-free solve from each code at the first of `times`, with typical inputs and no doses."""
        codes = np.asarray(codes, float)
        if codes.ndim != 2 or codes.shape[1] != self.latent_dim_ or not np.isfinite(codes).all():
            raise DataError(
                f"codes must be finite, of shape (series, {self.latent_dim_}); got {codes.shape}."
            )
        return self._decode(self._state.schema.blank(len(codes), times, covariates), codes)

    def reconstruct(self, data: Population) -> Population:
        """Each series from its code alone, with its own times, covariates, inputs and doses."""
        return self._decode(self._state.schema.conform(data), self.transform(data))

    def sample(
        self, n: int, times: Any = None, seed: int = 0, *, given: Population | None = None
    ) -> Population:
        """Random paths, measurement noise included, from the distribution that `predict` sums up.

        With `given`, `n` for each of its series in turn, given that series' values, covariates, inputs and
        doses, and by default at its times. Otherwise `n` new series, with typical inputs and no doses.
        """
        if n < 1:
            raise DataError(f"n must be a whole number from 1 up; got {n!r}.")
        fitted, rng = self._state, np.random.default_rng(seed)
        schema, mixture, wanted = fitted.schema, fitted.summary.covariates, None
        if given is not None:
            given = self._prepare(given)
            data, wanted = (given, None) if times is None else given.with_times(times)
            schema.drivers.check_future(given, data)
        else:
            times = schema.timing.usual_times() if times is None else times
            covariates = None if mixture is None else schema.drivers.decode(mixture.sample(n, rng))
            data = schema.blank(n if covariates or np.ndim(times) > 1 else 1, times, covariates)
        count = n if given is not None else n // len(data)
        check_size(count * data.values.size, "values", "The paths", "Ask for fewer.")
        paths = np.empty((count, *data.values.shape))
        for _, rows, part in fitted.blocks(data, count + 8 * len(fitted.blend.fits)):
            paths[:, rows] = fitted.blend.measurements(part, count, rng)
        if wanted is not None:
            data, paths = data.take_rows(wanted), paths[:, np.unique(wanted)]
        series, copy = np.divmod(np.arange(len(data) * count), count)
        drawn = data[series]
        values = paths[copy[drawn.series_index], ranges(data.offsets[series], drawn.lengths)]
        ids = np.arange(n).astype(str) if given is None else drawn.ids + "#" + copy.astype(str)
        return replace(
            drawn.with_values(values, censoring=0), ids=ids, subjects=ids if given is None else drawn.subjects
        )

    def features(self, data: Population, *, seed: int = 0) -> pd.DataFrame:
        """Named features of each series' noise-free curve, over its own span, with 90% intervals.

        The columns are `id`, `channel`, `feature`, `estimate`, `lower` and `upper`. The features are `peak`,
        `peak_time`, `area`, `growth_rate`, `lag`, `half_life` and `period`. What a curve lacks is left out.
        """
        return feature_table(self._state, self._prepare(data), seed)

    def departures(self, data: Population) -> pd.DataFrame:
        """For each series its id, its score, and the time and channel where it departs most."""
        fitted = self._state
        data, tables = fitted.schema.conform(data), []
        for _, _, part in fitted.blocks(data):
            score, row, channel = fitted.summary.oddness.judge(odd_judges(fitted.lead, fitted.blend), part)
            tables.append((score, part.data.row_times[row], np.array(fitted.schema.active, object)[channel]))
        score, time, channel = map(np.concatenate, zip(*tables, strict=True))
        table = pd.DataFrame({"id": data.ids, "score": score, "time": time, "channel": channel})
        table.loc[np.isnan(score), ["time", "channel"]] = np.nan
        return table

    def score_samples(self, data: Population) -> np.ndarray:
        """Higher is more typical: above -2 for a usual series, below -3 for an odd one, NaN if empty."""
        return self.departures(data)["score"].to_numpy()

    def score(self, data: Population, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(self.departures(data)["score"].mean())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, which holds no training series. `pf.load` reads it."""
        storage.write(path, self._settings(), self._state)

    def _decode(self, data: Population, codes: np.ndarray) -> Population:
        fitted, values = self._state, np.empty(data.values.shape)
        for series, rows, part in fitted.blocks(data):
            values[rows] = fitted.schema.restored(fitted.lead.solve(part, codes[series]), part.data)
        return data.with_values(values, censoring=0)


def load(path: str | os.PathLike[str]) -> PopulationModel:
    """Read a model that `PopulationModel.save` wrote. No code in the file is run."""
    params, fitted = storage.read(path)
    model = PopulationModel(**params)
    model._fitted = fitted
    return model
