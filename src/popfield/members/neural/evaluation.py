"""A network's field at any number of states, in the network's own units."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Array

from popfield.engine.compiled import compiled
from popfield.members.neural.network import Network

_BLOCK = 256


@compiled
def values(net: Network, z: Array, time: Array, drive: Array) -> tuple[Array, ...]:
    """The rate, the diffusion and the measurements."""
    assert net.field is not None
    return net.field(z, time, drive), net.field.diffusion(z), net.decode(z)


@compiled
def slopes(net: Network, z: Array, time: Array, drive: Array) -> tuple[Array, ...]:
    """The rate and its Jacobian."""
    assert net.field is not None
    return net.field.linearised(z, time, drive)


@compiled
def features(net: Network, z: Array, time: Array, drive: Array) -> tuple[Array, ...]:
    """The rate, and its slopes by the last layer's weights."""
    assert net.field is not None
    return net.field(z, time, drive), net.field.features(z, time, drive)


def evaluate(
    function: Callable[..., Any], net: Network, z: np.ndarray, time: np.ndarray, drive: np.ndarray
) -> list[np.ndarray]:
    """One of the functions above, with the points first in all arrays."""
    count = len(z)
    extra = -count % _BLOCK if count else _BLOCK
    padded = [np.zeros((*x.shape[1:], count + extra), np.float32) for x in (z, time, drive)]
    for target, x in zip(padded, (z, time, drive), strict=True):
        target[..., :count] = x.T
    blocks = [
        function(net, *(x[..., lo : lo + _BLOCK] for x in padded)) for lo in range(0, count + extra, _BLOCK)
    ]
    joined = (np.concatenate(parts, axis=-1) for parts in zip(*blocks, strict=True))
    return [np.moveaxis(part, -1, 0)[:count].astype(float) for part in joined]
