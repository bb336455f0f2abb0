"""Series from the oddest down."""

import numpy as np
import pandas as pd

from popfield.population import Population, clock
lazy from popfield.model import PopulationModel


def rank(model: PopulationModel, data: Population) -> pd.DataFrame:
    """A row for each series, oddest first, indexed by its position in `data`.

    The columns are rank, id, score (higher is more typical), the time and channel where the series
    departs most, and then its subject, covariates and labels. Dates come back as dates.
    """
    table = model.departures(data).reset_index(drop=True)[["id", "score", "time", "channel"]]
    if data.origins is not None:
        table["time"] = clock.restored(table["time"].to_numpy(), data.origins, data.time_unit)
    table = beside(table, described(data).drop(columns="id")).sort_values("score", kind="stable")
    return beside(pd.DataFrame({"rank": np.arange(1, len(table) + 1)}, index=table.index), table)


def described(data: Population) -> pd.DataFrame:
    """Each series' id, its subject where that differs, its covariates and its labels."""
    names = {"id": data.ids} | ({} if np.array_equal(data.ids, data.subjects) else {"subject": data.subjects})
    return beside(beside(pd.DataFrame(names), data.covariates), data.labels)


def beside(left: pd.DataFrame, right: pd.DataFrame) -> pd.DataFrame:
    """Two tables side by side. A name that both have gets an underscore on the right."""
    return left.join(right, suffixes=("", "_"))
