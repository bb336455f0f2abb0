"""Tables as instruments and programs write them: among other things, in parts, and with several headers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import popfield as pf

nan = np.nan
WELLS = [f"{letter}{n}" for letter in "AB" for n in range(1, 7)]
LEVELS = np.arange(1, 13)[:, None] / 16 + np.array([0, 1, 3, 4])  # (wells, times)
CLOCKS, HOURS = ["0:00:00", "0:30:00", "1:00:00", "1:30:00"], [0, 0.5, 1, 1.5]
SETTINGS = "Instrument,Reader 9\nDate,2024-05-01\nTime,10:31:07\nShaking,5,orbital\n\n"


def lines(*rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def in_columns(levels=LEVELS, times=CLOCKS, corner="Time", temperature="Temp"):
    rows = ([time, 37.1, *row] for time, row in zip(times, levels.T, strict=True))
    return lines([corner, temperature, *WELLS], *rows)


def in_rows(*left):
    return lines(*([well, *left, *row] for well, row in zip(WELLS, LEVELS, strict=True)))


def grids(heading, levels=LEVELS, corner="<>"):
    return "".join(
        heading.format(k=k + 1, clock=CLOCKS[k], minutes=30 * k, hours=HOURS[k])
        + lines([corner.format(clock=CLOCKS[k]), *range(1, 7)], ["A", *row[:6]], ["B", *row[6:]])
        + "\n"
        for k, row in enumerate(levels.T)
    )


def bare_grids(*reads):
    """Of a plate of 3 by 4 wells, side by side."""
    text = lines(["", "Temp", *[1, 2, 3, 4, ""] * len(reads)])
    for k, clock in enumerate(CLOCKS):
        for r in range(3):
            cells = [cell for levels in reads for cell in [*levels[4 * r : 4 * r + 4, k], ""]]
            text += lines([*(["", ""] if r else [clock, 30]), *cells])
    return text


PLATE_MAP = lines(["", *range(1, 7)], ["A", *range(11, 17)], ["B", *range(21, 27)])
ONE_READ = {
    "results under a title": SETTINGS + in_columns() + "\nResults\n" + PLATE_MAP,
    "results with no title": in_columns() + "\n" + PLATE_MAP,
    "a plate map above": SETTINGS + "Layout\n" + PLATE_MAP + "\n" + in_columns(),
    "statistics of each well": in_columns()
    + "\n"
    + lines(["Max", 37, *LEVELS[:, 3]], ["Slope", 0, *[2] * 12]),
    "a table of results": in_columns() + "\nWell,Max rate,Lag\n" + lines(*([w, 1.5, 2] for w in WELLS)),
    "a footer with no gap": in_columns() + "End of run\nGain,50\nFlashes,10\n",
    "a long footer": SETTINGS + in_columns() + "\nAudit trail\n" + "Changed by someone\n" * 300,
    "tabs and a long footer": (in_columns() + "\n" + "The lid was opened\n" * 30).replace(",", "\t"),
    "reads never made": in_columns() + lines(*[["00:00:00", *[""] * 13]] * 3),
    "a remark among the rows": in_columns().replace("\n1:00", "\nPaused by user\n1:00"),
    "pages": "".join(f"Growth\n{in_columns(LEVELS[:, k : k + 2], CLOCKS[k : k + 2])}" for k in (0, 2)),
    "times with units": in_columns(times=["0 min", "30 min", "60 min", "90 min"], corner="", temperature=""),
    "wells in rows, then settings": lines(["Well", "Time [h]", *HOURS]) + in_rows("") + "SETTINGS\nGain,5\n",
    "times under the names": lines(["Well", "Content", *["Raw (600)"] * 4], ["", "Time [h]", *HOURS])
    + in_rows("Sample"),
    "wells in two columns": lines(
        ["Well Row", "Well Col", "Content", *["Raw"] * 4], ["", "", "Time [h]", *HOURS]
    )
    + lines(*([w[0], w[1], f"Sample {w}", *row] for w, row in zip(WELLS, LEVELS, strict=True))),
    "times and temperatures with units": lines(
        ["", *(f"{h * 3600:.0f}s" for h in HOURS)], ["", *["30 °C"] * 4]
    )
    + in_rows()
    + "Measured on Monday\n",
    "results that are larger": in_columns() + "\nResults\n" + lines(*[["", "", *range(20, 50)]] * 40),
    "times in words": lines(["Well", "0 h 0 min", "0 h 30 min", "1 h", "1 h 30 min"]) + in_rows(),
    "a grid under each time": SETTINGS + grids("Time [h],{hours}\nTemp. [°C],30.1\n"),
    "a grid under each cycle": grids("Cycle {k} ({minutes} min)\n\n", corner=""),
    "a grid with its time in the corner": grids("", corner="{clock}"),
    "an empty line in each grid": grids("Time,{clock}\n").replace("\nB", "\n\nB"),
    "a grid under two lines": grids("Cycle: {k}\nTime: {clock}\n") + "Results\n" + PLATE_MAP,
}


@pytest.mark.parametrize("text", ONE_READ.values(), ids=ONE_READ)
def test_a_plate_is_found_among_everything_else(read, text):
    data = read(text, time_unit="h")
    for again in (data, read(text, **data.reading)):
        assert again.ids.tolist() == WELLS
        assert_array_equal(again.to_array(), LEVELS[..., None])
        assert_allclose(again.times[0], HOURS)


TWO_READS = {
    "titled": f"OD\n\n{in_columns(temperature='T° OD')}\nGFP\n\n{in_columns(-LEVELS, temperature='T° GFP')}",
    "labelled": f"Plate:,OD,1.3\n{in_columns()}\n~End\nPlate:,GFP,1.3\n{in_columns(-LEVELS)}\n~End\n",
    "with no gap": "OD\nGFP\n" + in_columns() + in_columns(-LEVELS).partition("\n")[2],
    "side by side": lines(["Well", *["OD"] * 4, *["GFP"] * 4], ["Time", *CLOCKS * 2])
    + lines(*([well, *row, *-row] for well, row in zip(WELLS, LEVELS, strict=True))),
    "grids": "OD\n" + grids("Time,{clock}\n") + "GFP\n" + grids("Time,{clock}\n", -LEVELS),
}


@pytest.mark.parametrize("text", TWO_READS.values(), ids=TWO_READS)
def test_several_reads_of_a_plate_are_channels(read, text):
    data = read(text)
    assert (data.ids.tolist(), data.channels) == (WELLS, ("OD", "GFP"))
    assert_array_equal(data.to_array(), np.stack([LEVELS, -LEVELS], axis=2))
    assert_array_equal(read(text, values="gfp").to_array()[..., 0], -LEVELS)


def test_a_grid_that_has_lost_its_time_is_not_passed_over(read):
    with pytest.raises(pf.DataError, match="grid in line 8 has no time"):
        read(grids("Time [h],{hours}\n").replace("Time [h],0.5", "Lid open"))
    with pytest.raises(pf.DataError, match="grid in line 5 has no time"):
        read(bare_grids(LEVELS).replace("0:30:00", ""))


def test_grids_without_letters(read):
    data = read(bare_grids(LEVELS, -LEVELS))
    assert data.ids.tolist() == [f"{letter}{n}" for letter in "ABC" for n in range(1, 5)]
    assert_array_equal(data.to_array(), np.stack([LEVELS, -LEVELS], axis=2))
    assert data.times[0].tolist() == HOURS


def test_a_table_that_is_too_wide_goes_on_below(read):
    data = read("Time,s1,s2\n0,1,2\n1,3,4\n\nTime,s3,s4\n0,5,6\n1,7,8\n")
    assert data.ids.tolist() == ["s1", "s2", "s3", "s4"]
    assert data.values[:, 0].tolist() == [1, 3, 2, 4, 5, 7, 6, 8]


def test_each_value_has_the_time_on_its_left(read):
    data = read("Well,Time,od,Time,gfp\nA1,0:00:00,1,0:30:00,5\nA1,23:00:00,2,23:30:00,6\n")
    assert data.row_times.tolist() == [0, 0.5, 23, 23.5]
    assert_array_equal(data.values, [[1, nan], [nan, 5], [2, nan], [nan, 6]])
    with pytest.raises(pf.DataError, match="Put each before its values"):
        read("od,Time,gfp,Time,Well\n1,0,5,1,A1\n2,2,6,3,A1\n", values=["od", "gfp"])
    data = read("t,rat1,t,rat2\n0,5,1,8\n2,6,3,9\n4,7,,\n")
    assert data.ids.tolist() == ["rat1", "rat2"]
    assert (data.row_times.tolist(), data.values[:, 0].tolist()) == ([0, 2, 4, 1, 3], [5, 6, 7, 8, 9])


ROWS = "1,0,5\n1,1,6\n2,0,7\n2,1,8\n"
NOT_DATA = {
    "names again, and units": "id,time,y\nAnimal,Elapsed,Level\n,(s),(cm)\n" + ROWS,
    "names again after a gap": "id,time,y\n\nAnimal,Elapsed,Level\n" + ROWS,
    "a marked header": "@id,time,y\n" + ROWS,
    "a title with each header": "".join(f"TABLE,NO.,1\nid,time,y\n{ROWS[k : k + 12]}" for k in (0, 12)),
    "ids with exponents": "id,time,y\n"
    + ROWS.replace("1,0,", "1.00E+00,0,").replace("1,1,", "1.00E+00,1,").replace("2,", "2.00E+00,"),
    "struck out": "C,id,time,y\nC,1,0,99\n" + "".join(f",{row}\n" for row in ROWS.split()) + "C late,2,5,1\n",
    "a summary": "id,time,y\n" + ROWS + "\nSummary\nid,mean,sd\n1,5.5,0.7\n2,7.5,0.7\n",
    "other results": "id,time,y\n" + ROWS + "\nanimal,AUC,peak\n1,5.5,6\n2,7.5,8\n",
    "subheadings": "id,time,y\n1,0,5\n1,1,6\nSecond cage\n2,0,7\n2,1,8\n",
    "a device's notes": "id,time,y,kind\n,,,Owner\n,,70,Alarm\n"
    + ROWS.replace("\n", ",Reading\n")
    + ",3,,Meal\n",
}


@pytest.mark.parametrize("text", NOT_DATA.values(), ids=NOT_DATA)
def test_rows_that_are_not_data(read, text):
    data = read(text, id="id", time="time", values="y")
    assert data.ids.tolist() == ["1", "2"]
    assert (data.row_times.tolist(), data.values[:, 0].tolist()) == ([0, 1, 0, 1], [5, 6, 7, 8])
    assert any("Skipped" in note for note in data.notes) == (len(text.splitlines()) > 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,time,y\n" + ROWS + "2,,9\n", "'time' is empty in line 6"),
        ("id,time,y,note\n" + ROWS.replace("\n", ",\n") + "2,,9,forgot\n", "'time' is empty in line 6"),
        ("time,x,y\n0,1,5\n1,2,6\nlate,3,7\n", "'late' in line 4"),
        ("time,x,y\n0,1,5\n2,2,6\nSecond mouse\n1,3,7\n3,4,8\n", "'Second mouse' in line 4"),
    ],
)
def test_a_faulty_row_of_data_is_not_skipped(read, text, message):
    with pytest.raises(pf.DataError, match=message):
        read(text)


def test_a_series_without_values_is_no_row_of_units(read):
    assert read("id,day 1,day 2\nC,NA,NA\nD,,NA\nE,5,6\n").ids.tolist() == ["C", "D", "E"]


def test_a_mark_before_an_id_strikes_a_record_out(read):
    assert read("CID,TIME,DV\n1,0,5\nC1,1,99\n1,2,6\n").values[:, 0].tolist() == [5, 6]
    assert read("ID,TIME,DV\n1,0,5\nC7,1,9\n1,2,6\n").ids.tolist() == ["1", "C7"]


def test_a_loggers_record_numbers_and_kinds_are_no_ids(read):
    assert len(read("time,record,y\n0,11,5\n5,12,6\n10,13,4\n")) == 1
    assert len(read("time,kind,y\n0,0,5\n5,0,6\n5,6,\n10,0,4\n", values="y")) == 1


def test_numbers_in_brackets_are_not_passed_over_as_text(read):
    with pytest.raises(pf.DataError, match=r"'y' holds '\(2\)' in line 2"):
        read("time,x,y\n0,1,(2)\n1,2,(3)\n")


def test_rows_after_a_gap_are_still_data(read):
    assert read("id,time,y\n" + ROWS + "\nB3,0,1\nB3,1,2\n").ids.tolist() == ["1", "2", "B3"]
    assert read("id,time,y\n1,V1,5\n1,V2,6\nx,V1,NA\n\nx,V2,7\n").ids.tolist() == ["1", "x"]


def test_header_rows_that_tell_columns_apart_make_one_name(read):
    head = lines(["model", *["net"] * 4], ["part", "p1", "p1", "p2", "p2"], ["axis", "x", "y", "x", "y"])
    data = read(head + lines(*([k, 5 + k, 2, 9 - k, k / 2] for k in range(4))))
    assert data.channels == ("p1_x", "p1_y", "p2_x", "p2_y")
    assert (data.row_times.tolist(), data.values[3].tolist()) == ([0, 1, 2, 3], [8, 2, 6, 1.5])


@pytest.mark.parametrize(
    "head",
    [
        "Hours,ko,ko,wt,wt\n",
        "Hours,ko,,wt,\n",
        "Hours,ko,,wt,\n# Exported on Monday\n",
        "Hours,ko,,wt,\n,Y1,Y2,Y1,Y2\n",
        "Hours,ko,,wt,\n,A:Y1,A:Y2,B:Y1,B:Y2\n",
        "Hours,ko,,wt,\n,1,2,1,2\n",
        ",ko,,wt,\nHours,Rep 1,Rep 2,Rep 1,Rep 2\n",
    ],
)
def test_replicates_are_series_of_one_group(read, head):
    text = head + "0,1.5,2.5,3.5,4.5\n2,5.5,6.5,7.5,8.5\n4,9.5,9.5,9.5,9.5\n"
    data = read(text)
    assert data.labels["group"].tolist() == [name[:2] for name in data.ids] == ["ko", "ko", "wt", "wt"]
    assert data.to_array()[:, 1, 0].tolist() == [5.5, 6.5, 7.5, 8.5] and data.times[0].tolist() == [0, 2, 4]
    assert read(text, covariates="group").covariates["group"].tolist() == ["ko", "ko", "wt", "wt"]
    assert read(text, layout="columns", values="wt").values[::3, 0].tolist() == [3.5, 4.5]


def test_a_shared_name_matters_only_if_the_column_is_used(read):
    text = "id,time,y,flag,flag\na,0,1,0,1\na,1,2,1,0\n"
    assert read(text, values="y").values[:, 0].tolist() == [1, 2]
    with pytest.raises(pf.DataError, match="flag names more than one column"):
        read(text, values="flag")
