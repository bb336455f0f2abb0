"""What a file stores with a type keeps its value."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from pyarrow import parquet

import popfield as pf


@pytest.fixture
def sheet(tmp_path):
    def save_and_read(rows, prepare=lambda book: None, **options):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        prepare(book)
        book.save(tmp_path / "book.xlsx")
        return pf.read(tmp_path / "book.xlsx", **options)

    return save_and_read


@pytest.mark.parametrize("decimal", [None, ","])
def test_a_stored_number_has_no_decimal_mark(sheet, decimal):
    data = sheet([["time", "y"], [0.125, 4.321], [1.125, "7,5"], [2, "1.200,5"], [3, 0.5]], decimal=decimal)
    assert data.values[:, 0].tolist() == [4.321, 7.5, 1200.5, 0.5]
    assert data.row_times.tolist() == [0.125, 1.125, 2, 3]


def test_stored_numbers_do_not_settle_the_mark_of_text(sheet):
    with pytest.raises(pf.DataError, match=r"'1,234' in row 3.*decimal"):
        sheet([["time", "y"], [0, 1.5], [1, "1,234"]])


@pytest.mark.parametrize("mac", [False, True])
def test_a_clock_goes_on_past_a_day(sheet, mac):
    def as_clocks(book):
        book.epoch = CALENDAR_MAC_1904 if mac else book.epoch
        for cell in book.active["A"]:
            cell.number_format = "h:mm"

    days = [0.5, 1, 1.75, 70.25]
    assert_allclose(sheet([["time", "y"], *([d, 1] for d in days)], as_clocks).row_times, 24 * np.array(days))


def test_merged_cells_fill_down(sheet):
    def merge(book):
        for cells in ("A1:D1", "A3:A4", "A5:A6", "B3:B6"):
            book.active.merge_cells(cells)

    rows = [
        ["Study"],
        ["id", "arm", "day", "y"],
        [10**17, "low", 0, 5],
        [None, None, 1, 6],
        [7, None, 0, 8],
        [None, None, 1, 9],
    ]
    data = sheet(rows, merge, labels="arm")
    assert data.ids.tolist() == ["7", str(10**17)] and data.labels["arm"].tolist() == ["low", "low"]
    assert data.values[:, 0].tolist() == [8, 9, 5, 6]


def test_parquet_types(tmp_path):
    key = uuid.UUID(int=255)
    columns = [
        ("id", pa.array([key.bytes] * 2, pa.uuid())),
        ("date", [datetime.date(2024, 1, 2), datetime.date(2024, 1, 5)]),
        ("x", [Decimal("1.234"), Decimal("2.000")]),
        ("y", pa.array([-9.99, 0.5], pa.float32())),
        ("hash", [b"\xff\xfe", b"\x80"]),
        ("note", ["a", "b"]),
        ("note", ["c", "d"]),
    ]
    parquet.write_table(pa.table([c for _, c in columns], [n for n, _ in columns]), tmp_path / "a.parquet")
    data = pf.read(tmp_path / "a.parquet", values=["x", "y"], missing="-9.99")
    assert (data.ids.tolist(), data.row_times.tolist()) == ([str(key)], [0, 3])
    assert_array_equal(data.values, [[1.234, np.nan], [2, 0.5]])
    assert pf.read(tmp_path / "a.parquet", values="x", decimal=",").values[0] == 1.234


def test_names_and_codes_in_arrays(tmp_path):
    x = np.array([[1, -9.99], [3, 4]], np.float32)
    arrays = {"x": x, "who": ["a", "bcd"], "arm": np.array(["low", "high"], object), "ok": [True, False]}
    scipy.io.savemat(tmp_path / "a.mat", arrays)
    data = pf.read(tmp_path / "a.mat", axes="series,time", id="who", labels=["arm", "ok"], missing="-9.99")
    assert data.ids.tolist() == ["a", "bcd"] and data.labels["arm"].tolist() == ["low", "high"]
    assert_array_equal(data.values[:, 0], [1, np.nan, 3, 4])
    np.savez(tmp_path / "a.npz", x=x, who=[b"a", b"bcd"])
    assert pf.read(tmp_path / "a.npz", axes="series,time", id="who").ids.tolist() == ["a", "bcd"]
