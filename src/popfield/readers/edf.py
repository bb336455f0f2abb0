"""EDF and BDF recordings."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from popfield.base.errors import DataError
from popfield.base.extras import require
from popfield.base.limits import check_size
from popfield.base.reading import Reading
from popfield.population import Population, cutting
from popfield.population.names import listed
from popfield.readers import shaping, signals, sources
from popfield.readers.sources import Source


def _stretches(edf: Any) -> list[tuple[float, int, int]]:
    """Each unbroken run of data records: its start in seconds, and the range of its records."""
    if not edf.reserved.startswith(("EDF+D", "BDF+D")):
        return [(0.0, 0, edf.num_data_records)]
    # edfio has no public way to the time that begins each record's annotations.
    raw = edf._timekeeping_signal.digital.reshape(edf.num_data_records, -1)
    onsets = np.array([float(record.tobytes().split(b"\x14")[0]) for record in raw])
    breaks = np.flatnonzero(np.abs(np.diff(onsets) - edf.data_record_duration) > 1e-6) + 1
    return [(onsets[a] - onsets[0], a, b) for a, b in zip([0, *breaks], [*breaks, len(raw)], strict=True)]


def _calibrated(wanted: dict[str, Any], named: bool) -> tuple[dict[str, Any], list[str]]:
    """The signals whose ranges give a gain, and a note on the others. edfio would give their raw counts."""

    def has_gain(signal: Any) -> bool:
        try:
            return (
                0
                < abs((signal.physical_max - signal.physical_min) / (signal.digital_max - signal.digital_min))
                < np.inf
            )
        except ValueError, ZeroDivisionError:
            return False

    kept = {name: signal for name, signal in wanted.items() if has_gain(signal)}
    if not (others := [name for name in wanted if name not in kept]):
        return kept, []
    fault = f"{listed(others)}, whose physical or digital range is empty, so that the values have no scale"
    if named or not kept:
        raise DataError(f"It has {fault}. Correct the header, or choose other `values`.")
    return kept, [f"Left out {fault}."]


def read(source: Source, options: Reading) -> Population:
    edfio = require("edfio", "edf", "Reading EDF or BDF")
    with sources.opening("EDF or BDF"), warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        with source.path.open("rb") as file:
            wide = file.read(1) == b"\xff"
        size = source.path.stat().st_size
        check_size(size / 3 if wide else 0, "values", "The file")  # EDF is mapped, but BDF is loaded whole.
        edf = (edfio.read_bdf if wide else edfio.read_edf)(source.path, header_encoding="latin-1")
        if not edf.num_data_records:
            raise ValueError("it ends before its first data record does")
        if not edf.signals:
            raise cutting.NothingLeft(
                "It holds no signals, only annotations. Read the recording they describe."
            )
        places = shaping.chosen(signals.distinct(edf.labels), options.values)
        wanted = {name: edf.signals[k] for name, k in places.items()}
        wanted, notes = _calibrated(wanted, named=bool(options.values))
        count = edf.num_data_records * sum(signal.samples_per_data_record for signal in wanted.values())
        check_size(count, "values", "Its signals", "Choose fewer channels with `values`.")
        records = {name: signal.data.reshape(edf.num_data_records, -1) for name, signal in wanted.items()}
        duration, stretches = signals.exact(edf.data_record_duration), _stretches(edf)

    def stretch(name: str, first: int, last: int) -> signals.Signal:
        rate = records[name].shape[1] / duration
        return signals.Signal(name, wanted[name].physical_dimension, rate, records[name][first:last].ravel())

    def annotations() -> tuple[np.ndarray, np.ndarray]:
        with sources.opening("EDF annotations"):
            marks = edf.annotations
        return np.array([mark.onset for mark in marks]), np.array([mark.text for mark in marks], str)

    pieces = [(start, [stretch(name, first, last) for name in wanted]) for start, first, last in stretches]
    data = signals.recording(source, pieces, annotations, options)
    notes += [str(warning.message) for warning in warned]
    return replace(data, notes=(*data.notes, *(f"{source.name}: {note}" for note in notes)))
