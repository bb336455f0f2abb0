import numpy as np
import pandas as pd
import pytest

import popfield as pf
from popfield.cli import main


def test_the_truth_comes_back(trial, model):
    table, logs = model.parameters_, np.log(trial.truth)
    assert list(table.columns) == ["estimate", "se", "lower", "upper", "spread", "shrinkage"]
    assert table.estimate.iloc[:3].tolist() == pytest.approx(np.exp(logs.mean()).tolist(), rel=0.04)
    assert table.spread.iloc[:3].tolist() == pytest.approx(logs.std().tolist(), rel=0.15)
    own = model.individuals(trial.data).rename(index=int)
    assert np.log(own).corrwith(logs).min() > 0.85
    assert f"ka ~ lognormal({table.estimate.ka:.6g}, {table.spread.ka:.4g})  # per hour" in model.equations_


def test_a_new_regimen_matches_the_true_population(trial, model):
    given, times = np.arange(0, 48, 12), np.array([1, 11, 37, 47, 60])
    rows = pd.DataFrame(
        {"id": "new", "time": [*given, *times], "amt": [100] * 4 + [np.nan] * 5, "conc": np.nan}
    )
    mean, lower, upper = (
        part.values[np.isin(part.row_times, times), 0] for part in model.predict(trial.read(rows))
    )
    rng, logs = np.random.default_rng(0), np.log(trial.truth)
    ka, cl, v = np.exp(rng.normal(logs.mean(), logs.std(), (4000, 3))).T[..., None, None]
    true = trial.curve(times[:, None] - given, ka, cl, v, 100).sum(axis=2) * rng.lognormal(0, 0.1, (4000, 5))
    assert mean == pytest.approx(np.median(true, axis=0), rel=0.1)
    assert ((lower < true) & (true < upper)).mean() == pytest.approx(0.9, abs=0.04)


def test_forecasts_use_a_subjects_own_values_and_paths_agree(trial, model):
    early = trial.read(trial.frame.assign(conc=trial.frame.conc.where(trial.frame.time < 10)))
    late, (mean, lower, upper) = early.row_times > 10, model.predict(early, level=0.8)
    assert np.log(mean.values[late] / trial.data.values[late]).std() < 0.3
    paths = model.sample(300, given=early).values.reshape(30, 300, 9)[..., 1:]
    low, high = (part.values.reshape(30, 1, 9)[..., 1:] for part in (lower, upper))
    assert ((low < paths) & (paths < high)).mean() == pytest.approx(0.8, abs=0.02)
    assert model.predict(early[[7]], level=0.8).upper.values == pytest.approx(
        upper[[7]].values, rel=1e-4, abs=1e-9
    )


def test_codes_and_the_field_are_in_the_equations_names(trial, model):
    assert model.state_names_ == ("gut", "amount", "ka", "cl", "v")
    codes = model.transform(trial.data)
    assert codes[:, 2:] == pytest.approx(model.individuals(trial.data).to_numpy())
    expected = trial.curve(trial.data.times, *codes[:, 2:].T[..., None], 300)
    assert model.reconstruct(trial.data).to_array()[..., 0] == pytest.approx(expected, abs=1e-7)
    curve = model.inverse_transform([[50, 0, 2, 3, 20]], [0, 1, 5]).values[:, 0]
    assert curve == pytest.approx(trial.curve(np.array([0, 1, 5]), 2, 3, 20, 50), abs=1e-7)
    assert model.field_([[10, 40, 2, 3, 20]])[0] == pytest.approx([-20, 14, 0, 0, 0])
    ka, cl, v = model.parameters_.estimate.iloc[:3]
    assert model.field_.jacobian([[1, 1]])[0] == pytest.approx(np.array([[-ka, 0], [ka, -cl / v]]), rel=0.05)


def test_an_odd_subject_ranks_first(trial, model):
    frame = trial.frame.copy()
    frame.loc[(frame.id == 11) & (frame.time == 8), "conc"] *= 3
    assert pf.rank(model, trial.read(frame)).iloc[0][["id", "time"]].tolist() == ["11", 8]


def test_saving_changes_nothing(trial, model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    loaded = pf.load(tmp_path / "model.safetensors")
    pd.testing.assert_frame_equal(loaded.parameters_, model.parameters_)
    assert (loaded.equations_, loaded.log_likelihood_) == (model.equations_, model.log_likelihood_)
    assert (loaded.predict(trial.data).upper.values == model.predict(trial.data).upper.values).all()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"steps": 10}, "steps would have no effect"),
        ({"scale": "log"}, "scale would have no effect"),
        ({"recipe": "filter"}, "two models"),
        ({"noise": {"cnoc": "normal"}}, "'cnoc', which is not one of the channels"),
        ({"equations": "one_compartment_orl"}, "'one_compartment_oral'"),
        ({"equations": "logistic"}, "takes no doses"),
    ],
)
def test_what_cannot_work_is_refused(trial, params, message):
    with pytest.raises(pf.DataError, match=message):
        pf.PopulationModel(**{"equations": trial.text, **params}).fit(trial.data)


def test_from_files_to_a_report_and_a_new_regimen(trial, model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("popfield.cli.commands.use_disk_cache", lambda: None)
    trial.frame.to_csv("study.csv", index=False)
    (tmp_path / "model.txt").write_text(trial.text + "# <script>µg</script>", "utf-16")
    (tmp_path / "new.csv").write_text("id,time,amt\nnew,0,100\nnew,2,\n")
    for line in [
        "fit study.csv --doses amt --equations model.txt -o out",
        "predict out/model.safetensors new.csv -o levels.csv",
    ]:
        with pytest.raises(SystemExit, match=r"^0$"):
            main(line.split())
    assert pf.load("out/model.safetensors").log_likelihood_ == pytest.approx(model.log_likelihood_)
    assert pd.read_csv("levels.csv")["predicted"].iloc[-1] == pytest.approx(
        trial.curve(2, 1.5, 3, 30, 100), rel=0.15
    )
    with pytest.raises(SystemExit, match=r"^1$"):
        main(["fit", "study.csv", "--doses", "amt", "--equations", "modle.txt", "-o", "other"])
    assert "no file of equations" in capsys.readouterr().err
