"""CSV output that a spreadsheet cannot run, and that `pf.read` reads back as it was."""

import csv
import io
import os
import re

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from popfield.base.files import atomic

SUMMARY = re.compile(r"(?:grand )?(?:totals?|sum|mean|average):?", re.IGNORECASE)
# Text that could start a formula; or that reading would trim, or take for a comment or a row of totals.
_RISKY = rf"(?i)^'*(?:[=+\-@#\s]|```|{SUMMARY.pattern}$)|\s$"
_NUMBER = r"'*-[0-9]+(\.[0-9]+)?"


def _risky(text: pd.Series) -> pd.Series:
    return text.str.contains(_RISKY, na=False) & ~text.str.fullmatch(_NUMBER, na=False)


def guarded(text: pd.Series) -> pd.Series:
    """Risky text behind an apostrophe, the spreadsheets' own mark for "this is text"."""
    risky = _risky(text)
    return text.mask(risky, "'" + text) if risky.any() else text


def unguarded(text: pd.Series) -> pd.Series:
    """The inverse of `guarded`. Text without the mark is trimmed."""
    marked = text.str.startswith("'", na=False)
    if not marked.any():
        return text.str.strip()
    inner = text.str.slice(1)
    return text.str.strip().mask(marked & _risky(inner), inner)


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write the columns of `frame` as UTF-8 CSV, whole or not at all. Numbers lose no digits."""
    columns, quote = [], False
    for _, column in frame.items():
        if column.dtype.kind not in "iufb":
            column = guarded(column.astype("str"))
            quote |= bool(column.str.contains(r'[,;"\t\r\n]|^$', na=False).any())
        columns.append(pa.array(column, from_pandas=True))
    header = io.StringIO()
    csv.writer(header).writerow(guarded(pd.Series(frame.columns.map(str), dtype="str")))
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if quote else "none")
    with atomic(path) as draft, draft.open("wb") as file:
        file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
        pyarrow.csv.write_csv(pa.table(columns, names=[""] * len(columns)), file, options)
