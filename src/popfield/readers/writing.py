"""CSV output that a spreadsheet cannot run, and that `pf.read` reads back as it was."""

import csv
import io
import os
import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from popfield.base.files import atomic

SUMMARY = re.compile(r"(?:grand )?(?:totals?|sum|mean|average):?", re.IGNORECASE)
# Text that could start a formula; or that reading would trim, or take for a comment or a row of totals.
_RISKY = rf"(?i)^'*(?:[=+\-@#\s]|```|{SUMMARY.pattern}$)|\s$"
_NUMBER = r"^'*-[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?$"


def _risky(text: pa.Array) -> pa.Array:
    return pc.and_not(pc.match_substring_regex(text, _RISKY), pc.match_substring_regex(text, _NUMBER))


def guarded(text: pa.Array) -> pa.Array:
    """Risky text behind an apostrophe, the spreadsheets' own mark for "this is text"."""
    return pc.if_else(_risky(text), pc.utf8_replace_slice(text, 0, 0, "'"), text)


def unguarded(text: pa.Array) -> pa.Array:
    """The inverse of `guarded`. Text without the mark is trimmed."""
    marked, trimmed = pc.starts_with(text, "'"), pc.utf8_trim_whitespace(text)
    if not pc.any(marked).as_py():
        return trimmed
    inner = pc.utf8_slice_codeunits(text, 1)
    return pc.if_else(pc.and_(marked, _risky(inner)), inner, trimmed)


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write the columns of `frame` as UTF-8 CSV, whole or not at all. Numbers lose no digits."""
    columns, quote = [], False
    for _, column in frame.items():
        if column.dtype.kind in "iufb":
            columns.append(pa.array(column, from_pandas=True))
        else:
            columns.append(guarded(pa.array(column.astype("str"))))
            quote |= bool(pc.any(pc.match_substring_regex(columns[-1], r'[,;"\t\r\n]|^$')).as_py())
    header = io.StringIO()
    csv.writer(header).writerow(guarded(pa.array(map(str, frame.columns), pa.string())).to_pylist())
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if quote else "none")
    with atomic(path) as draft, draft.open("wb") as file:
        file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
        pyarrow.csv.write_csv(pa.table(columns, names=[""] * len(columns)), file, options)
