"""Arrays in NumPy and MATLAB files. Pickled objects are never loaded."""

import math
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
lazy from scipy.io import loadmat, matlab, whosmat

from popfield.base.errors import DataError
from popfield.base.limits import DEFLATE_RATIO, check_size
from popfield.base.reading import Reading
from popfield.population import Population
from popfield.population.names import listed
from popfield.population.qualifiers import Qualifiers
from popfield.population.roles import Finder, likely
from popfield.readers import shaping, sources
from popfield.readers.sources import Source
from popfield.readers.tables import cells

OPTIONS = {"variable", "axes", "values", "time", "id", "subject", "covariates", "labels"}
OPTIONS |= {"step", "time_unit", "origin", "missing", "censored", "limit", "exposure"}
AXES = ("series", "time", "channel")
Shapes = dict[str, tuple[int, ...]]
Contents = tuple[Shapes, Shapes, Callable[[str], np.ndarray]]  # Numbers, other arrays, and how to load one.
_NUMPY, _MATLAB = "a NumPy file", "a MATLAB file"


def _shape(file: IO[bytes], room: int) -> tuple[int, ...]:
    """The shape in the header of an .npy file of at most `room` bytes."""
    first = np.lib.format.read_magic(file) == (1, 0)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0)(
        file
    )
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > room:
        raise ValueError(f"its header claims a shape of {shape}, which the file is too small for")
    return shape


def _numpy_contents(path: Path) -> Contents:
    size = path.stat().st_size
    zipped = sources.suffix_of(path) == ".npz"
    shapes = {}
    if zipped:
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                check_size(entry.file_size, "bytes", entry.filename)
                with archive.open(entry) as file:
                    room = min(entry.file_size, size * DEFLATE_RATIO)
                    shapes[entry.filename.removesuffix(".npy")] = _shape(file, room)
    else:
        with path.open("rb") as file:
            shapes["array"] = _shape(file, size)

    def load(name: str) -> np.ndarray:
        try:
            if not zipped:
                return np.load(path, allow_pickle=False)
            with np.load(path, allow_pickle=False) as arrays:
                return arrays[name]
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise DataError(
                f"{name!r} holds Python objects, and loading those can run code. Save it as plain numbers."
            ) from None

    return shapes, {}, load


def _matlab_contents(path: Path) -> Contents:
    if matlab.matfile_version(str(path))[0] == 2:
        raise DataError("It is in MATLAB's 7.3 format. Save it again with save(..., '-v7').")
    contents = whosmat(path)
    shapes = {n: shape for n, shape, kind in contents if kind.startswith(("double", "single", "int", "uint"))}
    if not shapes:
        raise DataError(
            "It holds no plain array of numbers. Take the array out of its struct or cell, and save it."
        )
    others = {name: shape for name, shape, kind in contents if kind in ("char", "cell", "logical")}

    def load(name: str) -> np.ndarray:
        array = loadmat(path, variable_names=[name])[name]
        if array.dtype == object:
            if any(np.size(cell) != 1 for cell in array.flat):
                raise DataError(
                    f"{name!r} is a cell array that is not one name or number to a cell. Convert it."
                )
            array = np.array([np.asarray(cell).item() for cell in array.flat])
        return np.strings.rstrip(array) if array.dtype.kind == "U" else array  # A char matrix is padded.

    return shapes, others, load


def _variables(shapes: Shapes, used: set[str]) -> list[str]:
    """The one array that can be the values."""
    rest = {name: sum(n > 1 for n in shape) for name, shape in shapes.items() if name not in used}
    found = [name for name, axes in rest.items() if axes >= min(2, max(rest.values()))]
    if len(found) != 1:
        contents = listed([f"{name} {shape}" for name, shape in shapes.items()], 30)
        raise DataError(f"It holds {contents or 'no arrays'}. Name one or more with `variable`.")
    return found


def _axes(shape: tuple[int, ...], numpy: bool) -> tuple[str, ...]:
    """The axes, if the shape leaves no doubt or is NumPy's usual (series, time, channel)."""
    if sum(n > 1 for n in shape) <= 1 and len(shape) <= 2:
        return ("time",)
    if numpy and len(shape) == 3 and shape[1] > shape[2]:
        return AXES
    usual = ("time,channel", "channel,time", "series,time") if len(shape) == 2 else ("series,channel,time",)
    examples = " or ".join(f'`axes="{axes}"`' for axes in usual)
    raise DataError(f"Which axis of {shape} is time? Name the axes in order, such as {examples}.")


