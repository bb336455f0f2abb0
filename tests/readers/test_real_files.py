"""Published files, against the values that each format's own library gives."""

from contextlib import closing

import edfio
import nibabel
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import wfdb
from numpy.testing import assert_allclose, assert_array_equal

import popfield as pf
from popfield.readers import ecg_windows


def files(shared, *patterns):
    found = sorted(path for pattern in patterns for path in shared.glob(pattern))
    assert found
    return found


@pytest.mark.parametrize(
    ("name", "id", "time", "some", "count"),
    [
        ("tables/ChickWeight.csv", "Chick", "Time", "weight", 1),
        ("tables/Theoph.csv", "Subject", "Time", "conc", 1),
        ("tables/Remifentanil.csv", "ID", "Time", "conc", 3),
        ("tables/pbcseq.csv", "id", "day", "chol", 12),
        ("tables/gait_long.csv", "subject", "cycle", "Hip Angle", 2),
        ("tables/canadian_weather_long.csv", "station", "day", "Temperature.C", 2),
        ("plate_reader/Tecan_210115.csv", "Well", "Time", "OD", 2),
    ],
)
def test_long_tables_need_no_options(shared, name, id, time, some, count):
    data, frame = pf.read(shared / name), pd.read_csv(shared / name, dtype={id: str}).set_index([id, time])
    assert len(data.values) == len(frame) and some in data.channels and len(data.channels) == count
    rows = list(zip(data.ids[data.series_index], data.row_times, strict=True))
    assert_array_equal(data.values, frame.loc[rows, list(data.channels)])


def test_wide_and_single_tables(shared):
    growth = pd.read_csv(shared / "tables/berkeley_growth_wide.csv", index_col="age")
    data = pf.read(shared / "tables/berkeley_growth_wide.csv")
    assert_array_equal(data[list(growth)].to_array()[..., 0], growth.T)
    assert_array_equal(data.times[0], growth.index)
    path = shared / "tables/hudson-bay-lynx-hare.csv"
    assert_array_equal(pf.read(path).to_frame().iloc[:, 1:], pd.read_csv(path, comment="#"))


@pytest.mark.parametrize("name", ["warfarin_monolix.csv", "warfarin_nonmem.csv"])
def test_warfarin(shared, name):
    path = shared / "tables" / name
    with pytest.raises(pf.DataError, match=r"two values of 'dv_1'.*line \d+.*repeats"):
        pf.read(path, doses="amt")
    data = pf.read(path, doses="amt", covariates=["wt", "sex"], repeats="mean")
    frame = pd.read_csv(path, na_values=".").rename(columns={"#ID": "id"})
    means = frame.dropna(subset="dv").pivot_table("dv", ["id", "time"], "dvid")
    assert_allclose(data.values[np.isfinite(data.values).any(axis=1)], means)
    assert_allclose(np.add.reduceat(data.doses[:, 0], data.offsets[:-1]), frame.groupby("id")["amt"].sum())


def test_plate_readers(shared):
    path = shared / "plate_reader/gcplyr_Rep1.csv"
    data, frame = pf.read(path), pd.read_csv(path, skiprows=28)
    assert data.ids.tolist() == list(frame)[3:]
    assert_array_equal(data.to_array()[..., 0], frame[data.ids].T)
    assert_allclose(data.times[0], pd.to_timedelta(frame["Time"]) / pd.Timedelta(hours=1))
    path = shared / "plate_reader/Tecan_210115.xlsx"
    with closing(openpyxl.load_workbook(path, read_only=True)) as book:
        rows = list(book.worksheets[0].values)
    for title, top, end in [("OD", 59, 90), ("Green", 160, 90), ("Red", 261, 89)]:
        data = pf.read(path, values=title)
        assert_array_equal(data.times[0], rows[top][1:end])
        wells = [row[1:end] for row in rows[top + 2 : top + 98]]
        assert_array_equal(data.to_array()[..., 0], pd.DataFrame(wells).replace("  ", None).astype(float))
    assert pf.read(path).channels == ("OD", "Green", "Red")


def test_regions_by_folder(shared):
    folder = shared / "fmri_roi/cni2019"
    data = pf.read(
        folder, layout="transposed", step=2.5, join=folder / "phenotypic_training.csv", labels="DX"
    )
    assert data.labels["DX"].value_counts().to_dict() == {"ADHD": 20, "Control": 20}
    for series in data:
        assert_array_equal(
            series.values.T, np.loadtxt(folder / series.ids[0] / "timeseries_aal.csv", delimiter=",")
        )
    assert any("-fold between files" in note for note in data.notes)


def test_arrays(shared):
    data = pf.read(shared / "fmri_roi/neurolib_gw", axes="channel,time")
    assert_array_equal(
        data.to_array(), [scipy.io.loadmat(p)["tc"].T for p in files(shared, "fmri_roi/*/*.mat")]
    )
    with np.load(shared / "mocap/mocap35.npz") as sets:
        data = pf.read(shared / "mocap/mocap35.npz", variable=list(sets))
        assert_array_equal(data.to_array(), np.concatenate(list(sets.values())))


