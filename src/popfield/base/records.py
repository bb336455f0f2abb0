"""Dataclasses as plain settings and arrays, and back. Their annotations say how, so no class is named."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np


def to_tree(value: Any, special: Mapping[type, Callable[[Any], Any]] = {}) -> Any:
    """Dictionaries, lists, arrays and JSON's values. `special` converts the parts of some types."""
    for kind, convert in special.items():
        if isinstance(value, kind):
            return convert(value)
    if is_dataclass(value) or hasattr(value, "_fields"):
        return {name: to_tree(getattr(value, name), special) for name in _hints(value.__class__)}
    if isinstance(value, Mapping):
        return {key: to_tree(item, special) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_tree(item, special) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def from_tree(kind: Any, tree: Any, special: Mapping[type, Callable[[Any], Any]] = {}) -> Any:
    """The inverse of `to_tree` for a value annotated as `kind`. A field that is absent takes its default."""
    if kind in special:
        return special[kind](tree)
    origin, parts = get_origin(kind), get_args(kind)
    if tree is None:
        return None
    if origin is UnionType:
        options = [part for part in parts if part is not NoneType]
        return from_tree(options[0], tree, special) if len(options) == 1 else tree
    if is_dataclass(kind) or hasattr(kind, "_fields"):
        hints = _hints(kind)
        return kind(**{name: from_tree(hints[name], item, special) for name, item in tree.items()})
    if origin is tuple:
        kinds = parts[:1] * len(tree) if parts[-1] is Ellipsis else parts
        return tuple(from_tree(part, item, special) for part, item in zip(kinds, tree, strict=True))
    if origin is list:
        return [from_tree(parts[0], item, special) for item in tree]
    if origin in (dict, Mapping):
        return {key: from_tree(parts[1], item, special) for key, item in tree.items()}
    return tree


@cache
def _hints(kind: Any) -> dict[str, Any]:
    names = [field.name for field in fields(kind)] if is_dataclass(kind) else kind._fields
    hints = get_type_hints(kind)
    return {name: hints[name] for name in names}
