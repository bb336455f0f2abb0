import json
from concurrent.futures import ThreadPoolExecutor

import nibabel
import numpy as np
import pytest

from popfield.base.errors import DataError
from popfield.model import PRESETS
from popfield.paper import experiments, reproduce, run


def test_the_synthetic_grid_is_that_of_the_appendix():
    plan = experiments.synthetic(quick=False)
    assert len(plan.settings) == 35
    assert plan.central in plan.settings and plan.central in experiments.synthetic(quick=True).settings
    for setting in plan.settings.values():
        steps = np.diff(setting.train.to_array(), axis=1)
        assert (len(setting.train), len(setting.test)) == (6000, 4000)
        assert steps.var() == pytest.approx(setting.cell["variance"], rel=0.03)
        assert steps.mean() == pytest.approx(setting.cell["mean"], abs=0.02)


def test_mit_bih_gives_every_window_and_47_subjects(shared):
    setting = experiments.ecg(shared / "mitdb", None).settings["ecg"]
    train, test = set(setting.train.subjects), set(setting.test.subjects)
    assert len(setting.train) + len(setting.test) == 48 * 650_000 // 500
    assert (len(train), len(test), train & test) == (28, 19, set())


def scans(folder, count, shape):
    folder.mkdir()
    for number in range(count):
        volumes = np.random.default_rng(number).normal(100, 5, shape).astype(np.float32)
        nibabel.Nifti1Image(volumes, np.eye(4)).to_filename(folder / f"{number}.nii")


def test_each_direction_comes_from_the_first_collection_that_is_long_enough(tmp_path):
    scans(tmp_path / "flat", 4, (10, 10, 1, 20))
    scans(tmp_path / "deep", 3, (4, 4, 9, 20))
    alone, both = experiments.fmri(tmp_path / "flat", 1), experiments.fmri(tmp_path, 1)
    assert list(alone.settings) == ["x", "y", "temporal"]
    assert alone.notes[2].startswith("The z lines were skipped")
    assert ["deep" in note for note in both.notes] == [False, False, True, False]
    assert {name: setting.params for name, setting in both.settings.items()} == PRESETS


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [("fmri", False, "needs --data"), ("ecg", True, "two or more WFDB"), ("eeg", False, "no experiment")],
)
def test_missing_data_are_named(tmp_path, name, given, message):
    with pytest.raises(DataError, match=message):
        reproduce(name, tmp_path, data=tmp_path if given else None)


def test_the_synthetic_experiment_finds_the_known_floors(tmp_path, monkeypatch):
    monkeypatch.setattr(experiments, "MEANS", (0.5,))
    monkeypatch.setattr(experiments, "VARIANCES", (0.1, 1.0))
    monkeypatch.setattr(run, "FULL", run.Effort(seeds=1, steps={"paper": 300}, trials=1))
    monkeypatch.setattr(run.searching, "SPACE", {"learning_rate": (0.005,)})
    monkeypatch.setattr(run.searching, "forget_compiled_code", lambda: None)
    with ThreadPoolExecutor(1) as pool:
        result = reproduce("synthetic", tmp_path, search=True, executor=pool)
    # From its first point alone, a walk of 10 points is missed by the square root of 4.5 variances.
    on_x = result.fits[result.fits.model == "ODE(x)"]
    assert list(on_x.raw_rmse) == pytest.approx(list(np.sqrt(4.5 * on_x.variance)), rel=0.05)
    assert list(result.claims.verdict[:2]) == ["holds", "does not hold"]
    stored = json.loads((tmp_path / "results.json").read_text())
    assert [fit["rmse"] for fit in stored["fits"]] == list(result.fits.rmse)
    assert list(stored["hyperparameters"].values()) == [{"learning_rate": 0.005}] * 2
    page = (tmp_path / "report.html").read_text()
    assert all(label in page for label in ("Figure 1.", "Figure 2.", "Figure 5.", "Table 3."))
