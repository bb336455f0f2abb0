"""Files that are read together give what they give one by one."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

import popfield as pf
from popfield.readers.tables import alike

LAYOUTS = {
    "no id": ("time,x,k\n", "{t},{x},{k}\n", {}),
    "no time": ("x,y\n", "{x},NA\n{t},{x}\n", {"step": 2, "window": 4}),
    "ids": ('"id","day","x","arm","age"\n', '"a",{t},{x},"u{k}",{k}\n"b",{t},{t},"v",3\n', {"labels": "arm"}),
    "subjects": ("id,t,x,who\n", "r{k},{t},{x},p{half}\n", {"subject": "who"}),
    "dates": ("date;x (mg)\n", "2024-01-0{day} 0{k}:00;{k},{t}\n", {}),
    "exposure": ("t\tx\tn\n", "{t}\t{x}\t{day}\n", {"exposure": "n", "origin": "start"}),
}
FAULTS = {
    2: lambda header, body: "A title\n\n" + header + body,
    3: lambda header, body: header + "# moved\n" + body,
    4: lambda header, body: (header + body + "\n\n").replace("\n", "\r\n"),
    5: lambda header, body: header + body + "Total\n",
}


def write(folder, header, row):
    for k in range(10):
        rows = (row.format(t=t, x=round(np.sin(t + k), 3), k=k, day=t + 1, half=k // 2) for t in range(5))
        text = FAULTS.get(k, str.__add__)(header, "".join(rows))
        (folder / f"run {k}.csv").write_text(text, newline="")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_together_is_the_same_as_one_by_one(tmp_path, monkeypatch, layout):
    header, row, options = LAYOUTS[layout]
    write(tmp_path, header, row)
    batched, apart = [], alike._apart
    monkeypatch.setattr(alike, "_apart", lambda *given: batched.extend(parts := apart(*given)) or parts)
    together = pf.read(tmp_path, **options)
    assert [source.name[-1] for source in batched] == list("0146789")
    monkeypatch.setattr(alike, "_FEW", np.inf)
    single = pf.read(tmp_path, **options)
    assert_frame_equal(together.to_frame(), single.to_frame())
    assert_array_equal(together.row_times, single.row_times)
    for name in ("reading", "notes", "units", "time_unit", "files"):
        assert getattr(together, name) == getattr(single, name)


@pytest.mark.parametrize(("rows", "message"), [("0,1,1\n0,2,1\n", "two values"), ("0,1,1\n1,x,1\n", "'x'")])
def test_a_fault_names_its_own_file_and_line(tmp_path, rows, message):
    write(tmp_path, *LAYOUTS["no id"][:2])
    (tmp_path / "run 7.csv").write_text("time,x,k\n" + rows)
    with pytest.raises(pf.DataError, match=f"run 7.csv: .*{message}.*line 3"):
        pf.read(tmp_path)
