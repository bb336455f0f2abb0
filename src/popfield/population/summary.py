"""A population in a few words, for a terminal or a notebook."""

from html import escape

import numpy as np

from popfield.population.fields import Fields
from popfield.population.names import listed
from popfield.population.roles import unit_in


def _with_unit(name: str, unit: str | None) -> str:
    return f"{name} ({unit})" if unit and unit != unit_in(name)[1] else name


def _range(numbers: np.ndarray) -> str:
    low, high = numbers.min(), numbers.max()
    return f"{low:g}" if low == high else f"{low:g} to {high:g}"


def _censored(data: Fields) -> str:
    """As in "40 of load below 100"."""
    found = [
        f"{len(limits):,} of {name} {side} {_range(limits)}"
        for c, name in enumerate(data.channels if data.censored else ())
        for flag, side in ((1, "below"), (-1, "above"))
        if len(limits := data.values[data.censoring[:, c] == flag, c])
    ]
    return listed(found, 6)


def facts(data: Fields) -> dict[str, str]:
    """What the population holds, by heading."""
    if not len(data):
        return {"series": "0"}
    shortest, longest = data.lengths.min(), data.lengths.max()
    found = {
        "series": f"{len(data):,}",
        "subjects": f"{len(set(data.subjects.tolist())):,}",
        "points": f"{shortest:,}" if shortest == longest else f"{shortest:,} to {longest:,}",
        "times": f"{data.row_times.min():g} to {data.row_times.max():g} {data.time_unit}".strip(),
        "channels": listed([_with_unit(name, data.units.get(name)) for name in data.channels], 6),
        "missing": f"{np.isnan(data.values).mean():.1%}",
        "censored": _censored(data),
        "exposure": "" if data.exposure is None else _range(data.exposure),
        "covariates": listed(data.covariates.columns, 6),
        "labels": listed(data.labels.columns, 6),
        "inputs": listed(data.input_names, 6),
        "doses": listed(data.dose_names, 6),
    }
    return {heading: text for heading, text in found.items() if text}


def as_line(data: Fields) -> str:
    return f"Population({'; '.join(f'{heading}: {text}' for heading, text in facts(data).items())})"


def as_html(data: Fields) -> str:
    rows = [*facts(data).items(), *(("note", note) for note in data.notes[:10])]
    cells = "".join(f"<tr><th>{a}</th><td style='text-align: left'>{escape(b)}</td></tr>" for a, b in rows)
    return f"<table><caption>Population</caption>{cells}</table>"
