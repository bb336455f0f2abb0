"""Cells as numbers and as text."""

import itertools
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from popfield.base.errors import DataError
from popfield.base.limits import check_size
from popfield.base.reading import Reading
from popfield.readers.tables.grid import Column, Table, mask, sample
from popfield.readers.writing import unguarded

NO_CATEGORY = {"", ".", "na", "n/a", "#n/a", "nan"}
MISSING = NO_CATEGORY | {"null", "none", "<na>", "-", "--", "?"}

SHEET_ERROR = r"#(N/A|[A-Z/0]+[!?])"  # Begins as a comment does, but is a value.
_MINUS = "\N{MINUS SIGN}\N{EN DASH}"
_NUMBER = re.compile(rf"[-+{_MINUS}]?(\d+([.,' \xa0\u202f]\d{{3}})*([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?(?<!,)")
_CLOCK = r"\d+:\d\d(:\d\d)?([.,]\d+)?( ?[AP]M)?"
_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d{4}-\d\d|\d\d?-[A-Z]{3}-\d\d"
_DATE += r"|(\d\d?[- ])?[A-Z]{3,9}\.?[- ](\d\d?,? )?\d{4}"
MOMENT = re.compile(
    rf"-?{_CLOCK}|({_DATE})([T ,]+{_CLOCK} ?(Z|UTC|[-+][\d:]+)?)?|-?\d+ days?,? \+?{_CLOCK}", re.IGNORECASE
)
NUMBERISH = re.compile(f"{_NUMBER.pattern}|{MOMENT.pattern}", re.IGNORECASE)

# Numbers that can have only this decimal mark, and those that could have either.
_ONLY = {
    mark: rf"^[-+]?((\d{{1,3}}([{other} ']\d{{3}})+|0?|\d{{4,}})[{mark}]\d+|\d+[{mark}](\d\d?|\d{{4,}})"
    rf"|\d+[{mark}]\d*[eE][-+]?\d+|\d{{1,3}}([{other}]\d{{3}}){{2,}})$"
    for mark, other in (".,", ",.")
}
_EITHER = r"^[-+]?[1-9]\d?\d?[.,]\d{3}$"
_CENSORED = re.compile(
    r"[<>≤≥].*|b?l?lo[qd]|blq|bql|bdl|n\.?d\.?|over|ovrflw|[-+]?inf|#.+[!?]", re.IGNORECASE
)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_numeric(column: Column, options: Reading) -> bool:
    """Whether most of what a column holds is numbers."""
    if column.type != pa.string():
        return column.null_count < len(column) and not pa.types.is_temporal(column.type)
    missing = MISSING | {text.casefold() for text in options.missing}
    for count in (30, 100_000):
        if seen := {cell for cell in sample(column, count) if cell.casefold() not in missing}:
            return 2 * sum(is_number(cell) or bool(_CENSORED.fullmatch(cell)) for cell in seen) >= len(seen)
    return False


def numbers_in(texts: Iterable[str]) -> list[float]:
    """Those of the texts that are numbers."""
    found = []
    for text in texts:
        with suppress(ValueError):
            found.append(float(text))
    return found


def decimal_in(cells: Any) -> str | None:
    """The decimal mark that most of the cells show, if any does."""
    cells = pa.array(cells, pa.string()) if isinstance(cells, list) else cells
    counts = {
        mark: pc.sum(pc.match_substring_regex(cells, only)).as_py() or 0 for mark, only in _ONLY.items()
    }
    return max(counts, key=lambda mark: counts[mark]) if any(counts.values()) else None


def _cast(column: Column) -> np.ndarray | None:
    """The column as float64, if every cell is a plain number or empty."""
    result = np.empty(len(column))

    def fill(chunk: pa.Array, start: int) -> None:
        result[start : start + len(chunk)] = chunk.cast(pa.float64(), safe=False).to_numpy(
            zero_copy_only=False
        )

    starts = itertools.accumulate(map(len, column.chunks), initial=0)
    try:
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            list((pool.map if len(column) > 500_000 else map)(fill, column.chunks, starts))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    return result


def _blanked(column: Column, missing: set[str]) -> Column:
    column = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.is_in(pc.ascii_lower(column), pa.array(sorted(missing))), None, column)


def _decimal(table: Table, name: str, column: Column, options: Reading) -> str:
    if mark := options.decimal or decimal_in(column) or table.decimal:
        return mark
    european = table.grid.separator == ";"
    doubtful = pc.and_(
        pc.match_substring_regex(column, _EITHER), pc.match_substring(column, "." if european else ",")
    )
    if (found := mask(doubtful)).any():
        row = found.argmax()
        raise DataError(
            f"{name!r} holds {column[row].as_py()!r} in {table.place(row)}, where the mark could be "
            'for decimals or for thousands. Settle it with `decimal="."` or `decimal=","`.'
        )
    return "," if european else "."


