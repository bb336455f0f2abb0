"""Nothing is leaked, lost or spoiled by the main job."""

import errno
import signal

import numpy as np
import pytest

import popfield as pf
from popfield.datasets import neurons
from popfield.workflows import fit as workflow
from popfield.workflows.fit import OUTPUTS, fit_and_report

DATA = neurons()
MODEL = pf.PopulationModel(space="observed", traits=1, recipe="filter", steps=120, scale="linear")


@pytest.fixture(autouse=True)
def no_page(monkeypatch):
    monkeypatch.setattr(workflow, "page", lambda *_: "page")


@pytest.fixture
def earlier(tmp_path):
    for name in OUTPUTS:
        (tmp_path / name).write_text("earlier")
    return tmp_path


def test_the_scored_model_never_saw_the_test_subjects_and_the_saved_one_saw_all(tmp_path, monkeypatch):
    seen = []

    def spy(method):
        return lambda model, data, **more: (
            seen.append((method.__name__, set(data.ids))) or method(model, data, **more)
        )

    for name in ("fit", "predict", "extend"):
        monkeypatch.setattr(pf.PopulationModel, name, spy(getattr(pf.PopulationModel, name)))
    run = fit_and_report(DATA, tmp_path, MODEL)
    (_, trained), (_, tested), _, (_, extended) = seen
    assert [name for name, _ in seen] == ["fit", "predict", "predict", "extend"]
    assert not trained & tested and trained | tested == extended == set(DATA.ids)
    assert not MODEL.__sklearn_is_fitted__()
    np.testing.assert_array_equal(pf.load(tmp_path / OUTPUTS[0]).transform(DATA), run.model.transform(DATA))


def test_ctrl_c_in_training_keeps_the_best_model_and_says_so(tmp_path):
    def press(stage, done, total):
        if stage.startswith("Training") and done >= total / 2:
            signal.raise_signal(signal.SIGINT)

    run = fit_and_report(DATA, tmp_path, MODEL, progress=press)
    assert pf.load(tmp_path / OUTPUTS[0]).interrupted_
    assert "interrupted" in run.summary[-1]
    assert run.metrics["held_out"]["gap"]["rmse_in_sd"]["model"] < 1


def test_ctrl_c_after_training_saves_the_model_and_leaves_no_stale_report(earlier):
    def press(stage, done, total):
        if stage.startswith("Scoring"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt, match="model is saved"):
        fit_and_report(DATA, earlier, MODEL, overwrite=True, progress=press)
    assert [path.name for path in earlier.iterdir()] == [OUTPUTS[0]]
    assert pf.load(earlier / OUTPUTS[0]).channels_ == DATA.channels


def test_a_full_disk_spoils_no_earlier_file(earlier, monkeypatch):
    def full(table, path):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(workflow, "write_table", full)
    with pytest.raises(OSError, match="No space"):
        fit_and_report(DATA, earlier, MODEL, overwrite=True)
    assert {path.name: path.read_text() for path in earlier.iterdir()} == dict.fromkeys(OUTPUTS, "earlier")
