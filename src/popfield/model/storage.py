"""The model file: named safetensors arrays, with the settings as JSON in its metadata."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from popfield.base.errors import DataError
from popfield.base.files import write_atomically
from popfield.base.records import from_tree, to_tree
from popfield.base.version import __version__
from popfield.members import catalogue
from popfield.members.base import Member
from popfield.members.schema import Schema
from popfield.model import migration
from popfield.model.fitted import Fitted

FORMAT = 3
_MEMBERS: tuple[type[Member], ...] = (*catalogue.KINDS, *migration.KINDS)
_KINDS = {member.kind: member for member in _MEMBERS}
Arrays = dict[str, np.ndarray]


def write(path: str | os.PathLike[str], params: Mapping[str, Any], fitted: Fitted) -> None:
    arrays: Arrays = {}
    text = json.dumps(
        {"parameters": to_tree(params), "model": _split(to_tree(fitted, {Member: _member}), "", arrays)}
    )
    header = {
        "format": FORMAT,
        "version": __version__,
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
        if header["format"] < FORMAT:
            return migration.upgraded(json.loads(header["content"]), arrays)
        content = json.loads(
            header["content"], object_hook=lambda item: arrays.get(item.get("$array", ""), item)
        )
        return content["parameters"], _fitted(content["model"])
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


def _member(member: Member) -> dict[str, Any]:
    """Without the schema, which all members share."""
    own = {field.name: getattr(member, field.name) for field in fields(member) if field.name != "schema"}
    return {"kind": member.kind, "settings": to_tree(own)}


def _fitted(tree: dict[str, Any]) -> Fitted:
    schema = from_tree(Schema, tree["schema"])

    def member(stored: dict[str, Any]) -> Member:
        return from_tree(
            _KINDS[stored["kind"]], stored["settings"] | {"schema": None}, {Schema: lambda _: schema}
        )

    return from_tree(Fitted, tree, {Schema: lambda _: schema, Member: member})


def _split(tree: Any, name: str, arrays: Arrays) -> Any:
    """With each array moved to `arrays`, under the path that led to it."""
    if isinstance(tree, np.ndarray):
        arrays[name[1:]] = np.array(tree, order="C")
        return {"$array": name[1:]}
    if isinstance(tree, dict):
        return {key: _split(item, f"{name}.{key}", arrays) for key, item in tree.items()}
    if isinstance(tree, list):
        return [_split(item, f"{name}.{i}", arrays) for i, item in enumerate(tree)]
    return tree
