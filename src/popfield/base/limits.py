"""How much data is taken. Sizes are checked before the memory is."""

from popfield.base.errors import DataError

LIMITS = {
    "values": 500_000_000,
    "series": 20_000_000,
    "columns": 1_000_000,
    "bytes": 8_000_000_000,
}


def check_size(count: float, what: str, source: str, cure: str = "Read a part of it at a time.") -> None:
    """Refuse `count` of `what`, a key of LIMITS, if that is past the limit."""
    if count > LIMITS[what]:
        raise DataError(f"{source}: {count:,.0f} {what}, which is past the limit of {LIMITS[what]:,}. {cure}")
