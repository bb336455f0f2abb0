"""How much data is taken. Sizes are checked before the memory is."""

from popfield.base.errors import DataError

LIMITS = {
    "values": 500_000_000,
    "series": 20_000_000,
    "doses": 20_000_000,
    "predictions": 10_000_000,
    "steps": 100_000,
    "columns": 1_000_000,
    "characters": 250_000_000,
    "cells": 30_000_000,
    "bytes": 8_000_000_000,
}
DEFLATE_RATIO = 1032  # The most that gzip or zip can shrink anything.


def check_size(count: float, what: str, source: str, cure: str = "Read a part of it at a time.") -> None:
    """Refuse `count` of `what`, a key of LIMITS, if that is past the limit."""
    if count > LIMITS[what]:
        raise DataError(f"{source}: {count:,.0f} {what}, which is past the limit of {LIMITS[what]:,}. {cure}")


def check_unpacked(size: int, packed: int) -> None:
    """Refuse a compressed file that unpacks past the limit, or far more than real data does."""
    check_size(size, "bytes", "The file, unpacked")
    if size > 200 * max(packed, 1_000_000):
        raise DataError("It unpacks to over 200 times its size. If it is what you expect, unpack it first.")
