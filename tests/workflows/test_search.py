import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from popfield.base.errors import DataError, FitError
from popfield.datasets.lines import lines
from popfield.model import PopulationModel, load
from popfield.workflows import search as module
from popfield.workflows.search import SPACE, search

# One shape, so that the real fits compile once; the rate and the penalties are still searched.
SHAPE = {"steps": 40, "batch_size": 16, "augment": 0, "space": "observed", "field_activation": "relu"}
SHAPE |= {"field_width": 10, "field_depth": 1}


@pytest.fixture(scope="module")
def walks():
    return replace(lines(60, points=6), subjects=(np.arange(60) % 3).astype(str))


@pytest.fixture
def toy(monkeypatch, walks):
    """`run` searches over a model that is off by a known amount; `fits` lists what it was fitted with."""
    fits = []

    class Toy:
        interrupted_ = False

        def __init__(self, **params):
            self.params = params

        def fit(self, data):
            fits.append((self.params, set(data.subjects)))
            if self.params["learning_rate"] == 0.1:
                raise FitError("It diverged.")
            self.sd, self.subjects = np.nanstd(data.values), set(data.subjects)
            return self

        def reconstruct(self, data):
            assert not self.subjects & set(data.subjects)
            return data.with_values(data.values + self.sd * (1 + self.params["augment"]))

        def save(self, path):
            path.write_text(json.dumps(self.params))

    def run(folder=None, data=walks, workers=1, **options):
        with ThreadPoolExecutor(workers) as pool:
            return search(data, folder, executor=pool, workers=workers, **options)

    real, idle = module.PopulationModel, module.idle_parameters
    monkeypatch.setattr(module, "idle_parameters", lambda toy, data: idle(real(**toy.params), data))
    monkeypatch.setattr(module, "PopulationModel", Toy)
    monkeypatch.setattr(module, "forget_compiled_code", lambda: None)
    return SimpleNamespace(run=run, fits=fits)


def stable(result):
    return result.trials.drop(columns="seconds")


def test_the_whole_space_is_drawn_failures_are_kept_and_the_best_is_refitted(toy, tmp_path):
    result = toy.run(tmp_path, trials=70)
    table = result.trials
    assert {name: set(table[name]) for name in SPACE} == {name: set(values) for name, values in SPACE.items()}
    assert np.prod([len(values) for values in SPACE.values()]) == 5 * 4 * 7**2 * 6**3 * 3**4 * 7 * 5
    failed = table.learning_rate == 0.1
    assert list(table.failure != "") == list(failed)
    assert list(table.rmse[~failed]) == pytest.approx(sorted(1 + table.augment[~failed]))
    assert toy.fits[-1] == (result.params, {"0", "1", "2"})
    assert json.loads((tmp_path / "model.safetensors").read_text())["augment"] == 0
    assert result.notes[0] == "There are 3 subjects, so as many folds, not 5."


def test_a_stopped_search_resumes_with_nothing_lost_or_repeated(toy, tmp_path):
    def stop(stage, done, total):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        toy.run(tmp_path, trials=12, progress=stop)
    resumed = toy.run(tmp_path, trials=12)
    in_two_parts = list(toy.fits)
    toy.fits.clear()
    pd.testing.assert_frame_equal(stable(resumed), stable(toy.run(trials=12)))
    assert in_two_parts == toy.fits


def test_random_trials_depend_on_the_seed_and_not_on_the_workers(toy):
    one, three, other = toy.run(trials=9), toy.run(trials=9, workers=3), toy.run(trials=9, seed=1)
    pd.testing.assert_frame_equal(stable(one), stable(three))
    assert not stable(one).equals(stable(other))


def test_tpe_learns_where_the_good_trials_are(toy):
    late = toy.run(trials=50, sampler="tpe").trials.query("trial >= 20")
    assert (late.augment <= 1).mean() > 0.5  # chance gives 2 in 7


