"""Every layout, saved in the ways that people save it, gives the same population."""

import csv
import gzip
import io
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import popfield as pf

IDS = ["007", "7", "NA", "Zoë"]
TIMES = [0, 0.5, 2, 6000]
VALUES = np.array([[1.5, -2.25, np.nan, 4], [5, 6.125, 7, 8], [9.5, 3, 1200.75, 12], [0.25, 14, 2, 16]])


def cell(number):
    return "" if np.isnan(number) else f"{number:g}"


def long_rows(*middle):
    return [
        [id, cell(t), *middle, cell(v)]
        for id, row in zip(IDS, VALUES, strict=True)
        for t, v in zip(TIMES, row, strict=True)
    ]


LAYOUTS = {
    "long": ([["id", "time", "level"], *long_rows()], {}),
    "named": ([["who", "when", "level"], *long_rows()], {"id": "who", "time": "when", "values": "level"}),
    "channel": ([["id", "time", "variable", "value"], *long_rows("level")], {}),
    "columns": (
        [["time", *IDS], *([cell(t), *map(cell, row)] for t, row in zip(TIMES, VALUES.T, strict=True))],
        {"layout": "columns"},
    ),
    "rows": (
        [["id", *map(cell, TIMES)], *([id, *map(cell, row)] for id, row in zip(IDS, VALUES, strict=True))],
        {},
    ),
}


def saved(rows, lineterminator="\n", **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\r\n", **dialect).writerows(rows)
    return text.getvalue().replace("\r\n", lineterminator)


def changed(rows, change):
    return [[change(text) for text in row] for row in rows]


def commas(rows):
    return changed(rows, lambda text: text.replace(".", ","))


def blanks_as(token):
    return lambda rows: saved(changed(rows, lambda text: text or token))


FORMS = {
    "clean": saved,
    "tabs": lambda rows: saved(rows, delimiter="\t"),
    "bars": lambda rows: saved(rows, delimiter="|"),
    "aligned with spaces": lambda rows: saved(changed(rows, lambda t: f"{t or 'NA':>9}")).replace(",", " "),
    "semicolons and decimal commas": lambda rows: saved(commas(rows), delimiter=";"),
    "quoted decimal commas": lambda rows: saved(commas(rows)),
    "thousands": lambda rows: saved(changed(rows, lambda text: text.replace("1200", "1,200"))),
    "European thousands": lambda rows: saved(commas(rows), delimiter=";").replace("1200", "1.200"),
    "typographic minus": lambda rows: saved(rows).replace("-", "\N{MINUS SIGN}"),
    "separator line": lambda rows: "sep=;\n" + saved(rows, delimiter=";"),
    "all quoted": lambda rows: saved(rows, quoting=csv.QUOTE_ALL),
    "quoted after spaces": lambda rows: saved(rows, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "spaces after commas": lambda rows: saved(rows).replace(",", ", "),
    "comma at the end": lambda rows: saved(rows, lineterminator=",\n"),
    "BOM": lambda rows: saved(rows).encode("utf-8-sig"),
    "UTF-16": lambda rows: saved(rows, delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "Windows-1252": lambda rows: saved(rows).encode("cp1252"),
    "separate accents": lambda rows: saved(rows).replace("ë", "e\N{COMBINING DIAERESIS}"),
    "CR": lambda rows: saved(rows, lineterminator="\r"),
    "CR CR LF": lambda rows: saved(rows, lineterminator="\r\r\n"),
    "no last line end": lambda rows: saved(rows).rstrip("\n"),
    "title": lambda rows: "Study 12, second run\nDate:,2024-05-01\n\n" + saved(rows),
    "comments": lambda rows: (
        '# a 5" plate, by hand\n' + saved(rows[:3]) + "# check, again, later\n" + saved(rows[3:])
    ),
    "commented header": lambda rows: "# " + saved(rows),
    "empty rows": lambda rows: "\n" + saved(rows, lineterminator="\n\n") + ",,\n  \n",
    "remarks below": lambda rows: saved(rows) + "\nExported by the lab\n",
    "total below": lambda rows: saved([*rows, ["Total", *["99"] * (len(rows[0]) - 1)]]),
    "header again": lambda rows: saved([*rows[:3], rows[0], *rows[3:]]),
    "header case and spaces": lambda rows: saved(
        [[re.sub("^[a-z]+$", lambda m: f" {m[0].upper()} ", t) for t in rows[0]], *rows[1:]]
    ),
    "dot for missing": blanks_as("."),
    "NA for missing": blanks_as("NA"),
    "#N/A for missing": blanks_as("#N/A"),
    "rows reversed": lambda rows: saved([rows[0], *rows[:0:-1]]),
    "row numbers": lambda rows: saved([[str(k or ""), *row] for k, row in enumerate(rows)]),
    "empty first column": lambda rows: saved([["", *row] for row in rows]),
}


def check(data):
    assert data.ids.tolist() == IDS
    assert_array_equal(data.times, [TIMES] * 4)
    assert_array_equal(data.to_array(), VALUES[..., None])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_text(read, layout, form):
    rows, options = LAYOUTS[layout]
    check(read(FORMS[form](rows), **options))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_gzip_excel_and_parquet(read, tmp_path, layout):
    rows, options = LAYOUTS[layout]
    check(read(gzip.compress(saved(rows).encode()), "data.CSV.gz", **options))

    typed = changed(rows[1:], lambda t: t if t in IDS[:1] or t.isalpha() else float(t) if t else None)
    book = openpyxl.Workbook()
    book.active.append(["Notes on the study"])
    sheet = book.create_sheet("data")
    for row in [["A title"], [], rows[0], *typed]:
        sheet.append(row)
    book.save(tmp_path / "data.xlsx")
    check(pf.read(tmp_path / "data.xlsx", **options))

    frame = pd.DataFrame(typed, columns=rows[0])
    if layout != "columns":
        frame[rows[0][0]] = [row[0] for row in rows[1:]]
    frame.iloc[::-1].to_parquet(tmp_path / "data.parquet", index=True)
    check(pf.read(tmp_path / "data.parquet", **options))


@pytest.mark.parametrize(
    "form", ["clean", "aligned with spaces", "semicolons and decimal commas", "title", "comments", "UTF-16"]
)
@pytest.mark.parametrize(
    ("layout", "order"),
    [("rows", (0, 1, 2)), ("columns", (1, 0, 2)), ("long", (2, 0, 1)), ("transposed", (2, 1, 0))],
)
def test_bare_numbers(read, form, layout, order):
    data = read(FORMS[form]([[cell(v) for v in row] for row in VALUES]), layout=layout, step=2)
    assert_array_equal(data.to_array(), VALUES[..., None].transpose(order))
    assert_array_equal(data.times[0], [0, 2, 4, 6])
