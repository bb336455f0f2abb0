import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from popfield.base.errors import DataError, FitError
from popfield.datasets.lines import lines
from popfield.model import PopulationModel
from popfield.population import Population
from popfield.workflows.compare import compare
from popfield.workflows.compare_fits import evaluate
from popfield.workflows.compare_pca import pca_reconstruction

SMALL = {"steps": 150, "batch_size": 16, "field_depth": 1, "decoder_depth": 1, "learning_rate": 0.02}


@pytest.fixture(scope="module")
def walks():
    values = 100 + 7 * lines(300, points=6).to_array()
    return Population.from_arrays(values, subjects=np.arange(300) // 10)


@pytest.fixture(scope="module")
def compared(walks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    with ThreadPoolExecutor(1) as pool:
        return compare(walks, folder, executor=pool, **SMALL), folder


def test_every_figure_is_that_of_the_fitted_model_on_unseen_subjects(walks, compared):
    result, _ = compared
    table = result.table.set_index("model")
    train, test = walks.split(test=0.4, seed=0)
    mean, sd = train.values.mean(), train.values.std()
    truth = (test.to_array()[..., 0] - mean) / sd
    guesses = {
        name: (m.reconstruct(test).to_array()[..., 0] - mean) / sd for name, m in result.models.items()
    }
    known = (train.to_array()[..., 0] - mean) / sd
    centre, axis = known.mean(0), np.linalg.svd(known - known.mean(0))[2][0]
    guesses |= {"PCA": centre + np.outer((truth - centre) @ axis, axis), "mean": centre + 0 * truth}
    assert list(table.index) == ["AE", "HRNN", "ODE(x)", "ODE(z)", "SDE(x)", "SDE(z)", "PCA", "mean"]
    errors = {name: ((guess - truth) ** 2).mean(axis=1) for name, guess in guesses.items()}
    for name, guess in guesses.items():
        cosine = (guess * truth).sum(1) / np.linalg.norm(guess, axis=1) / np.linalg.norm(truth, axis=1)
        assert table.rmse[name] == pytest.approx(errors[name].mean() ** 0.5, rel=1e-4)
        assert table.cosine_dissimilarity[name] == pytest.approx(1 - cosine.mean(), rel=1e-3)
    by_subject = [errors[name].reshape(-1, 10).mean(axis=1) for name in ("ODE(x)", "ODE(z)")]
    assert table.p_subjects["ODE(x)"] == pytest.approx(stats.ttest_rel(*by_subject).pvalue, rel=1e-3)
    assert table.dynamical_variance["ODE(x)"] == pytest.approx(np.diff(truth).var(axis=0).mean())
    assert list(table.numbers_kept) == [6, 6, 1, 1, 1, 1, 1, 0]


def test_the_files_hold_the_table_and_are_not_replaced_unasked(walks, compared):
    result, folder = compared
    assert list(pd.read_csv(folder / "comparison.csv").rmse) == pytest.approx(list(result.table.rmse))
    assert [row["rmse"] for row in json.loads((folder / "results.json").read_text())["models"]] == list(
        result.table.rmse
    )
    assert "180 series of 18 subjects" in (folder / "report.html").read_text()
    with pytest.raises(DataError, match="already holds"):
        compare(walks, folder)


def test_a_model_that_diverges_is_reported_and_an_interrupted_one_is_not_scored(walks, monkeypatch):
    def diverge(self, data):
        raise FitError("It diverged.")

    monkeypatch.setattr(PopulationModel, "fit", diverge)
    score = evaluate("ODE(z)", {}, *walks.split())
    assert score.failure == "It diverged." and np.isnan(score.rmse)
    monkeypatch.setattr(PopulationModel, "fit", lambda self, data: self)
    monkeypatch.setattr(PopulationModel, "interrupted_", True)
    with pytest.raises(KeyboardInterrupt):
        evaluate("ODE(z)", {}, *walks.split())


def test_wild_values_and_a_rare_category_do_not_spoil_the_comparison(walks, tmp_path, monkeypatch):
    def stand_in(name, params, train, test):
        assert "rare" in set(train.covariates["site"])
        return evaluate("mean", params, train, test)

    monkeypatch.setattr("popfield.workflows.compare.evaluate", stand_in)
    monkeypatch.setattr("popfield.workflows.compare.forget_compiled_code", lambda: None)
    train, test = walks.split(test=0.4, seed=0)
    sites = pd.DataFrame({"site": np.where(walks.subjects == test.subjects[0], "rare", "usual")})
    data, values = replace(walks, covariates=sites), walks.values.copy()
    values[walks.offsets[:-1][np.isin(walks.ids, [train.ids[0], test.ids[-1]])]] = 99999
    with ThreadPoolExecutor(1) as pool:
        clean = compare(data, executor=pool)
        spoiled = compare(data.with_values(values), tmp_path, executor=pool)
    assert list(spoiled.table.rmse) == pytest.approx(list(clean.table.rmse), rel=0.01)
    assert "without 1 wild value" in (tmp_path / "report.html").read_text()


def test_a_test_side_in_other_units_is_refused(walks):
    held = np.isin(walks.ids, walks.split(test=0.4, seed=0)[1].ids)[walks.series_index, None]
    with pytest.raises(DataError, match="without 720 wild values"):
        compare(walks.with_values(walks.values + 1e6 * held))


def test_pca_recovers_ragged_series_of_rank_one():
    rng = np.random.default_rng(0)
    times = [np.sort(rng.choice(12, rng.integers(8, 12), replace=False)) for _ in range(200)]
    data = Population.from_arrays([rng.normal() * (1 + 0.2 * t) for t in times], times)
    rebuilt, size = pca_reconstruction(data[:150], data[150:], 1)
    assert size == 1
    assert rebuilt.values == pytest.approx(data[150:].values, abs=0.1)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"recipe": "filter"}, "paper or joint"),
        ({"recipe": "auto"}, "paper or joint"),
        ({"dynamics": "sde"}, "leave it out"),
        ({"step": 5}, "no parameter step"),
        ({"steps": 0}, "steps must be"),
    ],
)
def test_wrong_parameters_are_refused_before_any_work(walks, params, message):
    with pytest.raises(DataError, match=message):
        compare(walks, **params)