def test_other_data_or_terms_are_refused_until_overwritten(toy, walks, tmp_path):
    toy.run(tmp_path, trials=3)
    stored = (tmp_path / "search.json").read_text()
    nudged = walks.with_values(walks.values + 1e-9 * (np.arange(360) == 7)[:, None])
    for options, message in [
        ({"data": nudged}, "on other data"),
        ({"data": replace(walks, subjects=walks.subjects[::-1])}, "on other data"),
        ({"steps": 7}, "with parameters"),
        ({"folds": 2}, "with folds 3, not 2"),
        ({"sampler": "tpe"}, "with sampler random"),
    ]:
        with pytest.raises(DataError, match=message):
            toy.run(tmp_path, trials=4, **options)
    assert (tmp_path / "search.json").read_text() == stored
    assert len(toy.run(tmp_path, trials=2, data=nudged, overwrite=True).trials) == 2


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("search.json", '{"format": 3}', "format 3.*Upgrade"),
        ("search.json", '{"format": 1, "te', "damaged"),
        ("model.safetensors", "an earlier fit", "already holds"),
    ],
)
def test_foreign_files_are_left_alone(toy, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(DataError, match=message):
        toy.run(tmp_path)
    assert (tmp_path / name).read_text() == text


def test_what_is_given_is_held_fixed_even_at_its_default(toy):
    result = toy.run(trials=2, recipe="auto", learning_rate="auto", space="observed")
    assert {(params["recipe"], params["learning_rate"]) for params, _ in toy.fits} == {("auto", "auto")}
    assert [name for name in SPACE if name in result.trials] == [
        "batch_size", "field_activation", "field_l1", "field_width", "field_depth", "augment",
    ]  # fmt: skip


def spoiled(data):
    return data.with_values(np.where((np.arange(360) == 7)[:, None], 9999, data.values))


def test_a_wild_value_is_in_no_fold(toy, walks, monkeypatch):
    seen = []
    monkeypatch.setattr(module.metrics, "rmse", lambda truth, _: seen.append(truth.values) or 1.0)
    toy.run(data=spoiled(walks), trials=1, learning_rate=0.01)
    assert np.isnan(np.concatenate(seen)).sum() == 1
    assert [np.nanstd(values) for values in seen] == pytest.approx([1] * 3, abs=0.3)


def test_a_stored_search_goes_on_with_the_folds_that_it_began_with(toy, walks, tmp_path, monkeypatch):
    toy.run(tmp_path, data=spoiled(walks), trials=1, learning_rate=0.01)
    stored, seen = json.loads((tmp_path / "search.json").read_text()), []
    assert stored.pop("screened")
    (tmp_path / "search.json").write_text(json.dumps(stored | {"format": 1}))
    monkeypatch.setattr(module.metrics, "rmse", lambda truth, _: seen.append(truth.values) or 1.0)
    assert len(toy.run(tmp_path, data=spoiled(walks), trials=2, learning_rate=0.01).trials) == 2
    assert len(seen) == 3 and np.concatenate(seen).max() > 1000
    assert json.loads((tmp_path / "search.json").read_text())["screened"] is False


def test_a_search_of_format_1_resumes_with_its_trials(walks, tmp_path):
    """The file is from a real search of these walks. Never write it again."""
    stored = shutil.copy(Path(__file__).parent / "format1" / "search.json", tmp_path)
    errors = [np.mean(trial["errors"]) for trial in json.loads(Path(stored).read_text())["trials"]]
    with ThreadPoolExecutor(1) as pool:
        result = search(walks, tmp_path, trials=3, executor=pool, **SHAPE)
    assert result.trials.sort_values("trial").rmse.tolist()[:2] == errors
    assert "2 of 3 trials were already stored, and were not run again." in result.notes


def test_the_only_subject_of_a_category_is_always_trained_on(toy, walks):
    sites = pd.DataFrame({"site": np.where(walks.subjects == "1", "rare", "usual")})
    toy.run(data=replace(walks, covariates=sites), trials=1, learning_rate=0.01)
    assert sorted(sorted(subjects) for _, subjects in toy.fits[:-1]) == [["0", "1"], ["1", "2"]]


def test_a_trial_whose_workers_die_fails_alone(toy, monkeypatch):
    def deadly(task, job, attempt=module._try):
        if job[0] == 1:
            raise BrokenExecutor
        return attempt(task, job)

    monkeypatch.setattr(module, "_try", deadly)
    table = toy.run(trials=3, learning_rate=0.01).trials.sort_values("trial")
    assert table.failure.str[:12].tolist() == ["", "Workers died", ""]


def test_a_search_takes_the_place_of_a_whole_earlier_run(toy, tmp_path):
    for name in ("model.safetensors", "metrics.json", "codes.csv", "report.html", "notes.txt"):
        (tmp_path / name).write_text("earlier")
    toy.run(tmp_path, trials=1, learning_rate=0.01, overwrite=True)
    assert {p.name for p in tmp_path.iterdir()} == {
        "model.safetensors",
        "notes.txt",
        "search.json",
        "trials.csv",
    }


def test_a_search_with_no_sound_trial_raises(toy):
    with pytest.raises(FitError, match=r"All 2 trials failed.*diverged"):
        toy.run(trials=2, learning_rate=0.1)


def test_a_killed_command_and_a_dask_cluster_end_with_the_same_trials(walks, tmp_path, dask_client):
    walks.to_frame().to_csv(tmp_path / "walks.csv", index=False)
    options = [word for name, value in SHAPE.items() for word in ("--" + name.replace("_", "-"), str(value))]
    command = [
        "search",
        "walks.csv",
        "--id",
        "id",
        "--subject",
        "subject",
        "-o",
        "out",
        "--trials",
        "4",
        *options,
    ]
    program = [sys.executable, "-c", "from popfield.cli import main; main()", *command, "--workers", "1"]
    record = tmp_path / "out/search.json"
    with subprocess.Popen(program, cwd=tmp_path, start_new_session=True) as first:
        while first.poll() is None and not record.exists():
            time.sleep(0.01)
        os.killpg(first.pid, signal.SIGKILL)
    before = json.loads(record.read_text())["trials"]
    assert 1 <= len(before) < 4
    subprocess.run(program, cwd=tmp_path, check=True)
    after = json.loads(record.read_text())["trials"]
    assert after[: len(before)] == before  # the seconds too, so they were not run again

    result = search(walks, trials=4, executor=dask_client, **SHAPE)
    assert list(result.trials.sort_values("trial").rmse) == pytest.approx(
        [np.mean(t["errors"]) for t in after], rel=1e-4
    )
    assert load(tmp_path / "out/model.safetensors").get_params() == result.model.get_params()
    inside, outside = (walks[side] for side in walks.folds(5, 0)[0])
    miss = PopulationModel(**result.params).fit(inside).reconstruct(outside).values - outside.values
    expected = np.sqrt(np.mean(miss**2)) / inside.values.std()
    assert after[result.trials.trial[0]]["errors"][0] == pytest.approx(expected, rel=1e-4)
