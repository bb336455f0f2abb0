"""Notes on what was read without fault, but may not be what was meant."""

import warnings

import numpy as np
import pandas as pd

from popfield.base.reading import Reading
from popfield.population import Population
from popfield.population.names import listed
from popfield.readers.sources import Source
from popfield.readers.tables.cells import is_number


def look_alikes(data: Population) -> list[str]:
    """Notes on ids, channels or categories that differ only as a slip of typing would make them."""
    notes = []
    texts = {"The ids": data.ids[:5000], "The channels": np.array(data.channels[:5000])} | {
        **data.covariates.select_dtypes("str"),
        **data.labels.select_dtypes("str"),
    }
    for name, column in texts.items():
        distinct = pd.Series(pd.unique(column), dtype="str").dropna()
        forms = distinct.str.normalize("NFKC").str.casefold().str.replace(r"\.0*$", "", regex=True)
        if (twice := forms.duplicated()).any():
            first, second = distinct[forms == forms[twice].iloc[0]].iloc[:2]
            notes.append(
                f"{name}: {first!r} and {second!r} count as different. If they are one, spell them alike."
            )
    return notes


def numbers_as_categories(data: Population) -> list[str]:
    """Notes on covariates that would be numbers but for a word among them."""
    notes = []
    for name, column in data.covariates.select_dtypes("str").items():
        distinct = column.dropna().unique()[:100]
        words = [cell for cell in distinct if not is_number(cell)]
        if 0 < 2 * len(words) <= len(distinct):
            notes.append(f"{name} is read as categories, because {words[0]!r} is not a number.")
    return notes


def idle_limit(data: Population, options: Reading) -> list[str]:
    if not options.limit or data.censored or options.allow_absent:
        return []
    return ["No value is censored: `limit` applies only to cells such as BLQ, and to those `censored` flags."]


def scales(parts: dict[Source, Population]) -> list[str]:
    """Point out files whose values vary on quite different scales, as when units differ."""
    if len(parts) == 1:
        return []
    thinned = [part.values[:: len(part.values) // 10_000 + 1] for part in parts.values()]
    with warnings.catch_warnings(action="ignore"):  # A channel with one value or none has no spread.
        each = [np.nanstd(values, axis=0, ddof=1) for values in thinned]
    spreads = pd.DataFrame(
        [dict(zip(part.channels, row, strict=True)) for part, row in zip(parts.values(), each, strict=True)],
        index=[source.name for source in parts],
    )
    spreads = spreads.where(spreads > 0)
    relative = (spreads / spreads.median()).T.median().dropna()
    if relative.empty or relative.max() < 100 * relative.min():
        return []
    large = relative > np.sqrt(relative.max() * relative.min())
    return [
        f"The scale differs {relative.max() / relative.min():,.0f}-fold between files: it is larger in "
        f"{listed(relative.index[large], 3)} than in {listed(relative.index[~large], 3)}. "
        "Check their units, or use `standardize`."
    ]
