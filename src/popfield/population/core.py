"""Population: immutable series, each with its own times."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from popfield.base.errors import DataError
from popfield.base.reading import Reading
from popfield.population import (
    arrays,
    cutting,
    frames,
    joining,
    ragged,
    selection,
    splits,
    summary,
    tabulating,
)
from popfield.population.censoring import checked, of_unchanged
from popfield.population.fields import Fields
from popfield.population.roles import Roles

Names = str | Sequence[str] | None
type Choices = Names | Mapping[str, Any]
type Table = Mapping[str, Any] | pd.DataFrame | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Population(Fields):
    """Many recordings of one process. Make one with `pf.read`, `from_arrays` or `from_frame`.

    The rows of all series are stored end to end, so memory follows the number of values:
    series `i` is rows `offsets[i]` to `offsets[i + 1]`. The arrays are read-only.

    Attributes:
        values: (rows, channels), NaN where missing. A row that is all NaN asks for a prediction.
        censoring: (rows, channels): 1 where the true value lies below the number in `values`, -1 where it
            lies above, and otherwise 0. A missing value is never censored.
        exposure: (rows,), above 0: what a row's counts were counted over, such as a bin's width. Or None.
        row_times: (rows,), increasing within each series.
        offsets: (series + 1,).
        ids: The name of each series.
        subjects: Whom each series came from.
        channels: The names of the columns of `values`.
        units: The unit of each channel that has one.
        covariates: One row per series; the model uses them.
        labels: One row per series; the model never sees them.
        inputs: (rows, k), known in advance. NaN holds the last value given.
        dosing: Every dose and reset, as events on rows. `doses` has their total on each row.
        origins: The date or time that each series counts from, or None if times are as given.
        notes: What was inferred in reading, or is worth knowing.
        files: Every file that it was read from. No workflow writes over one of them.
        reading: The keywords with which `pf.read` reads another file laid out like this one.
    """

    @classmethod
    def from_arrays(
        cls,
        values: ArrayLike | Sequence[ArrayLike],
        times: Any = None,
        *,
        ids: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
        channels: Names = None,
        covariates: Table = None,
        labels: Table = None,
        inputs: Any = None,
        doses: Any = None,
        censored: Any = None,
        limit: Any = None,
        exposure: Any = None,
        units: Mapping[str, str] | None = None,
        origin: Any = None,
        time_name: str = "time",
        time_unit: str | None = None,
    ) -> Population:
        """Make a population from (series, points[, channels]) values, or a list of arrays.

        `times` is (points,) or one row per series, where NaN marks padding; the default is 0, 1, 2, ...
        `covariates` and `labels` have one row per series. `inputs` and `doses` are (series, points, k),
        or dicts of (series, points) arrays by name.

        `censored` is laid out like `values`: 1 or True where the truth lies below a limit, and -1 above.
        The limit is the value itself, or `limit`: a number, or an array like `values`.
        `exposure` is (series, points), or (series,) if it is the same throughout each.

        >>> Population.from_arrays([[1.0, 2.0, 3.0], [4.0, 5.0]]).to_array()[..., 0]
        array([[ 1.,  2.,  3.],
               [ 4.,  5., nan]])
        """
        blocks, lengths = arrays.measurements(values, censored, limit, exposure)
        rows = arrays.row_fields(blocks, lengths, times, channels, inputs, doses, origin, time_unit)
        series = arrays.series_fields(len(rows["offsets"]) - 1, ids, subjects, covariates, labels)
        return cls(**rows, **series, units=dict(units or {}), time_name=time_name)

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        *,
        id: Names = None,
        time: str | None = None,
        values: Names = None,
        subject: str | None = None,
        covariates: Names = None,
        labels: Names = None,
        inputs: Names = None,
        doses: Names = None,
        origin: Any = None,
        time_unit: str | None = None,
        step: float | None = None,
        repeats: Literal["mean"] | None = None,
        channel: str | None = None,
        dose_at: Literal["zero", "first", "every"] | None = None,
        steady: str | None = None,
        ignore: Names = None,
        censored: Names | Mapping[str, str] = None,
        limit: float | Names | Mapping[str, float | str] = None,
        exposure: str | None = None,
    ) -> Population:
        """Make a population from a long table. The keywords are those of `pf.read`.

        Series are put in the natural order of their ids, so the order of the rows does not matter.
        """
        roles = Roles.of(
            id=id, time=time, values=values, subject=subject,
            covariates=covariates, labels=labels, inputs=inputs, doses=doses,
        )  # fmt: skip
        how: dict[str, Any]
        how = {"time_unit": time_unit, "step": step, "repeats": repeats, "channel": channel, "ignore": ignore}
        how |= {"censored": censored, "limit": limit, "exposure": exposure}
        options = Reading.of(how | {"doses": doses, "dose_at": dose_at, "steady": steady})
        return frames.from_frame(cls, frame, roles, origin, options)

    @staticmethod
    def concat(parts: Sequence[Population]) -> Population:
        """The series of several populations, in order. Channels and other columns are matched by name."""
        return joining.concat(parts)

    def __iter__(self) -> Iterator[Population]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Population:
        """Series by position, slice, mask, id, or a list of positions or ids."""
        return cutting.take_series(self, cutting.positions(self, key))

    def __repr__(self) -> str:
        return summary.as_line(self)

    def _repr_html_(self) -> str:
        return summary.as_html(self)

    @property
    def shape(self) -> tuple[int]:
        """(series,). scikit-learn looks for this, and then indexes a population whole."""
        return (len(self),)

    @property
    def times(self) -> np.ndarray:
        """(series, longest), padded with NaN as `to_array` is."""
        return ragged.padded(self.row_times, self.lengths)

    def to_array(self) -> np.ndarray:
        """(series, longest, channels), padded with NaN."""
        return ragged.padded(self.values, self.lengths)

    def to_frame(self, events: bool = True) -> pd.DataFrame:
        """A long table: id, subject if it differs, time, channels, inputs, doses, covariates, labels.

        A channel with censored values is text, such as `<100`. An exposure is in the column `exposure`.
        Doses that are more than plain amounts get NONMEM's columns, and rows of their own beside values.
        With `events=False` there is always one row for each row here, with its total dose.
        """
        return tabulating.to_frame(self, events)

    def select(
        self,
        where: Choices = None,
        *,
        exclude: Choices = None,
        blank: Choices = None,
        blank_by: str | None = None,
        same_start: bool = False,
    ) -> Population:
        """The series chosen by id or label, less their blanks. The keywords are those of `pf.read`.

        >>> plate = Population.from_arrays([[1.0], [5.0], [7.0]], labels={"strain": ["none", "wt", "ko"]})
        >>> plate.select({"strain": "wt"}, blank="none").values
        array([[4.]])
        """
        blanks = {"blank": blank, "blank_by": blank_by, "same_start": same_start}
        return selection.selected(self, Reading.of({"where": where, "exclude": exclude, **blanks}))

    def split(self, test: float = 0.2, seed: int = 0) -> tuple[Population, Population]:
        """(train, test), where `test` is the share of subjects. No subject is on both sides."""
        chosen = splits.test_mask(self.subjects, test, seed)
        return self[~chosen], self[chosen]

    def folds(self, k: int = 5, seed: int = 0) -> list[tuple[np.ndarray, np.ndarray]]:
        """(train, test) positions for `k` folds of whole subjects; fewer folds if subjects are fewer."""
        return splits.folds(self.subjects, k, seed)

    def windows(
        self, length: float, stride: float | None = None, *, origin: float | Literal["start"] = "start"
    ) -> Population:
        """Cut every series into windows of `length` time units, one every `stride` (default: `length`).

        Windows keep their recording's subject, and count time from their own start unless `origin`
        is a number. An incomplete last window, and any window without a value, is left out.
        """
        return cutting.windows(self, length, length if stride is None else stride, origin)

    def standardized(self) -> Population:
        """Each channel of each series at mean 0 and SD 1. A constant channel becomes 0."""
        return replace(self, values=cutting.standardized(self), units={})

    def with_values(
        self, values: ArrayLike, channels: Sequence[str] | None = None, *, censoring: ArrayLike | None = None
    ) -> Population:
        """The same rows with other (rows, channels) values. An array of float64 is not copied.

        A value stays censored if its channel's name and its number stay the same. Or give the flags as
        `censoring`: `data.censoring` after a change of scale, and 0 for none.
        """
        names = self.channels if channels is None else tuple(channels)
        array = np.asarray(values, np.float64)
        if array.shape != (len(self.row_times), len(names)):
            raise DataError(f"values must have shape {(len(self.row_times), len(names))}, not {array.shape}.")
        units = {name: unit for name, unit in self.units.items() if name in names}
        if censoring is None:
            flags = of_unchanged(self.censoring, self.values, self.channels, array, names)
        else:
            flags = checked(censoring, array.shape)
        return replace(self, values=array, censoring=flags, channels=names, units=units)

    def with_times(self, times: Any) -> tuple[Population, np.ndarray]:
        """Add an empty row at each of `times` that a series lacks; also return the rows at `times`, in order.

        `times` is (points,) or one row per series. Numbers count as `row_times` does; dates are dates.
        """
        return joining.with_times(self, times)

    def take_rows(self, rows: ArrayLike) -> Population:
        """Only these rows, given by position or mask. A series left with none is dropped."""
        return cutting.take_rows(self, rows)
