"""The paper's claims, each as a ratio that must stay below a limit."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from popfield.analysis.grid import mean_of
from popfield.analysis.significance import paired_test

LEVEL = 0.05
CONSISTENT = 1.25  # the most that an error may change across the variances, and still be called the same
RULES = (
    "A ratio below its limit supports the claim. A claim holds if that is so under every seed and, where "
    f"two models are compared on one population, p over subjects is below {LEVEL}. It does not hold if the "
    "median ratio is at or above the limit. Otherwise it is unclear."
)
_RIVALS = [("ODE(z)", "ODE(x)"), ("SDE(z)", "SDE(x)")] + [
    (model, rival) for rival in ("AE", "HRNN") for model in ("ODE(z)", "SDE(z)")
]


def judge(fits: pd.DataFrame, errors: np.ndarray | list, subjects: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """One row for each claim, setting and recipe. A grid of settings is judged as a whole.

    Args:
        fits: One row per fit, numbered from 0; a grid's have a `variance`.
        errors: For each fit, the error of each test series.
        subjects: For each setting, the subject of each test series.
    """
    on_grid = "variance" in fits
    rows = []
    places = pd.Series("whole grid", fits.index) if on_grid else fits.setting
    for (setting, recipe), part in fits.groupby([places, "recipe"], sort=False):
        claims = [*(_about_variance(part) if on_grid else []), *_about_encoding(part)]
        for model, rival in _RIVALS:
            if {model, rival} <= set(part.model):
                ratios = _by_seed(part, model, "rmse") / _by_seed(part, rival, "rmse")
                test = {}
                if not on_grid:
                    pair = (part.index[part.model == name] for name in (model, rival))
                    ours, theirs = (mean_of(np.array([errors[i] for i in index])) for index in pair)
                    test = paired_test(ours, theirs, subjects[setting])._asdict()
                claims.append(_verdict(f"{model} beats {rival}", ratios, 1, **test))
        rows += [{"claim": claim["claim"], "setting": setting, "recipe": recipe} | claim for claim in claims]
    table = pd.DataFrame(rows)
    return table.sort_values(
        "claim", key=lambda names: names.factorize()[0], kind="stable", ignore_index=True
    )


def _about_variance(fits: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Section 3: the error at the highest variance of the steps, over that at the lowest."""
    low, high = (fits[fits.variance == end] for end in (fits.variance.min(), fits.variance.max()))
    for measure, units in (("raw_rmse", "raw"), ("rmse", "in SDs")):
        on_x, on_z = (_by_seed(high, m, measure) / _by_seed(low, m, measure) for m in ("ODE(x)", "ODE(z)"))
        yield _verdict(
            f"ODE(x) follows a low variance better than a high one, {units}", 1 / on_x, 1 / CONSISTENT
        )
        yield _verdict(f"ODE(x) seems to improve as the variance grows, {units}", on_x, 1)
        yield _verdict(f"ODE(z) stays consistent, {units}", np.maximum(on_z, 1 / on_z), CONSISTENT)


def _about_encoding(fits: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for measure, units in (("dynamical_variance", "raw"), ("relative_dynamical_variance", "scale-free")):
        # That of x is the data's own, so any seed whose fit did not fail gives it.
        ratios = _by_seed(fits, "ODE(z)", measure) / _by_seed(fits, "ODE(x)", measure).max()
        yield _verdict(f"Var[Δz] < Var[Δx], {units}", ratios, 1)


def _by_seed(fits: pd.DataFrame, model: str, measure: str) -> pd.Series:
    """The geometric mean over settings, so that each counts alike. NaN for a seed with a failed fit."""
    own = fits[fits.model == model]
    return np.exp(np.log(own[measure].clip(lower=1e-30)).groupby(own.seed).mean(skipna=False))


def _verdict(claim: str, ratios: pd.Series, limit: float, **test: float) -> dict[str, Any]:
    if ratios.median() >= limit:
        verdict = "does not hold"
    else:
        verdict = "holds" if (ratios < limit).all() and test.get("p_subjects", 0) < LEVEL else "unclear"
    spread = {"ratio": ratios.median(), "lowest": ratios.min(), "highest": ratios.max()}
    return {"claim": claim, "verdict": verdict} | spread | {"limit": float(limit)} | test