def _typed_by_hand(table: Table, name: str, column: Column, options: Reading) -> np.ndarray:
    """Numbers with decimal commas, grouped thousands or typographic signs; TRUE and FALSE."""
    text = pc.replace_substring_regex(pc.utf8_normalize(column, "NFKC"), f"^[{_MINUS}]", "-")
    for word, digit in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(pc.ascii_lower(text), word), digit, text)
    mark = _decimal(table, name, text, options)
    group = "[, ']" if mark == "." else "[. ']"
    grouped = pc.match_substring_regex(text, rf"^[-+]?[1-9]\d?\d?({group}\d{{3}})+([{mark}]\d*)?$")
    if pc.any(grouped).as_py():
        text = pc.if_else(grouped, pc.replace_substring_regex(text, group, ""), text)
    valid = rf"(?i)^[-+]?((\d+[{mark}]?\d*|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
    if (wrong := mask(pc.invert(pc.match_substring_regex(text, valid)))).any():
        row = wrong.argmax()
        cell = column[row].as_py()[:60]
        raise DataError(
            f"{name!r} holds {cell!r} in {table.place(row)}, which is not a number. "
            f'Correct it, or read it as missing with `missing="{cell}"`.'
        )
    return pc.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy()


def numbers(table: Table, name: str, options: Reading) -> np.ndarray:
    """A column as float64, with NaN where it is missing."""
    column = table.columns[name]
    if pa.types.is_temporal(column.type):
        raise DataError(f"{name!r} holds dates or durations, not numbers. Use it as `time`, or leave it out.")
    mark = options.decimal or table.decimal
    pointed = column.type != pa.string() or mark == "." or (mark is None and table.grid.separator != ";")
    result = _cast(column) if pointed else None
    if result is None:
        column = _blanked(column, MISSING | {text.strip().lower() for text in options.missing})
        result = _cast(column) if pointed else None
    if result is None and mark == "," and not pc.any(pc.match_substring(column, ".")).as_py():
        result = _cast(pc.replace_substring(column, ",", "."))
    if result is None:
        result = _typed_by_hand(table, name, column, options)
    codes = numbers_in(options.missing)
    return np.where(np.isin(result, codes), np.nan, result) if codes else result


def coded(column: Column) -> tuple[np.ndarray, pd.Series]:
    """Each cell's place among the distinct cells, -1 if it is empty; and those as text."""
    starts = np.ones(
        len(column), bool
    )  # Rows of one series mostly follow each other: look up the first only.
    starts[1:] = pc.not_equal(column[1:], column[:-1]).fill_null(True)
    encoded = pc.dictionary_encode(column.filter(starts)).combine_chunks()
    codes = (
        encoded.indices.fill_null(-1).to_numpy().repeat(np.diff(np.flatnonzero(starts), append=len(column)))
    )
    return codes, pd.Series(encoded.dictionary.cast(pa.string()), dtype="str")


def text(column: Column, missing: Iterable[str] = ("",)) -> pd.Categorical:
    """A column as trimmed text. Spellings of one accent or space are made the same."""
    codes, raw = coded(column)
    distinct = unguarded(raw)
    if not distinct.str.isascii().all():
        distinct = distinct.str.normalize("NFC").str.replace("\xa0", " ")
    longest = distinct.str.len().max() if len(distinct) else 0
    check_size(longest * len(distinct), "characters", "Names, padded to the longest", "Shorten the longest.")
    distinct = distinct.mask(distinct.str.lower().isin(list(missing)))
    if not distinct.equals(raw):
        merged, distinct = pd.factorize(distinct)
        codes = np.append(merged, -1)[codes]
    return pd.Categorical.from_codes(codes, dtype=pd.CategoricalDtype(pd.Index(distinct)), validate=False)


def described(table: Table, name: str, options: Reading) -> np.ndarray | pd.Categorical:
    """A covariate or label: numbers if it holds numbers, or else categories. Codes such as 007 are text."""
    column = table.columns[name]
    if is_numeric(column, options) and not any(re.match(r"0\d", cell) for cell in sample(column)):
        with suppress(DataError):
            return numbers(table, name, options)
        if len(pc.unique(column)) > 10:
            return numbers(table, name, options)
    found = text(column, NO_CATEGORY | {cell.lower() for cell in options.missing})
    truths = {name: name.capitalize() for name in found.categories[:7] if name.lower() in ("true", "false")}
    return (
        pd.Categorical(found.map(truths, na_action="ignore"))
        if len(truths) == len(found.categories)
        else found
    )
