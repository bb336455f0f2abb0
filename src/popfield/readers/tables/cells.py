"""Cells as numbers and as text."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from popfield.base.errors import DataError
from popfield.base.limits import check_size
from popfield.base.reading import Reading
from popfield.base.threads import in_slabs
from popfield.population import qualifiers
from popfield.population.names import factorized
from popfield.readers.tables.grid import Column, Row, Table, mask, sample
from popfield.readers.writing import unguarded

# Text is held as an Arrow dictionary: each distinct cell once, and none as a Python object.
type Text = pd.arrays.ArrowExtensionArray

NO_CATEGORY = {"", ".", "na", "n/a", "#n/a", "nan"}
MISSING = NO_CATEGORY | {"null", "none", "<na>", "-", "--", "?"}

SHEET_ERROR = r"#(N/A|[A-Z/0]+[!?])"  # Begins as a comment does, but is a value.
RESULT = re.compile(r"(results?|summary|statistics|mean|average|median|sd|max|min|auc)\b", re.IGNORECASE)
WELL = re.compile(r"[A-P]\d\d?", re.IGNORECASE)
_MINUS = "\N{MINUS SIGN}\N{EN DASH}"
_NUMBER = re.compile(rf"[-+{_MINUS}]?(\d+([.,' \xa0\u202f]\d{{3}})*([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?(?<!,)")
_CLOCK = r"(\d+[.:](?=\d\d?:\d\d:\d\d))?\d+:\d\d(:\d\d)?([.,]\d+)?( ?[AP]M)?"
_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d{4}-\d\d|\d\d?-[A-Z]{3}-\d\d"
_DATE += r"|([A-Z]{3,9},? )?(\d\d?[- ])?[A-Z]{3,9}\.?[- ](\d\d?,? )?\d{4}"
MOMENT = re.compile(
    rf"-?{_CLOCK}|({_DATE})([T ,]+{_CLOCK} ?(Z|(UTC|GMT)?([-+][\d:]+)?))?|-?\d+ days?,? \+?{_CLOCK}",
    re.IGNORECASE,
)
NUMBERISH = re.compile(f"{_NUMBER.pattern}|{MOMENT.pattern}", re.IGNORECASE)

# Numbers that can have only this decimal mark, and those that could have either.
_ONLY = {
    mark: rf"^[-+]?((\d{{1,3}}([{other} ']\d{{3}})+|0?|\d{{4,}})[{mark}]\d+|\d+[{mark}](\d\d?|\d{{4,}})"
    rf"|\d+[{mark}]\d*[eE][-+]?\d+|\d{{1,3}}([{other}]\d{{3}}){{2,}})$"
    for mark, other in (".,", ",.")
}
_EITHER = r"^[-+]?[1-9]\d?\d?[.,]\d{3}$"
_CENSORED = rf"[<>≤≥].*|{qualifiers.SIGNED}|{qualifiers.WORDS}|[-+]?inf|#.+[!?]"
_SIGNED = re.compile(qualifiers.SIGNED, re.IGNORECASE)
_BEYOND = re.compile(f"{qualifiers.SIGNED}|{qualifiers.WORDS}", re.IGNORECASE)
_MEASURED = re.compile(rf"{_NUMBER.pattern}|{_CENSORED}|\([\d.,]+\)|[\d.,]+-", re.IGNORECASE)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_limit(cell: str) -> bool:
    """Whether a cell is a censored value with its number, such as <100."""
    return bool(_SIGNED.fullmatch(cell))


def is_reading(cell: str) -> bool:
    """Whether a cell is a number, or says that one lay beyond a limit."""
    return bool(_NUMBER.fullmatch(cell) or _BEYOND.fullmatch(cell))


def is_results_title(row: Row) -> bool:
    """Whether a row is one cell that heads what was worked out from the data."""
    filled = list(filter(None, row))
    return len(filled) == 1 and bool(re.fullmatch(r"(?i)(\w+ )?(results?|summary|statistics):?", filled[0]))


def is_lost(cell: str) -> bool:
    """Whether a cell stands where a measurement was not had, as NaN, <LOQ and #DIV/0! do."""
    return cell.casefold() in MISSING - {"", "-", "--"} or bool(re.fullmatch(_CENSORED, cell, re.IGNORECASE))


