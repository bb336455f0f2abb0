"""What is compared and tabulated by name: the features of curves, and the parameters of equations."""

from dataclasses import replace

import numpy as np
import pandas as pd

from popfield.analysis.differences import KEYS
from popfield.model.features import COLUMNS, FEATURES, POINTS
from popfield.population import Population
from popfield.population.scaling import moments
lazy from popfield.model import PopulationModel

FEW_CHANNELS = 8  # up to which channels are told of one by one
_BUDGET = 1_000_000  # points of curves that a report or a comparison works out


def featured(model: PopulationModel, data: Population) -> pd.DataFrame:
    """`model.features`, indexed by each series' position. Of large data, a random part or none."""
    order = np.random.default_rng(0).permutation(len(data))
    costs = data.lengths[order].clip(POINTS) * len(model.channels_)
    chosen = np.sort(order[costs.cumsum() <= _BUDGET])
    if not len(chosen):
        return pd.DataFrame(index=chosen, columns=COLUMNS)
    part = data if len(chosen) == len(data) else data[chosen]
    table = model.features(replace(part, ids=chosen.astype(str)))  # ids need not be distinct
    places = table["id"].to_numpy().astype(int)
    return table.assign(id=data.ids[places]).set_axis(places)


def own_parameters(model: PopulationModel, data: Population) -> pd.DataFrame:
    """`model.individuals` if equations were asked for. A law that the data chose is only one guess."""
    return pd.DataFrame() if model.equations is None else model.individuals(data)


def unit_of(feature: str, channel: str, data: Population) -> str:
    """In the user's units, or empty where one of them is not known."""
    value, time = data.units.get(channel), data.time_unit
    units = {"peak": value, "area": value and time and f"{time}·{value}", "growth_rate": time and f"1/{time}"}
    return units.get(feature, time) or ""


def by_series(data: Population, features: pd.DataFrame, parameters: pd.DataFrame) -> pd.DataFrame:
    """A row for each series, and a column under KEYS for each parameter and each feature that some have."""
    wide = features.pivot(columns=["channel", "feature"], values="estimate").reindex(range(len(data)))
    found = {("", name, ""): column.to_numpy(float) for name, column in parameters.items()}
    for channel in data.channels:
        for feature in FEATURES:
            if (channel, feature) in wide:
                found[channel, feature, unit_of(feature, channel, data)] = wide[channel, feature].to_numpy()
    table = pd.DataFrame(dict(enumerate(found.values())), index=range(len(data)), dtype=float)
    return table.set_axis(pd.MultiIndex.from_tuples(found, names=KEYS), axis=1)


def well_followed(model: PopulationModel, data: Population) -> list[str]:
    """The channels whose features are their own. Many share a few states, and so each other's changes."""
    if len(data.channels) <= FEW_CHANNELS:
        return list(data.channels)
    spread = zip(data.channels, moments(data.values)[1], strict=True)
    noise = model.noise_
    return [name for name, size in spread if noise[name] < size / 3]


def channels_by_signal(model: PopulationModel, data: Population) -> list[str]:
    """The channels in which signal most outweighs noise, best first; up to three keep their order."""
    spread = pd.Series(moments(data.values)[1], data.channels)
    varied = spread.dropna() if spread.notna().any() else spread
    if len(varied) <= 3:
        return list(varied.index)
    return list((pd.Series(model.noise_)[varied.index] / varied).sort_values(kind="stable").index)
