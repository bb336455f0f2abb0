"""Given equations, or the library's best law, as a candidate for the blend."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from popfield.base.errors import DataError
from popfield.base.parameters import PARAMETERS, changed
from popfield.members.base import Candidate, Checkpoint, Choice
from popfield.members.equations.discovery.fitting import discovered, require_searchable
from popfield.members.equations.estimation import resumed, sampled, with_best_noise
from popfield.members.equations.laplace import Laplace
from popfield.members.equations.library import LAWS, system_for
from popfield.members.equations.member import Written, active, bounded, counted_in
from popfield.members.equations.screening import best_law
from popfield.members.equations.solve import STOP
from popfield.members.schema import Scaled
from popfield.population import Population

_USED = ("recipe", "equations", "noise", "context", "horizon", "seed")
# Whoever gives one of these asks for a network's state and field, so a law then only helps to predict.
_STATE = ("space", "latent_dim", "traits", "augment", "dynamics", "time_dependent", "period")


class Given(Candidate):
    """One fit on all the data, whose own distribution is the answer."""

    name, timeless, folded, calibrated, parametric = "equations", True, False, False, True

    def __init__(self, params: Mapping[str, Any], data: Scaled) -> None:
        self.equations, self.noise = params["equations"], params["noise"]
        self.discovers = self.equations.strip() == "discover"
        if params["recipe"] not in ("auto", "equations"):
            raise DataError(f"equations= and recipe={params['recipe']!r} name two models. Leave one out.")
        population = active(data)
        if self.discovers:
            require_searchable(population)
        else:
            self.dynamic = bool(system_for(self.equations, population, counted_in(data.schema)).states)
        self.unused = {
            name: "the equations and noise= are the whole model" for name in PARAMETERS if name not in _USED
        }

    def fit(self, train: Scaled, stop: threading.Event, *, brief: bool = False) -> Iterator[Checkpoint]:
        with STOP.set(stop):
            if self.discovers:
                member = discovered(train, self.noise)
            else:
                member = Written.fitted(self.equations, train, self.noise)
        yield Checkpoint(partial(_judge, member), lambda: member, choices=_noise_choices(self.noise, member))


class FromLibrary(Candidate):
    """The law that does best on a sample of the subjects. Folds stop at Laplace's estimates."""

    timeless = parametric = True

    def __init__(self, law: str, sample: Laplace, params: Mapping[str, Any], data: Population) -> None:
        self.law, self.name, self.noise = law, f"equations, {law}", params["noise"]
        with np.errstate(all="ignore"):
            self.theta = with_best_noise(sample, data, self.noise).theta
        self.dynamic, self.leads = bool(self.theta.system.states), not set(changed(params)) & set(_STATE)
        self.unused = {name: "a law has no network" for name in PARAMETERS if name not in (*_USED, "scale")}
        self.choices = (
            Choice(
                "law", law, f"{LAWS[law].title}: the library's best by the Bayesian information criterion"
            ),
        )

    def fit(self, train: Scaled, stop: threading.Event, *, brief: bool = False) -> Iterator[Checkpoint]:
        theta = self.theta
        data = bounded(active(train), theta.system)
        with STOP.set(stop), np.errstate(all="ignore"):
            if brief:
                # Early times may say nothing of a parameter, and it must not keep what later ones said.
                system = system_for(self.law, data, theta.system.counted)
                noise = {
                    channel: kind.name for channel, kind in zip(system.channels, theta.noises, strict=True)
                }
                theta = sampled(system, data, noise, quick=True)[0].theta
            found = resumed(theta, data, exact=False)
        member = replace(Written.of(found, train.schema, data, self.law), chosen=True)
        yield Checkpoint(partial(_judge, member), lambda: member, choices=_noise_choices(self.noise, member))


def equations_candidates(params: Mapping[str, Any], data: Scaled) -> list[Candidate]:
    """Under "auto" there is none if no law suits the data."""
    if params["equations"] is not None:
        return [Given(params, data)]
    asked = params["recipe"] == "equations"
    population = bounded(active(data))
    if best := best_law(population, params["noise"], counted_in(data.schema)):
        return [FromLibrary(*best, params, population)]
    if asked:
        raise DataError(
            "No law in the library suits these data. Name one, or write your own, with equations=."
        )
    return []


def _judge(member: Written, shown: Scaled, whole: Scaled, counted: np.ndarray) -> tuple[np.ndarray, None]:
    return member.estimates(shown), None


def _noise_choices(asked: str | Mapping[str, str], member: Written) -> tuple[Choice, ...]:
    kinds = member.account.noise
    open_ = [
        name for name in kinds if (asked if isinstance(asked, str) else asked.get(name, "auto")) == "auto"
    ]
    value = "; ".join(f"{kinds[name]} for {name}" for name in open_)
    return (Choice("noise", value, "the best Bayesian information criterion"),) if open_ else ()
