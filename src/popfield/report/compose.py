"""The report on a fitted model: its sections in order, and those on data, scores, odd series and settings."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from popfield import plot
from popfield.analysis import grid as grids
from popfield.analysis.findings import Findings, versions
from popfield.analysis.scoring import Evaluation, Task
from popfield.base.parameters import changed
from popfield.plot import series, style
from popfield.population import Population
from popfield.population.summary import facts
from popfield.report import equations, features, groups, interpretation, plate
from popfield.report.page import Block, Bullets, Code, Figures, Section, Table, number, render
from popfield.report.summary import ODD, TASKS, speakers, summary
from popfield.report.words import channels, duration, moment

SMALL = (3.2, 2.4)
_PICKS = ((0.1, "Good"), (0.5, "Typical"), (0.9, "Poor"))
_CENSORED = "A triangle is a value beyond a limit: it sits at the limit, and points to where the value lies. "


def page(found: Findings, command: str | None = None) -> str:
    """The whole report, as HTML. What was asked for comes first, and then what the model is like."""
    law, asked = equations.sections(found), found.model.equations is not None
    sections = [
        *law[: -1 if asked else 0],
        groups.section(found, found.groups) if found.groups else None,
        plate.section(found),
        *(law[-1:] if asked else ()),
        features.section(found),
        _data(found),
        _prediction(found, found.evaluation) if found.evaluation and found.evaluation.tasks else None,
        _members(found) if not asked else None,
        *(() if asked else law),
        interpretation.dynamics(found) if found.field and not equations.only_settles(found) else None,
        (equations.subjects if found.led_by_equations else interpretation.individuals)(found),
        _oddest(found) if len(found.data) > 3 else None,
        _settings(found, command),
    ]
    return render(
        f"Population dynamics of {channels(found)}",
        summary(found),
        [section for section in sections if section],
    )


def _data(found: Findings) -> Section:
    data, color = found.data, interpretation.colour(found)
    blocks: list[Block] = [Table(pd.DataFrame(facts(data).items(), columns=["", ""]))]
    if len(notes := [*data.notes, *found.model.notes_]) > 20:
        notes[20:] = [f"And {len(notes) - 20} more, in metrics.json."]
    if notes:
        blocks.append(Bullets(notes))
    state = channel = found.main_channels[0]
    caption = f"Each line is one series{', of a random 60' if len(found.sample) > 60 else ''}. "
    caption += _CENSORED * data.censored
    before = plot.population(found.sample, channel, color=color, ax=style.panel())
    style.title(before, "As measured")
    if found.field is None or found.led_by_equations:
        return Section("What was read", [*blocks, Figures([before], caption)])
    caption += "The lead turns measurements into states, which it moves along one field for everyone."
    if found.model.space != "observed" or channel not in found.paths.channels:
        state, correlation = found.state_like(channel)
        caption += (
            f" Of those, {state} {'mirrors' if correlation < 0 else 'follows'} {style.titled(channel)} most "
            f"closely (rank correlation {correlation:.2f})."
        )
    after = plot.population(found.paths, state, color=color, ax=style.panel())
    style.title(after, "After encoding")
    if found.variance:
        measured, encoded = found.variance["measured"], found.variance["encoded"]
        caption += (
            " The dynamical variance says how much the series disagree about each step. As a share of the "
            f"values' variance it is {number(measured['relative'], 2)} as measured and "
            f"{number(encoded['relative'], 2)} after encoding (unscaled: {number(measured['raw'], 2)} and "
            f"{number(encoded['raw'], 2)})."
        )
    return Section("What was read", [*blocks, Figures([before, after], caption)])


def _prediction(found: Findings, evaluation: Evaluation) -> Section:
    errors, names = evaluation.to_frame(), evaluation.test.channels
    table = errors.rename(columns=TASKS)
    best = [(int(errors[name].argmin()), column + 1) for column, name in enumerate(errors)]
    caption = (
        "Root mean square error, in standard deviations of the training values: lower is better, and the "
        "best is in bold. “Own last value” carries a series' last measurement forward. “Gaussian "
        "conditioning” is the best linear guess from the population's mean and covariance. “Neighbours” "
        "averages the most similar training series."
    )
    if len(names) == 1:
        unit = evaluation.test.units.get(names[0], f"units of {names[0]}")
        for name, task in evaluation.tasks.items():
            table[f"{TASKS[name]}, in {unit}"] = [each[names[0]] for each in task.channel_errors.values()]
    hidden = "the later half of each series"
    if evaluation.context is not None:
        hidden = f"all after a series' first {duration(found, evaluation.context)}"
    if evaluation.horizon is not None:
        hidden += f" (scored up to {duration(found, evaluation.horizon)} ahead)"
    covers = " and ".join(f"{task.cover:.0%} in {TASKS[name]}" for name, task in evaluation.tasks.items())
    blocks: list[Block] = [
        f"Scored on {evaluation.description}, which neither training nor any choice of settings had seen. "
        f"Forecasting hides {hidden}, and filling gaps hides the middle third. The share of hidden values "
        f"inside the model's 90% intervals is {covers}.",
        Table(table.rename_axis("method").reset_index(), caption, best),
    ]
    for name, task in evaluation.tasks.items():
        caption = (
            f"{TASKS[name].capitalize()}, for held-out series of small, middling and large error. The model "
            "saw the dark dots and not the hollow ones. The line is its estimate, and the band should hold "
            "90% of the dots. "
        ) + _CENSORED * evaluation.test.censored
        if panels := _examples(evaluation.test, task, found.main_channels[0]):
            blocks.append(Figures(panels, caption))
    return Section("How well it predicts", blocks)


def _examples(test: Population, task: Task, channel: str) -> list[Axes]:
    """Held-out series with a small, a middling and a large error in `channel`."""
    column = test.channels.index(channel)
    estimates, truth = task.prediction.mean.values[:, column], test.values[:, column]
    misses = np.where(task.hidden, estimates - truth, np.nan)
    order = pd.Series(misses**2).groupby(test.series_index).mean().dropna().sort_values().index
    picks = {order[round(share * (len(order) - 1))]: words for share, words in _PICKS if len(order)}
    panels = []
    for index, words in picks.items():
        panels.append(ax := style.panel(SMALL))
        series.draw_forecast(ax, test, task.prediction, index, channel, hidden=task.hidden)
        style.title(ax, (f"{words}: " if len(picks) == len(_PICKS) else "") + _named(test.ids[index]))
    return panels


def _members(found: Findings) -> Section:
    members = found.model.members_
    table = pd.DataFrame(
        {
            "member": members.index + np.where(members["lead"], " (lead)", ""),
            "error": members["error"],
            "weight": members["weight"].map("{:.0%}".format),
            "error at later times": members["error_past"],
            "weight at later times": members["weight_past"].map("{:.0%}".format),
        }
    )
    if members["note"].any():
        table["note"] = members["note"]
    caption = (
        "Errors are in standard deviations of the training values, on subjects set aside within the training "
        "data. Those at later times come from a further fit that saw only the early times. “curves” "
        "describes whole curves, and the others learn dynamics. Codes and the field come from the lead "
        "alone."
    )
    return Section("Which members answer", [speakers(found), Table(table, caption)])


def _oddest(found: Findings) -> Section:
    data, top = found.data, found.ranking.dropna(subset="score").head(10)
    table = top.iloc[:, :8].rename(columns={"time": "departs most at", "channel": "in channel"})
    if top["time"].dtype.kind == "f":
        table["departs most at"] = [moment(found, time, 6) for time in top["time"]]
    if len(data.channels) == 1:
        table = table.drop(columns="in channel")
    caption = (
        f"A usual series scores near 0, and an odd one below {ODD}. Some series always come first, so look "
        "before calling one faulty."
    )
    aligned, panels = grids.staggered(data), []
    others = grids.thinned(found.sample, 40, 10**6)
    for index, row in top.head(3).iterrows():
        one, column = data[index], data.channels.index(row["channel"])
        panels.append(ax := style.panel(SMALL))
        times = [grids.lined_up(part, aligned) for part in (others, one)]
        grey = np.tile([0.6, 0.63, 0.66, 1], (len(others), 1))
        series.draw_lines(ax, others, times[0], others.values[:, column], np.arange(len(others)), grey, 0.5)
        at = int(np.abs(one.original_times() - row["time"]).argmin())
        rows = np.flatnonzero(~np.isnan(one.values[:, column]))
        rows = rows[np.abs(rows - at) < 1000]
        ax.plot(
            times[1][rows], one.values[rows, column], color=style.RED, marker="." if len(rows) < 30 else None
        )
        series.draw_censored(ax, one, times[1], column, np.isin(np.arange(len(one.values)), rows))
        ax.axvline(times[1][at], color=style.INK, linestyle=":", linewidth=1)
        if len(one.row_times) > 1000:
            ax.set_xlim(*times[1][rows[[0, -1]]])
        ax.set_xlabel(series.time_label(data, aligned))
        ax.set_ylabel(style.with_unit(row["channel"], data.units.get(row["channel"])))
        style.title(ax, _named(row["id"]))
    figures = Figures(
        panels,
        "The oddest series in orange, over others in grey. The dotted line is where each departs most.",
    )
    return Section("The oddest series", [Table(table, caption), figures])


def _settings(found: Findings, command: str | None) -> Section:
    model = found.model
    choices = pd.DataFrame(
        [(c.name, _text(c.value), c.why) for c in model.choices_], columns=["setting", "value", "why"]
    )
    reading = {name: value for name, value in found.data.reading.items() if name != "allow_absent"}
    lines = [f"data = pf.read(files, {_keywords(reading)})"] if found.data.reading else []
    lines.append(
        f"model = pf.PopulationModel({_keywords(changed(model.get_params()) | {'seed': model.seed})})"
    )
    caption = "The lead's loss during training."
    if model.history_["held_out"].notna().any():
        caption = (
            "The validation error is on subjects set aside within the training data, and decided when to "
            "stop. If it is still falling at the end, more steps may help."
        )
    trained = model.history_["loss"].notna().any()
    curves = [Figures([plot.training(model, ax=style.panel((4.8, 3.0)))], caption)] if trained else []
    return Section(
        "How the model was fitted",
        [
            Table(choices, "What was chosen from the data, and why."),
            *curves,
            "To repeat this run:" if command else "The settings:",
            Code(command or "\n".join(lines)),
            "Versions: " + ", ".join(f"{name} {each}" for name, each in versions().items()) + ".",
        ],
    )


def _named(id: str) -> str:
    return f"series {id}" if len(id) < 5 else id if len(id) <= 24 else "…" + id[-23:]


def _text(value: object) -> str:
    return number(value) if isinstance(value, float) else str(value)[:300]


def _keywords(values: dict[str, object]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())
