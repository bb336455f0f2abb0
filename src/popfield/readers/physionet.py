"""WFDB records, as PhysioNet publishes them."""

from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from popfield.base.errors import DataError
from popfield.base.extras import require
from popfield.base.limits import check_size
from popfield.base.reading import Reading
from popfield.population import Population, cutting, units
from popfield.readers import shaping, signals, sources
from popfield.readers.sources import Paths, Source

_KIND = "a WFDB record"
_USUAL_UNIT = "mV"  # What the format means where a header names none.


def _wfdb() -> ModuleType:
    return require("wfdb", "wfdb", "Reading WFDB")


def without_segments(files: list[Path]) -> list[Path]:
    """The files, less the headers that are only segments of another among them."""
    segments: set[Path] = set()
    for path in (path for path in files if path.suffix == ".hea"):
        with sources.about(path), sources.opening(_KIND):
            header = _wfdb().read_header(path.absolute())
        segments.update(path.parent / f"{segment.name}.hea" for segment in getattr(header, "segments", ()))
    return [path for path in files if path not in segments]


def _segments(header: Any, folder: Path) -> list[tuple[range, Any]]:
    """The frames and the header of each segment that holds samples."""
    found, start = [], 0
    for segment in getattr(header, "segments", ()):
        if segment.n_frames and segment.name != "~":
            found.append(
                (range(start, start + segment.n_frames), _wfdb().read_header(folder / f"{segment.name}.hea"))
            )
        start += segment.n_frames
    return found


def _conversion(segment: Any, described: Any, place: int, unit: str) -> float:
    """What brings a segment's values into the record's unit. The library joins them as they are."""
    signal = described.signals[place]
    same = [own for own in segment.signals if own.name == signal.name]
    own = (
        segment.signals[place] if described.n_frames else next(iter(same), signal)
    )  # Fixed layout, or by name.
    if (gain := units.factor(own.units or _USUAL_UNIT, unit)) is None:
        raise DataError(
            f"{signal.name} is in {unit}, but in {own.units} in the segment {segment.record_name}. "
            "Read that segment apart, or choose other `values`."
        )
    return gain


def read(source: Source, options: Reading) -> Population:
    wfdb, path = _wfdb(), source.path.absolute().with_suffix("")
    with sources.opening(_KIND):
        header = described = wfdb.read_header(source.path.absolute())
        if isinstance(header, wfdb.MultiSegmentHeader):
            described = wfdb.read_multi_segment_headers(source.path.absolute()).signal_header
        if (
            not described.signals
            or header.n_frames == 0
            or (described.signals[0].file_name == "~" and described is header)
        ):
            raise cutting.NothingLeft("This header holds no samples. Read the record that it is a part of.")
        wanted = shaping.chosen(signals.distinct([s.name for s in described.signals]), options.values)
        channels = sorted(set(wanted.values()))
        per_frame = sum(described.signals[k].samples_per_frame or 1 for k in channels)
        frames = max(header.n_frames or 0, sum(s.n_frames for s in getattr(header, "segments", ())))
        skew = max(signal.skew or 0 for signal in described.signals)
        check_size(
            (frames + skew) * per_frame, "values", "Its header", "Choose fewer channels with `values`."
        )
        record = wfdb.read_record(source.path.absolute(), layout="expanded", channels=channels)
        segments = _segments(header, path.parent)
    rate = signals.exact(header.fs)
    found = []
    for name, place in wanted.items():
        k, unit = channels.index(place), described.signals[place].units or _USUAL_UNIT
        per_frame, values = record.signals.samples_per_frame[k], record.signals.values[k]
        for frames, segment in segments:
            if (gain := _conversion(segment, described, place, unit)) != 1:
                values = np.require(values, requirements="W")
                values[frames.start * per_frame : frames.stop * per_frame] *= gain
        found.append(signals.Signal(name, unit, rate * per_frame, values))
    extension = (options.annotations or "atr").lstrip(".")

    def annotations() -> tuple[np.ndarray, np.ndarray]:
        if not Path(f"{path}.{extension}").is_file():
            raise DataError(f"There is no {path.name}.{extension}. Name the extension with `annotations`.")
        with sources.opening("WFDB annotations"):
            marks = wfdb.read_annotations(str(path), annotator=extension)
        return marks.sample / (marks.fs or float(rate)), np.array(marks.symbol, str)

    names = [f"{path.name}.{extension}", *(f"{each.name}.hea" for each in getattr(header, "segments", ()))]
    names += [
        s.file_name for each in (described, *(segment for _, segment in segments)) for s in each.signals
    ]
    data = signals.recording(source, [(0.0, found)], annotations, options)
    return replace(data, files=sources.absolute(*(path.parent / name for name in names)))


def ecg_windows(paths: Paths, *, lead: str = "MLII|V5", samples: int = 500, points: int = 10) -> Population:
    """The paper's ECG series: windows of `samples` samples, each max-pooled to `points` points.

    `lead` is a name, or names in order of preference. Each record is one subject, and windows with
    an invalid sample are left out. Times are seconds from the window's start.
    """
    if points < 1 or samples < points or samples % points:
        raise DataError(f"samples must be a multiple of points, but they are {samples} and {points}.")
    parts = []
    for source in sources.named(without_segments(sources.find_files(paths)[0])):
        with sources.about(source.path):
            record = read(source, Reading(values=(lead,)))
            windows = record.windows(samples * record.row_times[1])
        lost, starts = np.isnan(windows.values[:, 0]), windows.offsets[:-1]
        valid = ~np.logical_or.reduceat(lost, starts)
        parts.append(cutting.max_pooled(windows[valid], samples // points))
    return Population.concat(parts)
