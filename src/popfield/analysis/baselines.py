"""Plain ways to fill in hidden values, which a model must beat to be worth its trouble.

Every strength is chosen by cross-validation within the training series. Cost is linear in the data.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from popfield.analysis import grid as grids
from popfield.analysis.autoregression import SETTINGS, Autoregression
from popfield.population import Population, ragged
from popfield.population.scaling import moments

Hide = Callable[[Population], np.ndarray]
"""Chooses the rows of a population to hide, as a mask."""

LAST, GAUSSIAN, NEIGHBOURS = "own last value", "Gaussian conditioning", "neighbours"
AUTOREGRESSION = "vector autoregression"
_RIDGES = (1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)
_COUNTS = (1, 2, 3, 5, 10, 20, 50)
_RANK = 48
_CELLS = 2_000_000  # the most numbers in one working array


class Baselines:
    """The own last value, Gaussian conditioning, nearest neighbours and a vector autoregression.

    With an exposure, the `counted` channels are taken as rates. A censored value is taken at its limit.

    Args:
        train: The training series. Of a large population, a random 2,000 at most are used.
        aligned: Compare series by the time since their start. By default, only if their starts lie far apart.
    """

    def __init__(
        self, train: Population, *, aligned: bool | None = None, counted: np.ndarray | bool = False
    ) -> None:
        self.counted = counted
        self.aligned = grids.staggered(train) if aligned is None else aligned
        self.channels = train.channels
        self.centre, spread = moments(train.values / self._exposures(train))
        self.spread = np.nan_to_num(spread, nan=np.inf)
        points = int(np.clip(2 * np.quantile(train.lengths, 0.9), 64, 1000))
        self.grid = grids.common_grid(grids.lined_up(train, self.aligned), points)
        train = grids.thinned(train, min(2000, max(20, self._batch())), 4 * _CELLS)
        paths = grids.on_grid(
            train.with_values(self._scaled(train)), grids.lined_up(train, self.aligned), self.grid
        )
        partial = bool(np.isnan(paths).any())
        self.whole = _Reference.of(paths, partial)
        self.trials = [
            (_Reference.of(paths[keep], partial), train[held[:300]]) for keep, held in _folds(train)
        ]

    def predict(
        self, data: Population, hide: Hide, hidden: np.ndarray | None = None, ask: Hide | None = None
    ) -> dict[str, np.ndarray]:
        """Each baseline's (rows, channels) estimate from the rows of `data` that are not hidden.

        Strengths are tuned on the rows that `hide` hides, or those of them that `ask` picks.
        `hidden` is `hide(data)` unless given.
        """
        hidden = hide(data) if hidden is None else hidden
        seen = np.where(hidden[:, None], np.nan, self._scaled(data))
        estimates = {LAST: np.nan_to_num(ragged.filled(seen, data.offsets))}
        for name, choice in self._tuned(hide, ask or hide).items():
            estimates[name] = np.concatenate(
                [
                    self.whole.estimate(name, sums, counts, choice)[0][cells]
                    for _, sums, counts, cells in self._binned(data, seen)
                ]
            )
        spread = np.nan_to_num(self.spread, posinf=0)
        return {
            name: (self.centre + spread * estimate) * self._exposures(data)
            for name, estimate in estimates.items()
        }

    def _tuned(self, hide: Hide, ask: Hide) -> dict[str, int]:
        errors = {
            GAUSSIAN: np.zeros(len(self.whole.gaussians) * len(_RIDGES)),
            NEIGHBOURS: np.zeros(len(_COUNTS)),
            AUTOREGRESSION: np.zeros(len(SETTINGS)),
        }
        for reference, held in self.trials:
            hidden, truth = hide(held)[:, None], self._scaled(held)
            asked = np.where(hidden & ask(held)[:, None], truth, np.nan)
            for rows, sums, counts, cells in self._binned(held, np.where(hidden, np.nan, truth)):
                for name, totals in errors.items():
                    totals += [
                        np.nansum((each[cells] - asked[rows]) ** 2)
                        for each in reference.estimate(name, sums, counts)
                    ]
        # With nothing to tune on, take a middling strength.
        untuned = {GAUSSIAN: _RIDGES.index(0.1), NEIGHBOURS: _COUNTS.index(5), AUTOREGRESSION: 1}
        return {
            name: int(totals.argmin()) if totals.any() else untuned[name] for name, totals in errors.items()
        }

    def _binned(
        self, data: Population, seen: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray]]]:
        """For each batch: its rows, the sum and count of seen values by grid point, and each row's cell."""
        place = grids.nearest(self.grid, grids.lined_up(data, self.aligned))
        batch = max(1, self._batch() // len(_RIDGES))
        for start in range(0, len(data), batch):
            end = min(start + batch, len(data))
            rows = slice(data.offsets[start], data.offsets[end])
            cells = (data.series_index[rows] - start, place[rows])
            sums, counts = np.zeros((2, end - start, len(self.grid), len(self.channels)))
            part = seen[rows]
            filled, known = np.nan_to_num(part), ~np.isnan(part)
            np.add.at(sums, cells, filled)
            np.add.at(counts, cells, known.astype(float))
            yield rows, sums, counts, cells

    def _batch(self) -> int:
        return _CELLS // (len(self.grid) * len(self.channels))

    def _scaled(self, data: Population) -> np.ndarray:
        return (data.values / self._exposures(data) - self.centre) / self.spread

    def _exposures(self, data: Population) -> np.ndarray | float:
        return 1.0 if data.exposure is None else np.where(self.counted, data.exposure[:, None], 1.0)


def _folds(train: Population) -> list[tuple[np.ndarray, np.ndarray]]:
    """Folds of whole subjects, or of consecutive series where subjects are too few. Large data need one."""
    if len(set(train.subjects.tolist())) >= 4:
        folds = train.folds(5, 0)
    else:
        every = np.arange(len(train))
        folds = [(np.setdiff1d(every, held), held) for held in np.array_split(every, min(5, len(train)))]
    wanted = 1 if train.values.size > 100_000 else 2 if len(train) > 150 else 5
    return [(keep, held) for keep, held in folds[:wanted] if len(keep)]


@dataclass(frozen=True)
class _Reference:
    """Training series on the grid, their mean, and Gaussians to choose from.

    Each Gaussian is a mean and a root of a covariance, of the channels together or each on its own.
    Where the series are `partial`, they also differ in how the missing ends are filled.
    """

    paths: np.ndarray
    mean: np.ndarray
    gaussians: list[tuple[np.ndarray, np.ndarray]]
    autoregression: Autoregression

    @classmethod
    def of(cls, paths: np.ndarray, partial: bool) -> _Reference:
        mean = grids.mean_of(paths)
        steps = np.arange(len(mean))
        for column in mean.T:
            held = ~np.isnan(column)
            column[:] = np.interp(steps, steps[held], column[held]) if held.any() else 0
        gaussians, centred = [], paths - mean
        for blocks in dict.fromkeys([1, paths.shape[2]]):
            for filled in [_completed(centred, blocks), _carried(centred)] if partial else [centred]:
                shift = filled.mean(axis=0)
                gaussians.append((mean + shift, _root(filled - shift, blocks, _RANK)))
        return cls(paths, mean, gaussians, Autoregression(paths))

    def estimate(
        self, name: str, sums: np.ndarray, counts: np.ndarray, choice: int | None = None
    ) -> list[np.ndarray]:
        """Whole (series, grid, channels) estimates: one for each strength, or only for that chosen."""
        if name == NEIGHBOURS:
            return self._neighbours(sums, counts, _COUNTS if choice is None else (_COUNTS[choice],))
        if name == AUTOREGRESSION:
            values = sums / np.where(counts > 0, counts, np.nan)
            return self.autoregression.estimate(values, SETTINGS if choice is None else (SETTINGS[choice],))
        gaussians, ridges = self.gaussians, list(_RIDGES)
        if choice is not None:
            gaussians, ridges = [gaussians[choice // len(ridges)]], [ridges[choice % len(ridges)]]
        return [
            mean + each
            for mean, root in gaussians
            for each in _conditioned(root, sums - counts * mean, counts, ridges)
        ]

    def _neighbours(self, sums: np.ndarray, counts: np.ndarray, sizes: tuple[int, ...]) -> list[np.ndarray]:
        known = (~np.isnan(self.paths)).reshape(len(self.paths), -1).astype(float)
        paths = np.nan_to_num(self.paths).reshape(known.shape)
        seen = (counts > 0).reshape(len(counts), -1).astype(float)
        values = (sums / np.maximum(counts, 1)).reshape(seen.shape)
        shared = seen @ known.T
        squares = values**2 @ known.T - 2 * values @ paths.T + seen @ (paths**2).T
        # A value that the neighbour lacks counts as two unrelated values would: a squared distance of 2 SDs.
        lacking = seen.sum(axis=1, keepdims=True) - shared
        distances = squares + 2 * lacking
        order = np.argsort(distances, axis=1, kind="stable")
        estimates = []
        for size in sizes:
            closest = order[:, :size]
            starts = closest.shape[1] * np.arange(len(order) + 1)
            chosen = csr_array((np.ones(closest.size), closest.ravel(), starts), shape=order.shape)
            total, number = ((chosen @ each).reshape(sums.shape) for each in (paths, known))
            estimates.append(np.where(number > 0, total / np.maximum(number, 1), self.mean))
        return estimates


def _in_blocks(cells: np.ndarray, blocks: int) -> np.ndarray:
    """(series, grid, channels) as (blocks, series, features): one block, or one for each channel."""
    return cells.reshape(len(cells), -1, blocks).transpose(2, 0, 1)


def _root(centred: np.ndarray, blocks: int, rank: int) -> np.ndarray:
    """(blocks, features, rank) F, where F Fᵀ is the best approximation of each block's covariance."""
    data = np.ascontiguousarray(_in_blocks(centred, blocks)) / np.sqrt(max(len(centred) - 1, 1))
    if data.shape[1] < data.shape[2]:
        return data.mT @ np.linalg.eigh(data @ data.mT)[1][..., -rank:]
    values, vectors = np.linalg.eigh(data.mT @ data)
    sizes = values[:, None, -rank:].clip(0) ** 0.5
    return vectors[..., -rank:] * sizes


def _carried(centred: np.ndarray) -> np.ndarray:
    """With each series held at its first and last distance from the mean beyond its ends."""
    flat = centred.reshape(-1, centred.shape[2])
    offsets = centred.shape[1] * np.arange(len(centred) + 1)
    return np.nan_to_num(ragged.filled(flat, offsets)).reshape(centred.shape)


def _completed(centred: np.ndarray, blocks: int) -> np.ndarray:
    """With its NaNs filled by probabilistic PCA, fitted by EM to the values that are there.

    Zeros in their place would hide how the end of a series follows from its start, where many end early.
    """
    missing, filled = np.isnan(centred), np.nan_to_num(centred)
    values, known = (np.ascontiguousarray(_in_blocks(each, blocks), float) for each in (filled, ~missing))
    root = _root(filled, blocks, max(1, min(8, len(filled) // 5)))
    rank = root.shape[-1]
    # A last score that is always 1 lets the mean move too.
    loadings, noise = np.pad(root, [(0, 0), (0, 0), (0, 1)]), np.full((blocks, 1, 1, 1), 0.1)
    for _ in range(12):
        root, shift = loadings[..., :rank], loadings[:, None, :, rank]
        pairs = root[..., None] * root[..., None, :]
        precision = _weighted(known, pairs) + noise * np.eye(rank)
        inverse = np.linalg.inv(precision)
        scores = (inverse @ ((values - known * shift) @ root)[..., None])[..., 0]
        scores = np.pad(scores, [(0, 0), (0, 0), (0, 1)], constant_values=1)
        second = scores[..., None] * scores[..., None, :]
        second[..., :rank, :rank] += noise * inverse
        targets = values.mT @ scores
        system = _weighted(known.mT, second) + 0.01 * np.eye(rank + 1)
        loadings = np.linalg.solve(system, targets[..., None])[..., 0]
        left = (values**2).sum(axis=(1, 2)) - (loadings * targets).sum(axis=(1, 2))
        noise = np.maximum(left / np.maximum(known.sum(axis=(1, 2)), 1), 1e-3).reshape(noise.shape)
    return np.where(missing, (scores @ loadings.mT).transpose(1, 2, 0).reshape(centred.shape), centred)


def _weighted(weights: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """(blocks, m, r, r) sums of (blocks, n, r, r) matrices under (blocks, m, n) weights."""
    return (weights @ matrices.reshape(*matrices.shape[:2], -1)).reshape(
        *weights.shape[:2], *matrices.shape[2:]
    )


def _conditioned(
    root: np.ndarray, residual: np.ndarray, counts: np.ndarray, ridges: list[float]
) -> np.ndarray:
    """For each noise variance in `ridges`, the mean of a centred Gaussian given sums of `counts` values.

    With covariance F Fᵀ and N the diagonal of counts, that is F (Fᵀ N F + ridge I)⁻¹ Fᵀ residual.
    """
    result = np.empty((len(ridges), *residual.shape))
    batch = max(1, _CELLS // root.size)
    for start in range(0, len(residual), batch):
        part = slice(start, start + batch)
        flat = counts[part].reshape(len(counts[part]), -1)
        alike = (flat == flat[0]).all()  # then one decomposition serves the whole batch
        weights = _in_blocks(counts[part][: 1 if alike else None], len(root))
        gram = (root.mT[:, None] * weights[:, :, None]) @ root[:, None]
        scores = _ridged(gram, _in_blocks(residual[part], len(root)) @ root, ridges)
        result[:, part] = (scores @ root.mT).transpose(0, 2, 3, 1).reshape(result[:, part].shape)
    return result


def _ridged(gram: np.ndarray, targets: np.ndarray, ridges: list[float]) -> np.ndarray:
    """(gram + ridge I)⁻¹ targets, for each ridge. Eigenvectors pay only where they serve several solves."""
    if len(ridges) == 1 and gram.shape[1] > 1:
        penalty = ridges[0] * np.eye(gram.shape[-1])
        penalised = gram + penalty
        return np.linalg.solve(penalised, targets[..., None])[None, ..., 0]
    values, vectors = np.linalg.eigh(gram)
    turned = (targets[:, :, None] @ vectors)[:, :, 0]
    return np.stack([(vectors @ (turned / (values + ridge))[..., None])[..., 0] for ridge in ridges])
