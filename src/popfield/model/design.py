"""From the parameters and the data in hand to a definite model, with the reason for each choice."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from popfield.base.errors import DataError
from popfield.engine.encoder import REACH
from popfield.engine.network import Architecture
from popfield.engine.recipes import Weights
from popfield.model.guess import Basis, principal_axes
from popfield.model.nodes import Nodes
from popfield.model.schema import Schema

_FRONT = 8  # more channels than this go through their principal components
_GUESSED = 32  # principal components of whole curves that the linear guess keeps
_OBSERVED_FILTER = 32  # the filter's cost is cubic in states
# The share of variance that time must explain for the field to take it. The filter is the more wary,
# so that "auto" compares a field with a clock to one without.
_TIMED = {"joint": 0.05, "filter": 0.25}
_SHORT = 32  # series of this many nodes are fitted whole, even if time explains little
_SIZES = (4, 8, 12, 16, 24, 32, 40, 48, 64, 80, 100, 128, 160, 192, 256, 320, 384, 448, 512, 640)


class Choice(NamedTuple):
    """Something that was left to "auto": what it became, and why."""

    name: str
    value: Any
    why: str


@dataclass(frozen=True)
class Design:
    architecture: Architecture
    from_start: bool  # every series is followed from the first training time
    window: int  # nodes in a training window
    sight: int  # how many of them, from the first, the encoder reads
    stride: int  # a window takes every so-many-th node, except in the encoder's sight
    context: float | None  # in the engine's time
    horizon: float | None
    tail: float  # the largest share of a window that the filter is made to forecast
    summary_traits: int  # size of the linear guess; zero for none
    batch: int
    steps: int
    rate: float
    decay: float
    weights: tuple[float | None, ...]

    @property
    def loss_weights(self) -> Weights:
        return Weights(*(w if w is None else np.float32(w) for w in self.weights))

    @property
    def judged(self) -> bool:
        """Whether held-out subjects steer training. The paper's models just take their steps."""
        return self.architecture.recipe in ("joint", "filter")

    @property
    def compresses(self) -> bool:
        """Whether the code is too small to hold a series, so that reconstructing is the hard part."""
        a = self.architecture
        return a.recipe == "joint" and not (a.sliding or a.knots or a.observed)


