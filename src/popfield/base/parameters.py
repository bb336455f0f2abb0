"""The model's parameters, declared once for the estimator, its checks and the command line."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Literal

from popfield.base.errors import DataError

ACTIVATIONS = ("relu", "softsign", "hardtanh", "leakyrelu", "mish", "selu", "swish", "tanh")
_SCALES = ("auto", "linear", "positive", "log", "share")
NOISE_KINDS = ("auto", "normal", "proportional", "combined", "lognormal", "poisson", "negative_binomial")
Auto = Literal["auto"]


@dataclass(frozen=True)
class Parameter:
    """`parse` turns command-line text into a value; `accepts` says whether a value is `expected`."""

    default: Any
    help: str
    expected: str
    accepts: Callable[[Any], bool]
    convert: Callable[[str], Any] = str

    def parse(self, text: str) -> Any:
        """Text that is no valid value comes back as it is, for `check` to refuse by name."""
        try:
            return self.default if text.lower() == str(self.default).lower() else self.convert(text)
        except KeyError, ValueError:
            return text


def _declare(default: Any, *description: Any) -> Any:
    """A field of `Parameters` that carries its `Parameter`."""
    return field(default=default, metadata={"parameter": Parameter(default, *description)})


def _choice(options: tuple[str, ...], help: str, default: str = "auto") -> Any:
    expected = "one of " + ", ".join(map(repr, options))
    return _declare(default, f"{help} One of: {', '.join(options)}.", expected, lambda v: v in options)


def _whole(least: int, help: str, default: Any = "auto") -> Any:
    def accepts(value: Any) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least

    return _declare(default, help, f"a whole number from {least} up", accepts, int)


def _number(help: str, default: Any = "auto", *, zero: bool = False) -> Any:
    def accepts(value: Any) -> bool:
        number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
        return number and (float(value) > 0 or (zero and value == 0))

    return _declare(default, help, "a number from 0 up" if zero else "a positive number", accepts, float)


def _switch(help: str, default: Any) -> Any:
    words = {"true": True, "yes": True, "false": False, "no": False}
    return _declare(default, help, "True or False", lambda v: v in (True, False), lambda t: words[t.lower()])


def _by_channel(text: str) -> Any:
    if "=" not in text:
        return text
    return {name.strip(): scale.strip() for name, scale in (pair.rsplit("=", 1) for pair in text.split(","))}


@dataclass(kw_only=True, eq=False, repr=False)
class Parameters:
    """The estimator's constructor, which only stores."""

    dynamics: str = _choice(("ode", "sde"), "Whether the state is also pushed by noise.")
    space: str = _choice(("latent", "observed"), "Whether the state is hidden or is the channels.", "latent")
    recipe: str = _choice(
        ("paper", "joint", "filter", "curves", "equations"),
        "The one kind of member to use, in place of a blend.",
    )
    equations: str | None = _declare(
        None,
        "Equations to fit (for the command, a file), the name of a model in the library, or discover.",
        "the text of equations, the name of a model in the library, or 'discover'",
        lambda v: isinstance(v, str),
    )
    noise: str | dict[str, str] = _declare(
        "auto",
        f"One of {', '.join(NOISE_KINDS[1:])}, for all channels or as NAME=KIND,NAME=KIND.",
        f"{', '.join(map(repr, NOISE_KINDS[1:]))}, or a dict of those by channel",
        lambda v: all(kind in NOISE_KINDS for kind in (v.values() if isinstance(v, Mapping) else [v])),
        _by_channel,
    )
    latent_dim: int | Auto = _whole(1, "Numbers in each series' code, traits included.")
    augment: int | Auto = _whole(0, "Extra states that start at zero.")
    traits: int | Auto = _whole(0, "How many of the latent dimensions stay constant.")
    time_dependent: bool | Auto = _switch("Whether the field changes with time: true or false.", "auto")
    period: float | None = _number("Of a seasonal drive on the field, such as a year, in time units.", None)
    scale: str | dict[str, str] = _declare(
        "auto",
        "linear, positive, log or share, for all channels or as NAME=log,NAME=linear.",
        "'linear', 'positive', 'log', 'share', or a dict of those by channel",
        lambda v: all(s in _SCALES for s in (v.values() if isinstance(v, Mapping) else [v])),
        _by_channel,
    )
    context: float | None = _number("How much of a series will be seen, in time units.", None, zero=True)
    horizon: float | None = _number("How far ahead forecasts are wanted, in time units.", None)
    steps: int | Auto = _whole(1, "Training steps: exact for the paper recipe, otherwise the most.")
    batch_size: int | Auto = _whole(1, "Series or windows in each step.")
    learning_rate: float | Auto = _number("The optimiser's peak step size.")
    field_width: int | Auto = _whole(1, "Units in each hidden layer of the field.")
    field_depth: int | Auto = _whole(1, "Hidden layers of the field.")
    field_activation: str = _choice(ACTIVATIONS, "Activation of the field.")
    decoder_width: int | Auto = _whole(1, "Units in each hidden layer of the decoder.")
    decoder_depth: int | Auto = _whole(1, "Hidden layers of the decoder.")
    decoder_activation: str = _choice(ACTIVATIONS, "Activation of the decoder.")
    encoder_l1: float | Auto = _number("L1 penalty on the encoder.", zero=True)
    field_l1: float | Auto = _number("L1 penalty on the field.", zero=True)
    decoder_l1: float | Auto = _number("L1 penalty on the decoder.", zero=True)
    complexity_lower: float | Auto = _number("Lower bound of the complexity loss, in SDs.")
    complexity_upper: float | Auto = _number("Upper bound of the complexity loss, in SDs.")
    adjoint: bool = _switch("Use an adaptive solver and the adjoint method: true or false.", False)
    seed: int = _whole(0, "The same seed gives the same model.", 0)


PARAMETERS: dict[str, Parameter] = {each.name: each.metadata["parameter"] for each in fields(Parameters)}


def check(values: Mapping[str, Any]) -> None:
    """Refuse the first value that its parameter does not accept. Those that are absent pass."""
    for name, parameter in PARAMETERS.items():
        value, default = values.get(name, parameter.default), parameter.default
        if not ((type(value) is type(default) and value == default) or parameter.accepts(value)):
            also = f"{default!r} or " if default in ("auto", None) else ""
            raise DataError(f"The parameter {name} must be {also}{parameter.expected}; got {value!r}.")


def refuse_idle(values: Mapping[str, Any], idle: Mapping[str, str]) -> None:
    """Refuse the first that was given of the `idle` parameters, which map to the reasons why they are."""
    for name in changed(values):
        if name in idle:
            raise DataError(f"{name} would have no effect, as {idle[name]}. Leave it out.")


def changed(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `values` that differ from their defaults."""
    return {
        name: value
        for name, value in values.items()
        if name in PARAMETERS and value != PARAMETERS[name].default
    }
