"""Draw one of the manual's pictures, chosen by its file's name.

    python benchmarks/picture.py docs/demo.png

Those of real recordings find them through POPFIELD_DATA.
"""

import contextlib
import io
import os
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import popfield as pf
from popfield.cli.commands import DEMO
from popfield.plot import series, style


def demo() -> Figure:
    cells = pf.datasets.neurons()
    train, test = cells.split(test=0.25, seed=0)
    model = pf.PopulationModel(**DEMO).fit(train)

    figure = Figure(figsize=(11, 5.2), layout="constrained")
    panels = figure.subplot_mosaic([["in", "field"], ["out", "field"]], width_ratios=[1, 1.05])
    pf.plot.population(train, "voltage", color="treatment", most=14, ax=panels["in"]).get_legend().remove()
    pf.plot.field(model, train, color="treatment", ax=panels["field"])

    cell = test[0]
    hidden = cell.row_times > 8
    seen = cell.with_values(np.where(hidden[:, None], np.nan, cell.values))
    series.draw_forecast(panels["out"], cell, model.predict(seen), 0, "voltage", hidden=hidden)
    panels["out"].axvspan(8, 30, color=style.GREY, alpha=0.1, linewidth=0)

    titles = {
        "in": "Noisy recordings go in",
        "field": "One vector field comes out",
        "out": "A new cell, forecast from its first 8 ms",
    }
    for name, ax in panels.items():
        ax.set_title(titles[name], loc="left", fontsize=12, fontweight="bold", color=style.INK)
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def groups() -> Figure:
    table = Path(os.environ["POPFIELD_DATA"], "tables/ChickWeight.csv")
    chicks = pf.read(table, id="Chick", time="Time", values="weight", labels="Diet")
    diets = pf.compare_groups(pf.PopulationModel().fit(chicks), chicks, "Diet")
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    course, *others = figure.subplots(1, 3, width_ratios=[1.3, 1, 1])
    pf.plot.groups(chicks, "Diet", ax=course)
    for ax, feature in zip(others, ("growth_rate", "peak"), strict=True):
        pf.plot.differences(diets, feature, ax=ax).set_ylabel("Diet")
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def discovery() -> Figure:
    table = Path(os.environ["POPFIELD_DATA"], "recordings/pendulum_single.csv")
    swings = pf.read(table, id="id", time="time", values=["theta", "omega"])
    model = pf.PopulationModel(equations="discover").fit(swings)
    one, figure = swings[0], Figure(figsize=(9, 3.6), layout="constrained")
    solved, rates = model.law_.curves(one)[1], model.law_.account.discovery.rates
    for k, ax in enumerate(figure.subplots(2, sharex=True)):
        ax.plot(one.row_times, solved[:, k], color=style.BLUE)
        ax.plot(one.row_times[::5], one.values[::5, k], "o", color=style.INK, markersize=2.5)
        ax.set_title(rates[k].text, loc="left", fontfamily="monospace", color=style.INK)
        ax.set_ylabel(rates[k].state)
        ax.spines[["top", "right"]].set_visible(False)
    ax.set_xlabel("time (s)")
    return figure


def plate() -> Figure:
    name = Path(os.environ["POPFIELD_DATA"], "plate_reader/Tecan_210115.xlsx")
    options = {"join": name.with_suffix(".csv"), "blank": "Strain=0", "same_start": True}
    wells = pf.read(name, values="OD", time_unit="h", **options)
    model = pf.PopulationModel(recipe="curves").fit(wells)
    strains, figure = (
        pf.compare_groups(model, wells, "Strain"),
        Figure(figsize=(9, 4.4), layout="constrained"),
    )
    panels = figure.subplot_mosaic([["plate", "growth_rate"], ["plate", "lag"]], width_ratios=[2.3, 1])
    pf.plot.plate(wells, model=model, color="Strain", ax=panels.pop("plate")).get_legend().remove()
    for feature, ax in panels.items():
        pf.plot.differences(strains, feature, ax=ax).spines[["top", "right"]].set_visible(False)
    return figure


def _documented(page: str, files: dict[str, str]) -> dict:
    """The names that a page's first Python example defines, given `files` from its other blocks."""
    text = (Path(__file__).parents[1] / "docs" / page).read_text()
    blocks = dict(reversed(re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("pk").symlink_to(Path(os.environ["POPFIELD_DATA"], "pk"))
        for name, language in files.items():
            Path(name).write_text(blocks[language])
        exec(blocks["python"], names := {})
    return names


def equations() -> Figure:
    names, figure = _documented("equations.md", {}), Figure(figsize=(9, 3.2), layout="constrained")
    one, check = figure.subplots(1, 2, width_ratios=[1, 1.4])
    style.title(
        pf.plot.individual_fit(names["model"], names["data"], "1", ax=one), "One subject, and a typical one"
    )
    pf.plot.predictive_check(names["model"], names["data"], ax=check)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def dosing() -> Figure:
    names = _documented("dosing.md", {"pheno.txt": "text", "regimen.csv": "csv"})
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    one, new = figure.subplots(1, 2, width_ratios=[1, 1.4])
    style.title(pf.plot.individual_fit(names["model"], names["study"], "4", ax=one), "A newborn in the study")
    mean, lower, upper = names["levels"]
    new.fill_between(
        mean.row_times, lower.values[:, 0], upper.values[:, 0], color=style.BLUE, alpha=0.2, lw=0
    )
    new.plot(mean.row_times, mean.values[:, 0], color=style.BLUE)
    new.set(xlabel="TIME", ylabel="DV")
    style.title(new, "A new regimen, with its 90% band")
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def paper() -> Figure:
    train, test = pf.datasets.lines().split(test=0.1, seed=0)
    model, shown = pf.PopulationModel(recipe="paper").fit(train), test[:40]
    views = {
        "Lines x": shown,
        "Encoded as z": model.latent_paths(shown),
        "From z(0) alone": model.reconstruct(shown),
    }
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    for ax, (title, data) in zip(figure.subplots(1, 3), views.items(), strict=True):
        pf.plot.population(data, data.channels[0], ax=ax)
        ax.set_title(title, loc="left", fontsize=12, fontweight="bold", color=style.INK)
        ax.spines[["top", "right"]].set_visible(False)
    return figure


PICTURES = {draw.__name__: draw for draw in (demo, discovery, dosing, equations, groups, paper, plate)}

if __name__ == "__main__":
    buffer, path = io.BytesIO(), Path(sys.argv[1])
    PICTURES[path.stem]().savefig(buffer, format="png", dpi=150)
    Image.open(buffer).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