def _arranged(array: np.ndarray, axes: tuple[str, ...]) -> np.ndarray:
    """As (series, time, channel)."""
    if array.ndim != len(axes):
        array = array.squeeze()
    if array.ndim != len(axes) or "time" not in axes or len(set(axes) & set(AXES)) != len(axes):
        raise DataError(f"`axes` must name each axis of {array.shape} once: time, and series or channel.")
    order = [*axes, *(axis for axis in AXES if axis not in axes)]
    return array.reshape(*array.shape, *[1] * (3 - array.ndim)).transpose(
        [order.index(axis) for axis in AXES]
    )


def read(source: Source, options: Reading) -> Population:
    numpy = sources.format_of(source.path) == "numpy"
    kind = _NUMPY if numpy else _MATLAB
    with sources.opening(kind):
        numeric, others, load = (_numpy_contents if numpy else _matlab_contents)(source.path)
    shapes = numeric | others
    find = Finder(shapes)

    def array(name: str, option: str) -> np.ndarray:
        name = find.need(name, option)
        check_size(math.prod(shapes[name]), "values", f"{name!r}, by its header")
        with sources.opening(kind):
            found = load(name)
            return np.strings.decode(found) if found.dtype.kind == "S" else found

    time = options.time or (None if options.step else next(iter(likely(numeric, "time")), None))
    described = [time, options.subject, *options.id, *options.covariates, *options.labels]
    about = Qualifiers.of(shapes, options)
    if about.flags.keys() - {None} or about.limits.keys() - {None}:
        raise DataError("`censored` and `limit` each name one array, which is laid out like the values.")
    described += about.columns
    variables = options.variable or _variables(numeric, {find.get(name) or "" for name in described if name})
    times = array(time, "time").squeeze() if time else None
    labels = [name for name in options.labels if find.get(name) or not options.allow_absent]
    axes = tuple(axis.strip() for given in options.axes for axis in given.split(","))

    def beside(name: str | float | None, option: str, like: tuple[int, ...]) -> np.ndarray | float | None:
        """An array that says more about the values: of their shape, without their channels, or by series."""
        if not isinstance(name, str):
            return name
        found = array(name, option)
        if found.shape == like:
            return _arranged(found, axes)
        found = found.squeeze()
        rest = tuple(axis for axis in axes if axis != "channel")
        return _arranged(found, rest) if found.ndim == len(rest) else found

    parts = []
    for name in variables:
        values = array(name, "variable")
        if values.dtype.kind not in "iufb":
            raise DataError(f"{name!r} holds {values.dtype}, not real numbers. Name another with `variable`.")
        axes = axes or _axes(values.shape, numpy)
        shape, values = values.shape, _arranged(values, axes)
        if options.missing:
            values = np.where(
                np.isin(values, cells.as_stored(cells.numbers_in(options.missing), values.dtype)),
                np.nan,
                values,
            )
        ids = source.ids(len(values))
        part = Population.from_arrays(
            values,
            np.arange(values.shape[1]) * (options.step or 1.0) if times is None else times,
            ids=array(options.id[0], "id").ravel()
            if options.id
            else f"{name}/" + ids
            if variables[1:]
            else ids,
            subjects=array(options.subject, "subject").ravel() if options.subject else None,
            covariates={column: array(column, "covariates").ravel() for column in options.covariates},
            labels={column: array(column, "labels").ravel() for column in labels},
            censored=beside(about.flags.get(None), "censored", shape),
            limit=beside(about.limits.get(None), "limit", shape)
            if about.flags or not about.lenient
            else None,
            exposure=beside(about.exposure, "exposure", shape),
            origin=options.origin,
            time_unit=options.time_unit,
        )
        parts.append(shaping.with_channels(part, options.values))
    notes = [f"Took the axes as {', '.join(axes)}."] * (not options.axes)
    notes += [f"Took {time} as the time."] * (time != options.time)
    return replace(Population.concat(parts), notes=tuple(notes), reading={"axes": axes})
