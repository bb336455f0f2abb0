"""Ids, names and per-series columns in their stored form."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from popfield.base.errors import DataError


def _text(items: Any) -> pa.Array:
    index = pd.Index(items, tupleize_cols=False)
    if isinstance(index, pd.CategoricalIndex):
        index = index.astype(index.categories.dtype)
    if index.dtype.kind == "f" and np.all(np.abs(index) < 2**53) and np.all(index % 1 == 0):
        index = index.astype(np.int64)
    return _arrow(index.astype("str"))


def _arrow(items: pd.Index | pd.Series) -> pa.Array:
    found = pa.array(items.array)
    return found.combine_chunks() if isinstance(found, pa.ChunkedArray) else found


def _fixed_width(text: pa.Array) -> np.ndarray:
    """As NumPy's str, which is UTF-32 padded with zeros, without a Python object for each item."""
    width = pc.max(pc.utf8_length(text)).as_py() or 1
    padded = pa.LargeListArray.from_arrays([0, len(text)], pc.utf8_rpad(text, width, "\0"))
    joined = pc.binary_join(padded, pa.scalar("", text.type))[0].as_py()
    return np.frombuffer(joined.encode("utf-32-le"), f"<U{width}")


def as_text(items: Any) -> np.ndarray:
    """An array of str. Whole floats lose their ".0", since a gap in a column is what made them floats."""
    return _fixed_width(_text(items))


def _natural_order(names: pa.Array) -> np.ndarray:
    """The order of the names, with each run of digits compared as a number."""
    stems = pc.ascii_rtrim(names, "0123456789")
    stem = stems[0].as_py()
    digits = pc.utf8_length(names).to_numpy() - len(stem)
    if pc.all(pc.equal(stems, stem)).as_py() and 0 < digits.min() <= digits.max() <= 12:  # The usual ids.
        number = pc.utf8_slice_codeunits(names, len(stem)).cast(pa.int64()).to_numpy()
        return np.argsort(16 * number + np.where(number, -digits, digits - 13), kind="stable")
    wide = pc.replace_substring_regex(names, "([0-9]+)", "0" * 12 + r"\1")
    keys = pa.table({"wide": pc.replace_substring_regex(wide, "0*([0-9]{12,})", r"\1"), "names": names})
    return pc.sort_indices(keys, [("wide", "ascending"), ("names", "ascending")]).to_numpy().astype(np.int64)


def factorized(column: Any) -> tuple[np.ndarray, pd.Index]:
    """`pandas.factorize`, in any order. What Arrow holds as a dictionary is not searched again."""
    items = pd.Series(column, copy=False)
    if not (isinstance(items.dtype, pd.ArrowDtype) and pa.types.is_dictionary(items.dtype.pyarrow_dtype)):
        return items.factorize()
    encoded = _arrow(items)
    codes = (encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices).to_numpy()
    distinct, used = pd.Index(encoded.dictionary.to_pandas()), np.zeros(len(encoded.dictionary) + 1, bool)
    used[codes] = True
    if used[:-1].all():
        return codes, distinct
    return np.append(np.cumsum(used[:-1]) - 1, -1)[codes], distinct[used[:-1]]


def natural_codes(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each item's place among the distinct items, and those as text: "s2" comes before "s10"."""
    codes, distinct = factorized(column)
    names = _text(distinct)
    order = _natural_order(names)
    if (np.diff(order) < 0).any():
        codes, names = np.argsort(order).astype(np.int32)[codes], names.take(order)
    return codes, _fixed_width(names)


def listed(names: Any, most: int = 12) -> str:
    """Names for a message, cut short."""
    shown = ", ".join(str(name)[:60] for name in list(names[:most]))
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def check_distinct(names: Any, what: str, cure: str) -> None:
    index = pd.Index(names)
    if index.has_duplicates:
        raise DataError(f"The {what} {str(index[index.duplicated()][0])!r} occurs twice. {cure}")


def per_series(columns: Mapping[str, Any] | pd.DataFrame | None, count: int, what: str) -> pd.DataFrame:
    """Covariates or labels as a table of `count` rows, with float64 and str columns."""
    if columns is not None and not isinstance(columns, Mapping | pd.DataFrame):
        raise DataError(f"{what} must be a table or a dict of columns, such as {{'age': [31, 45]}}.")
    table = {}
    for name, items in ({} if columns is None else columns).items():
        if np.ndim(items) != 1 or len(items) != count:
            raise DataError(
                f"{what}[{name!r}] has shape {np.shape(items)}. Give one for each of the {count} series."
            )
        column = pd.Series(items).reset_index(drop=True).infer_objects()
        if column.dtype.kind in "iuf":
            column = column.astype(np.float64)
            if np.isinf(column).any():
                raise DataError(f"{what}[{name!r}] holds an infinity. Use NaN where a value is missing.")
        else:
            column = column.astype(object).astype("str")
        table[str(name)] = column
    return pd.DataFrame(table, index=pd.RangeIndex(count))
