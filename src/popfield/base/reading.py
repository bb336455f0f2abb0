"""The options of `pf.read`, declared once. The command line builds its flags from READING."""

import difflib
import math
import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from popfield.base.errors import DataError

Kind = Literal["text", "names", "texts", "number", "count", "switch", "origin"]


def as_names(names: Any) -> tuple[str, ...]:
    """No name, one name or several, as a tuple. A mapping gives "key=name" for each of its names."""
    if names is None:
        return ()
    if isinstance(names, Mapping):
        return tuple(f"{key}={name}" for key, each in names.items() for name in as_names(each))
    return (
        tuple(map(str, names))
        if isinstance(names, Iterable) and not isinstance(names, str)
        else (str(names),)
    )


@dataclass(frozen=True)
class Option:
    """One option. On a command line "names" and "texts" may be repeated, and a "switch" takes no value.

    `needs` is another option without which it means nothing. A number must be above 0, unless `zero`.
    """

    help: str
    kind: Kind
    group: str
    choices: tuple[str, ...] = ()
    needs: str | None = None
    zero: bool = False

    def parse(self, text: str) -> Any:
        """The value that a word of a command line stands for. Raises ValueError if it is not one."""
        if self.choices and text not in self.choices:
            raise ValueError(f"choose from {', '.join(self.choices)}")
        if self.kind == "names":
            return [name.strip() for name in text.split(",") if name.strip()]
        if self.kind == "texts":
            return [text]
        if self.kind == "origin" and text.lstrip("-").replace(".", "", 1).isdigit():
            return float(text)
        if self.kind == "count":
            return int(text)
        return float(text) if self.kind == "number" else text

    def checked(self, name: str, value: Any) -> Any:
        """A value given in Python, in the form that Reading holds."""
        if self.kind in ("names", "texts"):
            return as_names(value)
        if self.kind == "switch":
            return bool(value)
        if self.kind == "origin" and isinstance(value, numbers.Real):
            return float(value)
        if self.kind in ("number", "count"):
            whole, least = self.kind == "count", "0 or more" if self.zero else "above 0"
            fits = isinstance(value, numbers.Integral if whole else numbers.Real)
            if not fits or not 0 <= value < math.inf or (value == 0 and not self.zero):
                raise DataError(f"`{name}` must be a {'whole ' * whole}number, {least}, but is {value!r}.")
            return int(value) if whole else float(value)
        text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
        if self.choices and text not in self.choices:
            raise DataError(f"`{name}` is {text!r}. Choose from {', '.join(map(repr, self.choices))}.")
        return text


def _option(kind: Kind, group: str, help: str, *choices: str, **rules: Any) -> Any:
    default = {"names": (), "texts": (), "switch": False}.get(kind)
    return field(default=default, metadata={"option": Option(help, kind, group, choices, **rules)})


