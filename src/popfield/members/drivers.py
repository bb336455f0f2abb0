"""Covariates, inputs and doses, as the numbers that the field takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.population import Population, ragged
from popfield.population.scaling import moments


@dataclass(frozen=True)
class Variable:
    """A number, standardised; or a category, as one centred indicator for each of its `levels`."""

    name: str
    typical: Any
    centre: tuple[float, ...]
    sd: float = 1.0
    levels: tuple[str, ...] = ()

    @classmethod
    def fit(cls, name: str, column: pd.Series) -> Variable:
        given = column.dropna()
        if given.empty:
            raise DataError(f"{name!r} has no values, so the model cannot use it. Leave it out.")
        if pd.api.types.is_numeric_dtype(given):
            (mean,), (sd,) = moments(given.to_numpy(float)[:, None])
            return cls(name, float(given.median()), (float(mean),), float(sd) if sd > 0 else 1.0)
        shares = given.astype(str).value_counts(normalize=True).sort_index()
        if len(shares) > 100:
            raise DataError(
                f"The covariate {name!r} has {len(shares)} categories. Pass it as a label instead."
            )
        return cls(name, str(shares.idxmax()), tuple(map(float, shares)), 1.0, tuple(shares.index))

    def encode(self, values: Any) -> np.ndarray:
        """(n, columns); a missing value counts as the average."""
        column = pd.Series(values)
        missing = column.isna().to_numpy()
        if self.levels:
            numeric = pd.api.types.is_numeric_dtype(column)
            text = (column.map("{:.15g}".format) if numeric else column.astype(str)).to_numpy(object)
            found = text[:, None] == np.array(self.levels, object)
            unseen = text[~found.any(axis=1) & ~missing]
            if len(unseen):
                raise DataError(
                    f"{self.name!r} is {unseen[0]!r}, which training never saw. "
                    f"Use one of {', '.join(map(repr, self.levels))}, or fit again with it."
                )
        else:
            found = pd.to_numeric(column, errors="coerce").to_numpy(float)[:, None]
            if (np.isnan(found[:, 0]) != missing).any():
                raise DataError(f"{self.name!r} was a number in training, but holds text here. Give numbers.")
        return np.where(missing[:, None], 0, (found - np.array(self.centre)) / self.sd)


@dataclass(frozen=True)
class Drivers:
    covariates: tuple[Variable, ...]
    inputs: tuple[Variable, ...]
    doses: tuple[Variable, ...]
    blanks_hold: bool  # training gave inputs only where they changed

    @property
    def driven(self) -> bool:
        """Whether there are inputs or doses."""
        return bool(self.inputs or self.doses)

    @classmethod
    def fit(cls, data: Population) -> Drivers:
        given = (data.doses != 0).sum(axis=0)
        sizes = np.sqrt((data.doses**2).sum(axis=0) / np.maximum(given, 1))
        return cls(
            tuple(Variable.fit(str(name), column) for name, column in data.covariates.items()),
            tuple(
                Variable.fit(n, pd.Series(c)) for n, c in zip(data.input_names, data.inputs.T, strict=True)
            ),
            tuple(
                Variable(n, 0.0, (0.0,), float(s) or 1.0) for n, s in zip(data.dose_names, sizes, strict=True)
            ),
            bool(np.isnan(data.inputs).any()),
        )

    def of_series(self, data: Population) -> np.ndarray:
        return _encode(self.covariates, dict(data.covariates.items()), len(data), "covariates")

    def of_rows(self, data: Population) -> np.ndarray:
        """Inputs, held from each given value to the next."""
        values = ragged.filled(data.inputs, data.offsets) if np.isnan(data.inputs).any() else data.inputs
        inputs = dict(zip(data.input_names, values.T, strict=True))
        for variable in self.inputs:
            if variable.name in inputs and (absent := np.isnan(inputs[variable.name])).any():
                series = data.ids[data.series_index[absent.argmax()]]
                raise DataError(f"Series {series} has no value of the input {variable.name!r}. Give one.")
        return _encode(self.inputs, inputs, len(values), "inputs")

    def of_doses(self, names: tuple[str, ...], amounts: np.ndarray) -> np.ndarray:
        """(rows, doses), in units of a usual dose, from a column for each of `names`."""
        return _encode(self.doses, dict(zip(names, amounts.T, strict=True)), len(amounts), "doses")

    def check_future(self, data: Population, wanted: Population) -> None:
        """Inputs must be known up to the last time in `wanted`, which is `data` with more rows."""
        ends = wanted.row_times[wanted.offsets[1:] - 1]
        measured = np.isfinite(data.values).any(axis=1) | self.blanks_hold
        for name, column in zip(data.input_names, data.inputs.T, strict=True):
            if all(variable.name != name for variable in self.inputs):
                continue
            known = measured | np.isfinite(column)
            known[1:] |= np.isfinite(column[:-1]) & (np.diff(data.series_index) == 0)
            until = np.maximum.reduceat(np.where(known, data.row_times, -np.inf), data.offsets[:-1])
            if (ends > until).any():
                i = int((ends > until).argmax())
                raise DataError(
                    f"Series {data.ids[i]} needs the input {name!r} up to {data.time_name} {ends[i]:g}, but "
                    f"it is known only to {until[i]:g}. Add rows with the future input and no values."
                )

    def decode(self, columns: np.ndarray) -> dict[str, np.ndarray]:
        """The covariates that lie nearest to these encoded ones."""
        found, at = {}, 0
        for v in self.covariates:
            part = columns[:, at : (at := at + len(v.centre))] * v.sd + v.centre
            found[v.name] = np.array(v.levels)[part.argmax(axis=1)] if v.levels else part[:, 0]
        return found

    def stated_covariates(self, given: Mapping | None, count: int) -> dict[str, np.ndarray]:
        """`count` values of each covariate: those given, or else its typical one."""
        return _stated(self.covariates, given, count, "covariates")

    def stated_inputs(self, given: Mapping | None, count: int) -> dict[str, np.ndarray]:
        return _stated(self.inputs, given, count, "inputs")

    def stated(self, covariates: Mapping | None, inputs: Mapping | None, count: int) -> np.ndarray:
        """(count, drivers) at the given values, and at typical ones for the rest."""
        kinds = ((self.covariates, covariates, "covariates"), (self.inputs, inputs, "inputs"))
        return np.hstack(
            [_encode(known, _stated(known, given, count, kind), count, kind) for known, given, kind in kinds]
        )


def _stated(
    variables: tuple[Variable, ...], given: Mapping | None, count: int, kind: str
) -> dict[str, np.ndarray]:
    values = {v.name: v.typical for v in variables}
    for name, value in dict({} if given is None else given).items():
        if name not in values:
            raise DataError(f"The model has no {name!r} among its {kind}: {list(values)}.")
        if np.shape(value) not in ((), (1,), (count,)):
            raise DataError(f"{name!r} has shape {np.shape(value)}. Give one value, or {count} of them.")
        values[name] = value
    return {name: np.broadcast_to(np.asarray(value), count) for name, value in values.items()}


def _encode(variables: tuple[Variable, ...], columns: Mapping[Any, Any], count: int, kind: str) -> np.ndarray:
    for variable in variables:
        if variable.name not in columns:
            raise DataError(
                f"The model needs {variable.name!r} among the {kind}; these have {list(columns)}."
            )
    parts = [variable.encode(columns[variable.name]) for variable in variables]
    return np.hstack([np.empty((count, 0)), *parts]).astype(np.float32)
