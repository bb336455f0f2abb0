"""A vector autoregression on a grid of times, as a baseline."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from popfield.members.components import principal_axes

SETTINGS = tuple(product((1, 2, 4), (1e-4, 0.03, 1.0)))  # the order and the ridge
_LAGS = max(order for order, _ in SETTINGS)
_COMPONENTS = 32  # more channels than this go through their principal components
_FURTHEST = 10.0  # SDs, at which a forecast that explodes is held


@dataclass(frozen=True)
class Autoregression:
    """Fitted by ridge regression to standardised (series, grid, channels) `paths`, forwards and backwards."""

    paths: np.ndarray

    @cached_property
    def _axes(self) -> np.ndarray:
        channels = self.paths.shape[2]
        axes = principal_axes(self.paths.reshape(-1, channels), min(channels, _COMPONENTS))
        return axes / np.linalg.norm(axes, axis=0)

    @cached_property
    def _moments(self) -> list[np.ndarray]:
        """In each direction: the second moments of one, a state, and the states before it."""
        known = ~np.isnan(self.paths).all(axis=2, keepdims=True)
        states, found = np.where(known, np.nan_to_num(self.paths) @ self._axes, np.nan), []
        for ordered in (states, states[:, ::-1]):
            padded = np.pad(ordered, [(0, 0), (_LAGS - 1, 1), (0, 0)], mode="edge")
            padded[:, -1] = np.nan
            lagged = sliding_window_view(padded, _LAGS + 1, axis=1)[..., ::-1].mT
            rows = lagged.reshape(-1, (_LAGS + 1) * states.shape[2])
            rows = np.insert(rows[~np.isnan(rows).any(axis=1)], 0, 1, axis=1)
            found.append(rows.T @ rows / max(len(rows), 1))
        return found

    def estimate(self, values: np.ndarray, settings: tuple[tuple[int, float], ...]) -> list[np.ndarray]:
        """For each setting, `values` without their NaNs. A gap is crossed from both ends."""
        seen = ~np.isnan(values)
        (forward, since), (backward, until) = (
            self._run(values[:, ::way], seen[:, ::way], np.stack([_weights(m, *s) for s in settings]))
            for way, m in zip((1, -1), self._moments, strict=True)
        )
        near, far = 1 / (since + 1e-9), 1 / (until[:, ::-1] + 1e-9)
        share = ((near + 1e-12) / (near + far + 1e-12))[..., None]
        return list(share * forward + (1 - share) * backward[:, :, ::-1])

    def _run(
        self, values: np.ndarray, seen: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The forecasts under each of `weights`, and the steps since a series had any value."""
        axes, any_seen = self._axes, seen.any(axis=2)
        found = np.empty((len(weights), *values.shape))
        past = np.zeros((len(weights), len(values), _LAGS * axes.shape[1]))
        places = np.arange(values.shape[1])
        since = places - np.maximum.accumulate(np.where(any_seen, places, -np.inf), axis=1)
        for t in places.tolist():
            forecast = (past @ weights[:, 1:] + weights[:, :1]).clip(-_FURTHEST, _FURTHEST) @ axes.T
            found[:, :, t] = np.where(seen[:, t], values[:, t], forecast)
            state = found[:, :, t] @ axes
            past = np.concatenate([state, past[..., : -axes.shape[1]]], axis=2)
            if (first := any_seen[:, t] & ~any_seen[:, :t].any(axis=1)).any():
                past[:, first] = np.tile(state[:, first], _LAGS)
        return found, since


def _weights(moments: np.ndarray, order: int, ridge: float) -> np.ndarray:
    """From one and the earlier states to the next state. Those beyond `order` are zero."""
    size = (len(moments) - 1) // (_LAGS + 1)
    lags = 1 + size + np.arange(order * size)
    used = np.append(0, lags)
    gram = moments[used][:, used] + ridge * np.eye(len(used))
    targets = moments[used, 1 : 1 + size]
    return np.pad(np.linalg.solve(gram, targets), [(0, (_LAGS - order) * size), (0, 0)])
