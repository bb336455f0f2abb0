"""Arrays, signals and images that the tests write themselves."""

import edfio
import nibabel
import numpy as np
import pytest
import scipy.io
import wfdb
from numpy.testing import assert_allclose, assert_array_equal

import popfield as pf
from popfield.readers import ecg_windows, fmri_lines, fmri_settings, spiral

nan = np.nan
BLOCK = np.arange(24.0).reshape(2, 4, 3)


def test_arrays_by_their_axes(tmp_path):
    np.save(tmp_path / "block.npy", BLOCK)
    assert_array_equal(pf.read(tmp_path / "block.npy").to_array(), BLOCK)
    scipy.io.savemat(tmp_path / "block.mat", {"eeg": BLOCK.T, "time": [0, 1, 3, 9], "fs": 2})
    with pytest.raises(pf.DataError, match=r"block\.mat: Which axis of \(3, 4, 2\) is time.*axes="):
        pf.read(tmp_path / "block.mat")
    data = pf.read(tmp_path / "block.mat", axes="channel,time,series")
    assert_array_equal(data.to_array(), BLOCK)
    assert data.times[1].tolist() == [0, 1, 3, 9]


def test_an_archive_can_describe_its_series(tmp_path):
    np.savez(tmp_path / "all.npz", x=BLOCK, who=["b", "a"], age=[3, 4])
    data = pf.read(tmp_path / "all.npz", id="who", covariates="age", values="x2", step=0.5, missing=1)
    assert data.ids.tolist() == ["b", "a"] and data.covariates["age"].tolist() == [3, 4]
    assert_array_equal(data[0].to_frame()[["time", "x2"]], [[0, nan], [0.5, 4], [1, 7], [1.5, 10]])


def test_ts(read):
    data = read("# note\n@classLabel true a b\n@data\n1,?,3:4,5:a\n6:7:b\n", "data.ts")
    assert_array_equal(data.values, [[1, 4], [nan, 5], [3, nan], [6, 7]])
    assert data.labels["class"].tolist() == ["a", "b"]
    data = read("@timeStamps true\n@targetLabel true\n@data\n(0,1),(5,2):(5,3):0.5\n", "data.ts")
    assert_array_equal(data.to_frame().iloc[:, 1:], [[0, 1, nan, 0.5], [5, 2, 3, 0.5]])
    with pytest.raises(pf.DataError, match="Line 3 is not a series"):
        read("@data\n1,2\n1,x\n", "data.ts")


def write_record(path, leads, fs=100):
    count = len(leads)
    wfdb.write_signals(
        path, np.column_stack(list(leads.values())), fs=fs, kind="physical", formats=["16"] * count,
        channel_names=list(leads), units=["mV"] * count, adc_gain=[1000.0] * count, baseline=[0] * count,
    )  # fmt: skip


def test_leads_are_matched_by_name(tmp_path):
    ramp = np.arange(20) / 10
    write_record(tmp_path / "a", {"MLII": ramp, "V5": -ramp})
    write_record(tmp_path / "b", {"V5": 2 * ramp, "MLII": np.where(ramp == 1.5, nan, 3 * ramp)})
    write_record(tmp_path / "c", {"V5": 4 * ramp})
    data = pf.read(tmp_path)
    assert_allclose(data.to_array()[:, 10], [[1, -1], [3, 2], [nan, 4]])
    assert data.units == {"MLII": "mV", "V5": "mV"}
    assert "Left out c: It has no MLII" in pf.read(tmp_path, values="MLII").notes[0]
    with pytest.raises(pf.DataError, match="No file has V9"):
        pf.read(tmp_path, values=["MLII", "V9"])
    windows = ecg_windows(tmp_path, samples=10, points=2)
    assert windows.ids.tolist() == ["a#0", "a#1", "b#0", "c#0", "c#1"]
    assert_allclose(windows.to_array()[[1, 2, 3], :, 0], [[1.4, 1.9], [1.2, 2.7], [1.6, 3.6]])


