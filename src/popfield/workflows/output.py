"""Where results go: checked before the work starts, so that no work and no earlier result is lost."""

import json
import math
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from popfield.base.errors import DataError

PathLike = str | os.PathLike[str]

# The files of each kind of run. The first tells that a folder holds such a run.
RUNS = {
    "fit": ("metrics.json", "model.safetensors", "codes.csv", "report.html"),
    "search": ("search.json", "trials.csv", "model.safetensors"),
    "compare": ("comparison.csv", "results.json", "report.html"),
    "reproduce": ("results.json", "report.html"),
}
# A fit writes those of these that apply, and lists them in metrics.json.
TABLES = (
    "features.csv", "parameters.csv", "individuals.csv", "loadings.csv",
    "group_means.csv", "group_differences.csv", "group_coupling.csv",
)  # fmt: skip


def _listed_tables(folder: Path) -> list[str]:
    """Those that an earlier fit wrote. Another file of such a name is the user's, and is never cleared."""
    try:
        listed = json.loads((folder / "metrics.json").read_bytes())["tables"]
        return [name for name in TABLES if name in listed]
    except OSError, ValueError, LookupError, TypeError, RecursionError:
        return []


def _run_files(folder: Path, kind: str) -> list[str]:
    """The files in `folder` that a run of this kind replaces: its own, and those of any earlier run."""
    names = [*RUNS[kind], "model.safetensors", "report.html", *_listed_tables(folder)]
    for files in RUNS.values():
        if all((folder / name).exists() for name in {files[0], "report.html"} & set(files)):
            names += files
    return [name for name in dict.fromkeys(names) if (folder / name).exists()]


def _claim(folder: Path, taken: list[str], free: Iterable[str], inputs: Iterable[PathLike]) -> None:
    """Make `folder`, if it can be written to and the files `taken` are `free` to go and are not `inputs`."""
    try:
        read = [Path(path) for path in inputs if taken and Path(path).exists()]
        for path in (folder / name for name in taken):
            if path.is_dir():
                raise DataError(f"{path} is a folder, where a file is to go. Choose another output.")
            if any(map(path.samefile, read)):
                raise DataError(f"{path} is one of the inputs, and would be lost. Choose another output.")
        if set(taken) - set(free):
            raise DataError(
                f"{folder.resolve()} already holds {', '.join(taken)}. Choose another output, "
                "or pass `overwrite=True`."
            )
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise DataError(f"Cannot write to {folder}: {error.strerror}. Choose another output.") from error


def claim_folder(folder: PathLike, kind: str, *, inputs: Iterable[PathLike], overwrite: bool) -> Path:
    """Check that a run can write to `folder`, and loses no input and nothing unasked. A search may resume."""
    path = Path(os.path.realpath(folder))  # "new/.." names a folder even before "new" is made.
    taken = _run_files(path, kind) if os.access(path, os.X_OK) else []
    taken += [name for name in TABLES if kind == "fit" and name not in taken and os.path.exists(path / name)]
    resumed = RUNS[kind] if kind == "search" and RUNS[kind][0] in taken else ()
    _claim(path, taken, taken if overwrite else resumed, inputs)
    return path


def claim_file(file: PathLike, *, inputs: Iterable[PathLike], overwrite: bool) -> Path:
    """`claim_folder` for one file."""
    folder, name = Path(os.path.realpath(Path(file).parent)), Path(file).name
    taken = [name] if os.path.exists(folder / name) else []
    _claim(folder, taken, taken if overwrite else (), inputs)
    return folder / name


def clear_earlier_run(folder: Path, kind: str, keep: Iterable[str] = ()) -> None:
    """Remove an earlier run from a claimed folder, once there is something to put in its place."""
    for name in set(_run_files(folder, kind)) - set(keep):
        (folder / name).unlink(missing_ok=True)


def to_json(content: object) -> str:
    """Strict JSON: arrays become lists, and NaN and infinities become null."""
    return json.dumps(_simple(content), indent=2, ensure_ascii=False, allow_nan=False, default=str) + "\n"


def _simple(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _simple(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_simple(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
