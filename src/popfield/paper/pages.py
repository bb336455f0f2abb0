"""An experiment's report: verdicts first, then the paper's tables and figures."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from popfield.paper import figures
from popfield.paper.claims import RULES
from popfield.paper.experiments import Experiment
from popfield.paper.published import PUBLISHED
from popfield.report.page import Block, Bullets, Section, Table, render
from popfield.workflows.compare import HEADINGS, HOW_TO_READ

TITLES = {"synthetic": "synthetic lines", "ecg": "ECG windows", "fmri": "fMRI lines"}
_OTHER_SCALE = (
    "The paper does not state its scaling, so compare ratios and rankings with its figures, not sizes."
)


def page(
    experiment: str,
    plan: Experiment,
    fits: pd.DataFrame,
    claims: pd.DataFrame,
    models: figures.Models,
    notes: Sequence[str],
) -> str:
    """The whole HTML page."""
    first = plan.central or next(iter(plan.settings))
    pictures: list[Block] = [figures.encoding(first, plan.settings[first], models)]
    if experiment == "synthetic":
        pictures += [figures.error_by_variance(fits), figures.loss_components()]
        tables = _grid_tables(fits)
    else:
        number, kinds = (3, ("ODE(z)",)) if experiment == "fmri" else (4, ("ODE(z)", "ODE(x)"))
        pictures.append(figures.fields(number, plan.settings, models, kinds))
        tables = _tables(fits)
    chosen = pd.DataFrame(
        {name: dict(plan.settings[name].params) for name in ([first] if plan.central else plan.settings)}
    )
    if chosen.size:
        frame = chosen.drop(index="recipe", errors="ignore").reset_index(names="parameter")
        tables.append(Table(frame, "Table 3. Hyperparameters of the paper recipe. joint keeps its defaults."))
    tallies = {recipe: Counter(part.verdict) for recipe, part in claims.groupby("recipe", sort=False)}
    counts = [
        f"Under the {recipe} recipe, {tally['holds']} of {tally.total()} checks of the paper's claims hold. "
        f"Not holding: {tally['does not hold']}. Unclear: {tally['unclear']}."
        for recipe, tally in tallies.items()
    ]
    verdicts = claims.sort_values("recipe", ascending=False, kind="stable").pivot_table(
        "verdict", ["recipe", "claim"], "setting", aggfunc="first", sort=False
    )
    evidence = Table(claims.rename(columns=HEADINGS), f"{RULES} Lowest and highest are over seeds.")
    sections = [
        Section("Verdicts", [Table(_flat(verdicts), "The last section gives the evidence and the rules.")]),
        Section("Tables", tables),
        Section("Figures", pictures),
        Section("Evidence for the verdicts", [HOW_TO_READ, evidence]),
    ]
    return render(f"The paper's experiment on {TITLES[experiment]}", [*counts, Bullets(notes)], sections)


def _tables(fits: pd.DataFrame) -> list[Block]:
    spaces = fits[fits.model.isin(["ODE(x)", "ODE(z)"])]
    kept = fits.pivot_table("numbers_kept", "model", "setting", sort=False)
    return [
        f"Medians over seeds, on the test series, in training SDs. {_OTHER_SCALE}",
        _beside(spaces, "dynamical_variance", "Table 1. Dynamical variance of x and of z."),
        _beside(
            spaces,
            "relative_dynamical_variance",
            "Table 1, scale-free: divided by the variance of the values.",
        ),
        _beside(fits, "rmse", "Table 2. RMSE."),
        _beside(fits, "cosine_dissimilarity", "Table 2. Cosine dissimilarity."),
        Table(_flat(kept), "Numbers kept per series."),
    ]


def _beside(fits: pd.DataFrame, measure: str, caption: str) -> Table:
    """A row per setting and model; a column for the paper's figure, and one per recipe."""
    table = fits.pivot_table(measure, ["setting", "model"], "recipe", "median", sort=False)
    table = table.reindex(fits.setting.unique(), level="setting").add_suffix(" recipe")
    published = [PUBLISHED.get((measure, setting, model)) for setting, model in table.index]
    if any(published):
        table.insert(0, "published", pd.Series(published, table.index, float))
    return Table(_flat(table), caption)


def _grid_tables(fits: pd.DataFrame) -> list[Block]:
    return [
        Table(
            _flat(fits.pivot_table(measure, ["recipe", "model"], "variance", sort=False)),
            f"{label}, by the variance of the steps. Averaged over mean steps and seeds.",
        )
        for measure, label in (("raw_rmse", "Test RMSE, raw"), ("rmse", "Test RMSE in training SDs"))
    ]


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(columns=str).rename_axis(columns=None).reset_index()
