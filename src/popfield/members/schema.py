"""What a model knows of its training data's form, and series on the scale that members work on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from popfield.base.errors import DataError
from popfield.engine.measured import Marks
from popfield.engine.noise import NOISES
from popfield.members.counts import Counts, asked_noises, require_counts
from popfield.members.drivers import Drivers
from popfield.members.scales import asked_scales, choose_links
from popfield.members.season import Season
from popfield.members.timing import Timing
from popfield.population import Population, cutting, ragged
from popfield.population.scaling import Scaling, name_values, tamed, without
from popfield.population.units import canonical

_PROFILE_CELLS = 100_000


@dataclass(frozen=True)
class Schema:
    channels: tuple[str, ...]
    units: dict[str, str]
    time_name: str
    time_unit: str
    reading: dict[str, Any]
    scaling: Scaling
    drivers: Drivers
    timing: Timing
    counts: Counts | None = None
    season: Season | None = None

    @classmethod
    def fit(
        cls,
        data: Population,
        scale: Any,
        noise: Any = "auto",
        period: float | None = None,
        *,
        plain: bool = False,
    ) -> Schema:
        """`data` has had its wild values taken out. If `plain`, no logarithm is taken unasked.

        A `scale` of None leaves all but counts as they are.
        """
        rows, series = _profile_rows(data)
        if not (np.diff(series) == 0).any():
            raise DataError(
                "No series has values at two times, so there is no change to learn from. "
                "Check that the id column names a recording and not a row."
            )
        scales, noises = asked_scales(scale or "linear", data.channels), asked_noises(noise, data.channels)
        counts = _find_counts(data, scales if scale else None, noises, plain)
        if counts is None:
            values = data.values
        else:
            values, named = counts.rates(data), np.array(data.channels, object)[counts.counted]
            scales |= dict.fromkeys(named, "log")
        scaling = Scaling.fit(values, choose_links(data, rows, series, scales, noises, logs=not plain))
        if not len(scaling.active):
            raise DataError(f"Nothing varies in {', '.join(data.channels)}. Name other columns as values.")
        limits = (float(data.row_times.min()), float(data.row_times.max()))
        z, driven = scaling.forward(values[rows]), bool(data.input_names or data.dose_names)
        timing = Timing.fit(data.row_times[rows], series, z, limits, warps=not (plain or driven or period))
        names = (data.channels, data.units, data.time_name, data.time_unit, data.reading)
        if counts is not None:
            inset = np.where(counts.counted, 1e-9 * counts.rate, scaling.inset)
            scaling = replace(scaling, sd=counts.spread(data, scaling), inset=inset)
        season = None if period is None else Season.fit(period, data, timing)
        return cls(*names, scaling, Drivers.fit(data), timing, counts, season)

    @property
    def counted(self) -> np.ndarray:
        """Which of the active channels are counts."""
        on = self.scaling.active
        return np.zeros(len(on), bool) if self.counts is None else self.counts.counted[on]

    def rates(self, data: Population) -> np.ndarray:
        """The values that are scaled, in which a rate stands for each count."""
        return data.values if self.counts is None else self.counts.rates(data)

    def restored(self, z: np.ndarray, data: Population) -> np.ndarray:
        """(..., rows, channels) in the user's units, with expected counts at the exposures of `data`."""
        values = self.scaling.backward(z)
        return values if self.counts is None else values * self.counts.exposures(data)

    @property
    def active(self) -> tuple[str, ...]:
        return tuple(self.channels[c] for c in self.scaling.active)

    def conform(self, data: Population) -> Population:
        """`data` with the training channels, in their order. An absent one is all missing."""
        require_population(data)
        if self.time_unit and data.time_unit and self.time_unit != data.time_unit:
            raise DataError(
                f"The model counts time in {self.time_unit}, but these data in {data.time_unit}. "
                f"Read them with time_unit={self.time_unit!r}."
            )
        for name, unit in data.units.items():
            if unit and self.units.get(name) and canonical(unit) != canonical(self.units[name]):
                raise DataError(
                    f"The model has {name} in {self.units[name]}, but these data in {unit}. Convert them."
                )
        if not set(data.channels) & set(self.channels) and not np.isnan(data.values).all():
            raise DataError(
                f"The model knows the channels {list(self.channels)}, but these data have "
                f"{list(data.channels)}. Give them the same names."
            )
        data = with_channels(data, self.channels)
        for c in np.flatnonzero(self.counts.counted).tolist() if self.counts else ():
            require_counts(data, c, "its counting")
        return data

    def covers(self, data: Population) -> bool:
        """Whether training has met the categories, the varying channels and the times of `data`."""
        for variable in self.drivers.covariates:
            if variable.levels and not data.covariates[variable.name].dropna().isin(variable.levels).all():
                return False
        margin = 0.1 * (self.timing.end - self.timing.start) if self.timing.shared else np.inf
        within = (
            self.timing.start - margin <= data.row_times.min()
            and data.row_times.max() <= self.timing.end + margin
        )
        still = ~(self.scaling.sd > 0)
        values = data.values[:, still]
        return bool(within and (np.isnan(values) | np.isclose(values, self.scaling.centre[still])).all())

    def blank(self, count: int, times: Any, covariates: Mapping[str, Any] | None) -> Population:
        """Series without values, at the given covariates or typical ones, with typical inputs."""
        drivers, times = self.drivers, np.asarray(list(times), float)
        shape = (count, times.shape[-1])
        return Population.from_arrays(
            np.full((*shape, len(self.channels)), np.nan),
            times,
            channels=self.channels,
            covariates=drivers.stated_covariates(covariates, count) or None,
            inputs={v.name: np.full(shape, v.typical) for v in drivers.inputs} or None,
            doses={v.name: np.zeros(shape) for v in drivers.doses} or None,
            exposure=np.full(shape, self.counts.exposure) if self.counts and self.counts.exposure else None,
            units=self.units,
            time_name=self.time_name,
            time_unit=self.time_unit or None,
        )

    def screen(self, data: Population) -> tuple[Population, tuple[str, ...]]:
        """New data without the values that lie absurdly far from the training range, and notes on those."""
        wild = self.scaling.wild(self.rates(data))
        notes = []
        for c in np.flatnonzero(wild.any(axis=0)).tolist():
            named = name_values(data, np.flatnonzero(wild[:, c]), c)
            if wild[:, c].sum() > 0.5 * np.isfinite(data.values[:, c]).sum():
                raise DataError(f"Most values lie far outside the training range: {named}. Check their unit.")
            notes.append(f"Left out {named}, far outside the training range.")
        return without(data, wild), tuple(notes)

    def scaled(self, data: Population) -> Scaled:
        """`data` has the training channels."""
        return Scaled(self, data, np.zeros(len(data), bool))


