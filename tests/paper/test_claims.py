import numpy as np
import pandas as pd
import pytest

from popfield.paper.claims import judge


def judged(rmse):
    """Verdicts for models whose error on each of 20 subjects is about their RMSE for the seed."""
    rng = np.random.default_rng(0)
    fits = pd.DataFrame(
        {"setting": "s", "recipe": "paper", "model": model, "seed": seed, "rmse": value}
        | {
            "dynamical_variance": 0.1 if "z" in model else 1,
            "relative_dynamical_variance": 3 if "z" in model else 1,
        }
        for model, values in rmse.items()
        for seed, value in enumerate(values)
    )
    errors = [value**2 + rng.normal(0, 0.1, 20) for value in fits.rmse]
    return judge(fits, errors, {"s": np.arange(20)}).set_index("claim")


@pytest.mark.parametrize(
    ("on_z", "verdict"),
    [
        ([0.5, 0.6, 0.7], "holds"),
        ([0.5, 0.6, 1.1], "unclear"),
        ([0.5, 0.6, np.nan], "unclear"),
        ([0.999, 0.999, 0.999], "unclear"),
        ([0.9, 1.2, 1.2], "does not hold"),
    ],
)
def test_a_win_needs_every_seed_and_significance(on_z, verdict):
    row = judged({"ODE(z)": on_z, "ODE(x)": [1, 1, 1]}).loc["ODE(z) beats ODE(x)"]
    assert (row.verdict, row.ratio) == (verdict, pytest.approx(np.nanmedian(on_z)))


def test_shrinking_passes_the_raw_variance_claim_only():
    verdicts = judged({"ODE(z)": [1], "ODE(x)": [1]}).verdict
    assert verdicts["Var[Δz] < Var[Δx], raw"] == "holds"
    assert verdicts["Var[Δz] < Var[Δx], scale-free"] == "does not hold"


def test_a_grid_is_judged_from_its_lowest_to_its_highest_variance():
    cells = [
        ("ODE(x)", 0.01, 1, 0.8),
        ("ODE(x)", 1, 10, 0.4),
        ("ODE(z)", 0.01, 1, 0.3),
        ("ODE(z)", 1, 5, 0.33),
    ]
    fits = pd.DataFrame(cells, columns=["model", "variance", "raw_rmse", "rmse"])
    fits = fits.assign(
        setting="s", recipe="joint", seed=0, dynamical_variance=1, relative_dynamical_variance=1
    )
    table = judge(fits, [], {})
    assert list(table.ratio[:6]) == pytest.approx([0.1, 10, 5, 2, 0.5, 1.1])
    assert list(table.verdict[:6] == "holds") == [True, False, False, False, True, True]
