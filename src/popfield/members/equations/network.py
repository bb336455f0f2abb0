"""`learn(...)`: a small network, written out as ordinary definitions whose weights are parameters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from popfield.members.equations.expressions import Node, applied, named
from popfield.members.equations.links import Parameter

_UNITS = 5  # Hidden units for one argument; each further argument adds three.


@dataclass(frozen=True)
class Network:
    """gain (b + Σ w tanh(a·u + c)), where u is (asinh((argument - centre) / width) - mean) / sd.

    The asinh lets one network follow an argument over orders of magnitude. The gain and the numbers in u are
    constants, set from the data so that a standard normal prior suits every weight.
    """

    name: str
    arguments: tuple[Node, ...]

    @property
    def gain(self) -> str:
        return f"{self.name} gain"

    @property
    def bias(self) -> str:
        return f"{self.name} bias"

    def argument(self, k: int, part: str = "value") -> str:
        return f"{self.name} argument {k} {part}"

    def _features(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each hidden unit's slopes and offset before any fitting: steps spread over the range."""
        count = len(self.arguments)
        units = _UNITS + 3 * (count - 1)
        slopes = np.random.default_rng(0).normal(size=(units, count))
        slopes /= np.linalg.norm(slopes, axis=1, keepdims=True)
        offsets = np.linspace(-1.5, 1.5, units) * np.sign(slopes[:, 0])
        return enumerate(np.column_stack([slopes, offsets]))

    def weights(self) -> list[Parameter]:
        """All are zero at first, and so is the output. Hidden weights count from their first values."""
        names = [self.bias]
        for j, first in self._features():
            names += [f"{self.name} out {j}", *(f"{self.name} in {j} {k}" for k in range(len(first)))]
        return [Parameter(name, "weight", 0.0) for name in names]

    def is_hidden(self, weight: str) -> bool:
        return weight.startswith(f"{self.name} in ")

    def definitions(self) -> dict[str, Node]:
        result = {}
        for k, argument in enumerate(self.arguments):
            centre, width, mean, sd = (named(self.argument(k, part)) for part in _SCALES)
            warped = applied("asinh", applied("/", applied("-", named(self.argument(k)), centre), width))
            result[self.argument(k)] = argument
            result[self.argument(k, "scaled")] = applied("/", applied("-", warped, mean), sd)
        terms = [named(self.bias)]
        for j, first in self._features():
            *slopes, offset = (
                applied("+", named(f"{self.name} in {j} {k}"), Node("number", number=float(value)))
                for k, value in enumerate(first)
            )
            inner = [applied("*", slope, named(self.argument(k, "scaled"))) for k, slope in enumerate(slopes)]
            terms.append(applied("*", named(f"{self.name} out {j}"), applied("tanh", _sum([*inner, offset]))))
        return result | {self.name: applied("*", named(self.gain), _sum(terms))}

    def constants(self, visited: list[np.ndarray] | None = None, gain: float = 1.0) -> dict[str, float]:
        """The constants that suit these values of each argument."""
        result = {self.gain: gain}
        for k in range(len(self.arguments)):
            scales = _scales(visited[k]) if visited else (0.0, 1.0, 0.0, 1.0)
            result |= {self.argument(k, part): value for part, value in zip(_SCALES, scales, strict=True)}
        return result


_SCALES = ("centre", "width", "mean", "sd")


def _sum(terms: list[Node]) -> Node:
    return reduce(lambda a, b: applied("+", a, b), terms)


def _scales(values: np.ndarray) -> tuple[float, ...]:
    values = values[np.isfinite(values)]
    if not values.any():
        return 0.0, 1.0, 0.0, 1.0
    centre = 0.0 if values.min() >= 0 else float(np.median(values))
    distances = np.abs(values - centre)
    width = float(np.median(distances[distances > 0])) if distances.any() else abs(centre)
    width *= 2 if centre else 0.5
    warped = np.asinh((values - centre) / width)
    return centre, width, float(warped.mean()), max(float(warped.std()), 1e-3)


def extracted(node: Node, networks: dict[Node, Network]) -> Node:
    """`node` with a name for each `learn(...)`, which is added to `networks`. Equal calls are one network."""
    if not node.arguments:
        return node
    inner = replace(node, arguments=tuple(extracted(argument, networks) for argument in node.arguments))
    if node.op != "learn":
        return inner
    return named(networks.setdefault(node, Network(f'"learn {len(networks) + 1}"', inner.arguments)).name)
