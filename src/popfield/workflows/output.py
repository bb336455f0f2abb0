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


def claim_folder(folder: PathLike, names: Iterable[str], *, overwrite: bool = False) -> Path:
    """Make `folder`, and check that the files `names` can be written there and replace nothing unasked."""
    path = Path(folder)
    try:
        taken = [name for name in names if (path / name).exists()]
        if folders := [name for name in taken if (path / name).is_dir()]:
            raise DataError(f"{path / folders[0]} is a folder, where a file is to go. Choose another output.")
        if taken and not overwrite:
            raise DataError(
                f"{path.resolve()} already holds {', '.join(taken)}. Choose another output, "
                "or pass `overwrite=True`."
            )
        path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=path, buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise DataError(f"Cannot write to {path}: {error.strerror}. Choose another output.") from error
    return path


def claim_file(file: PathLike, *, overwrite: bool = False) -> Path:
    """`claim_folder` for one file."""
    path = Path(file)
    return claim_folder(path.parent, [path.name], overwrite=overwrite) / path.name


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
