"""The model's parameters, declared once for the estimator, its checks and the command line."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from popfield.base.errors import DataError

ACTIVATIONS = ("relu", "softsign", "hardtanh", "leakyrelu", "mish", "selu", "swish", "tanh")
_SCALES = ("auto", "linear", "log")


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
        except (KeyError, ValueError):
            return text


def _choice(options: tuple[str, ...], help: str, default: str = "auto") -> Parameter:
    expected = "one of " + ", ".join(map(repr, options))
    return Parameter(default, f"{help} One of: {', '.join(options)}.", expected, lambda v: v in options)


def _whole(least: int, help: str, default: Any = "auto") -> Parameter:
    def accepts(value: Any) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least

    return Parameter(default, help, f"a whole number from {least} up", accepts, int)


def _number(help: str, default: Any = "auto", *, zero: bool = False) -> Parameter:
    def accepts(value: Any) -> bool:
        number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
        return number and (float(value) > 0 or (zero and value == 0))

    return Parameter(default, help, "a number from 0 up" if zero else "a positive number", accepts, float)


def _switch(help: str, default: Any) -> Parameter:
    words = {"true": True, "yes": True, "false": False, "no": False}
    return Parameter(default, help, "True or False", lambda v: v in (True, False), lambda t: words[t.lower()])


def _scale(text: str) -> Any:
    if "=" not in text:
        return text
    return {name.strip(): scale.strip() for name, scale in (pair.rsplit("=", 1) for pair in text.split(","))}


PARAMETERS: dict[str, Parameter] = {
    "dynamics": _choice(("ode", "sde"), "Whether the state is also pushed by noise."),
    "space": _choice(("latent", "observed"), "Whether the state is hidden or is the channels.", "latent"),
    "recipe": _choice(("paper", "joint", "filter"), "How states are inferred and what is minimised."),
    "latent_dim": _whole(1, "Numbers in each series' code, traits included."),
    "augment": _whole(0, "Extra states that start at zero."),
    "traits": _whole(0, "How many of the latent dimensions stay constant."),
    "time_dependent": _switch("Whether the field changes with time: true or false.", "auto"),
    "scale": Parameter(
        "auto",
        "linear or log, for all channels or as NAME=log,NAME=linear.",
        "'linear', 'log', or a dict of those by channel",
        lambda v: all(s in _SCALES for s in (v.values() if isinstance(v, Mapping) else [v])),
        _scale,
    ),
    "context": _number("How much of a series will be seen, in time units.", None, zero=True),
    "horizon": _number("How far ahead forecasts are wanted, in time units.", None),
    "steps": _whole(1, "Training steps: exact for the paper recipe, otherwise the most."),
    "batch_size": _whole(1, "Series or windows in each step."),
    "learning_rate": _number("The optimiser's peak step size."),
    "field_width": _whole(1, "Units in each hidden layer of the field."),
    "field_depth": _whole(1, "Hidden layers of the field."),
    "field_activation": _choice(ACTIVATIONS, "Activation of the field."),
    "decoder_width": _whole(1, "Units in each hidden layer of the decoder."),
    "decoder_depth": _whole(1, "Hidden layers of the decoder."),
    "decoder_activation": _choice(ACTIVATIONS, "Activation of the decoder."),
    "encoder_l1": _number("L1 penalty on the encoder.", zero=True),
    "field_l1": _number("L1 penalty on the field.", zero=True),
    "decoder_l1": _number("L1 penalty on the decoder.", zero=True),
    "complexity_lower": _number("Lower bound of the complexity loss, in SDs."),
    "complexity_upper": _number("Upper bound of the complexity loss, in SDs."),
    "adjoint": _switch("Use an adaptive solver and the adjoint method: true or false.", False),
    "seed": _whole(0, "The same seed gives the same model.", 0),
}


def check(values: Mapping[str, Any]) -> None:
    """Refuse the first value that its parameter does not accept. Those that are absent pass."""
    for name, parameter in PARAMETERS.items():
        value, default = values.get(name, parameter.default), parameter.default
        if not ((type(value) is type(default) and value == default) or parameter.accepts(value)):
            also = f"{default!r} or " if default in ("auto", None) else ""
            raise DataError(f"The parameter {name} must be {also}{parameter.expected}; got {value!r}.")


def changed(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `values` that differ from their defaults."""
    return {name: value for name, value in values.items() if value != PARAMETERS[name].default}
