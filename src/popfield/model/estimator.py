"""PopulationModel: one field for a population, in the user's units."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from popfield.base.errors import DataError
from popfield.base.progress import Progress, silent
from popfield.model import storage
from popfield.model.base import Estimator
from popfield.model.field import Field
from popfield.population import Population
lazy from popfield.model import fitting


class Prediction(NamedTuple):
    """The best estimate, and an interval for a new measurement."""

    mean: Population
    lower: Population
    upper: Population


class PopulationModel(Estimator):
    """A state moves along a learned vector field, and a decoder turns it into measurements.

    Every parameter is optional. Those left at "auto" follow from the data, and `choices_` says how.
    """

    @property
    def field_(self) -> Field:
        """The learned field: call it for rates of change, or ask for its fixed points."""
        return Field(self._state)

    def extend(self, data: Population, *, progress: Progress | None = None) -> Self:
        """A new model that continues training on `data`, with this one's choices and calibration."""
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
        tables = [np.empty(data.values.shape) for _ in range(3)]
        for _, rows, nodes in fitted.blocks(data):
            mean, half = fitted.estimate(nodes, level)
            for table, side in zip(tables, (0, -1, 1), strict=True):
                table[rows] = schema.scaling.backward(mean + side * half)
        results = [replace(data.with_values(table), notes=notes) for table in tables]
        return Prediction(*(result if wanted is None else result.take_rows(wanted) for result in results))

    def transform(self, data: Population) -> np.ndarray:
        """(series, latent_dim): each series' code, which is its state at its first row."""
        fitted, data = self._state, self._prepare(data)
        codes = np.empty((len(data), self.latent_dim_))
        for series, _, nodes in fitted.blocks(data):
            states = fitted.runner.infer(nodes).states[nodes.rows][
                data.offsets[series] - data.offsets[series.start]
            ]
            codes[series] = fitted.to_user(states)[:, : self.latent_dim_]
        return codes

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

    def sample(self, n: int, times: Any = None, seed: int = 0) -> Population:
        """`n` new series with the population's spread and measurement noise, typical inputs and no doses."""
        if n < 1:
            raise DataError(f"n must be a whole number from 1 up; got {n!r}.")
        fitted, rng = self._state, np.random.default_rng(seed)
        timing, latent = fitted.schema.timing, self.latent_dim_
        if times is None:
            times = timing.start + np.linspace(
                0, timing.duration, min(round(timing.duration / timing.gap), 1000) + 1
            )

        def draw(count: int) -> Population:
            drawn = fitted.summary.starts.sample(count, rng)
            data = fitted.schema.blank(count, times, fitted.schema.drivers.decode(drawn[:, latent:]))
            return self._solve(data, drawn[:, :latent], rng)

        # Noise can push a path to where the field has had no data, and it may then run away. Those are
        # drawn again, unless most paths leave the training range: then that is where the process goes.
        parts: list[Population] = []
        while (wanted := n - sum(map(len, parts))) > 0:
            batch = draw(max(wanted, 64))
            strays = fitted.schema.scaling.wild(batch.values, reach=1).any(axis=1)
            stayed = ~np.logical_or.reduceat(strays, batch.offsets[:-1])
            parts.append((batch[stayed] if stayed.mean() > 0.5 else batch)[:wanted])
        values = np.concatenate([part.values for part in parts])
        covariates = pd.concat([part.covariates for part in parts]).to_dict("list")
        return fitted.schema.blank(n, times, covariates).with_values(values)

    def departures(self, data: Population) -> pd.DataFrame:
        """For each series its id, its score, and the time and channel where it departs most."""
        fitted = self._state
        data, tables = fitted.schema.conform(data), []
        for _, rows, nodes in fitted.blocks(data):
            score, node, channel = fitted.summary.oddness.judge(fitted.runner, nodes)
            row = rows.start + np.arange(len(nodes.time))[nodes.rows].searchsorted(node)
            tables.append((score, data.row_times[row], np.array(fitted.schema.active, object)[channel]))
        score, time, channel = map(np.concatenate, zip(*tables, strict=True))
        table = pd.DataFrame({"id": data.ids, "score": score, "time": time, "channel": channel})
        table.loc[np.isnan(score), ["time", "channel"]] = np.nan
        return table

    def score_samples(self, data: Population) -> np.ndarray:
        """Higher is more typical: above -2 for a usual series, below -3 for an odd one, NaN if empty."""
        return self.departures(data)["score"].to_numpy()

    def score(self, data: Population) -> float:
        """The mean of `score_samples`."""
        return float(self.departures(data)["score"].mean())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, which holds no training series. `pf.load` reads it."""
        storage.write(path, self._settings(), self._state)

    def _decode(self, data: Population, codes: np.ndarray) -> Population:
        return self._solve(data, self._state.to_engine(codes), None)

    def _solve(self, data: Population, starts: np.ndarray, rng: np.random.Generator | None) -> Population:
        """Codes belong to the first row; drawn starts to wherever the model follows series from."""
        fitted, values = self._state, np.empty(data.values.shape)
        starts = np.pad(starts, [(0, 0), (0, fitted.architecture.augment)])
        for series, rows, nodes in fitted.blocks(data, from_first_row=rng is None):
            mean = fitted.runner.solve(nodes, starts[series], rng).mean[nodes.rows]
            if rng is not None:
                mean += fitted.summary.noise * rng.normal(size=mean.shape)
            values[rows] = fitted.schema.scaling.backward(mean)
        return data.with_values(values)


def load(path: str | os.PathLike[str]) -> PopulationModel:
    """Read a model that `PopulationModel.save` wrote. No code in the file is run."""
    params, fitted = storage.read(path)
    model = PopulationModel(**params)
    model._fitted = fitted
    return model
