import numpy as np
import pandas as pd
import pytest

import popfield as pf

ORAL = """
dose(amt, into=gut)
gut' = -ka * gut
amount' = ka * gut - cl * conc
conc = amount / v
ka ~ lognormal(1)  # per hour
cl ~ lognormal(1)
v ~ lognormal(10)
"""


def bateman(t, ka, cl, v, dose):
    t = np.maximum(t, 0)
    return dose * ka / (v * ka - cl) * (np.exp(-cl / v * t) - np.exp(-ka * t))


def dosed(frame, **options):
    return pf.Population.from_frame(frame, id="id", time="time", values=["conc"], doses=["amt"], **options)


class Trial:
    """30 subjects after one oral dose, simulated in closed form."""

    text, curve, read = ORAL, staticmethod(bateman), staticmethod(dosed)

    def __init__(self):
        rng, t = np.random.default_rng(1), np.array([0, 0.25, 0.5, 1, 2, 4, 8, 12, 24])
        self.truth = pd.DataFrame(
            [1.5, 3, 30] * np.exp(0.3 * rng.normal(size=(30, 3))), columns=["ka", "cl", "v"]
        )
        level = bateman(t, *self.truth.to_numpy().T[..., None], 300) * np.exp(0.1 * rng.normal(size=(30, 9)))
        rows = pd.DataFrame({"id": np.repeat(range(30), 9), "time": np.tile(t, 30), "conc": level.ravel()})
        self.frame = rows.assign(
            amt=np.where(rows.time == 0, 300, np.nan), conc=rows.conc.where(rows.time > 0)
        )
        self.data = dosed(self.frame)


@pytest.fixture(scope="session")
def trial():
    return Trial()


@pytest.fixture(scope="session")
def model(trial):
    return pf.PopulationModel(equations=ORAL).fit(trial.data)