@dataclass(frozen=True)
class Scaled:
    """Series as members get them: a Population in the user's units, and the same standardised."""

    schema: Schema
    data: Population
    midway: np.ndarray  # (series,): whether it was cut from the middle of a longer one

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, series: np.ndarray | slice) -> Scaled:
        return Scaled(self.schema, self.data[series], self.midway[series])

    @cached_property
    def time(self) -> np.ndarray:
        return self.schema.timing.scaled(self.data.row_times)

    @cached_property
    def values(self) -> np.ndarray:
        """(rows, active channels), NaN where missing."""
        raw, scaling = self.schema.rates(self.data), self.schema.scaling
        values = np.empty((len(raw), len(scaling.active)), np.float32)
        block = max(2**22 // raw.shape[1], 1)
        for lo in range(0, len(values), block):
            values[lo : lo + block] = scaling.forward(raw[lo : lo + block]).clip(-1e3, 1e3)
        return values

    @cached_property
    def marks(self) -> Marks:
        """Which of `values` are censored, and which stand for counts."""
        counts, scaling = self.schema.counts, self.schema.scaling
        marks = Marks() if counts is None else counts.marks(self.data, scaling)
        side = self.data.censoring[:, scaling.active].astype(np.float32) if self.data.censored else None
        return marks._replace(side=side)

    def misses(self, estimates: np.ndarray) -> np.ndarray:
        """The errors of these estimates of `values`, in SDs."""
        return self.marks.misses(estimates, self.values)

    @cached_property
    def covariates(self) -> np.ndarray:
        """(series, columns)."""
        return self.schema.drivers.of_series(self.data)

    @cached_property
    def distance(self) -> np.ndarray:
        """(rows, active channels): the scaled time to the channel's nearest value, or infinity."""
        since, until, _ = around(self.time, self.data.offsets, np.isfinite(self.values))
        return np.minimum(since, until)

    def pieces(self, series: np.ndarray, starts: np.ndarray | int, lengths: np.ndarray) -> Scaled:
        """New series cut from these: `lengths` rows, from `starts` rows into each of `series`."""
        firsts = self.data.offsets[series] + starts
        data = cutting.gather_part(self.data, series, ragged.ranges(firsts, lengths), lengths)
        return Scaled(self.schema, data, self.midway[series] | (starts > 0))

    def sample(self, longest: int | None) -> Scaled:
        """A bounded random part, of at most `longest` rows a series. Few long series give several each."""
        total, rng = self.data.lengths, np.random.default_rng(4)
        longest = min(longest or total.max(), total.max())
        affordable = 1_000_000 // (longest * len(self.schema.active))
        count = int(np.clip(affordable, 8, 512))
        series = rng.permutation(len(self))[:count]
        if len(series) < 32 and total.max() > 2 * longest:
            series = np.resize(series, 32)
        lengths, again = total[series].clip(max=longest), np.arange(len(series)) >= len(self)
        starts = rng.random(len(series)) * (total[series] - lengths) * again
        return self.pieces(series, starts.astype(int), lengths)

    def as_subjects(self, codes: np.ndarray) -> Scaled:
        return replace(self, data=replace(self.data, subjects=codes.astype(str)))

    def hiding(self, hidden: np.ndarray) -> Scaled:
        """Without the values that this (rows, active channels or 1) mask marks."""
        mask = np.zeros(self.data.values.shape, bool)
        mask[:, self.schema.scaling.active] = hidden
        return replace(self, data=without(self.data, mask))


def around(time: np.ndarray, offsets: np.ndarray, marked: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each of (rows, k): the time since and until a marked row of its series, and the later row.

    A time is infinite where there is none.
    """
    index, lengths = np.arange(len(time))[:, None], np.diff(offsets)
    earlier, later = np.where(marked, index, -1), np.where(marked, index, len(index))[::-1]
    before, after = np.maximum.accumulate(earlier), np.minimum.accumulate(later)[::-1]
    first, end = offsets[:-1].repeat(lengths)[:, None], offsets[1:].repeat(lengths)[:, None]
    following = after % len(index)
    since, until = time[:, None] - time[before], time[following] - time[:, None]
    return np.where(before >= first, since, np.inf), np.where(after < end, until, np.inf), following


def require_population(data: Any) -> None:
    if not isinstance(data, Population):
        raise DataError(
            f"Expected a Population, not a {type(data).__name__}. "
            "Make one with pf.read, Population.from_frame or Population.from_arrays."
        )


def with_channels(data: Population, channels: tuple[str, ...]) -> Population:
    """`data` with just these channels, in this order. One that it lacks is all missing."""
    if data.channels == channels:
        return data
    values = np.full((len(data.values), len(channels)), np.nan)
    for c, name in enumerate(channels):
        if name in data.channels:
            values[:, c] = data.values[:, data.channels.index(name)]
    return data.with_values(values, channels)


def cleaned(data: Population, *, tame: bool = True) -> tuple[Population, list[str]]:
    """Training data without wild values, and notes that name them."""
    require_population(data)
    data, notes = tamed(data) if tame else (data, [])
    measured = np.logical_or.reduceat(np.isfinite(data.values).any(axis=1), data.offsets[:-1])
    if not measured.any():
        raise DataError("Every value is missing, so there is nothing to learn from. Check the value columns.")
    return (data if measured.all() else data[measured]), notes


def _find_counts(
    data: Population, scales: Mapping[str, str] | None, noises: Mapping[str, str], plain: bool
) -> Counts | None:
    """Counts take a log scale, so they are found unasked only where one could be, or none is chosen."""
    if scales is None:
        return Counts.find(data, noises, unasked=np.ones(len(data.channels), bool))
    for name, noise in noises.items():
        if noise != "auto" and NOISES[noise].counts and scales[name] not in ("auto", "log"):
            raise DataError(f"{noise} noise puts the rate of {name} on a log scale. Leave scale out.")
    logs = data.exposure is not None or not (plain or data.dose_names)
    unasked = [logs and scale in ("auto", "log") for scale in scales.values()]
    return Counts.find(data, noises, unasked=np.array(unasked))


def _profile_rows(data: Population) -> tuple[np.ndarray, np.ndarray]:
    """A bounded, evenly spread sample of the measured rows, in runs; and each row's series."""
    budget = max(_PROFILE_CELLS // len(data.channels), 2000)
    lengths = np.minimum(data.lengths, max(budget // min(len(data), 8), 1))
    chosen = np.arange(0, len(data), -(-int(lengths.sum()) // budget))
    rows, series = ragged.ranges(data.offsets[chosen], lengths[chosen]), np.repeat(chosen, lengths[chosen])
    measured = np.isfinite(data.values[rows]).any(axis=1)
    return rows[measured], series[measured]
