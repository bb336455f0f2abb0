"""Ids, names and per-series columns in their stored form."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from popfield.base.errors import DataError


def _text_index(items: Any) -> pd.Index:
    index = pd.Index(items, tupleize_cols=False)
    if isinstance(index, pd.CategoricalIndex):
        index = index.astype(index.categories.dtype)
    if index.dtype.kind == "f" and np.all(np.abs(index) < 2**53) and np.all(index % 1 == 0):
        index = index.astype(np.int64)
    return index.astype(str)


def as_text(items: Any) -> np.ndarray:
    """An array of str. Whole floats lose their ".0", since a gap in a column is what made them floats."""
    index = _text_index(items)
    return index.to_numpy().astype(f"U{max(1, index.str.len().max()) if len(index) else 1}")


def _natural_order(names: pd.Index) -> np.ndarray:
    """The order of the names, with each run of digits compared as a number."""
    stem = names[0].rstrip("0123456789")
    if names.str.fullmatch(f"{re.escape(stem)}(?:0|[1-9][0-9]{{0,11}})").all():  # The usual case, made quick.
        return np.argsort(names.str.slice(len(stem)).astype("int64[pyarrow]").to_numpy(), kind="stable")
    wide = names.str.replace(r"([0-9]+)", "0" * 12 + r"\1", regex=True)
    return (wide.str.replace(r"0*([0-9]{12,})", r"\1", regex=True) + "\0" + names).argsort()


def factorized(column: Any) -> tuple[np.ndarray, pd.Index]:
    """`pandas.factorize`, in any order. What Arrow holds as a dictionary is not searched again."""
    items = pd.Series(column, copy=False)
    if not (isinstance(items.dtype, pd.ArrowDtype) and pa.types.is_dictionary(items.dtype.pyarrow_dtype)):
        return items.factorize()
    encoded = pa.chunked_array(items.array.__arrow_array__()).combine_chunks()
    codes, used = encoded.indices.fill_null(-1).to_numpy(), np.zeros(len(encoded.dictionary) + 1, bool)
    used[codes] = True
    distinct = pd.Index(encoded.dictionary.filter(used[:-1]).to_pandas())
    return codes if used[:-1].all() else np.append(np.cumsum(used[:-1]) - 1, -1)[codes], distinct


def natural_codes(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each item's place among the distinct items, and those as text: "s2" comes before "s10"."""
    codes, distinct = factorized(column)
    names = _text_index(distinct)
    order = _natural_order(names)
    if (np.diff(order) < 0).any():
        codes, names = np.argsort(order).astype(np.int32)[codes], names[order]
    return codes, as_text(names)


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
