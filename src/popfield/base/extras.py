"""Libraries that only some users need."""

from importlib import import_module
from types import ModuleType

from popfield.base.errors import DataError


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say how to install the extra that brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise DataError(
            f"{purpose} needs the package {error.name}, which is not installed. "
            f'In your clone of popfield, run: pip install ".[{extra}]"'
        ) from error
