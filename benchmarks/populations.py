"""Populations for the accuracy benchmark: simulated systems, and public recordings under POPFIELD_DATA."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp

import popfield as pf

Rate = Callable[[np.ndarray, np.ndarray], list[np.ndarray]]


def simulate(
    rate: Rate, box: list, times: np.ndarray, measured: list[int], noise: float, count: int
) -> pf.Population:
    """Series from starts within `box`; each individual has its own parameter between 0 and 1."""
    rng = np.random.default_rng(11)
    own, start = rng.random(count), rng.uniform(*np.array(box, float).T, (count, len(box))).T

    def flat(_: float, state: np.ndarray) -> np.ndarray:
        return np.concatenate(rate(state.reshape(start.shape), own))

    paths = solve_ivp(flat, times[[0, -1]], start.ravel(), t_eval=times, rtol=1e-7, atol=1e-9).y
    clean = paths.reshape(*start.shape, -1)[measured].transpose(1, 2, 0)
    return pf.Population.from_arrays(
        clean + noise * clean.std(axis=(0, 1)) * rng.normal(size=clean.shape), times
    )


def duffing() -> pf.Population:
    def rate(s: np.ndarray, own: np.ndarray) -> list[np.ndarray]:
        return [s[1], s[0] - s[0] ** 3 - (0.1 + 0.2 * own) * s[1]]

    return simulate(rate, [(-2, 2), (-1, 1)], np.arange(80) * 0.2, [0], 0.02, 200)


def brusselator() -> pf.Population:
    def rate(s: np.ndarray, own: np.ndarray) -> list[np.ndarray]:
        made = s[0] ** 2 * s[1] - (2.2 + 0.6 * own) * s[0]
        return [1 + made - s[0], -made]

    return simulate(rate, [(0.5, 2), (1, 3)], np.arange(80) * 0.25, [0, 1], 0.2, 60)


def epidemic() -> pf.Population:
    def rate(s: np.ndarray, own: np.ndarray) -> list[np.ndarray]:
        caught = (0.25 + 0.35 * own) * s[0] * s[1]
        return [-caught, caught - 0.1 * s[1]]

    return simulate(rate, [(0.7, 1), (0.001, 0.02)], np.arange(30) * 2.0, [1], 0.05, 150)


def lorenz() -> pf.Population:
    def rate(s: np.ndarray, own: np.ndarray) -> list[np.ndarray]:
        return [10 * (s[1] - s[0]), s[0] * (26 + 6 * own - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]]

    return simulate(rate, [(-15, 15), (-15, 15), (10, 40)], np.arange(120) * 0.04, [0, 1, 2], 0.05, 200)


def shared(name: str) -> Path:
    if not os.environ.get("POPFIELD_DATA"):
        raise FileNotFoundError("POPFIELD_DATA is not set")
    return Path(os.environ["POPFIELD_DATA"]) / name


def table(name: str, **reading: object) -> Callable[[], pf.Population]:
    return lambda: pf.read(shared("tables") / name, **reading)


def regions() -> pf.Population:
    """The first 60 volumes of each child's 116 brain regions."""
    data = pf.read(str(shared("fmri_roi/cni2019/sub-*/*.csv")), layout="transposed", step=2.5)
    return data.take_rows(data.row_times < 150).standardized()


POPULATIONS: dict[str, Callable[[], pf.Population]] = {
    "duffing": duffing,
    "brusselator": brusselator,
    "epidemic": epidemic,
    "lorenz": lorenz,
    "theophylline": table("Theoph.csv", id="Subject", time="Time", values="conc", covariates=["Wt", "Dose"]),
    "warfarin": table(
        "warfarin_monolix.csv",
        id="id",
        time="time",
        values="dv",
        channel="dvid",
        doses="amt",
        covariates="wt",
        repeats="mean",
    ),
    "gait": table("gait_long.csv", id="subject", time="cycle"),
    "remifentanil": table(
        "Remifentanil.csv",
        id="ID",
        time="Time",
        values="conc",
        inputs="Rate",
        covariates=["Age", "LBM"],
        repeats="mean",
    ),
    "weather": table(
        "canadian_weather_long.csv", id="station", time="day", values=["Temperature.C", "Precipitation.mm"]
    ),
    "regions": regions,
}