def is_numeric(column: Column, options: Reading) -> bool:
    """Whether most of what a column holds is numbers."""
    if column.type != pa.string():
        return column.null_count < len(column) and not pa.types.is_temporal(column.type)
    missing = MISSING | {text.casefold() for text in options.missing}
    for count in (30, 100_000):
        if seen := {cell for cell in sample(column, count) if cell.casefold() not in missing}:
            return 2 * len(list(filter(_MEASURED.fullmatch, seen))) >= len(seen)
    return False


def numbers_in(texts: Iterable[str]) -> list[float]:
    """Those of the texts that are numbers."""
    found = []
    for text in texts:
        with suppress(ValueError):
            found.append(float(text))
    return found


def as_stored(codes: list[float], kind: Any) -> np.ndarray:
    """Codes for a missing value as an array of this type would hold them: float32 has no -99.9."""
    with np.errstate(over="ignore"):
        return np.array(codes, kind if np.dtype(kind).kind == "f" else np.float64)


def decimal_in(cells: Any) -> str | None:
    """The decimal mark that most of the cells show, if any does."""
    cells = pa.array(cells, pa.string()) if isinstance(cells, list) else cells
    counts = {
        mark: pc.sum(pc.match_substring_regex(cells, only)).as_py() or 0 for mark, only in _ONLY.items()
    }
    return max(counts, key=lambda mark: counts[mark]) if any(counts.values()) else None


def _plain(cells: Column, mark: str | None) -> np.ndarray | None:
    """The cells as float64, if each is empty or a plain number with this decimal mark."""
    if mark != "." and pc.any(pc.match_substring(cells, ".")).as_py():
        return None
    try:
        cells = pc.replace_substring(cells, ",", ".") if mark == "," else cells
        cells[:500].cast(pa.float64(), safe=False)  # A cast that fails is slow, so let it fail early.
        return cells.cast(pa.float64(), safe=False).to_numpy()
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return None


def blanked(column: Column, missing: set[str]) -> Column:
    """Trimmed, with null for the words that mean missing."""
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


def _typed_by_hand(table: Table, name: str, column: Column, options: Reading, optional: bool) -> np.ndarray:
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
        cure = f'read it as missing with `missing="{cell}"`' if optional else "remove the row"
        raise DataError(
            f"{name!r} holds {cell!r} in {table.place(row)}, which is not a number. Correct it, or {cure}."
        )
    return pc.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy()


def numbers(table: Table, name: str, options: Reading, optional: bool = True) -> np.ndarray:
    """A column as float64, with NaN where it is missing. The option `missing` is for `optional` columns."""
    return _converted(table, name, options, optional, None)


def measured(table: Table, name: str, options: Reading, marks: qualifiers.Marks) -> np.ndarray:
    """`numbers`, where a cell such as <100 is its limit. The column's flags, if it has any, go in `marks`."""
    return _converted(table, name, options, True, marks)


def _without_limits(
    table: Table, name: str, column: Column, options: Reading, marks: qualifiers.Marks
) -> tuple[Column, np.ndarray | None]:
    """The column less its censored cells, and their numbers, which may have another decimal mark."""
    column, flags = qualifiers.unsigned(pc.replace_substring(column, "\xa0", " "), name, options, table.place)
    if not flags.any():
        return column, None
    marks[name], rows, limits = flags, np.flatnonzero(flags), np.full(len(flags), np.nan)
    own = replace(table, records=table.records[rows], decimal=table.decimal or decimal_in(column[:10_000]))
    limits[rows] = _typed_by_hand(own, name, column.take(rows), options, True)
    return pc.if_else(flags != 0, None, column), limits


