"""The paper's Figures 1 to 5, from our own fits."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from popfield.engine.losses import bounded_complexity
from popfield.paper.experiments import Setting
from popfield.plot import portrait, series, style
from popfield.report.page import Figures
from popfield.workflows.compare_fits import codes_over_time, standardised

Models = Mapping[tuple[str, str, str], Any]
"""The first seed's fitted models, by setting, recipe and name. Those that failed are absent."""

_LINES = {"ODE(x)": style.RED, "ODE(z)": style.BLUE, "PCA": style.GREY}


def encoding(name: str, setting: Setting, models: Models) -> Figures:
    """Figure 1."""
    shown = setting.test[np.random.default_rng(0).permutation(len(setting.test))[:60]]
    populations = {"x, standardised": standardised(shown, setting.train)} | {
        f"z, {recipe} recipe": codes_over_time(model, shown)
        for (place, recipe, kind), model in models.items()
        if (place, kind) == (name, "ODE(z)")
    }
    panels = [series.population(data, ax=style.panel()) for data in populations.values()]
    for ax, title in zip(panels, populations, strict=True):
        style.title(ax, title)
    return Figures(
        panels,
        f"Figure 1. The same test series ({name}) before and after encoding. The paper expects the encoded "
        "ones to move more alike. Mind the scales: shrinking z lowers its dynamical variance for free.",
    )


def error_by_variance(fits: pd.DataFrame) -> Figures:
    """Figure 2."""
    panels = []
    for measure, label in (("raw_rmse", "RMSE, raw"), ("rmse", "RMSE in training SDs")):
        for recipe, part in fits.groupby("recipe", sort=False):
            ax, entries = style.panel(), []
            for model, color in _LINES.items():
                curves = part[part.model == model].pivot_table(measure, "variance", "mean")
                ax.plot(curves, color=color, alpha=0.3, linewidth=0.8)
                look = "o--" if model == "PCA" else "o-"
                entries.append((ax.plot(curves.mean(axis=1), look, color=color, markersize=4)[0], model))
            ax.set(xscale="log", yscale="log", xlabel="variance of the steps", ylabel=label)
            style.title(ax, f"{recipe} recipe")
            style.legend(ax, entries)
            panels.append(ax)
    return Figures(
        panels,
        "Figure 2. Test error against dynamical variance. Each faint line is one mean step, and the strong "
        "line is their average. On Gaussian walks no code of one number can do better than PCA, "
        "short of packing several numbers into its digits.",
    )


def fields(number: int, settings: Mapping[str, Setting], models: Models, kinds: tuple[str, ...]) -> Figures:
    """Figures 3 and 4."""
    panels = []
    for name, setting in settings.items():
        for (place, recipe, kind), model in models.items():
            if place == name and kind in kinds:
                panels.append(
                    portrait.field(model, setting.test, view=model.state_names_[0], ax=style.panel())
                )
                style.title(panels[-1], f"{name}: {kind}, {recipe} recipe")
    return Figures(
        panels,
        f"Figure {number}. The learned slope of the first state, faded away from the data, with the paths "
        "inferred for some test series. Where a model has augmented states, arrows average over them.",
    )


def loss_components() -> Figures:
    """Figure 5, from the function that training differentiates."""
    lower, upper, panels = 0.1, 1.0, []
    for title, start, end in (("m, below the lower bound", 0.01, 0.2), ("M, above the upper bound", 0.5, 3)):
        ax, measured = style.panel(), np.linspace(start, end, 200)
        ax.plot(measured, bounded_complexity(measured, lower, upper))
        ax.set(xlabel="dynamical complexity", ylabel="loss")
        style.title(ax, title)
        panels.append(ax)
    return Figures(
        panels,
        f"Figure 5. The two parts of the bounded complexity loss, for bounds of {lower:g} and {upper:g}. "
        "The lower part is steepest far below its bound, where the paper's text says that it is flat.",
    )