_COLUMNS, _TABLES, _ARRAYS, _CUTS, _IMAGES = "Columns", "Tables", "Arrays", "Long recordings", "Images"
_CHOICES = "Choosing series"


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The options of one call of `pf.read`."""

    id: tuple[str, ...] = _option("names", _COLUMNS, "The column, or columns, that name each series.")
    time: str | None = _option(
        "text", _COLUMNS, "The column of times: numbers, dates, clock times or durations."
    )
    values: tuple[str, ...] = _option(
        "names",
        _COLUMNS,
        "The measured columns, or a recording's channels. A|B takes B from files that lack A.",
    )
    subject: str | None = _option("text", _COLUMNS, "The column that says whom each series came from.")
    covariates: tuple[str, ...] = _option(
        "names", _COLUMNS, "Columns, constant in a series, that the model uses."
    )
    labels: tuple[str, ...] = _option(
        "names", _COLUMNS, "Columns, constant in a series, that the model never sees."
    )
    inputs: tuple[str, ...] = _option(
        "names", _COLUMNS, "Columns known in advance, which hold until they change."
    )
    doses: tuple[str, ...] = _option(
        "names", _COLUMNS, "Columns of amounts given. EVID, MDV, CMT, RATE, ADDL, II, SS and CENS then apply."
    )
    dose_at: str | None = _option(
        "text",
        _COLUMNS,
        "Where a series repeats one amount on all its rows: one dose at time zero, one at the first row, "
        "or one at every row.",
        *("zero", "first", "every"),
        needs="doses",
    )
    steady: str | None = _option(
        "text", _COLUMNS, "A column with the interval of each dose that is at steady state.", needs="doses"
    )
    censored: tuple[str, ...] = _option(
        "names",
        _COLUMNS,
        "A column that is 1 where the true value is below a limit, and -1 above; or conc=flag, for conc.",
    )
    limit: tuple[str, ...] = _option(
        "names",
        _COLUMNS,
        "The limit of flagged values and of cells such as BLQ: a number or a column; or conc=0.5, for conc.",
    )
    exposure: str | None = _option(
        "text",
        _COLUMNS,
        "The column of what counts were counted over, such as a bin's width or a population.",
    )
    ignore: tuple[str, ...] = _option("names", _COLUMNS, "Columns to leave out, whatever their names.")
    channel: str | None = _option("text", _COLUMNS, "The column that says which channel a row's value is of.")
    missing_flag: str | None = _option(
        "text", _COLUMNS, "A column that is 1 where a row's value is to be ignored."
    )
    join: str | None = _option(
        "text", _COLUMNS, "A plate map; or a second table, one row per id, of subjects, covariates or labels."
    )
    allow_absent: bool = _option(
        "switch", _COLUMNS, "Accept files that lack some of the named values or labels."
    )
    origin: str | float | None = _option(
        "origin", _COLUMNS, "What times count from: start, a number, a date or a column."
    )
    time_unit: str | None = _option(
        "text",
        _COLUMNS,
        "The unit of numeric times; or ms, s, min, h, days, weeks or years to count dates in.",
    )
    step: float | None = _option("number", _COLUMNS, "The time between points, for files that hold no times.")
    where: tuple[str, ...] = _option(
        "texts", _CHOICES, "Keep only these series: a label's values, as in strain=wt,ko; or ids."
    )
    exclude: tuple[str, ...] = _option(
        "texts", _CHOICES, "Leave out these series: ids, as in B3,A1:H1; or a label's values."
    )
    blank: tuple[str, ...] = _option(
        "texts", _CHOICES, "The blanks, by id or label. Their median at each time is taken off the others."
    )
    blank_by: str | None = _option(
        "text", _CHOICES, "A label, such as the medium, that a series shares with its blanks.", needs="blank"
    )
    same_start: bool = _option(
        "switch",
        _CHOICES,
        "All wells were inoculated alike: take what tells their starts apart as background too.",
        needs="blank",
    )
    layout: str | None = _option(
        "text",
        _TABLES,
        "long: a row per id and time. columns: a column per series. rows: a row per series. "
        "transposed: one series, a row per channel.",
        *("long", "columns", "rows", "transposed"),
    )
    repeats: str | None = _option(
        "text", _TABLES, "mean: average values with one id, time and channel.", "mean"
    )
    missing: tuple[str, ...] = _option(
        "texts", _TABLES, "Further text or numbers that mean missing, such as -999."
    )
    header: int | None = _option(
        "count", _TABLES, "The line that names the columns; 0 if none does.", zero=True
    )
    separator: str | None = _option("text", _TABLES, "What is between cells: one character, tab or space.")
    decimal: str | None = _option("text", _TABLES, "The decimal mark.", ".", ",")
    date_order: str | None = _option(
        "text", _TABLES, "The order of day, month and year.", "dmy", "mdy", "ymd"
    )
    clock: str | None = _option("text", _TABLES, "What a time such as 20:30 is.", "h:mm", "m:ss")
    encoding: str | None = _option(
        "text", _TABLES, "The text encoding, if not UTF-8, UTF-16 or Windows-1252."
    )
    sheet: str | None = _option("text", _TABLES, "The sheet of a workbook.")
    variable: tuple[str, ...] = _option(
        "names", _ARRAYS, "The array, or arrays, to read from a .npz or .mat file."
    )
    axes: tuple[str, ...] = _option(
        "names", _ARRAYS, "An array's axes in order, from series, time and channel."
    )
    window: float | None = _option(
        "number", _CUTS, "Cut each series into windows of this length, in time units."
    )
    stride: float | None = _option(
        "number", _CUTS, "The time from one window to the next. Default: its length.", needs="window"
    )
    around: tuple[str, ...] = _option(
        "names", _CUTS, "Cut a window around each of these annotations, such as N,V.", needs="window"
    )
    before: float | None = _option(
        "number",
        _CUTS,
        "How long before its annotation a window starts. Default: half.",
        needs="around",
        zero=True,
    )
    annotations: str | None = _option(
        "text", _CUTS, "The extension of WFDB annotation files. Default: atr.", needs="around"
    )
    rate: float | None = _option(
        "number", _CUTS, "Resample WFDB or EDF signals to this many Hz, without aliasing."
    )
    max_pool: int | None = _option("count", _CUTS, "Keep the largest value of each run of this many points.")
    standardize: bool = _option("switch", _CUTS, "Scale each channel of each series to mean 0 and SD 1.")
    mask: str | None = _option("text", _IMAGES, "A NIfTI mask. Only voxels where it is not zero are read.")
    lines: str | None = _option(
        "text",
        _IMAGES,
        "Take lines along this axis through a central spiral of voxels.",
        "x",
        "y",
        "z",
        "time",
    )
    radius: int | None = _option(
        "count", _IMAGES, "The radius of that spiral in voxels. Default: 4.", needs="lines", zero=True
    )

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Reading:
        """The keywords of a call, checked. None is the same as leaving one out."""
        for name in (name for name in options if name not in READING):
            near = difflib.get_close_matches(name, READING, 1)
            hint = f"Did you mean `{near[0]}`?" if near else f"The options are {', '.join(READING)}."
            raise DataError(f"pf.read has no option {name!r}. {hint}")
        reading = cls(
            **{n: READING[n].checked(n, value) for n, value in options.items() if value is not None}
        )
        given = reading.keywords()
        for name in given:
            if (needed := READING[name].needs) and needed not in given:
                raise DataError(f"`{name}` works only together with `{needed}`. Give both.")
        return reading

    def keywords(self) -> dict[str, Any]:
        """The options that are set, as JSON can hold them."""
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in vars(self).items()
            if value is not None and value is not False and value != ()
        }


READING: dict[str, Option] = {item.name: item.metadata["option"] for item in fields(Reading)}