class Designer:
    """Settles one recipe's parameters in turn, keeping a Choice for each that was "auto"."""

    def __init__(self, recipe: str, params: Mapping[str, Any], schema: Schema, nodes: Nodes) -> None:
        self.recipe, self.params, self.timing, self.nodes = recipe, params, schema.timing, nodes
        self.choices: list[Choice] = []
        self.channels = nodes.values.shape[1]
        self.observed = params["space"] == "observed"
        self.published = recipe not in ("joint", "filter")
        self.longest = int(nodes.lengths.max())
        self.measurements = int(np.isfinite(nodes.values).any(axis=1).sum())

    def pick(self, name: str, value: Any, why: str = "") -> Any:
        if self.params[name] != "auto":
            return self.params[name]
        if why:
            self.choices.append(Choice(name, value, why))
        return value

    def design(self) -> Design:
        timing, nodes, recipe = self.timing, self.nodes, self.recipe
        context, horizon = (v if v is None else v / timing.unit for v in map(self.params.get, ("context", "horizon")))
        timed, whole = self._clock()
        from_start = timing.shared and (whole if recipe == "joint" else timed and recipe == "filter")
        front = self.channels if self.observed else min(self.channels, _FRONT)
        if front < self.channels and not (whole or self.published):
            shares = np.cumsum((principal_axes(nodes, np.arange(len(nodes)), front) ** 2).mean(axis=0))
            front = int(np.clip(np.searchsorted(shares, 0.6) + 1, 3, front))
        basis = Basis.of(nodes, front, timing) if recipe == "joint" and whole and not self.observed else None
        guessed = min(len(basis.knots) * front, _GUESSED) if basis else 0
        trend = bool(basis and timed and self.params["latent_dim"] == "auto" and self.params["traits"] != 0)
        moving, traits, augment = self._states(front, guessed if trend else 0, whole)
        guessed = traits if trend else guessed
        window, sight, stride = self._window(whole, from_start, context, horizon)
        kind = "paper" if self.published else "filter" if recipe == "filter" else "sliding" if not whole else "trend" if trend else "code"
        usual = _USUAL[kind]
        stochastic = self.pick("dynamics", "sde" if recipe == "filter" else "ode", f"usual for {recipe}") == "sde"
        architecture = Architecture(
            recipe=recipe,
            observed=self.observed,
            stochastic=stochastic,
            channels=self.channels,
            front=min(front, moving),
            moving=moving,
            traits=traits,
            augment=augment,
            covariates=nodes.covariates.shape[1],
            inputs=nodes.inputs.shape[1],
            doses=nodes.doses.shape[1],
            harmonics=(min(usual["harmonics"], window - 1) if timed else None),
            summary=nodes.covariates.shape[1] + 2 * guessed if recipe == "joint" else 0,
            knots=basis.rows + 2 if basis and trend else 0,
            sliding=not whole,
            field_layers=(self.pick("field_width", usual["width"]),) * self.pick("field_depth", usual["depth"]),
            field_activation=self.pick("field_activation", usual["activation"]),
            decoder_layers=(self.pick("decoder_width", usual["decoder"][0]),) * self.pick("decoder_depth", usual["decoder"][1]),
            decoder_activation=self.pick("decoder_activation", usual["decoder"][2]),
            adjoint=bool(self.params["adjoint"]),
        )
        _refuse_impossible(architecture, self.params)
        batch = self.pick("batch_size", usual["batch"])
        penalties = zip(("encoder_l1", "field_l1", "decoder_l1"), usual["l1"], strict=True)
        bounds = zip(("complexity_lower", "complexity_upper"), usual["bounds"], strict=True)
        weights = tuple(self.pick(name, value) for name, value in (*penalties, *bounds))
        if weights[3] >= weights[4]:
            raise DataError(f"complexity_lower ({weights[3]}) must be below complexity_upper ({weights[4]}).")
        return Design(
            architecture=architecture,
            from_start=from_start,
            window=window,
            sight=sight,
            stride=stride,
            context=context,
            horizon=horizon,
            tail=0.7 if timing.smooth or horizon else min(0.7, 6 / window),
            summary_traits=guessed,
            batch=batch,
            steps=self._steps(usual["steps"], window, architecture.states),
            rate=self.pick("learning_rate", usual["rate"]),
            decay=0.0 if self.published else self._decay(usual["decay"]),
            weights=weights,
        )

    def _clock(self) -> tuple[bool, bool]:
        """Whether the field takes time, and whether series are fitted whole."""
        timing = self.timing
        if self.published:
            return self.pick("time_dependent", True, "as in the paper"), self.longest <= 128
        why = f"time alone explains {timing.explained:.0%} of the variance within series"
        timed = timing.explained > _TIMED[self.recipe]
        short = timing.span * timing.unit <= _SHORT * timing.step
        whole = self.recipe == "joint" and timing.shared and (timed or short or self.params["time_dependent"] is True)
        if whole and not timed:
            timed, why = True, "the series are short and share their times"
        timed = bool(self.pick("time_dependent", timed, why))
        return timed, whole and (timed or short) and (short or not self.observed)

    def _states(self, front: int, guessed: int, whole: bool) -> tuple[int, int, int]:
        """Moving states, traits and augmented states."""
        params, channels = self.params, self.channels
        if self.observed:
            traits = self.pick("traits", 0)
            if params["latent_dim"] not in ("auto", channels + traits):
                raise DataError(
                    f"In observed space the state is the {channels} channels and any traits, so latent_dim "
                    f"cannot be {params['latent_dim']}. Leave it out, or use space='latent'."
                )
            return channels, traits, self.pick("augment", 0)
        spare = params["latent_dim"] - front - 1 if params["latent_dim"] != "auto" else 99
        if self.published:
            traits, moving, why = self.pick("traits", 0), channels, "one state for each channel, as in the paper"
            augment = self.pick("augment", 8 * (self.recipe == "paper"))
        elif guessed:
            traits = min(self.pick("traits", guessed, "the ways in which whole curves differ"), guessed)
            moving, why, augment = front, "the channels, and the traits", self.pick("augment", 0)
        else:
            coded = whole and self.recipe == "joint"
            usual = 0 if coded else int(np.clip(min(spare, len(self.nodes) - 1), 0, 2 if front == channels else 4))
            traits = self.pick("traits", usual, "room for what differs between individuals" if usual else "")
            moving, why = front + 2, f"{front} for the channels, 2 for what is not measured, and the traits"
            augment = self.pick("augment", 8 * coded, "room to unfold a small code" if coded else "")
        latent = self.pick("latent_dim", moving + traits, why)
        if traits >= latent:
            raise DataError(f"traits ({traits}) must be fewer than latent_dim ({latent}), so that something moves.")
        return latent - traits, traits, augment

    def _window(self, whole: bool, from_start: bool, context: float | None, horizon: float | None) -> tuple[int, int, int]:
        timing, nodes = self.timing, self.nodes
        spacing = nodes.spacing[0]
        lead = np.ceil(nodes.time[nodes.offsets[:-1]] * timing.unit / timing.step) if from_start else 0
        lengths = nodes.lengths + np.maximum(lead, 0)
        if whole:
            window = _size(int(np.quantile(lengths, 0.999, method="higher")), exact=np.ptp(lengths) == 0)
            return window, window, 1
        if self.published:
            return 64, 64, 1
        usual = int(np.quantile(lengths, 0.9, method="higher"))
        undriven = not nodes.inputs.shape[1] and not nodes.doses.shape[1]
        stride = max(int(0.2 / spacing), 1) if timing.smooth and undriven else 1
        stride = max(min(stride, usual // 48), 1)
        wanted = usual if horizon is None else min(usual, round((horizon + (context or horizon)) / spacing) + 1)
        if self.recipe == "filter":
            window = _size(min(-(-wanted // stride), 64 if horizon is None else 128))
            return window, window, stride
        sight = 24 if context is None else int(np.clip(round(context / spacing) + 1 + REACH, 8, 32))
        window = _size(min(sight + max(wanted - sight, 0) // stride, 48 if horizon is None else 128))
        return window, min(sight, window), stride

    def _steps(self, most: int, window: int, states: int) -> int:
        """More for more data, and fewer where each is dear."""
        if self.published:
            return self.pick("steps", most, "as in the paper")
        cost = max(window / 64, 1) * (max(states / 6, 1) ** 2.5 if self.recipe == "filter" else 1)
        steps = int(round(max(most * min(np.sqrt(self.measurements / 5000), 1) / cost, 200), -2))
        return self.pick("steps", steps, f"the most that {self.measurements:,} measured times are given")

    def _decay(self, strength: float) -> float:
        decay = float(f"{strength * 1000 / max(self.measurements, 300):.2g}")
        self.choices.append(Choice("weight decay", decay, "stronger the fewer the measurements"))
        return decay


_MODERN = {"l1": (None, None, None), "bounds": (0.01, 2.0), "decoder": (32, 1, "swish"), "depth": 2, "activation": "swish"}
_USUAL: dict[str, dict[str, Any]] = {
    "paper": {
        "width": 30, "depth": 2, "activation": "softsign", "decoder": (30, 2, "mish"), "harmonics": 0,
        "batch": 128, "steps": 2000, "rate": 0.01, "l1": (1e-4, 1e-3, 1e-5), "bounds": (0.1, 2.0),
    },
    "filter": _MODERN | {"width": 32, "harmonics": 2, "depth": 3, "batch": 16, "steps": 3200, "rate": 0.01, "decay": 0.1},
    "sliding": _MODERN | {"width": 48, "harmonics": 2, "batch": 32, "steps": 1200, "rate": 0.005, "decay": 0.1},
    "trend": _MODERN | {"width": 32, "harmonics": 8, "batch": 32, "steps": 800, "rate": 0.001, "decay": 1.0},
    "code": _MODERN | {"width": 48, "harmonics": 8, "batch": 128, "steps": 3000, "rate": 0.005, "decay": 0.1},
}  # fmt: skip


def _size(nodes: int, exact: bool = False) -> int:
    """Round up to one of a few sizes, so that similar data share compiled code."""
    if exact and nodes <= 128:
        return max(nodes, 3)
    return next((size for size in _SIZES if size >= nodes), _SIZES[-1])


def _refuse_impossible(a: Architecture, params: Mapping[str, Any]) -> None:
    if a.adjoint and (a.stochastic or a.recipe == "filter" or (a.observed and a.recipe == "joint")):
        raise DataError(
            "adjoint=True needs an ODE that starts from an encoded or a first value: "
            "recipe='paper', or recipe='joint' in latent space, with dynamics='ode'."
        )
    if a.traits and (a.recipe == "paper" or (a.observed and a.recipe == "joint")):
        raise DataError("Traits must be inferred: use recipe='filter', or recipe='joint' in latent space.")
    if a.recipe == "filter" and a.states > _OBSERVED_FILTER:
        raise DataError(
            f"The filter's cost is cubic in its {a.states} states, and it takes at most {_OBSERVED_FILTER}. "
            "Use space='latent' with a smaller latent_dim, or recipe='joint'."
        )
    if a.recipe == "paper" and (params["context"] is not None or params["horizon"] is not None):
        raise DataError("The paper's recipe hides no values, so it cannot use context or horizon. Use another recipe.")
