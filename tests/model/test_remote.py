"""A fit whose members and folds are trained elsewhere."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone

import popfield as pf
from popfield.base.errors import FitError
from popfield.members.curves.member import CurvesCandidate


@pytest.fixture(scope="module")
def growth():
    rng, times = np.random.default_rng(0), np.arange(8.0)
    sizes = 10 / (1 + np.exp(-rng.lognormal(0, 0.1, (16, 1)) * (times - 3)))
    return pf.Population.from_arrays(sizes * rng.lognormal(0, 0.03, sizes.shape), times)


@pytest.mark.parametrize(
    "params", [{"recipe": "curves"}, {"recipe": "paper", "space": "observed", "steps": 120}]
)
def test_a_cluster_gives_the_model_of_a_local_fit(growth, dask_client, params):
    stages = []
    here = pf.PopulationModel(**params).fit(growth)
    there = clone(here).fit(growth, executor=dask_client, progress=lambda *told: stages.append(told))
    assert there.members_.equals(here.members_) and there.history_.equals(here.history_)
    np.testing.assert_array_equal(
        *(model.predict(growth, [3.5, 6.5]).upper.values for model in (here, there))
    )
    assert any(stage == "Training on the cluster" and done == total for stage, done, total in stages)


def test_a_failure_elsewhere_is_raised_here(growth, monkeypatch):
    def fail(*_, **__):
        raise FitError("It went wrong.")

    monkeypatch.setattr(CurvesCandidate, "fit", fail)
    with ThreadPoolExecutor(1) as pool, pytest.raises(FitError, match="It went wrong"):
        pf.PopulationModel(recipe="curves").fit(growth, executor=pool)
