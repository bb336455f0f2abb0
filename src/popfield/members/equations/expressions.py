"""Expressions as trees, and their values under NumPy or JAX."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Node:
    """A `number`, a `name`, or an operator or function `op` applied to `arguments`."""

    op: str
    arguments: tuple[Node, ...] = ()
    number: float = 0.0
    name: str = ""

    @cached_property
    def depth(self) -> int:
        return 1 + max((argument.depth for argument in self.arguments), default=0)

    @cached_property
    def size(self) -> int:
        return 1 + sum(argument.size for argument in self.arguments)

    def walk(self) -> Iterator[Node]:
        """This node and all below it."""
        yield self
        for argument in self.arguments:
            yield from argument.walk()

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node.name for node in self.walk() if node.op == "name"))


def number(value: float) -> Node:
    return Node("number", number=float(value))


def named(name: str) -> Node:
    return Node("name", name=name)


def applied(op: str, *arguments: Node) -> Node:
    return Node(op, arguments)


def _own(name: str) -> Callable[..., Any]:
    return lambda xp, *values: getattr(xp, name)(*values)


def _test(holds: Callable[..., Any]) -> Callable[..., Any]:
    return lambda xp, *values: xp.where(holds(*values), 1.0, 0.0)


_UNARY = (
    "exp expm1 log log1p log2 log10 sqrt abs sign floor ceil sin cos tan sinh cosh tanh asin acos atan asinh"
)
# The fewest and the most arguments of each function.
FUNCTIONS = dict.fromkeys([*_UNARY.split(), "expit", "logit"], (1, 1)) | {
    "atan2": (2, 2),
    "min": (2, 8),
    "max": (2, 8),
    "where": (3, 3),
    "learn": (1, 4),
}
COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_ARITHMETIC = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    "**": "pow",
    "%": "remainder",
    "//": "floor_divide",
    "negative": "negative",
}
_OPERATIONS: dict[str, Any] = {
    **{name: _own(name) for name in [*_UNARY.split(), "atan2"]},
    **{op: _own(name) for op, name in _ARITHMETIC.items()},
    **{op: _test(holds) for op, holds in COMPARISONS.items()},
    "and": _test(lambda a, b: (a != 0) & (b != 0)),
    "or": _test(lambda a, b: (a != 0) | (b != 0)),
    "not": _test(lambda a: a == 0),
    "where": lambda xp, test, a, b: xp.where(test != 0, a, b),
    "min": lambda xp, *values: reduce(xp.minimum, values),
    "max": lambda xp, *values: reduce(xp.maximum, values),
    "expit": lambda xp, x: 1 / (1 + xp.exp(-x)),
    "logit": lambda xp, x: xp.log(x) - xp.log1p(-x),
}


def evaluate(node: Node, values: Mapping[str, Any], xp: Any = np) -> Any:
    """The value of an expression, where `xp` is NumPy or jax.numpy. A comparison gives 0 or 1."""
    if node.op == "number":
        return node.number
    if node.op == "name":
        return values[node.name]
    arguments = [evaluate(argument, values, xp) for argument in node.arguments]
    if node.op == "**" and node.arguments[1].number in (2, 3, 4):
        return reduce(xp.multiply, arguments[:1] * int(arguments[1]))
    return _OPERATIONS[node.op](xp, *arguments)


@dataclass(frozen=True)
class Program:
    """Expressions, with those definitions that they need in an order in which they can be worked out."""

    definitions: tuple[tuple[str, Node], ...]
    results: tuple[Node, ...]

    @classmethod
    def of(cls, results: Iterable[Node], definitions: Mapping[str, Node]) -> Self:
        """Each of `definitions` may use only those before it."""
        results = tuple(results)
        wanted = {name for node in results for name in node.names}
        for name in reversed(list(definitions)):
            if name in wanted:
                wanted.update(definitions[name].names)
        return cls(tuple((name, node) for name, node in definitions.items() if name in wanted), results)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """What must be given."""
        defined = dict(self.definitions)
        used = (name for node in (*defined.values(), *self.results) for name in node.names)
        return tuple(name for name in dict.fromkeys(used) if name not in defined)

    def __call__(self, values: Mapping[str, Any], xp: Any = np) -> list[Any]:
        known = dict(values)
        for name, node in self.definitions:
            known[name] = evaluate(node, known, xp)
        return [evaluate(node, known, xp) for node in self.results]

    def is_affine_in(self, names: Iterable[str]) -> bool:
        """Whether every result is written as a constant plus multiples of `names`."""
        degrees = dict.fromkeys(names, 1)
        for name, node in self.definitions:
            degrees[name] = _degree(node, degrees)
        return all(_degree(node, degrees) <= 1 for node in self.results)


def _degree(node: Node, degrees: Mapping[str, int]) -> int:
    """0 for a constant, 1 for an affine expression, 2 for any other."""
    if node.op == "name":
        return degrees.get(node.name, 0)
    parts = [_degree(argument, degrees) for argument in node.arguments]
    if node.op == "*":
        return min(sum(parts), 2)
    adds = node.op in ("+", "-", "negative")
    if adds or (node.op == "/" and not parts[1]) or (node.op == "where" and not parts[0]):
        return max(parts)
    return 2 * any(parts)
