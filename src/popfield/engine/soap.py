"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each layer's gradient covariance.

All weights are one vector, and the small layers are padded to one size and turned together.
Compiling costs by the kernel, and this takes a dozen kernels however many layers there are.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

_STACKED = 64  # a layer with a longer side is turned by itself
_WIDEST = 160  # a longer side is left unturned, which keeps the cost linear in channels
MEMORY = 0.99

Vector = Float[Any, " weights"]  # of NumPy on the host, of JAX in compiled code
Sides = tuple[Any, Any]  # (layers, n, n) for the rows and for the columns; None for a side that is too long


class Frame(NamedTuple):
    """Where the layers lie in the vector, and how each is turned. Each list has an entry for each stack."""

    cells: list[Int[np.ndarray, "layers rows columns"]]  # padding points past the vector's end
    places: Int[np.ndarray, " weights"]  # in the vector followed by the stacks
    bases: list[Sides]


def begin(layers: list[np.ndarray], size: int) -> tuple[Frame, list[Sides]]:
    """An unturned frame and empty covariances, from each layer's matrix of positions in the vector."""
    small = [layer for layer in layers if max(layer.shape) <= _STACKED]
    groups = [small] * bool(small) + [[layer] for layer in layers if max(layer.shape) > _STACKED]
    stacks, places, taken = [], np.arange(size + 1, dtype=np.int32), size
    for group in groups:
        cells = np.full((len(group), *np.max([layer.shape for layer in group], axis=0)), size, np.int32)
        for room, layer in zip(cells, group, strict=True):
            room[: len(layer), : layer.shape[1]] = layer
        places[cells.ravel()] = taken + np.arange(cells.size)
        taken += cells.size
        stacks.append(cells)

    def sides(cells: np.ndarray, diagonal: float) -> Any:
        return tuple(
            np.tile(diagonal * np.eye(n, dtype=np.float32), (len(cells), 1, 1)) if n <= _WIDEST else None
            for n in cells.shape[1:]
        )

    return Frame(stacks, places[:-1], [sides(c, 1) for c in stacks]), [sides(c, 0) for c in stacks]


def turn(vector: Vector, frame: Frame, *, back: bool = False) -> Vector:
    """Into the frame's bases, or `back` out of them. Weights outside any layer stay as they are."""
    if not frame.cells:
        return vector
    parts = [vector]
    for stack, (left, right) in zip(_stacks(vector, frame), frame.bases, strict=True):
        if left is not None:
            stack = (left if back else left.mT) @ stack
        if right is not None:
            stack = stack @ (right.mT if back else right)
        parts.append(stack.ravel())
    return vector.__array_namespace__().concatenate(parts)[frame.places]


def observe(gradient: Vector, frame: Frame, covariances: list[Sides]) -> list[Sides]:
    """The covariances with one more gradient in them."""
    return [
        (
            None if left is None else MEMORY * left + g @ g.mT,
            None if right is None else MEMORY * right + g.mT @ g,
        )
        for g, (left, right) in zip(_stacks(gradient, frame), covariances, strict=True)
    ]


def refresh(frame: Frame, covariances: list[Sides], mean: Any, squares: Any) -> tuple[Frame, Any, Any]:
    """Turn to the current eigenbases, with Adam's two moments. This runs on the host."""
    bases: list[Any] = []
    shares: list[Any] = []
    for cells, sides, olds in zip(frame.cells, covariances, frame.bases, strict=True):
        real = cells < len(frame.places)
        sizes = real[:, :, 0].sum(axis=1), real[:, 0].sum(axis=1)
        bases.append(tuple(map(_eigenbases, sides, sizes, strict=False)))
        shares.append(
            [new if new is None else (old.mT @ new) ** 2 for old, new in zip(olds, bases[-1], strict=True)]
        )
    turned = frame._replace(bases=bases)
    return turned, turn(turn(mean, frame, back=True), turned), turn(squares, frame._replace(bases=shares))


def _stacks(vector: Vector, frame: Frame) -> list[Any]:
    xp = vector.__array_namespace__()
    return [xp.pad(vector, (0, 1))[cells] for cells in frame.cells]


def _eigenbases(covariances: np.ndarray | None, sizes: np.ndarray) -> np.ndarray | None:
    """Each layer's own, so that no direction leads into the padding."""
    if covariances is None:
        return None
    bases = np.zeros_like(covariances)
    for basis, covariance, n in zip(bases, covariances, sizes, strict=True):
        basis[:n, :n] = np.linalg.eigh(covariance[:n, :n])[1]
    return bases
