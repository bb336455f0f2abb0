"""From the parameters and the data in hand to a definite model, with the reason for each choice."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from popfield.base.errors import DataError
from popfield.members.base import Choice
from popfield.members.components import principal_axes
from popfield.members.neural.defaults import DEFAULTS
from popfield.members.neural.design import FRONT, Design
from popfield.members.neural.doses import zero_until_dosed
from popfield.members.neural.encoder import REACH
from popfield.members.neural.fpca import Basis
from popfield.members.neural.network import AUTOENCODERS, TUNED, Architecture
from popfield.members.neural.nodes import nodes_of
from popfield.members.neural.recipes import Weights
from popfield.members.schema import Scaled

_FRONT_SHARE = 0.6  # of the variance, that the leading states must hold
_SCORES = 32  # principal components of whole curves that the encoder gets
_FILTER_STATES = 32  # the filter's cost is cubic in states
_BATCH_CELLS = 300_000
_SIZES = (4, 8, 12, 16, 24, 32, 40, 48, 64, 80, 100, 128, 160, 192, 256, 320, 384, 448, 512, 640)


class Designer:
    """Settles one recipe's parameters in turn, keeping a Choice for each that was "auto"."""

    def __init__(self, recipe: str, params: Mapping[str, Any], data: Scaled) -> None:
        self.recipe, self.params, self.data, self.timing = recipe, params, data, data.schema.timing
        self.nodes = nodes = nodes_of(data, False)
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
        context, horizon = timing.lengths(params["context"], params["horizon"])
        timed, whole = self._clock()
        from_start = timing.shared and (whole if recipe == "joint" else timed and recipe == "filter")
        front = self._front(whole)
        basis = Basis.of(nodes, front, timing) if recipe == "joint" and whole and not self.observed else None
        scores = min(len(basis.knots) * front, _SCORES) if basis else 0
        moving, traits, augment = self._states(front, whole)
        window, sight, stride = self._window(whole, from_start, context, horizon)
        joint = "code" if whole else "sliding"
        defaults = DEFAULTS[{"joint": joint, "filter": "filter"}.get(recipe, "paper")]
        given = defaults | {name: value for name, value in params.items() if value != "auto"}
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
            harmonics=min(defaults["harmonics"], window - 1) if timed else None,
            summary=nodes.covariates.shape[1] + 2 * scores if recipe == "joint" else 0,
            knots=0,
            sliding=not whole,
            field_layers=(given["field_width"],) * given["field_depth"],
            field_activation=given["field_activation"],
            decoder_layers=(given["decoder_width"],) * given["decoder_depth"],
            decoder_activation=given["decoder_activation"],
            adjoint=params["adjoint"] and recipe != "filter",
            resting=self._resting(front, moving, traits, augment),
            counted=tuple(np.flatnonzero(self.data.schema.counted).tolist()),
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
            summary_traits=scores,
            batch=self._batch(defaults["batch_size"], window),
            steps=self._steps(defaults["steps"], window, architecture.states),
            rate=given["learning_rate"],
            decay=0.0 if self.published else self._decay(defaults["decay"]),
            weights=tuple(given[name] for name in Weights._fields),
        )

    def _front(self, whole: bool) -> int:
        """How many leading states stand for the channels. A field learns few of them best."""
        if self.observed or self.channels <= FRONT:
            return self.channels
        if whole or self.published:
            return FRONT
        axes = principal_axes(self.nodes.values, FRONT)
        shares = (axes**2).mean(axis=0)
        enough = np.searchsorted(np.cumsum(shares), _FRONT_SHARE)
        return int(np.clip(enough + 1, 3, FRONT))

    def _clock(self) -> tuple[bool, bool]:
        """Whether the field takes time, and whether series are fitted whole."""
        timing = self.timing
        if self.published:
            return self.pick("time_dependent", True, "as in the paper"), self.longest <= 128
        why = f"time alone explains {timing.explained:.0%} of the variance within series"
        timed = self.recipe == "joint" and timing.aligned and not self.nodes.doses.shape[1]
        if self.recipe == "filter" or self.nodes.doses.shape[1]:
            why = "so that it holds at any time"
        elif timed and timing.short:
            why = "the series are short and share their times"
        timed = bool(self.pick("time_dependent", timed, why))
        whole = self.recipe == "joint" and timed and timing.shared
        return timed, whole and (timing.short or not self.observed)

    def _resting(self, front: int, moving: int, traits: int, augment: int) -> tuple[int, ...]:
        """The channels that are zero until a dose, and hidden states for it to pass through."""
        direct = self.observed or (self.recipe == "filter" and front == self.channels <= moving)
        if self.published or not (direct and self.nodes.doses.shape[1]):
            return ()
        zero = zero_until_dosed(self.data.data)[self.data.schema.scaling.active]
        zero &= ~self.data.schema.scaling.logged[self.data.schema.scaling.active]
        if not zero.any():
            return ()
        names = np.array(self.data.schema.active)[zero]
        self.choices.append(Choice("zero until dosed", ", ".join(names), "as the training series are"))
        hidden = [*range(front, moving), *range(moving + traits, moving + traits + augment)]
        return (*np.flatnonzero(zero).tolist(), *(hidden if zero.all() else hidden[:1]))

    def _states(self, front: int, whole: bool) -> tuple[int, int, int]:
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
        lead = nodes.time[nodes.offsets[:-1]] * timing.unit / timing.step
        lengths = nodes.lengths + from_start * np.ceil(lead).clip(0)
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
        affordable = max(_BATCH_CELLS / (window * self.channels), 4)
        room = 2 ** int(np.log2(affordable))
        return self.pick("batch_size", usual if self.published else min(usual, room))

    def _steps(self, most: int, window: int, states: int) -> int:
        """More for more data, and fewer where each is dear."""
        if self.published:
            return self.pick("steps", most, "as in the paper")
        cost = max(window / 64, 1) * (max(states / 6, 1) ** 2.5 if self.recipe == "filter" else 1)
        plenty = min(np.sqrt(self.measurements / 5000), 1)
        steps = int(round(max(most * plenty / cost, 200), -2))
        return self.pick("steps", steps, f"the most that {self.measurements:,} measured times are given")

    def _decay(self, strength: float) -> float:
        decay = float(f"{strength * 1000 / max(self.measurements, 300):.2g}")
        self.choices.append(Choice("weight decay", decay, "stronger the fewer the measurements"))
        return decay


