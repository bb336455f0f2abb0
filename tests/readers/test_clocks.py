"""A column of clock times or dates is read in one way throughout."""

import pytest
from numpy.testing import assert_allclose

import popfield as pf


def table(times, name="time"):
    return f"id,{name},y\n" + "".join(f"a,{time},{k}\n" for k, time in enumerate(times))


@pytest.mark.parametrize(
    ("name", "times", "minutes"),
    [
        ("time", ["0:30", "45:00", "1:00:00", "1:15:30"], [0.5, 45, 60, 75.5]),
        ("time", ["08:00", "08:30:30", "09:00"], [480, 510.5, 540]),
        ("time", ["0:00", "0:30.6", "2:00"], [0, 0.51, 2]),
        ("time", ["58:00.0", "59:30.0", "01:00.0"], [58, 59.5, 61]),
        ("time (min)", ["0:30", "15:30", "75:00"], [0.5, 15.5, 75]),
        ("time [mm:ss]", ["0:30", "15:30"], [0.5, 15.5]),
        ("time (hh:mm)", ["0:30", "25:30"], [30, 1530]),
        ("time (min)", ["0:00:30", "0:15:30"], [0.5, 15.5]),
        ("time", ["23:00:00", "1.00:30:00", "2.01:00:00"], [1380, 1470, 2940]),
        ("time", ["0:23:00:00", "1:00:30:00"], [1380, 1470]),
        ("time", ["23:00:00", "1-00:30:00"], [1380, 1470]),
        ("time", ["50:00", "23:00:00", "1.00:30:00"], [50, 1380, 1470]),
        ("time", ["2024-10-27 02:30 UTC+2", "2024-10-27 02:30 UTC+1"], [0, 60]),
        ("time", ["27.10.2024 02:30 GMT+02:00", "27.10.2024 02:30 GMT+01:00"], [0, 60]),
        (
            "time",
            [
                "Sun Nov 03 2024 01:30:00 GMT-0400 (Eastern Time)",
                "Sun Nov 03 2024 01:30:00 GMT-0500 (Eastern Time)",
            ],
            [0, 60],
        ),
    ],
)
def test_clocks(read, name, times, minutes):
    data = read(table(times, name), time_unit="min")
    assert_allclose(data.row_times, minutes)
    assert data.values[:, 0].tolist() == list(range(len(times)))


def test_two_parts_with_no_sign_of_what_they_are(read):
    text = table(["0:30", "20:30"])
    assert 'clock="m:ss"' in read(text).notes[-1]
    assert read(text, clock="m:ss", time_unit="s").row_times.tolist() == [30, 1230]
    with pytest.raises(pf.DataError, match=r"0:45 in line 3 could be.*clock="):
        read(table(["0:15", "0:45", "1:00:30"]))


def test_a_long_run_shows_what_the_times_of_a_short_one_are(tmp_path):
    (tmp_path / "a.csv").write_text("time,y\n0:00,1\n30:00,2\n")
    (tmp_path / "b.csv").write_text("time,y\n30:00,1\n1:00:00,2\n")
    assert pf.read(tmp_path).row_times.tolist() == [0, 0.5, 0.5, 1]


def test_an_offset_is_ahead_of_utc(read):
    assert (
        read(table(["2024-01-01 12:00 UTC+05:30"]), origin="2024-01-01T06:00Z", time_unit="min").row_times
        == 30
    )


def test_files_may_differ_in_their_offsets(tmp_path):
    for name, offset in {"a": "+01:00", "b": "-05:00"}.items():
        (tmp_path / f"{name}.csv").write_text(
            f"time,y\n2024-01-01T06:00{offset},1\n2024-01-01T18:00{offset},2\n"
        )
    data = pf.read(tmp_path)
    assert data.row_times.tolist() == [0, 0.5] * 2 and data.original_times().hour.tolist() == [5, 17, 11, 23]


def test_stamps_with_exponents(read):
    assert read("@timeStamps true\n@data\n(0,1),(2e-06,2),(1E3,3)\n", "a.ts").row_times.tolist() == [
        0,
        2e-6,
        1000,
    ]
