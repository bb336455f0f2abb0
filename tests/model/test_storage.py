import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import popfield as pf

STORED = Path(__file__).parent / "format1"


def test_a_loaded_model_gives_identical_results(case, tmp_path):
    model, make, _ = case
    model.save(tmp_path / "m.safetensors")
    loaded, data = pf.load(tmp_path / "m.safetensors"), make()
    assert (loaded.get_params(), loaded.choices_) == (model.get_params(), model.choices_)
    for ask in (
        lambda m: m.predict(data, times=[11.0]).upper.values,
        lambda m: m.score_samples(data),
        lambda m: m.sample(3).values,
    ):
        np.testing.assert_array_equal(ask(loaded), ask(model))


def test_a_new_process_predicts_identically(filtered, tmp_path):
    filtered.save(tmp_path / "m.safetensors")
    ask = "m.predict(pf.Population.from_arrays([[1.0]], channels='x'), [3.0]).upper.values.tolist()"
    script = f"import sys, popfield as pf; m = pf.load(sys.argv[1]); print({ask})"
    run = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "m.safetensors"], capture_output=True, text=True, check=True
    )
    assert json.loads(run.stdout) == eval(ask, {"m": filtered, "pf": pf})
    assert run.stderr == ""


def test_the_file_holds_no_training_series(filtered, simulate, tmp_path):
    filtered.save(tmp_path / "m.safetensors")
    arrays = safetensors.numpy.load_file(tmp_path / "m.safetensors")
    stored = np.concatenate([a.ravel().astype(np.float32) for a in arrays.values()])
    assert not np.isin(simulate["spirals"](150, 0)[0].astype(np.float32), stored).mean() > 0.001


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda b: b[:-50], "damaged"),
        (lambda b: b[:-1] + bytes([b[-1] ^ 1]), "checksum"),
        (lambda b: b"id,time\n", "not a popfield model"),
        (lambda b: safetensors.numpy.save({"w": np.ones(2)}), "not a popfield model"),
        (lambda b: b.replace(b'\\"format\\": 3', b'\\"format\\": 9'), "Upgrade popfield"),
    ],
)
def test_a_damaged_or_newer_file_gets_a_clear_error(joint, tmp_path, spoil, message):
    path = tmp_path / "m.safetensors"
    joint.save(path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(pf.DataError, match=message):
        pf.load(path)


@pytest.mark.parametrize("recipe", ["filter", "joint", "paper"])
def test_format_1_still_opens_and_predicts_what_it_did(recipe):
    """The models were fitted on simulated growth curves. Never write these files again."""
    model = pf.load(STORED / f"{recipe}.safetensors")
    data = pf.Population.from_arrays(
        [[52.0, 54.5, 61.0, 77.0]], [0, 1, 2, 3], channels=["size"], covariates={"arm": ["b"]}
    )
    found = [p.values[:, 0] for p in model.predict(data, times=[2.5, 6.0])]
    expected = json.loads((STORED / "expected.json").read_text())[recipe]
    np.testing.assert_allclose(found, expected["prediction"], rtol=1e-3)
    assert model.score(data) == pytest.approx(expected["score"], abs=0.02)


def test_format_2_still_opens_and_predicts_what_it_did():
    """The model was fitted on a simulated double well, and shrinks. Never write these files again."""
    folder = STORED.with_name("format2")
    data = pf.Population.from_arrays([[0.9, 1.1, 1.0, -0.8]], [0, 0.5, 1, 12], channels=["x"])
    found = [p.values[:, 0] for p in pf.load(folder / "hedged.safetensors").predict(data, [2.0, 6.0, 11.5])]
    np.testing.assert_allclose(found, json.loads((folder / "expected.json").read_text()), atol=1e-3)


def test_a_model_extended_on_other_times_opens_again(tmp_path):
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0, 10, (60, 6)), axis=1)
    times[30:] = 10 * (times[30:] / 10) ** 2
    data = pf.Population.from_arrays(rng.normal(1, 0.2, (60, 1)) * times, times)
    model = pf.PopulationModel(recipe="joint", steps=20).fit(data[:30]).extend(data)
    model.save(tmp_path / "m.safetensors")
    np.testing.assert_array_equal(pf.load(tmp_path / "m.safetensors").transform(data), model.transform(data))


KINDS = json.loads((STORED.with_name("format2") / "kinds.json").read_text())


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_format_2_model_answers_as_it_did_and_can_be_saved_again(kind, tmp_path):
    """The files and the answers are from 0.2.0. Never write them again."""
    expected = KINDS[kind]
    given = {k: v if isinstance(v, dict) else np.array(v, float) for k, v in expected["data"].items()}
    data = pf.Population.from_arrays(**given)
    pf.load(STORED.with_name("format2") / f"{kind}.safetensors").save(tmp_path / "m.safetensors")
    model = pf.load(tmp_path / "m.safetensors")
    found = {
        "prediction": [part.values[:, 0] for part in model.predict(data, level=0.8)],
        "codes": model.transform(data),
        "reconstruction": model.reconstruct(data).values[:, 0],
        "scores": model.score_samples(data),
        "rates": model.field_(model.latent_paths(data).values[:2]),
        "noise": list(model.noise_.values()),
    }
    for name, answer in found.items():
        np.testing.assert_allclose(answer, expected[name], rtol=1e-3, atol=1e-3, err_msg=name)
    _, lower, upper = (part.to_array()[:, None] for part in model.predict(data, level=0.8))
    drawn = model.sample(200, given=data).to_array().reshape(2, 200, *lower.shape[2:])
    assert ((lower <= drawn) & (drawn <= upper)).mean() == pytest.approx(0.8, abs=0.1)


def test_no_class_is_named_in_the_file(blend, tmp_path):
    blend.save(tmp_path / "m.safetensors")
    with safetensors.safe_open(tmp_path / "m.safetensors", "numpy") as file:
        content = json.loads(file.metadata()["popfield"])["content"]
    assert not re.findall(r'"[A-Z][a-z]+\w*"', content)
    assert pf.load(tmp_path / "m.safetensors").members_.equals(blend.members_)