def test_downsampling_does_not_alias_and_keeps_gaps(tmp_path):
    t = np.arange(4000) / 400
    slow = 2 + np.sin(2 * np.pi * t)
    write_record(
        tmp_path / "r", {"x": np.where((t >= 5) & (t < 6), nan, slow + np.sin(2 * np.pi * 47 * t))}, fs=400
    )
    data = pf.read(tmp_path / "r", rate=50)
    assert_allclose(data.row_times, t[::8])
    assert np.isnan(data.values[250:300]).all() and np.isfinite(data.values[:250]).all()
    assert_allclose(data.values[20:230, 0], slow[::8][20:230], atol=0.01)


def test_edf_with_mixed_rates_annotations_and_a_gap(tmp_path):
    def signal(rate, name):
        return edfio.EdfSignal(np.arange(4.0 * rate), rate, label=name, physical_range=(-32768, 32767))

    marks = [
        edfio.EdfAnnotation(onset, None, text) for onset, text in [(0.1, "go"), (1.5, "go"), (2, "stop")]
    ]
    raw = edfio.Edf([signal(4, "fast"), signal(1, "slow")], annotations=marks).to_bytes()
    (tmp_path / "whole.edf").write_bytes(raw)
    assert_array_equal(pf.read(tmp_path / "whole.edf").values[3:6], [[3, nan], [4, 1], [5, nan]])
    beats = pf.read(
        tmp_path / "whole.edf", values="fast", around="go", window=1, before=0.25, labels="Annotation"
    )
    assert_array_equal(beats.to_array()[..., 0], [[5, 6, 7, 8]])
    assert beats.labels["Annotation"].tolist() == ["go"] and beats.original_times()[0] == 1.25
    (tmp_path / "gap.edf").write_bytes(raw.replace(b"EDF+C", b"EDF+D").replace(b"+3\x14\x14", b"+9\x14\x14"))
    assert pf.read(tmp_path / "gap.edf", values="slow").row_times.tolist() == [0, 1, 2, 9]
    (tmp_path / "cut.edf").write_bytes(raw[:-3])
    assert "truncated" in " ".join(pf.read(tmp_path / "cut.edf").notes)


@pytest.fixture
def scan(tmp_path):
    """Each voxel's value spells its place, as xxyyztt."""
    x, y, z, t = np.indices((12, 10, 3, 25))
    image = nibabel.Nifti1Image((x * 100_000 + y * 1000 + z * 100 + t).astype(np.int32), np.eye(4))
    image.header.set_zooms((1, 1, 1, 1350))
    image.header.set_xyzt_units("mm", "msec")
    image.to_filename(tmp_path / "sub-1.nii.gz")
    return tmp_path / "sub-1.nii.gz"


def test_the_spiral_turns_outward():
    assert spiral(1).tolist() == [[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]]
    assert len(spiral(4)) == 49


def test_lines_through_the_centre(scan):
    along_x = fmri_lines(scan, "x", radius=1)
    assert len(along_x) == 5 * 25 and set(along_x.subjects) == {"sub-1"}
    assert_array_equal(along_x[3].values[:, 0], np.arange(2, 10) * 100_000 + 5103)
    assert_array_equal(pf.read(scan, lines="y", radius=0)[0].values[:, 0], 600_100 + np.arange(1, 9) * 1000)
    in_time = fmri_lines(scan, "time", radius=0)
    assert_array_equal(in_time.to_array()[..., 0], 605_100 + np.arange(20).reshape(2, 10))
    assert_allclose(in_time.times[1], np.arange(10) * 1.35)
    found, skipped = fmri_settings(scan)
    assert list(found) == ["x", "y", "time"] and "8 voxels, and along z there are 3" in skipped["z"]


def test_a_mask_chooses_voxels_and_must_lie_on_the_image(scan, tmp_path):
    inside = np.zeros((12, 10, 3), np.uint8)
    inside[4, 7, 2] = 1
    nibabel.Nifti1Image(inside, np.eye(4)).to_filename(tmp_path / "mask.nii")
    data = pf.read(tmp_path, mask=tmp_path / "mask.nii")
    assert data.ids.tolist() == ["4_7_2"] and data.values[0, 0] == 407_200
    nibabel.Nifti1Image(inside, np.diag([-1, 1, 1, 1])).to_filename(tmp_path / "mask.nii")
    with pytest.raises(pf.DataError, match="affines differ"):
        pf.read(scan, mask=tmp_path / "mask.nii")
