import numpy as np
import pytest

import popfield as pf

TIMES = np.arange(24) * 0.4


def spirals(count, seed, noise=0.05):
    """Damped rotation, dx = -0.1 x - y and dy = x - 0.1 y: the noisy and the clean values."""
    rng = np.random.default_rng(seed)
    path = (rng.normal(size=(count, 1)) + 1j * rng.normal(size=(count, 1))) * np.exp((-0.1 + 1j) * TIMES)
    clean = np.stack([path.real, path.imag], axis=-1)
    return clean + noise * rng.normal(size=clean.shape), clean


def growth(count, seed):
    """Logistic curves with a size and an onset of their own: the noisy and the clean values."""
    rng = np.random.default_rng(seed)
    clean = rng.normal(100, 10, (count, 1)) / (1 + np.exp(rng.normal(4, 0.5, (count, 1)) - TIMES)) + 50
    return (clean + rng.normal(size=clean.shape))[..., None], clean[..., None]


@pytest.fixture(scope="session")
def simulate():
    return {"spirals": spirals, "growth": growth, "times": TIMES}


@pytest.fixture(scope="session")
def filtered():
    data = pf.Population.from_arrays(spirals(150, 0)[0], TIMES, channels=["x", "y"])
    return pf.PopulationModel(recipe="filter", space="observed").fit(data)


@pytest.fixture(scope="session")
def joint():
    data = pf.Population.from_arrays(growth(60, 0)[0], TIMES, channels=["x"])
    return pf.PopulationModel(recipe="joint", steps=60).fit(data)


@pytest.fixture(scope="session")
def paper():
    data = pf.Population.from_arrays(growth(60, 0)[0], TIMES, channels=["x"])
    return pf.PopulationModel(recipe="paper", steps=300, batch_size=16).fit(data)


@pytest.fixture(scope="session")
def curves():
    data = pf.Population.from_arrays(growth(60, 0)[0], TIMES, channels=["x"])
    return pf.PopulationModel(recipe="curves").fit(data)


@pytest.fixture(scope="session")
def blend():
    data = pf.Population.from_arrays(growth(60, 0)[0], TIMES, channels=["x"])
    return pf.PopulationModel(steps=300).fit(data)


@pytest.fixture(params=["filtered", "joint", "paper", "curves", "blend"])
def case(request):
    """Each recipe's model, with new series of the kind that it knows."""
    model = request.getfixturevalue(request.param)
    values = (spirals if request.param == "filtered" else growth)(70, 1)[0]
    return model, lambda v=values, t=TIMES: pf.Population.from_arrays(v, t, channels=model.channels_), values
