"""Damaged, oversized and booby-trapped files."""

import gzip
import io
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import openpyxl
import pandas as pd
import pytest

import popfield as pf
from popfield.readers import write_table

CAPPED = """
import resource, sys
import nibabel, psutil, python_calamine, wfdb, popfield as pf
from popfield.readers import read
cap = psutil.Process().memory_info().vms + 1_500_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in sys.argv[1:]:
    try:
        print(read(path))
    except pf.DataError as error:
        print(error)
"""


def npy_header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return file.getvalue()


def nifti_header(shape):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    return header.binaryblock + bytes(100)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_oversized_files_are_refused_before_the_memory_is_taken(tmp_path):
    files = {
        "claims.npy": (npy_header((20_000, 20_000, 1)), "too small for"),
        "claims.nii": (nifti_header((100, 100, 100, 400)), "too small for"),
        "volume.nii.gz": (gzip.compress(nifti_header((3000, 3000, 3000, 2))), "past the limit"),
        "claims.hea": (b"claims 1 360 90000000000\nclaims.dat 16 200/mV 16 0 0 0 0 II\n", "past the limit"),
        "short.hea": (b"short 1 360 400000000\nshort.dat 16 200/mV 16 0 0 0 0 II\n", "ends early"),
        "unpacks.csv.gz": (gzip.compress(b"1,1\n" * 2_500_000) * 400, "over 200 times its size"),
        "ragged.csv": (b"1,2\n" * 5000 + b"1," * 900_000, "past the limit"),
        "long_id.csv": (
            b"id,t,y\n" + b"".join(b"%d,0,1\n" % k for k in range(20_000)) + b"x" * 90_000 + b",0,1\n",
            "characters",
        ),
        "large.csv": (b"", "past the limit"),
        "far.xlsx": (b"", "past the limit"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    for name in ("claims.dat", "short.dat"):
        (tmp_path / name).write_bytes(bytes(100))
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(10**10)
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1000000"] = 1
    book.save(tmp_path / "far.xlsx")
    run = subprocess.run(
        [sys.executable, "-c", CAPPED, *files], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    for (name, (_, reason)), line in zip(files.items(), run.stdout.splitlines(), strict=True):
        assert line.startswith(name) and reason in line


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(("name", "save"), [("trap.npy", np.save), ("trap.npz", np.savez)])
def test_pickled_objects_are_not_run(tmp_path, name, save):
    save(tmp_path / name, np.array([Trap(tmp_path / "ran")] * 2), allow_pickle=True)
    with pytest.raises(pf.DataError, match="can run code"):
        pf.read(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "suffix", ["csv.gz", "xlsx", "parquet", "npy", "npz", "mat", "ts", "hea", "edf", "nii", "nii.gz"]
)
@pytest.mark.parametrize("content", [b"", b"not what its name says\n" * 30])
def test_a_damaged_file_gets_a_message(read, suffix, content):
    with pytest.raises(pf.DataError, match=f"broken.{suffix}: "):
        read(content, f"broken.{suffix}")


def test_paths_that_lead_nowhere(tmp_path):
    for paths, message in [
        (tmp_path / "no.csv", "no file at"),
        (tmp_path, "no data files"),
        (pd.DataFrame({"a": [1]}), "from_frame"),
    ]:
        with pytest.raises(pf.DataError, match=message):
            pf.read(paths)


def test_a_failed_write_keeps_the_earlier_file(tmp_path, monkeypatch):
    (tmp_path / "out.csv").write_text("earlier")

    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("pyarrow.csv.write_csv", full)
    with pytest.raises(OSError, match="No space"):
        write_table(pd.DataFrame({"a": [1]}), tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
