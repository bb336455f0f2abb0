"""What a table says about its values beside their numbers: signs in cells, flags, limits and exposure."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from popfield.base.errors import DataError
from popfield.base.reading import Reading
from popfield.population.names import listed
from popfield.population.roles import Finder
from popfield.population.rows import as_numbers, numbers_among

type Marks = dict[str, np.ndarray]
"""By column of values, a flag for each row of the table. A column with none may be absent."""

_BELOW = r"b?l?lo[qd]|blq|bql|bdl|n\.?d\.?"
_ABOVE = r"a?uloq|aloq|alq|aql|over|ovrflw|overflow"
WORDS = rf"[<>] ?(?:l?lo[qd]|uloq)|{_BELOW}|{_ABOVE}"
_MINUS = "\N{MINUS SIGN}"
# As in <100, ≥ 1,5 and BLQ<(0.5). What is a number is left to whoever knows the decimal mark.
SIGNED = rf"(?:(?:{_BELOW}|{_ABOVE}) ?)?[<>≤≥]=? *\(?([-+{_MINUS}]?[.,]?\d[^()]*)\)?"
_FLAGS = dict.fromkeys(("1", "<", "<=", "≤", "true", "yes", "y", "left"), 1)
_FLAGS |= dict.fromkeys(("-1", ">", ">=", "≥", "right"), -1)
_FLAGS |= dict.fromkeys(("0", "", ".", "=", "false", "no", "n", "none"), 0)


def _matching(cells: Any, pattern: str) -> np.ndarray:
    found = pc.match_substring_regex(cells, pattern, ignore_case=True).fill_null(False)
    return found.to_numpy(zero_copy_only=False)


def unsigned(cells: Any, name: str, options: Reading, place: Callable[[Any], str]) -> tuple[Any, np.ndarray]:
    """Trimmed Arrow text without the signs of censoring, and the flags that those stood for.

    A word such as BLQ leaves an empty cell, for `limit` to fill.
    """
    signed, worded = (_matching(cells, f"^(?:{pattern})$") for pattern in (SIGNED, WORDS))
    if worded.any() and not options.limit:
        row = worded.argmax()
        word = cells[row].as_py()
        raise DataError(
            f"{name!r} holds {word!r} in {place(row)}, which does not say what the limit is. Give it with "
            f'`limit`, as a number or a column; or read the cell as missing with `missing="{word}"`.'
        )
    marks = (signed | worded).astype(np.int8)
    if marks.any():
        marks[_matching(cells, f"[>≥]|^(?:{_ABOVE})$") & (marks != 0)] = -1
        bare = pc.replace_substring_regex(cells, f"(?i)^{SIGNED}$", r"\1")
        cells = pc.if_else(worded, None, bare)
    return cells, marks


def as_cells(values: np.ndarray, flags: np.ndarray) -> Any:
    """A channel as a table holds it: numbers, or text such as <100 if any of them is censored."""
    if not flags.any():
        return values
    signs = pa.array([">", "", "<"]).take(flags + 1)
    numbers = pa.array(values, from_pandas=True).cast(pa.string())
    return pd.array(pc.binary_join_element_wise(signs, numbers, ""), "str")


def in_frame(frame: pd.DataFrame, names: Iterable[str], options: Reading) -> tuple[pd.DataFrame, Marks]:
    """The frame with those of these columns that are numbers but for their censored cells as numbers."""
    marks, index = dict[str, np.ndarray](), frame.index
    for name in (name for name in names if frame[name].dtype.kind in "OU"):
        text = pc.utf8_trim_whitespace(pa.array(frame[name].astype("str")))
        usable = _matching(text, rf"^(?:{SIGNED}|{WORDS}|[-+.\d][-+.\de]*)?$")
        if not options.values and 2 * usable.sum() < frame[name].count():
            continue
        bare, flags = unsigned(text, name, options, lambda row: f"row {index[row]}")
        if flags.any():
            comma = pc.replace_substring_regex(bare, r"^([-+]?\d*),(\d\d?|\d{4,})$", r"\1.\2")
            cells = pd.Series(pd.array(pc.if_else(flags != 0, comma, bare), "str"), frame.index, name=name)
            frame = frame.assign(**{name: as_numbers(cells, "values", "row {}".format)})
            marks[name] = flags
    return frame, marks


def _pairs(given: Iterable[str], option: str, columns: Collection[str]) -> dict[str | None, str]:
    """An option's entries by the column of values that each is for, with None for "all"."""
    found: dict[str | None, str] = {}
    for entry in given:
        name, equals, text = ("", "", entry) if entry in columns else entry.rpartition("=")
        if (key := name.strip() if equals else None) in found:
            raise DataError(
                f'`{option}` is given twice. Say what each is for, as in `{option}="conc={text}"`.'
            )
        found[key] = text.strip()
    return found


def _number(text: str) -> float | None:
    try:
        return number if np.isfinite(number := float(text)) else None
    except ValueError:
        return None


