"""Censored values and exposures, as tables, frames and arrays spell them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import popfield as pf
from popfield.readers import write_table


def cells(data):
    """The values as a user would write them, row by row."""
    signs = np.array([">", "", "<"])[data.censoring.ravel() + 1]
    return " ".join(f"{sign}{value:g}" for sign, value in zip(signs, data.values.ravel(), strict=True))


def grid(time, cell):
    return f"Time {time} h\n,1,2,3\nA,{cell},{cell},{cell}\nB,{cell},{cell},7\n\n"


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("id,t,y\na,0,<100\na,1,150\na,2,>400\n", {}, "<100 150 >400"),
        ("id;t;y\na;0;< 1,5\na;1;2\na;2;≥\xa04,25\na;3;≤1\n", {}, "<1.5 2 >4.25 <1"),
        ("id;t;y\na;0;<0.5\na;1;2,25\n", {}, "<0.5 2.25"),
        ("id,t,y\na,0,<=-1e-3\na,1,BLQ<(0.5)\na,2,NA\n", {}, "<-0.001 <0.5 nan"),
        ('id,t,y\na,0,"<1,000"\na,1,"2,500.5"\n', {}, "<1000 2500.5"),
        ("id,t,y\na,0,<0\na,1,0\na,2,3\n", {"missing": 0}, "<0 nan 3"),
        ("id,t,y\na,0,<5\na,1,<5\na,2,3\n", {"missing": "<5"}, "nan nan 3"),
        ("id,t,y\na,0,BLQ\na,1,<LOQ\na,2,<7\na,3,9\n", {"limit": 5}, "<5 <5 <7 9"),
        ("id,t,y,loq\na,0,bql,2\na,1,9,2\na,2,OVER,50\n", {"limit": "LOQ"}, "<2 9 >50"),
        ("id,t,y,f\na,0,5,1\na,1,6,0\na,2,9,-1\na,3,7,\n", {"censored": "f"}, "<5 6 >9 7"),
        ("id,t,y,f\na,0,5,<\na,1,6,\na,2,9,>\n", {"censored": "f"}, "<5 6 >9"),
        ("id,t,y,f\na,0,,TRUE\na,1,6,FALSE\na,2,0,TRUE\n", {"censored": "f", "limit": 2}, "<2 6 <2"),
        ("id,t,y,z,f\na,0,1,8,1\na,1,6,7,0\n", {"censored": "f", "limit": 2}, "<2 8 6 7"),
        ("id,t,y,z,f\na,0,1,2,1\na,1,6,7,0\n", {"censored": {"z": "f"}}, "1 <2 6 7"),
        ("id,t,y,z\na,0,ND,ND\na,1,6,7\n", {"limit": {"y": 1, "z": 3}}, "<1 <3 6 7"),
        ("id,t,dvid,dv\na,0,p,<1\na,0,q,2\na,1,q,>3\n", {}, "<1 2 nan >3"),
        ("id,t,dv,mdv,f\na,0,<1,1,0\na,1,,1,1\na,2,3,0,1\n", {"censored": "f", "limit": 4}, "nan nan <4"),
        ("id,t,y\na,0,<100\na,0,150\na,1,<4\na,1,<4\n", {"repeats": "mean"}, "<125 <4"),
        ("ID,TIME,AMT,DV,EVID,CENS\n1,0,9,0,1,1\n1,1,0,5,0,0\n1,2,0,2,0,1\n", {"doses": "AMT"}, "nan 5 <2"),
        ("ID,TIME,AMT,DV\n1,0,9,<1\n1,1,0,5\n1,2,9,0\n", {"doses": "AMT"}, "<1 5 nan"),
        ("t,r1,r2,r3\n0,<1,<1,<1\n1,2,<1,>9\n", {}, "<1 2 <1 <1 <1 >9"),
        ("t,r1,r2,r3,r4\n0,BLQ,BLQ,BLQ,BLQ\n1,2,3,4,5\n", {"limit": 1}, "<1 2 <1 3 <1 4 <1 5"),
        ("id,0,1,2\na,<1,<1,3\nb,<1,>9,4\n", {}, "<1 <1 3 <1 >9 4"),
        ("id,loq,0,1,2\na,1,3,4,BLQ\nb,2,BLQ,5,6\n", {"limit": "loq"}, "3 4 <1 <2 5 6"),
        ("<1,<1,<1\n4,5,BLQ\n6,7,8\n", {"layout": "rows", "limit": 2}, "<1 <1 <1 4 5 <2 6 7 8"),
        ("y,<1,2,3\nz,4,5,BLQ\n", {"layout": "transposed", "limit": 2}, "<1 4 2 5 3 <2"),
        ("Run 7\ny,<1,2,3\nz,4,5,6\n", {"layout": "transposed"}, "<1 4 2 5 3 6"),
        ("y,z\n<1,2\n,\n3,>4\n", {}, "<1 2 nan nan 3 >4"),
        (grid(0, "<1") + grid(1, 2), {}, "<1 2 " * 5 + "7 7"),
        (grid(0, 1) + grid(1, 2).replace(",1,2,3", ",,2,3") + grid(2, "<3"), {}, "1 2 <3 " * 5 + "7 7 7"),
        ("t,y\n0,5\n1,4\n\n2,<1\n3,<1\n", {}, "5 4 <1 <1"),
    ],
)
def test_censored_cells_and_flags(read, tmp_path, text, options, expected):
    data = read(text, **options)
    assert cells(data) == expected
    assert cells(read(text, **data.reading)) == expected
    write_table(data.to_frame(), tmp_path / "back.csv")
    roles = {"id": "id", "time": data.time_name, "values": data.channels, "doses": data.dose_names or None}
    assert cells(pf.read(tmp_path / "back.csv", **roles)) == expected
    assert cells(pf.Population.from_frame(data.to_frame(), **roles)) == expected


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,t,y\na,0,3\na,1,BLQ\n", {}, "'BLQ' in line 3.*`limit`.*missing="),
        ("id,t,y,f\na,0,3,0\na,1,,1\n", {"censored": "f"}, "censored in line 3, but has no limit"),
        ("id,t,y,q\na,0,3,1\na,1,BLQ,\n", {"limit": "q"}, "censored in line 3, but has no limit"),
        ("id,t,y,f\na,0,3,0\na,1,4,2\n", {"censored": "f"}, "'f' is 2 in line 3"),
        ("id,t,y\na,0,BLQ\na,1,ALQ\na,2,3\n", {"limit": 1}, "both below and above"),
        ("id,t,y,z,f\na,0,1,2,1\na,1,6,7,0\n", {"censored": "f"}, 'censored="y=f"'),
        ("id,t,y\na,,BLQ\na,1,5\na,2,6\n", {"limit": 1}, "'t' is empty in line 2"),
        ("id,t,y\na,0,<5\na,0,5\n", {}, "censored otherwise"),
        ("id,t,y\na,0,<5\na,0,>9\n", {"repeats": "mean"}, "censored otherwise"),
        ("id,t,y,u\na,0,5,<1\na,1,6,2\n", {"inputs": "u"}, "'<1' in line 2, which is not a number"),
        ("id,t,y\na,0,<5 mg\na,1,6\n", {}, "line 2, which is not a number"),
        ("ID,TIME,AMT,DV,CENS,LIMIT\n1,0,9,,0,\n1,1,0,5,1,2\n", {"doses": "AMT"}, "'LIMIT' is 2 in line 3"),
        ("id,t,y,n\na,0,5,2\na,1,6,0\n", {"exposure": "n"}, "'n' is 0 in line 3"),
        ("id,t,y\na,0,BLQ\na,1,6\n", {"limit": ["0", "5"]}, "given twice"),
    ],
)
def test_what_is_unclear_is_refused(read, text, options, message):
    with pytest.raises(pf.DataError, match=message):
        read(text, **options)


def test_a_later_file_needs_no_flags_and_keeps_their_meaning(read):
    first = read("id,t,y,z,f\na,0,1,8,1\na,1,6,7,0\n", censored="f")
    assert cells(read("id,t,y,z,f\nb,0,1,2,1\n", **first.reading)) == "<1 2"
    assert cells(read("id,t,y,z\nb,0,1,2\n", **first.reading)) == "1 2"
    assert "1 of y below 1" in repr(first)


def test_frames_take_the_same_cells():
    frame = pd.DataFrame({"t": [2, 1, 0], "y": [3.5, "< 1,5", "BLQ"], "who": "x", "n": [4, 5, 6]})
    data = pf.Population.from_frame(frame, limit=0.5, exposure="n")
    assert (cells(data), data.exposure.tolist()) == ("<0.5 <1.5 3.5", [6, 5, 4])
    assert frame["y"].tolist() == [3.5, "< 1,5", "BLQ"]
    with pytest.raises(pf.DataError, match=r"'BLQ' in row 2.*`limit`"):
        pf.Population.from_frame(frame, values="y")


def test_exposure_in_tables(read):
    data = read("id,t,y,pop\na,0,3,10\na,1,,\na,2,4,30\n", exposure="pop")
    assert (data.channels, data.exposure.tolist()) == (("y",), [10, 10, 30])
    assert_array_equal(pf.Population.from_frame(data.to_frame(), exposure="exposure").exposure, data.exposure)
    assert read("id,pop,0,1\na,10,3,4\nb,20,5,6\n", exposure="pop").exposure.tolist() == [10, 10, 20, 20]
    with pytest.raises(pf.DataError, match="no 'pop' for `exposure`"):
        read("id,t,y\na,0,3\n", **data.reading)


def test_arrays_name_their_flags_and_exposure(tmp_path):
    values = np.arange(6.0).reshape(3, 2)
    np.savez(tmp_path / "a.npz", y=values, low=values < 2, width=[7, 8])
    data = pf.read(tmp_path / "a.npz", axes="time,series", censored="low", limit=2, exposure="width")
    assert (cells(data), data.exposure.tolist()) == ("<2 2 4 <2 3 5", [7, 7, 7, 8, 8, 8])


def test_viral_loads_of_a_real_trial(shared):
    path = shared / "pk/actg315.csv"
    data = pf.read(path, id="patid", time="day", values=["cd4", "lgviral"], censored="cens", limit=2)
    assert data.censoring.sum(axis=0).tolist() == [0, pd.read_csv(path)["cens"].sum()]
    assert data.values[:, 1].min() == 2