def test_archives_of_classes(shared):
    for path in files(shared, "formats/ucr/*"):
        data, numbers = pf.read(path, layout="rows", labels="1"), np.loadtxt(path)
        assert_array_equal(np.column_stack([data.labels["1"], data.to_array()[..., 0]]), numbers)
        if (twin := shared / f"formats/ts/{path.stem}.ts").exists():
            assert_allclose(pf.read(twin).to_array()[..., 0], numbers[:, 1:], rtol=1e-6)
    for path in files(shared, "formats/ts/Japanese*", "formats/ts/Pickup*"):
        for series, line in zip(pf.read(path), path.read_text().split("@data")[1].split(), strict=True):
            *channels, label = line.split(":")
            assert_array_equal(series.values.T, np.loadtxt(channels, delimiter=",", ndmin=2))
            assert series.labels["class"][0] == label
    stamped = pf.read(shared / "formats/ts/UnitTestTimeStamps_TRAIN.ts").to_frame()
    assert stamped.iloc[5].tolist() == ["2", pd.Timestamp("2007-01-01 01:37"), 240.89, "1"]


def check_channel(data, k, samples, rate):
    rows = np.searchsorted(data.row_times, np.arange(len(samples)) / rate - 1e-6)
    assert_array_equal(data.values[rows, k], samples)
    assert np.isfinite(data.values[:, k]).sum() == np.isfinite(samples).sum()


def test_wfdb(shared):
    for path in files(
        shared, "formats/wfdb/**/[!3]*.hea", "formats/wfdb/3*.hea", "formats/wfdb/*/*7.hea", "mitdb/114.hea"
    ):
        data, record = pf.read(path), wfdb.read_record(path, layout="expanded")
        assert data.units == {signal.name: signal.units for signal in record.metadata.signals}
        for k, samples in enumerate(record.signals.values):
            check_channel(data, k, samples, record.metadata.fs * record.signals.samples_per_frame[k])
    assert pf.read(shared / "formats/wfdb/multi_041s").ids.tolist() == ["041s"]


def test_the_papers_ecg_windows(shared):
    data = ecg_windows(shared / "mitdb")
    assert data.to_array().shape == (62_400, 10, 1)
    for name, lead in [("114", "MLII"), ("102", "V5")]:
        samples = wfdb.read_record(
            shared / "mitdb" / name, layout="uniform", channel_names=[lead]
        ).signals.values
        pooled = samples.reshape(-1, 10, 50, 1).max(axis=2)
        assert_array_equal(data[data.subjects == name].to_array(), pooled)
        assert_array_equal(
            pf.read(shared / "mitdb" / name, values=lead, window=1.39, max_pool=50).to_array(), pooled
        )


def test_beats(shared):
    path = shared / "mitdb/119"
    data = pf.read(path, values="MLII", around="V", window=0.7, before=0.25)
    marks = wfdb.read_annotations(path, annotator="atr")
    peaks = marks.sample[np.array(marks.symbol) == "V"]
    samples = wfdb.read_record(path, layout="uniform").signals.values[:, 0]
    assert_array_equal(data.to_array()[..., 0], samples[peaks[:, None] + np.arange(-90, 162)])


def test_edf(shared):
    for path in files(shared, "formats/edf/[mst]*"):
        data, edf = pf.read(path), (edfio.read_bdf if path.suffix == ".bdf" else edfio.read_edf)(path)
        assert data.channels == edf.labels
        for k, signal in enumerate(edf.signals):
            check_channel(data, k, signal.data, signal.sampling_frequency)


def test_nifti(shared):
    for path in files(shared, "fmri/n*/*", "fmri/haxby_*/run*"):
        data, image = pf.read(path), nibabel.load(path)
        voxels = image.get_fdata()
        assert_allclose(data.to_array()[..., 0], voxels[voxels.any(axis=3)], rtol=1e-12)
        assert data.row_times[1] == pytest.approx(image.header.get_zooms()[3]) and data.time_unit == "s"
    run, mask = shared / "fmri/haxby_25mm/run01.nii.gz", shared / "fmri/haxby_masks/25mm_gray.nii.gz"
    inside = nibabel.load(run).get_fdata()[nibabel.load(mask).get_fdata() != 0]
    assert_array_equal(pf.read(run, mask=mask).to_array()[..., 0], inside)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("formats/edf/SC4001EC-Hypnogram.edf", "no signals, only annotations"),
        ("formats/wfdb/multi_s25047/3234460_layout.hea", "holds no samples"),
        ("fmri/haxby_masks/25mm_brain.nii.gz", "If it is a mask"),
        ("fmri/haxby_masks/attributes_literal.txt", "which way does time run"),
        ("fmri_roi/neurolib_gw", "Which axis"),
        ("mocap/mocap35.npz", "`variable`"),
    ],
)
def test_files_that_cannot_be_read_as_they_are_say_why(shared, name, reason):
    with pytest.raises(pf.DataError, match=reason):
        pf.read(shared / name)
