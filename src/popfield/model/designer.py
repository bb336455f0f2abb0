"""From the parameters and the data in hand to a definite model, with the reason for each choice."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from popfield.base.errors import DataError
from popfield.engine.encoder import REACH
from popfield.engine.network import TUNED, Architecture
from popfield.engine.recipes import Weights
from popfield.model.design import FRONT, Choice, Design
from popfield.model.guess import Basis, principal_axes
from popfield.model.nodes import Nodes
from popfield.model.schema import Schema
from popfield.model.usual import USUAL

_FRONT_SHARE = 0.6  # of the variance, that the leading states must hold
_GUESSED = 32  # principal components of whole curves that the linear guess keeps
_FILTER_STATES = 32  # the filter's cost is cubic in states
# The share of variance that time must explain for the field to take it. The filter is the more wary,
# so that "auto" compares a field with a clock to one without.
_TIMED = {"joint": 0.05, "filter": 0.25}
_BATCH_CELLS = 300_000
_SHORT = 32  # series of this many nodes are fitted whole, even if time explains little
_SIZES = (4, 8, 12, 16, 24, 32, 40, 48, 64, 80, 100, 128, 160, 192, 256, 320, 384, 448, 512, 640)


class Designer:
    """Settles one recipe's parameters in turn, keeping a Choice for each that was "auto"."""

    def __init__(self, recipe: str, params: Mapping[str, Any], schema: Schema, nodes: Nodes) -> None:
        self.recipe, self.params, self.timing, self.nodes = recipe, params, schema.timing, nodes
        self.choices: list[Choice] = []
        self.channels = nodes.values.shape[1]
        self.observed = params["space"] == "observed"
        self.published = recipe not in TUNED
        self.longest = int(nodes.lengths.max())
        self.measurements = int(np.isfinite(nodes.values).any(axis=1).sum())

    def pick(self, name: str, value: Any, why: str = "") -> Any:
        if self.params[name] != "auto":
            return self.params[name]
        if why:
            self.choices.append(Choice(name, value, why))
        return value

    def design(self) -> Design:
        timing, nodes, recipe, params = self.timing, self.nodes, self.recipe, self.params
        context, horizon = (
            v if v is None else v / timing.unit for v in (params["context"], params["horizon"])
        )
        timed, whole = self._clock()
        from_start = timing.shared and (whole if recipe == "joint" else timed and recipe == "filter")
        front = self._front(whole)
        basis = Basis.of(nodes, front, timing) if recipe == "joint" and whole and not self.observed else None
        guessed = min(len(basis.knots) * front, _GUESSED) if basis else 0
        # The linear guess knows nothing of inputs or doses, and would answer every "what if" alike.
        free = params["latent_dim"] == "auto" and params["traits"] != 0 and not nodes.driven
        trend = bool(basis and timed and free)
        moving, traits, augment = self._states(front, guessed if trend else 0, whole)
        guessed = traits if trend else guessed
        window, sight, stride = self._window(whole, from_start, context, horizon)
        joint = "trend" if trend else "code" if whole else "sliding"
        usual = USUAL[{"joint": joint, "filter": "filter"}.get(recipe, "paper")]
        given = usual | {name: value for name, value in params.items() if value != "auto"}
        dynamics = self.pick("dynamics", "sde" if recipe == "filter" else "ode", f"usual for {recipe}")
        architecture = Architecture(
            recipe=recipe,
            observed=self.observed,
            stochastic=dynamics == "sde",
            channels=self.channels,
            front=min(front, moving),
            moving=moving,
            traits=traits,
            augment=augment,
            covariates=nodes.covariates.shape[1],
            inputs=nodes.inputs.shape[1],
            doses=nodes.doses.shape[1],
            harmonics=min(usual["harmonics"], window - 1) if timed else None,
            summary=nodes.covariates.shape[1] + 2 * guessed if recipe == "joint" else 0,
            knots=basis.rows + 2 if basis and trend else 0,
            sliding=not whole,
            field_layers=(given["field_width"],) * given["field_depth"],
            field_activation=given["field_activation"],
            decoder_layers=(given["decoder_width"],) * given["decoder_depth"],
            decoder_activation=given["decoder_activation"],
            adjoint=bool(params["adjoint"]),
        )
        _refuse_impossible(architecture, given)
        return Design(
            architecture=architecture,
            from_start=from_start,
            window=window,
            sight=sight,
            stride=stride,
            context=context,
            horizon=horizon,
            # Linearised forecasts of a rough process hold only a few steps ahead.
            tail=0.7 if timing.smooth or horizon else min(0.7, 6 / window),
            basis=basis,
            summary_traits=guessed,
            batch=self._batch(usual["batch_size"], window),
            steps=self._steps(usual["steps"], window, architecture.states),
            rate=given["learning_rate"],
            decay=0.0 if self.published else self._decay(usual["decay"]),
            weights=tuple(given[name] for name in Weights._fields),
        )

    def _front(self, whole: bool) -> int:
        """How many leading states stand for the channels. A field learns few of them best."""
        if self.observed or self.channels <= FRONT:
            return self.channels
        if whole or self.published:
            return FRONT
        axes = principal_axes(self.nodes, np.arange(len(self.nodes)), FRONT)
        return int(np.clip(np.searchsorted(np.cumsum((axes**2).mean(axis=0)), _FRONT_SHARE) + 1, 3, FRONT))

    def _clock(self) -> tuple[bool, bool]:
        """Whether the field takes time, and whether series are fitted whole."""
        timing = self.timing
        if self.published:
            return self.pick("time_dependent", True, "as in the paper"), self.longest <= 128
        why = f"time alone explains {timing.explained:.0%} of the variance within series"
        timed = timing.explained > _TIMED[self.recipe]
        short = timing.span * timing.unit <= _SHORT * timing.step
        whole = (
            self.recipe == "joint"
            and timing.shared
            and (timed or short or self.params["time_dependent"] is True)
        )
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
            traits, moving, why = (
                self.pick("traits", 0),
                channels,
                "one state for each channel, as in the paper",
            )
            augment = self.pick("augment", 8 * (self.recipe == "paper"))
        elif guessed:
            traits = min(self.pick("traits", guessed, "the ways in which whole curves differ"), guessed)
            moving, why, augment = front, "the channels, and the traits", self.pick("augment", 0)
        else:
            coded = whole and self.recipe == "joint"
            usual = (
                0
                if coded
                else int(np.clip(min(spare, len(self.nodes) - 1), 0, 2 if front == channels else 4))
            )
            traits = self.pick("traits", usual, "room for what differs between individuals" if usual else "")
            moving, why = front + 2, f"{front} for the channels, 2 for what is not measured, and the traits"
            augment = self.pick("augment", 8 * coded, "room to unfold a small code" if coded else "")
        latent = self.pick("latent_dim", moving + traits, why)
        if traits >= latent:
            raise DataError(
                f"traits ({traits}) must be fewer than latent_dim ({latent}), so that something moves."
            )
        return latent - traits, traits, augment

    def _window(
        self, whole: bool, from_start: bool, context: float | None, horizon: float | None
    ) -> tuple[int, int, int]:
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
        stride = max(int(0.2 / spacing), 1) if timing.smooth and not nodes.driven else 1
        stride = max(min(stride, usual // 48), 1)
        wanted = (
            usual if horizon is None else min(usual, round((horizon + (context or horizon)) / spacing) + 1)
        )
        if self.recipe == "filter":
            window = _size(min(-(-wanted // stride), 64 if horizon is None else 128))
            return window, window, stride
        sight = 24 if context is None else int(np.clip(round(context / spacing) + 1 + REACH, 8, 32))
        window = _size(min(sight + max(wanted - sight, 0) // stride, 48 if horizon is None else 128))
        return window, min(sight, window), stride

    def _batch(self, usual: int, window: int) -> int:
        """With very many channels, fewer series give as steady a gradient."""
        room = 2 ** int(np.log2(max(_BATCH_CELLS / (window * self.channels), 4)))
        return self.pick("batch_size", usual if self.published else min(usual, room))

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


def _size(nodes: int, exact: bool = False) -> int:
    """Round up to one of a few sizes, so that similar data share compiled code."""
    if exact and nodes <= 128:
        return max(nodes, 3)
    return next((size for size in _SIZES if size >= nodes), _SIZES[-1])


def _refuse_impossible(a: Architecture, params: Mapping[str, Any]) -> None:
    if params["complexity_lower"] >= params["complexity_upper"]:
        raise DataError(f"complexity_lower must be below complexity_upper, {params['complexity_upper']}.")
    if a.adjoint and (a.stochastic or a.recipe == "filter" or (a.observed and a.recipe == "joint")):
        raise DataError(
            "adjoint=True needs an ODE that starts from an encoded or a first value: "
            "recipe='paper', or recipe='joint' in latent space, with dynamics='ode'."
        )
    if a.traits and (a.recipe == "paper" or (a.observed and a.recipe == "joint")):
        raise DataError("Traits must be inferred: use recipe='filter', or recipe='joint' in latent space.")
    if a.recipe == "filter" and a.states > _FILTER_STATES:
        raise DataError(
            f"The filter's cost is cubic in its {a.states} states, and it takes at most {_FILTER_STATES}. "
            "Use space='latent' with a smaller latent_dim, or recipe='joint'."
        )
    if a.recipe == "paper" and (params["context"] is not None or params["horizon"] is not None):
        raise DataError(
            "The paper's recipe hides no values, so it cannot use context or horizon. Use another recipe."
        )
