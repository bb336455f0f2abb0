"""Gains, gaps and units, of signals and of columns."""

import edfio
import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import popfield as pf


def in_unit(unit):
    return pf.Population.from_arrays([[1.0, 2.0]], units={"x": unit})


@pytest.mark.parametrize("pair", ["mM mm", "mV MV", "mS ms", "mHz MHz", "mmol/L mol/L"])
def test_units_that_differ_in_case_are_not_joined(tmp_path, pair):
    with pytest.raises(pf.DataError, match="Convert one"):
        pf.Population.concat(list(map(in_unit, pair.split())))
    for k, unit in enumerate(pair.split()):
        (tmp_path / f"{k}.csv").write_text(f"time,y ({unit})\n0,1\n1,2\n")
    assert pf.read(tmp_path).channels == tuple(f"y ({unit})" for unit in pair.split())
    with pytest.raises(pf.DataError, match="There is no 'y"):
        pf.read(tmp_path / "1.csv", **pf.read(tmp_path / "0.csv").reading)


@pytest.mark.parametrize("pair", ["mg/dl mg/dL", "uV µV", "BPM bpm", "mmHg mmhg", "Kg kg"])
def test_spellings_of_one_unit_are_joined(pair):
    assert len(pf.Population.concat(list(map(in_unit, pair.split())))) == 2


def segments(folder, *units, layout=True):
    """A record of segments that each hold 1 and 2 in their unit, with a gap after the first."""
    listed = [f"s{k} 2\n" for k in range(len(units))]
    listed[1:1] = ["~ 2\n"] * layout
    for k, unit in enumerate(units):
        (folder / f"s{k}.hea").write_text(f"s{k} 1 1 2\ns{k}.dat 16 10(0)/{unit} 16 0 10 30 0 P\n")
        np.array([10, 20], "<i2").tofile(folder / f"s{k}.dat")
    (folder / "lay.hea").write_text(f"lay 1 1 0\n~ 0 10(0)/{units[0]} 16 0 0 0 0 P\n")
    (folder / "r.hea").write_text(
        f"r/{len(listed) + layout} 1 1 {2 * len(listed)}\n" + "lay 0\n" * layout + "".join(listed)
    )
    return pf.read(folder / "r.hea")


def test_segments_are_brought_into_the_records_unit(tmp_path):
    data = segments(tmp_path, "mV", "V", "uV")
    assert_allclose(data.values[:, 0], [1, 2, np.nan, np.nan, 1000, 2000, 0.001, 0.002])
    assert data.units == {"P": "mV"} and str(tmp_path / "s2.dat") in data.files
    assert_allclose(segments(tmp_path, "kPa", "Pa", layout=False).values[:, 0], [1, 2, 0.001, 0.002])
    with pytest.raises(pf.DataError, match="P is in kPa, but in mmHg in the segment s1"):
        segments(tmp_path, "kPa", "mmHg")


def edf(*labels):
    signals = [
        edfio.EdfSignal(np.arange(3.0), 1, label=label, physical_range=(-32768, 32767)) for label in labels
    ]
    return edfio.Edf(signals, annotations=[]).to_bytes()


def test_a_gap_in_edf_is_kept_whatever_follows_its_mark(read):
    content = edf("a").replace(b"EDF+C   ", b"EDF+D 2 ").replace(b"+2\x14\x14", b"+7\x14\x14")
    assert read(content, "a.edf").row_times.tolist() == [0, 1, 7]


@pytest.mark.parametrize("field", [0, 1])
@pytest.mark.parametrize("cell", [b"-32768  ", b"        "])
def test_an_edf_signal_with_an_empty_range_is_not_read_as_counts(read, field, cell):
    content = bytearray(edf("a", "b"))
    start = 256 + 3 * (112 + 16 * field)  # The first of three signals' physical, or digital, maximum.
    content[start : start + 8] = cell
    data = read(bytes(content), "a.edf")
    assert data.channels == ("b",) and "Left out a" in data.notes[0]
    with pytest.raises(pf.DataError, match="a, whose physical or digital range is empty"):
        read(bytes(content), "a.edf", values="a")


@pytest.mark.parametrize(("unit", "times", "name"), [("msec", [0.25, 0.75], "s"), ("hz", [250, 750], "Hz")])
def test_the_fourth_axis_of_an_image_has_its_offset_and_unit(tmp_path, unit, times, name):
    image = nibabel.Nifti1Image(np.ones((1, 1, 1, 2), np.float32), np.eye(4))
    image.header.set_xyzt_units("mm", unit)
    image.header["pixdim"][4], image.header["toffset"] = 500, 250
    image.to_filename(tmp_path / "a.nii")
    data = pf.read(tmp_path / "a.nii")
    assert_array_equal(data.row_times, times)
    assert data.time_unit == name