@dataclass(frozen=True)
class Qualifiers:
    """The flags and the limits, by the column of values that they are for or None; and the exposure."""

    flags: dict[str | None, str] = field(default_factory=dict)
    limits: dict[str | None, str | float] = field(default_factory=dict)
    exposure: str | None = None
    lenient: bool = False

    @classmethod
    def of(cls, columns: Collection[str], options: Reading) -> Qualifiers:
        """A file that is read as an earlier one was may lack flags and limits, and has no use for them."""
        if not (options.censored or options.limit or options.exposure):
            return cls()
        find = Finder(columns)

        def column(name: str, option: str) -> str | None:
            return find.get(name) if options.allow_absent else find.need(name, option)

        flags = {
            key: found
            for key, name in _pairs(options.censored, "censored", columns).items()
            if (found := column(name, "censored"))
        }
        limits: dict[str | None, str | float] = {}
        for key, text in _pairs(options.limit, "limit", columns).items():
            if (limit := column(text, "limit") if _number(text) is None else float(text)) is not None:
                limits[key] = limit
        exposure = find.need(options.exposure, "exposure") if options.exposure else None
        return cls(flags, limits, exposure, options.allow_absent)

    @property
    def numeric(self) -> list[str]:
        """The columns of limits and of exposure."""
        return [name for name in (*self.limits.values(), self.exposure) if isinstance(name, str)]

    @property
    def columns(self) -> list[str]:
        return [*self.flags.values(), *self.numeric]

    def _by_value[T](self, given: dict[str | None, T], values: tuple[str, ...], option: str) -> dict[str, T]:
        find = Finder(values)
        named = {key: find.get(key) if self.lenient else find.need(key, option) for key in given if key}
        return {name: given[key] for key, name in named.items() if name}

    def applied(
        self, frame: pd.DataFrame, values: tuple[str, ...], marks: Marks, place: Callable[[Any], str]
    ) -> tuple[pd.DataFrame, Marks, dict[str, str]]:
        """The frame with the limit in each censored cell; all the flags; and each value's column of flags."""
        marks = {name: marks[name] for name in values if name in marks}
        if not (marks or self.flags):
            return frame, marks, {}
        numbers = {name: numbers_among(frame[name]) for name in values}
        flagged = self._by_value(self.flags, values, "censored")
        limits = self._by_value(self.limits, values, "limit")
        if (shared := self.flags.get(None)) and (free := [name for name in values if name not in flagged]):
            meant = _meant(_flags(frame[shared], place), {name: numbers[name] for name in free}, shared)
            flagged |= dict.fromkeys(meant, shared)
        for name in dict.fromkeys([*marks, *flagged]):
            flags = marks.get(name, np.zeros(len(frame), np.int8))
            stated = (flags != 0) & ~np.isnan(numbers[name])
            if name in flagged:
                flags = np.where(flags != 0, flags, _flags(frame[flagged[name]], place))
            marks[name], waiting = flags, (flags != 0) & ~stated
            if (limit := limits.get(name, self.limits.get(None))) is None or not waiting.any():
                continue
            if not isinstance(limit, str) and np.ptp(flags[waiting]):
                raise DataError(
                    f"{name!r} is censored both below and above, so one number cannot be its `limit`. "
                    "Give a column of limits, or write them in the cells, as in <100 and >400."
                )
            edge = as_numbers(frame[limit], "limit", place) if isinstance(limit, str) else limit
            frame = frame.assign(**{name: _with(frame[name], waiting & ~np.isnan(edge), edge)})
        return frame, marks, flagged


def _with(column: pd.Series, rows: np.ndarray, numbers: Any) -> pd.Series:
    return column.astype(float if column.dtype.kind in "iufb" else object).mask(rows, numbers)


def _flags(column: pd.Series, place: Callable[[Any], str]) -> np.ndarray:
    codes, distinct = column.factorize()
    words = [f"{cell:g}" if isinstance(cell, float) else str(cell).strip().lower() for cell in distinct]
    if unknown := [k for k, word in enumerate(words) if word not in _FLAGS]:
        where = place(column.index[(codes == unknown[0]).argmax()])
        raise DataError(
            f"{column.name!r} is {words[unknown[0]]} in {where}, which is no flag of censoring. "
            "Use 1 for a value below its limit, -1 for one above, and otherwise 0."
        )
    return np.array([*(_FLAGS[word] for word in words), 0], np.int8)[codes]


def _meant(flags: np.ndarray, numbers: dict[str, np.ndarray], column: str) -> list[str]:
    """Which of the columns a flag is for: the only one whose flagged values are its most extreme."""
    if len(numbers) == 1 or not flags.any():
        return list(numbers) if len(numbers) == 1 else []

    def extreme(x: np.ndarray) -> bool:
        below, rest, above = (x[(flags == flag) & ~np.isnan(x)] for flag in (1, 0, -1))
        inside = below.max(initial=-np.inf) <= rest.min(initial=np.inf)
        return inside and above.min(initial=np.inf) >= rest.max(initial=-np.inf)

    found = [name for name, x in numbers.items() if extreme(x)]
    if len(found) != 1:
        names = found or list(numbers)
        raise DataError(
            f"{column!r} could flag the values of any of {listed(names)}. "
            f'Say which, as in `censored="{names[0]}={column}"`.'
        )
    return found
