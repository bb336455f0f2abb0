"""The model file: safetensors arrays, with the rest as JSON in its metadata."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

import popfield
from popfield.base.errors import DataError
from popfield.base.files import write_atomically
from popfield.engine.network import Architecture, Network, build
from popfield.model.calibration import Calibration
from popfield.model.design import Choice, Design
from popfield.model.drivers import Drivers, Variable
from popfield.model.fitted import Fitted, Summary
from popfield.model.guess import Basis, Guess
from popfield.model.hedge import Hedge
from popfield.model.inference import Runner
from popfield.model.mixture import Mixture
from popfield.model.oddness import Oddness
from popfield.model.schema import Schema
from popfield.model.timing import Timing
from popfield.model.windows import Framer
from popfield.population.scaling import Scaling

FORMAT = 2
# The only classes that a file can name. Their names and fields are part of the format.
_RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        Architecture, Basis, Calibration, Choice, Design, Drivers, Fitted, Framer, Guess,
        Hedge, Mixture, Oddness, Runner, Scaling, Schema, Summary, Timing, Variable,
    )
}  # fmt: skip
Arrays = dict[str, np.ndarray]


def write(path: str | os.PathLike[str], params: Mapping[str, Any], fitted: Fitted) -> None:
    arrays: Arrays = {}
    text = json.dumps([_pack(dict(params), "params", arrays), _pack(fitted, "model", arrays)])
    header = {
        "format": FORMAT,
        "version": popfield.__version__,
        "sha256": _digest(text, arrays),
        "content": text,
    }
    write_atomically(path, safetensors.numpy.save(arrays, {"popfield": json.dumps(header)}))


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], Fitted]:
    if not os.path.isfile(path):
        raise DataError(f"There is no model file at {path}.")
    try:
        with safetensors.safe_open(os.fspath(path), "numpy") as file:
            header = json.loads((file.metadata() or {})["popfield"])
            if header["format"] > FORMAT:
                raise DataError(
                    f"{path} has format {header['format']}, from popfield {header['version']}; this release "
                    f"reads up to format {FORMAT}. Upgrade popfield."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["sha256"] != _digest(header["content"], arrays):
            raise ValueError("its checksum does not match")
        params, fitted = json.loads(header["content"])
        return _unpack(params, arrays), _unpack(fitted, arrays)
    except DataError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DataError(
            f"{path} is damaged or is not a popfield model ({error}). Restore it, or fit again."
        ) from error


def _digest(text: str, arrays: Arrays) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].dtype}{arrays[name].shape}".encode() + arrays[name].tobytes())
    return digest.hexdigest()


def _pack(value: Any, name: str, arrays: Arrays) -> Any:
    """Plain values stay as they are; anything else becomes {its kind: its content}."""
    if isinstance(value, np.ndarray):
        arrays[name] = np.array(value, order="C")
        return {"array": name}
    if isinstance(value, Network):
        for path, leaf in jax.tree.leaves_with_path(value):
            arrays["network" + jax.tree_util.keystr(path)] = np.array(leaf, order="C")
        return {"network": _pack(value.architecture, name, arrays)}
    if is_dataclass(value) or isinstance(value, Choice):
        names = value._fields if isinstance(value, Choice) else [field.name for field in fields(value)]
        return {type(value).__name__: {n: _pack(getattr(value, n), f"{name}.{n}", arrays) for n in names}}
    if isinstance(value, Mapping):
        return {"dict": {key: _pack(item, f"{name}.{key}", arrays) for key, item in value.items()}}
    if isinstance(value, tuple | list):
        return {type(value).__name__: [_pack(item, f"{name}.{i}", arrays) for i, item in enumerate(value)]}
    return value.item() if isinstance(value, np.generic) else value


def _unpack(packed: Any, arrays: Arrays) -> Any:
    if not isinstance(packed, dict):
        return packed
    ((kind, content),) = packed.items()
    if kind == "array":
        return arrays[content]
    if kind == "network":
        skeleton = build(_unpack(content, arrays), np.random.default_rng(0))
        return jax.tree.map_with_path(
            lambda path, leaf: arrays["network" + jax.tree_util.keystr(path)].reshape(leaf.shape), skeleton
        )
    if kind in ("tuple", "list"):
        items = [_unpack(item, arrays) for item in content]
        return tuple(items) if kind == "tuple" else items
    members = {key: _unpack(item, arrays) for key, item in content.items()}
    return members if kind == "dict" else _RECORDS[kind](**members)