def unused_parameters(recipe: str, space: str) -> dict[str, str]:
    """The parameters of parts that the network will not have, each with the reason."""
    coders = ("decoder_width", "decoder_depth", "decoder_activation", "decoder_l1", "encoder_l1")
    bounds = ("complexity_lower", "complexity_upper")
    if recipe == "filter":
        unused = dict.fromkeys(coders + bounds, "the filter has no encoder, and no network for a decoder")
        return unused | {"adjoint": "the filter takes fixed steps"}
    if recipe in AUTOENCODERS:
        field = (
            "field_width",
            "field_depth",
            "field_activation",
            "time_dependent",
            "adjoint",
            "period",
            *bounds,
        )
        absent = (*field, "dynamics", "augment", "traits", *["field_l1"] * (recipe != "recurrent"))
        return dict.fromkeys(absent, "an autoencoder has no field")
    reason = "observed space has no encoder or decoder"
    return dict.fromkeys(coders + bounds, reason) if space == "observed" else {}


def _size(nodes: int, exact: bool = False) -> int:
    """Round up to one of a few sizes, so that similar data share compiled code."""
    if exact and nodes <= 128:
        return max(nodes, 3)
    return next((size for size in _SIZES if size >= nodes), _SIZES[-1])


def _refuse_impossible(a: Architecture, params: Mapping[str, Any]) -> None:
    if params["complexity_lower"] >= params["complexity_upper"]:
        raise DataError(f"complexity_lower must be below complexity_upper, {params['complexity_upper']}.")
    if a.adjoint and (a.stochastic or (a.observed and a.recipe == "joint")):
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
