"""Everything that a report says about a fitted model and a population, worked out once."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from platform import python_version
from typing import Any

import numpy as np
import pandas as pd

from popfield.analysis import coupling
from popfield.analysis.grid import thinned
from popfield.analysis.groups import GroupComparison, Question, answer
from popfield.analysis.metrics import dynamical_variance
from popfield.analysis.quantities import channels_by_signal, featured, own_parameters, unit_of
from popfield.analysis.ranking import beside, described, rank
from popfield.analysis.scoring import Evaluation
from popfield.base.errors import DataError
from popfield.members.parametric import Parametric
from popfield.members.schema import with_channels
from popfield.phase.dynamics import FixedPoint, LimitCycle
from popfield.population import Population
from popfield.population.scaling import moments, tamed
lazy from popfield.model import PopulationModel
lazy from popfield.model.field import Field


@dataclass(frozen=True)
class Findings:
    """A model read against a population.

    `sample` is the data, or a random part of large data, less wild values; `paths` are its states.
    `variance` is the dynamical variance of the standardised sample and of its paths, raw and scale-free.
    """

    model: PopulationModel
    data: Population
    codes: np.ndarray
    sample: Population
    paths: Population
    variance: dict[str, dict[str, float]]
    points: list[FixedPoint]
    cycles: list[LimitCycle]
    ranking: pd.DataFrame
    features: pd.DataFrame
    groups: GroupComparison | None
    evaluation: Evaluation | None

    @cached_property
    def field(self) -> Field | None:
        """None for a model without dynamics."""
        return getattr(self.model, "field_", None)

    @property
    def law(self) -> Parametric | None:
        """None for a model without equations."""
        return getattr(self.model, "law_", None)

    @property
    def led_by_equations(self) -> bool:
        return self.model.recipe_ == "equations"

    @cached_property
    def loadings(self) -> pd.DataFrame | None:
        """Each channel's correlation with each state, where there are several channels."""
        return coupling.loadings(self.sample, self.paths) if len(self.data.channels) > 2 else None

    @cached_property
    def feature_summary(self) -> pd.DataFrame:
        """Each channel's features over the series. `doubt` is the median half-width of the intervals."""
        table = self.features.astype(dict.fromkeys(["estimate", "lower", "upper"], float))
        table = table.assign(doubt=(table["upper"] - table["lower"]) / 2, unit=self._units())
        each = table.groupby(["channel", "feature", "unit"], sort=False)
        estimates = each["estimate"]
        columns = {"series": each.size(), "median": estimates.median(), "doubt": each["doubt"].median()}
        ends = {"tenth": estimates.quantile(0.1), "ninetieth": estimates.quantile(0.9)}
        summary = pd.DataFrame(columns | ends).reset_index()
        return summary.iloc[
            pd.Index(self.data.channels).get_indexer(summary["channel"]).argsort(kind="stable")
        ]

    def tables(self) -> dict[str, pd.DataFrame]:
        """What `fit` writes as CSV, by the file's name. Series come with their covariates and labels."""
        model, about, groups = self.model, described(self.data), self.groups
        codes = pd.DataFrame(self.codes, columns=list(model.state_names_[: model.latent_dim_]))
        whose = about.iloc[self.features.index].reset_index(drop=True)
        features = self.features.assign(unit=self._units()).reset_index(drop=True)
        found = {
            "codes.csv": beside(about, codes),
            "features.csv": beside(features, whose.drop(columns="id")),
        }
        if model.equations is not None:
            own = own_parameters(model, self.data)
            facts = about.iloc[:, 1 + (not np.array_equal(self.data.ids, self.data.subjects)) :]
            each = facts.groupby(self.data.subjects)
            shared = each.first().where(each.nunique() == 1)
            found["parameters.csv"] = model.parameters_.reset_index()
            table = beside(own, shared).reset_index(drop=True)
            found["individuals.csv"] = beside(pd.DataFrame({"subject": own.index}), table)
        if self.loadings is not None:
            found["loadings.csv"] = self.loadings.reset_index(allow_duplicates=True)
        if groups is not None:
            found |= {"group_means.csv": groups.means, "group_differences.csv": groups.differences}
            if len(groups.coupling):
                found["group_coupling.csv"] = groups.coupling.reset_index()
        return found

    def _units(self) -> list[str]:
        pairs = zip(self.features["feature"], self.features["channel"], strict=True)
        return [unit_of(feature, channel, self.data) for feature, channel in pairs]

    def to_dict(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        model, data = self.model, self.data
        return {
            "data": {
                "series": len(data),
                "subjects": len(set(data.subjects.tolist())),
                "values": int((~np.isnan(data.values)).sum()),
                "channels": data.channels,
                "units": data.units,
                "time_unit": data.time_unit,
                "notes": data.notes,
            },
            "held_out": None if self.evaluation is None else self.evaluation.to_dict(),
            "dynamical_variance": self.variance,
            "dynamics": self._dynamics() if self.field else None,
            "equations": self.law
            and self.law.account._asdict() | {"parameters": self.law.parameters.to_dict("index")},
            "features": self.feature_summary.to_dict("records"),
            "groups": None if self.groups is None else self.groups.to_dict(),
            "oddest": self.ranking.head(10).to_dict("records"),
            "model": {
                "recipe": model.recipe_,
                "members": model.members_.reset_index().to_dict("records"),
                "interrupted": model.interrupted_,
                "choices": [{"name": c.name, "value": c.value, "why": c.why} for c in model.choices_],
                "notes": model.notes_,
                "parameters": model.get_params(),
            },
            "reading": data.reading,
            "versions": versions(),
        }

    @cached_property
    def main_channels(self) -> list[str]:
        """The channels in which signal most outweighs noise, best first; up to three keep their order."""
        return channels_by_signal(self.model, self.sample)

    def state_like(self, channel: str) -> tuple[str, float]:
        """The moving state whose ranks go most closely with or against a channel's, and their correlation."""
        field, values = self.model.field_, self.sample.values[:, self.sample.channels.index(channel)]
        rows = np.flatnonzero(~np.isnan(values))
        rows = rows[:: len(rows) // 20_000 + 1]
        table = np.column_stack([values[rows], self.paths.values[rows][:, field.moving]])
        ranks = pd.DataFrame(table).rank().to_numpy()
        centre, spread = moments(ranks)
        scores = np.nan_to_num((ranks - centre) / spread)
        correlations = scores[:, 0] @ scores[:, 1:] / max(len(rows), 1)
        best = np.abs(correlations).argmax()
        return field.state_names[field.moving[best]], float(correlations[best])

    def diffusion(self) -> dict[str, float]:
        """For each moving state, the mean of its diffusion over visited states, per square root of time."""
        field = self.model.field_
        sizes = field.diffusion(field.visited.sample(256)).mean(axis=0)
        return {field.state_names[index]: float(sizes[index]) for index in field.moving}

    def _dynamics(self) -> dict[str, Any]:
        model, field = self.model, self.model.field_
        states = list(model.state_names_)
        typical = dict(zip(states, field.typical["state"], strict=True))
        at = {key: field.typical[key] for key in ("time", "covariates", "inputs")}
        points = [
            asdict(point)
            | {"eigenvalues": [{"real": value.real, "imaginary": value.imag} for value in point.eigenvalues]}
            | {"measured": dict(zip(model.channels_, point.measured, strict=True))}
            for point in self.points
        ]
        cycles = [
            {"support": cycle.support, "period_interval": cycle.period_interval}
            | {"period": cycle.period, "multiplier": cycle.multiplier, "states": cycle.states[::4]}
            | {"measured_range": dict(zip(model.channels_, _ranges(cycle.measured), strict=True))}
            for cycle in self.cycles
        ]
        return {
            "states": states,
            "time_dependent": field.time_dependent,
            "beats_no_dynamics": field.informative,
            "at": at | {"traits": {name: typical[name] for name in model.trait_names_}},
            "fixed_points": points,
            "limit_cycles": cycles,
            "nullclines": field.nullclines() if len(field.moving) == 2 else None,
            "diffusion": self.diffusion(),
            "measurement_noise": model.noise_,
        }


def asked(
    data: Population, group: str | None, adjust: str | Sequence[str] | None, reference: Any
) -> Question | None:
    """The comparison of groups that these arguments ask for, if any, checked against the data."""
    if group is None and (adjust or reference is not None):
        raise DataError("`adjust` and `reference` apply to a comparison of groups. Name a label in `group`.")
    return None if group is None else Question.of(data, group, adjust, reference)


def examine(
    model: PopulationModel,
    data: Population,
    *,
    group: str | None = None,
    adjust: str | Sequence[str] | None = None,
    reference: Any = None,
    evaluation: Evaluation | None = None,
) -> Findings:
    """Infer states, rank the series, read the field and compare the groups that the label `group` names."""
    question = asked(data, group, adjust, reference)
    ranking, data = rank(model, data), with_channels(data, model.channels_)
    # A test of groups uses every subject; pictures need only a part.
    part = data if group is not None else thinned(data, 5000, 2_000_000)
    paths, sample = model.latent_paths(part), tamed(part)[0]
    field, features = getattr(model, "field_", None), featured(model, data)
    return Findings(
        model=model,
        data=data,
        codes=paths.values[paths.offsets[:-1], : model.latent_dim_]
        if part is data
        else model.transform(data),
        sample=sample,
        paths=paths,
        variance=_variance(model, sample, paths) if field else {},
        points=field.fixed_points() if field else [],
        cycles=field.limit_cycles() if field else [],
        ranking=ranking,
        features=features,
        groups=question and answer(model, data, question, known=(paths, features)),
        evaluation=evaluation,
    )


def versions() -> dict[str, str]:
    """Of Python, popfield and the libraries that decide its numbers."""
    packages = ("popfield", "jax", "equinox", "optax", "diffrax", "numpy", "scipy", "scikit-learn")
    return {"python": python_version()} | {name: version(name) for name in packages}


def _ranges(values: np.ndarray) -> np.ndarray:
    return np.stack([values.min(axis=0), values.max(axis=0)], axis=1)


def _variance(model: PopulationModel, sample: Population, paths: Population) -> dict[str, dict[str, float]]:
    if len(sample) < 2 or np.sort(sample.lengths)[-2] < 2:
        return {}
    scales = dict(zip(sample.channels, np.nan_to_num(moments(sample.values)[1], nan=np.inf), strict=True))

    def scaled(data: Population, columns: np.ndarray) -> Population:
        """Channels in SDs, also where they are the states."""
        names = [data.channels[column] for column in columns]
        return data.with_values(data.values[:, columns] / [scales.get(name, 1) for name in names], names)

    parts = {
        "measured": scaled(sample, np.arange(len(scales))),
        "encoded": scaled(paths, model.field_.moving),
    }
    return {
        name: {
            "raw": float(dynamical_variance(part)),
            "relative": float(dynamical_variance(part, relative=True)),
        }
        for name, part in parts.items()
    }
