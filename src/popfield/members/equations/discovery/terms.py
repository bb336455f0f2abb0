"""Terms: products of simple functions of the variables, in the user's units.

The variables are the channels and then the inputs. A term has at most one constant inside it, its `shape`,
which is positive and is handled as a logarithm.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

_TINY = 1e-3  # In SDs: where a function of positive values stops following a path that strays below zero.


class Kind(NamedTuple):
    """A function of a variable `x`, a shape `k` and a whole number `n`; its text; and the shape's name."""

    value: Callable[[np.ndarray, Any, int], np.ndarray]
    text: str
    shape: str = ""
    positive: bool = False  # whether it needs x > 0


def _whole_power(x: np.ndarray, n: int) -> np.ndarray:
    return x if n == 1 else x * _whole_power(x, n - 1)


def _falling(x: np.ndarray, k: Any, n: int) -> np.ndarray:
    ratio = x / k
    return 1 / (1 + _whole_power(ratio.clip(-0.8) if n % 2 else ratio, n))


KINDS = {
    "power": Kind(lambda x, _, n: _whole_power(x, n), "{x}**{n}"),
    "sin": Kind(lambda x, *_: np.sin(x), "sin({x})"),
    "cos": Kind(lambda x, *_: np.cos(x), "cos({x})"),
    "abs": Kind(lambda x, *_: np.abs(x), "abs({x})"),
    "log": Kind(lambda x, *_: np.log(x), "log({x})", positive=True),
    "sqrt": Kind(lambda x, *_: np.sqrt(x), "sqrt({x})", positive=True),
    "inverse": Kind(lambda x, *_: 1 / x, "1/{x}", positive=True),
    "free power": Kind(lambda x, k, _: x**k, "{x}**{k}", "p", positive=True),
    "rising": Kind(lambda x, k, n: 1 - _falling(x, k, n), "{x}**{n}/({k}**{n} + {x}**{n})", "K"),
    "falling": Kind(_falling, "1/(1 + ({x}/{k})**{n})", "K"),
    "decay": Kind(lambda x, k, _: np.exp(-k * x), "exp(-{k}*{x})", "r"),
    "growth": Kind(lambda x, k, _: np.exp(k * x), "exp({k}*{x})", "r"),
    "tanh": Kind(lambda x, k, _: np.tanh(k * x), "tanh({k}*{x})", "g"),
}


class Factor(NamedTuple):
    """A function of one variable, less `origin`, and less the variable `other` if there is one."""

    kind: str
    variable: int
    n: int = 1
    origin: float = 0.0
    other: int | None = None

    def text(self, names: Sequence[str], shape: str, near_zero: Sequence[bool]) -> str:
        x = names[self.variable]
        if self.kind in ("sqrt", "free power") and near_zero and near_zero[self.variable]:
            x = f"max({x}, 0)"
        if self.other is not None:
            x = f"{x} - {names[self.other]}"
        elif self.origin:
            x = f"({x} {'-' if self.origin > 0 else '+'} {abs(self.origin):g})"
        template = KINDS[self.kind].text
        if self.n == 1:
            template = template.replace("({x}/{k})", "{x}/{k}").replace("**{n}", "")
        return template.format(x=x, k=shape, n=self.n)


type Term = tuple[Factor, ...]


def shape_name(term: Term) -> str:
    """The letter of its shape, or nothing if it has none."""
    return "".join(KINDS[factor.kind].shape for factor in term)


def text_of(term: Term, names: Sequence[str], shape: str = "", near_zero: Sequence[bool] = ()) -> str:
    """As in `x*y**2`, `y*x/(K + x)` or `1`. A root of a variable that comes `near_zero` is guarded."""
    parts = [factor.text(names, shape, near_zero) for factor in term]
    return "*".join(parts).replace("*1/", "/") or "1"


class Points:
    """Values (variables, ...) at which terms are worked out. Factors that terms share are worked out once."""

    def __init__(self, values: np.ndarray, scales: np.ndarray) -> None:
        self.values, self.scales = values, scales
        self._known: dict[tuple[Factor, float], np.ndarray] = {}

    def term(self, term: Term, shape: float | np.ndarray = 0.0) -> np.ndarray:
        """`shape` is the logarithm of the term's shape: one for all points, or one for each."""
        if not term:
            return np.ones(self.values.shape[1:])
        last = self._factor(term[-1], shape)
        return self.term(term[:-1], shape) * last if len(term) > 1 else last

    def _factor(self, factor: Factor, shape: float | np.ndarray) -> np.ndarray:
        shape = shape if KINDS[factor.kind].shape else 0.0
        if isinstance(shape, np.ndarray):
            return self._worked_out(factor, shape)
        if (factor, shape) not in self._known:
            self._known[factor, shape] = self._worked_out(factor, shape)
        return self._known[factor, shape]

    def _worked_out(self, factor: Factor, shape: float | np.ndarray) -> np.ndarray:
        kind = KINDS[factor.kind]
        x = self.values[factor.variable] - (
            factor.origin if factor.other is None else self.values[factor.other]
        )
        if kind.positive:
            x = x.clip(_TINY * self.scales[factor.variable])
        return kind.value(x, np.exp(shape), factor.n)
