"""The channels' scales and noises, in words."""

from collections.abc import Iterable

import numpy as np

from popfield.members.schema import Schema


def described_scales(schema: Schema) -> str:
    """Such as 'log for load; share for alive'."""
    scaling = schema.scaling
    kinds = [scaling.logged, np.isfinite(scaling.ceiling), scaling.bounded]
    return _listed(np.select(kinds, ["log", "share", "positive"], "linear"), schema.channels)


def described_noise(schema: Schema) -> str:
    """Such as 'poisson for cases; lognormal for load'."""
    kinds, counts = np.where(schema.scaling.logged, "lognormal", "normal").astype(object), schema.counts
    if counts is not None:
        kinds[counts.counted] = np.where(counts.overdispersion, "negative_binomial", "poisson")[
            counts.counted
        ]
    return _listed(kinds[schema.scaling.active], schema.active)


def _listed(kinds: Iterable[str], channels: tuple[str, ...]) -> str:
    groups: dict[str, list[str]] = {}
    for kind, name in zip(kinds, channels, strict=True):
        groups.setdefault(str(kind), []).append(name)
    named = {
        kind: ", ".join(own) if len(own) <= 8 else f"{len(own)} channels" for kind, own in groups.items()
    }
    return "; ".join(f"{kind} for {names}" for kind, names in named.items())
