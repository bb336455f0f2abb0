"""From files, folders and globs to a list of files, each with a format and a name."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from popfield.base.errors import DataError
from popfield.population.names import listed, natural_codes

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

FORMATS = {
    "text": (".csv", ".tsv", ".tab", ".txt", ".dat", ".1d"),
    "workbook": (".xlsx", ".xlsm", ".xls"),
    "parquet": (".parquet", ".pq"),
    "numpy": (".npy", ".npz"),
    "matlab": (".mat",),
    "ts": (".ts",),
    "wfdb": (".hea",),
    "edf": (".edf", ".bdf"),
    "nifti": (".nii",),
}
_NOT_DATA = re.compile(r"[._]|~\$|(readme|license|licence|sha\d+sums|md5sums)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    """A file, with the part of its path that tells it from the others in the same call."""

    path: Path
    name: str
    alone: bool

    def ids(self, count: int) -> np.ndarray:
        """Names for series that the file does not name."""
        numbers = np.arange(1, count + 1).astype(f"U{len(str(count))}")
        return np.array([self.name]) if count == 1 else self.within(numbers)

    def within(self, ids: np.ndarray) -> np.ndarray:
        """Ids that mean something only within this file, made to differ from those of other files."""
        return ids if self.alone else f"{self.name}/" + ids


def absolute(*paths: str | Path | None) -> tuple[str, ...]:
    """The paths that are given, each once, in a form that outlasts a change of folder."""
    return tuple(dict.fromkeys(str(Path(path).expanduser().absolute()) for path in paths if path))


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def format_of(path: Path) -> str | None:
    return next((name for name, suffixes in FORMATS.items() if suffix_of(path) in suffixes), None)


@contextmanager
def about(path: Path) -> Iterator[None]:
    """Say in any message which file it is about."""
    try:
        yield
    except DataError as error:
        raise type(error)(f"{path}: {error}") from error.__cause__
    except MemoryError:
        raise DataError(f"{path}: There is not enough memory to read it. Read a part at a time.") from None


@contextmanager
def opening(kind: str) -> Iterator[None]:
    """Turn whatever a format's library raises at a damaged file into a DataError."""
    try:
        yield
    except DataError, MemoryError:
        raise
    except Exception as error:
        reason = str(error).strip().rstrip(".")[:300] or type(error).__name__
        raise DataError(f"It cannot be read as {kind} ({reason}). Check that the file is whole.") from error


def _record_of(path: Path) -> Path:
    """The header of the WFDB record that a path stands for, or else the path."""
    header = Path(f"{path}.hea")
    if not path.exists() and header.is_file():
        return header
    if path.suffix in (".dat", ".mat", ".atr") and path.with_suffix(".hea").is_file():
        return path.with_suffix(".hea")
    return path


def _in_folder(folder: Path, apart: set[Path], notes: list[str]) -> list[Path]:
    """The data files of a folder and those below it, which must be mostly of one format."""
    found = {
        _record_of(path)
        for path in folder.rglob("*")
        if format_of(path)
        and path.is_file()
        and not any(_NOT_DATA.match(part) for part in path.relative_to(folder).parts)
    }
    files = sorted(path for path in found if path.resolve() not in apart)
    if any(path.suffix == ".hea" for path in files):
        files = [path for path in files if path.suffix != ".dat"]
    if not files:
        raise DataError(f"{folder} holds no data files. Their names end in {suffixes()}.")
    kind, count = Counter(map(format_of, files)).most_common(1)[0]
    if 2 * count <= len(files):
        raise DataError(
            f"{folder} holds files of several formats. Choose with a pattern, such as "
            f"'{folder / ('*' + files[0].suffix)}'."
        )
    chosen = [path for path in files if format_of(path) == kind]
    below = [path for path in chosen if path.parent != folder]
    if len(below) > 1 and len({path.name for path in below}) == 1:
        chosen = [path for path in chosen if path.name == below[0].name]
    if others := sorted(set(files) - set(chosen)):
        notes.append(f"Left out files unlike the rest: {listed([path.name for path in others])}.")
    return chosen


def suffixes() -> str:
    return ", ".join(suffix for suffixes in FORMATS.values() for suffix in suffixes)


def find_files(paths: Paths, apart: Iterable[str | None] = ()) -> tuple[list[Path], list[str]]:
    """Every file meant, once, and notes on any left out. Folders and globs skip the files `apart`."""
    skip = {Path(path).expanduser().resolve() for path in apart if path}
    files: list[Path] = []
    notes: list[str] = []
    for given in [paths] if isinstance(paths, str | os.PathLike) or hasattr(paths, "shape") else paths:
        if not isinstance(given, str | os.PathLike):
            raise DataError(
                f"pf.read takes paths, not a {type(given).__name__}. "
                "For data in memory use Population.from_frame or Population.from_arrays."
            )
        path = _record_of(Path(given).expanduser())
        matches = [path] if path.exists() else map(Path, sorted(glob.glob(str(path), recursive=True)))
        matches = [match for match in matches if match == path or match.resolve() not in skip]
        if not matches:
            raise DataError(f"There is no file at {given}. Check the path.")
        for match in matches:
            files += _in_folder(match, skip, notes) if match.is_dir() else [_record_of(match)]
    if not files:
        raise DataError("No file was given. Name a file, a folder or a pattern such as 'data/*.csv'.")
    return list({path.resolve(): path for path in files}.values()), notes


def named(files: list[Path]) -> list[Source]:
    """The files in natural order, each named by the folders and stem in which their paths differ."""
    whole = [Path(os.path.abspath(path)) for path in files]
    stems = [path.name[: path.name.lower().rfind(suffix_of(path))] for path in whole]
    if len(files) == 1:
        return [Source(files[0], stems[0], alone=True)]
    root = Path(os.path.commonpath([path.parent for path in whole]))
    folders = [path.parent.relative_to(root).parts for path in whole]
    by_folder = len(set(stems)) == 1 and all(folders)
    parts = [folder if by_folder else (*folder, stem) for folder, stem in zip(folders, stems, strict=True)]
    while all(len(part) > 1 for part in parts) and len({part[-1] for part in parts}) == 1:
        parts = [part[:-1] for part in parts]
    names = ["/".join(part) for part in parts]
    if len(set(names)) < len(names):
        names = [path.relative_to(root).as_posix() for path in whole]
    return [Source(files[i], names[i], alone=False) for i in np.argsort(natural_codes(np.array(names))[0])]
