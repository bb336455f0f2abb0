"""The time and memory that reading takes: beside pandas, and as the data grow. Run this file to see them."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from popfield.readers import write_table

# Each reading gets a new process, warmed on a tiny file, so that its peak memory is its own.
_MEASURE = """
import sys, time
import pandas, popfield
read = {"pandas": pandas.read_csv, "popfield": popfield.read}[sys.argv[1]]
read(sys.argv[2])
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
before, start = peak(), time.perf_counter()
read(sys.argv[3])
print(time.perf_counter() - start, (peak() - before) / 1024)
"""


def _table(folder: Path, series: int, points: int, channels: int) -> Path:
    rng = np.random.default_rng(0)
    keys = {"id": np.repeat(np.arange(series), points), "time": np.tile(np.arange(points) / 4, series)}
    values = {f"x{k}": rng.normal(size=series * points).round(4) for k in range(channels)}
    path = folder / f"{series}x{points}x{channels}.csv"
    write_table(pd.DataFrame(keys | values), path)
    return path


def _cost(reader: str, path: Path) -> np.ndarray:
    """Seconds and megabytes, the least of three runs."""
    command = [sys.executable, "-c", _MEASURE, reader, _table(path.parent, 2, 2, 1), path]
    runs = [subprocess.run(command, capture_output=True, text=True, check=True) for _ in range(3)]
    return np.min([[float(word) for word in run.stdout.split()] for run in runs], axis=0)


def figures() -> list[tuple[str, str, str]]:
    """Rows of (work, measured figure, target). Peak memory is read as Linux reports it."""
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for series, points in [(100_000, 100), (1_000_000, 10)]:
            path = _table(folder, series, points, 2)
            (ours, memory), (theirs, _) = _cost("popfield", path), _cost("pandas", path)
            figure = f"{ours / theirs:.2f}x pandas ({ours:.1f} s against {theirs:.1f} s), {memory:,.0f} MB"
            rows.append((f"Reading a CSV of 10 million rows, {series:,} series", figure, "within 2x"))
        base = _cost("popfield", _table(folder, 5000, 100, 4))
        larger = {"series": (50_000, 100, 4), "length": (5000, 1000, 4), "channels": (5000, 100, 40)}
        for what, shape in larger.items():
            seconds, memory = _cost("popfield", _table(folder, *shape)) / base
            rows.append(
                (f"Reading ten times the {what}", f"{seconds:.1f}x time, {memory:.1f}x memory", "at most 12x")
            )
    return rows


if __name__ == "__main__":
    for row in figures():
        print(*row, sep=" | ")