def _converted(
    table: Table, name: str, options: Reading, optional: bool, marks: qualifiers.Marks | None
) -> np.ndarray:
    column = table.columns[name]
    if pa.types.is_temporal(column.type):
        raise DataError(f"{name!r} holds dates or durations, not numbers. Use it as `time`, or leave it out.")
    mark = options.decimal or table.decimal or (None if table.grid.separator == ";" else ".")
    given = [text.strip().lower() for text in options.missing if optional]
    missing = MISSING | set(given)
    result, stored, limits = np.empty(len(column)), None, None
    if table.grid.numbers and column.type == pa.string():
        typed = pc.is_in(column, pa.array(table.grid.numbers, pa.string()))
        stored, column = pc.if_else(typed, column, None), pc.if_else(typed, None, column)

    def fill(rows: slice) -> bool:
        found = _plain(column[rows], mark if column.type == pa.string() else ".")
        if found is None:
            found = _plain(blanked(column[rows], missing), mark)
        result[rows] = np.nan if found is None else found
        return found is not None

    if not all(in_slabs(fill, len(column))):
        column = blanked(column, missing)
        if marks is not None:
            column, limits = _without_limits(table, name, column, options, marks)
        if limits is None or not all(in_slabs(fill, len(column))):
            result[:] = _typed_by_hand(table, name, column, options, optional)
    if stored is not None:
        result = np.where(mask(stored.is_valid()), stored.cast(pa.float64()).to_numpy(), result)
    if codes := numbers_in(code.replace(",", ".") if mark == "," else code for code in given):
        kind = column.type.to_pandas_dtype() if pa.types.is_floating(column.type) else np.float64
        result[np.isin(result, as_stored(codes, kind))] = np.nan
    return result if limits is None else np.where(np.isnan(limits), result, limits)


def coded(column: Column) -> tuple[np.ndarray, pa.Array]:
    """Each cell's place among the distinct cells, -1 if it is empty; and those as text."""

    def runs(rows: slice) -> pa.RunEndEncodedArray:
        return pc.run_end_encode(column[rows].combine_chunks())

    # Rows of one series mostly follow each other, so only the first of each run is looked up.
    slabs = in_slabs(runs, len(column))
    encoded = pc.dictionary_encode(pa.chunked_array([slab.values for slab in slabs])).combine_chunks()
    lengths = np.concatenate([np.diff(slab.run_ends.to_numpy(), prepend=0) for slab in slabs])
    codes = encoded.indices.fill_null(-1).to_numpy().repeat(lengths)
    return codes, encoded.dictionary.cast(pa.string())


def text(column: Column, missing: Iterable[str] = ("",)) -> Text:
    """A column as trimmed text. Spellings of one accent or space are made the same."""
    codes, raw = coded(column)
    distinct = unguarded(raw)
    if not pc.all(pc.string_is_ascii(distinct), min_count=0).as_py():
        distinct = pa.array(
            [unicodedata.normalize("NFC", cell).replace("\xa0", " ") for cell in distinct.to_pylist()]
        )
    if pc.all(pc.match_substring_regex(distinct, r"^\d\.\d+E\+0\d$")).as_py():  # As Fortran writes 1 and 2.
        distinct = distinct.cast(pa.float64()).cast(pa.string())
    longest = pc.max(pc.utf8_length(distinct)).as_py() or 0
    check_size(longest * len(distinct), "characters", "Names, padded to the longest", "Shorten the longest.")
    distinct = pc.if_else(pc.is_in(pc.utf8_lower(distinct), pa.array(list(missing))), None, distinct)
    indices = pa.array(codes, mask=codes < 0 if column.null_count else None)
    if not distinct.equals(raw):
        merged = pc.dictionary_encode(distinct)
        indices, distinct = merged.indices.take(indices), merged.dictionary
    return pd.arrays.ArrowExtensionArray(pa.DictionaryArray.from_arrays(indices, distinct, safe=False))


def described(table: Table, name: str, options: Reading) -> np.ndarray | Text:
    """A covariate or label: numbers if it holds numbers, or else categories. Codes such as 007 are text."""
    column = table.columns[name]
    missing = NO_CATEGORY | {cell.lower() for cell in options.missing}
    if is_numeric(column, options) and not any(re.match(r"0\d", cell) for cell in sample(column)):
        try:
            return numbers(table, name, options)
        except DataError:  # A few numbers beside a word, as in 10, 20 and placebo, are categories.
            distinct = factorized(text(column, missing))[1]
            if len(distinct) > 10 or all(map(is_number, distinct)):
                raise
    found = text(column, missing)
    if factorized(found)[1].str.lower().isin(["true", "false"]).all():
        return text(pc.utf8_capitalize(pc.utf8_trim_whitespace(column.cast(pa.string()))), missing)
    return found
