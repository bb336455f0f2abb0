"""Whether dynamics forecast better than having none."""

import numpy as np

from popfield.model.questions import TAIL, Questions
from popfield.model.weights import clearly_less

_MEMORIES = (1e-3, 0.3, 1.0, 3.0, 10.0, np.inf)  # in scaled time


def beats_persistence(questions: list[Questions], estimates: np.ndarray) -> bool:
    """Whether `estimates` of the hidden values, end to end, clearly beat any level forecast of the tails.

    Those are the exponentially weighted means of a series' values, from its last value to its plain
    mean, and that mean shrunk towards the population's.
    """
    parts, ends = [], np.cumsum([asked.hidden.sum() for asked in questions])
    for asked, flat in zip(questions, np.split(estimates, ends[:-1]), strict=True):
        own = np.zeros(asked.hidden.shape)
        own[asked.hidden] = flat
        tails = (asked.kinds == TAIL)[np.nonzero(asked.counted)[0]]
        subjects = asked.subjects[np.nonzero(asked.counted)[0]]
        squares = np.array([asked.squares(each) for each in (own, *_levels(asked))])
        parts.append((squares[:, tails], subjects[tails]))
    (own, *levels), subjects = map(np.hstack, zip(*parts, strict=True))
    return bool(len(own)) and clearly_less(own, min(levels, key=np.sum), subjects)


def _levels(asked: Questions) -> list[np.ndarray]:
    shown = asked.shown
    firsts, owner, seen = shown.data.offsets[:-1], shown.data.series_index, np.isfinite(shown.values)
    time = np.where(seen, shown.time[:, None], shown.time.min())
    age, values, found = np.maximum.reduceat(time, firsts)[owner] - time, np.nan_to_num(shown.values), []
    for memory in _MEMORIES:
        weights = seen * np.exp(-age / memory)
        totals, counts = np.add.reduceat(weights * values, firsts), np.add.reduceat(weights, firsts)
        found.append((totals / counts.clip(1e-9))[owner])
    return found + [share * found[-1] for share in (0, 0.5, 0.8)]
