"""Files of several pieces, which are parsed apart, give what one piece would."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import popfield as pf
from popfield.readers.decoding import PIECE

PAD = "x" * 50
COUNT = 5 * PIECE // 2 // len(PAD) // 100 * 100


def lines(note=PAD):
    return ["id,time,y,note", *(f"s{k // 100},{k % 100},{k},{note}" for k in range(COUNT))]


def check(data):
    assert data.ids.tolist() == [f"s{k}" for k in range(COUNT // 100)]
    assert_array_equal(data.to_array()[..., 0], np.arange(COUNT).reshape(-1, 100))
    assert (data.times == np.arange(100)).all()


@pytest.mark.parametrize("note", [PAD, f'"{PAD}"', f'"a\n{PAD}\nb"', f'"a ""{PAD}""\n"', f'{PAD} 5"'])
def test_quotes_and_line_ends_in_cells(read, note):
    check(read("\n".join(lines(note))))


@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8", "\r\n"), ("cp1252", "\r"), ("cp1252", "\n"), ("utf-16", "\n")]
)
def test_an_accent_in_the_last_line_alone(read, encoding, end):
    data = read(end.join([*lines(), "Zoë,0,1,"]).encode(encoding))
    assert data.ids[0] == "Zoë"
    check(data[1:])


def test_odd_lines_and_shuffled_rows(read):
    header, *rows = lines()
    rows = np.random.default_rng(0).permutation(rows).tolist()
    rows[-500] = rows[-500].removesuffix(f",{PAD}")
    rows[COUNT // 2 : COUNT // 2] = ["", "# checked, twice"]
    data = read("\n".join(["A title", header, *rows, "", "Exported"]))
    check(data)
    assert f"early: 1, the first in line {COUNT - 495}." in " ".join(data.notes)


def test_a_late_fault_is_placed(read):
    with pytest.raises(pf.DataError, match=f"'<LOQ' in line {2 * COUNT + 2},"):
        read("\n".join([*lines(f'"a\n{PAD}"'), "t,0,<LOQ,"]))
