"""Counts, lists, times and places, as the report's sentences have them."""

from collections.abc import Sequence

from popfield.analysis.findings import Findings
from popfield.plot.style import spoken, titled
from popfield.report.page import number


def count(amount: int, noun: str) -> str:
    """An amount with its noun, in the plural if need be."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def joined(items: Sequence[str]) -> str:
    """A list as a sentence has it."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def between(ends: Sequence[float] | None) -> str:
    """Such as ' (2.61 to 2.63)', with digits enough to tell the two apart."""
    if ends is None or ends[0] == ends[1]:
        return ""
    digits = next((d for d in (3, 4, 5) if number(ends[0], d) != number(ends[1], d)), 3)
    return f" ({number(ends[0], digits)} to {number(ends[1], digits)})"


def quantity(found: Findings, name: str, channel: str, unit: str = "") -> str:
    """A feature or parameter, with its channel if there are several, and its unit if it has one."""
    words = spoken(name, channel * (len(found.data.channels) > 1)) if channel else name
    return f"{words} ({unit})" if unit else words


def duration(found: Findings, value: float) -> str:
    """A length of time with its unit."""
    name = found.model.time_name_
    unit = found.model.time_unit_ or ("time units" if name.lower() == "time" else f"units of {name}")
    return f"{number(value)} {unit}"


def place(found: Findings, values: Sequence[str], most: int = 3) -> str:
    """The first few channels with their values and units."""
    model = found.model
    shown = [
        f"{titled(name)}{':' * name.isdigit()} {value} {model.units_.get(name, '')}".strip()
        for name, value in zip(model.channels_[:most], values, strict=False)
    ]
    return ", ".join(shown) + ", …" * (len(model.channels_) > most)


def channels(found: Findings) -> str:
    """A few channels by name, or many by count."""
    names = found.data.channels
    return joined([*map(titled, names)]) if len(names) <= 4 else count(len(names), "channel")


def moment(found: Findings, time: float, digits: int = 3) -> str:
    """A time with its unit, or else its name."""
    model, text = found.model, number(time, digits)
    return f"{text} {model.time_unit_}" if model.time_unit_ else f"{model.time_name_} {text}"


def measured_view(found: Findings) -> list[str] | None:
    """The channels to draw the field in, where they are few enough to hold the whole measurement."""
    return list(found.model.channels_) if len(found.model.channels_) <= 2 else None
