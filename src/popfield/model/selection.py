"""Fitting every candidate on every fold: when to stop, which checkpoint to keep, and whom to drop."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from itertools import islice, zip_longest
from typing import NamedTuple

import numpy as np
from loky import cpu_count

from popfield.base.errors import FitError
from popfield.base.progress import Progress
from popfield.engine.device import on_worker
from popfield.members.base import MEDIAN, Candidate, Checkpoint, log_errors
from popfield.model.questions import Fold, Questions

_PATIENCE = 4  # rounds
_WORTH_A_WORKER = 8  # seconds of training still to do
_TIE = 0.01  # nats
_HOPELESS = 1.15  # times the least error, at the end of training


class Result(NamedTuple):
    checkpoint: Checkpoint
    squares: np.ndarray
    costs: np.ndarray


class Task(NamedTuple):
    """One candidate on one fold. It depends on no other, so it can run anywhere."""

    candidate: Candidate
    fold: Fold
    asked: Questions | None

    def results(self, stop: threading.Event) -> Iterator[Result]:
        for checkpoint in self.candidate.fit(self.fold.train, stop, brief=self.fold.after > -np.inf):
            squares = costs = np.zeros(0)
            if asked := self.asked:
                estimates, own = checkpoint.judge(asked.shown, asked.whole, asked.counted)
                squares = asked.squares(estimates)
                costs = log_errors(asked.whole, estimates, asked.counted) if own is None else own
            yield Result(checkpoint, squares, costs)


class Entry:
    """One candidate, fitted on every fold in step. Folds that have `questions` come first."""

    def __init__(
        self, candidate: Candidate, folds: list[Fold], questions: list[Questions], stop: threading.Event
    ) -> None:
        self.candidate, self.folds, self.questions = candidate, folds, questions
        self.tasks = [Task(candidate, fold, asked) for fold, asked in zip_longest(folds, questions)]
        self.results = [task.results(stop) for task in self.tasks]
        self.history: list[tuple[int, float, float]] = []
        self.best: list[Checkpoint] = []  # one for each fold
        self.error = self._cost = np.inf  # the best checkpoint's, and the least so far
        self.round = self._stale = 0
        self.failure: Exception | None = None
        self.dropped = False
        self.workers, self._pace = 1, 0.0  # they decide where work runs, never its result

    @property
    def running(self) -> bool:
        ended = self.round >= self.candidate.rounds or self._stale >= _PATIENCE
        return not (ended or self.dropped or self.failure)

    def spread[Found](self, pool: Executor, work: Callable[[int], Found]) -> Callable[[], list[Found]]:
        """Start `work` on each fold. The result waits for it."""
        shares = np.array_split(np.arange(len(self.folds)), self.workers)
        jobs: list[Future] = [
            pool.submit(on_worker(worker, partial(list, map(work, share.tolist()))))
            for worker, share in enumerate(shares)
        ]
        return lambda: [result for job in jobs for result in job.result()]

    def start_round(self, pool: Executor, cores: int) -> Callable[[], list[list[Result]]]:
        """Folds spread over the cores once that is worth another compilation."""
        if self._pace * (self.candidate.rounds - self.round) > _WORTH_A_WORKER:
            self.workers = max(min(cores, len(self.folds)), self.workers)
        return self.spread(pool, self._advance)

    def _advance(self, fold: int) -> list[Result]:
        began = time.perf_counter()
        results = list(islice(self.results[fold], 1 if self.candidate.rounds > 1 else None))
        if fold == 1:  # the first fold's time includes compiling
            self._pace = (time.perf_counter() - began) * len(self.folds)
        return results

    def record(self, folds: list[list[Result]]) -> None:
        """Keep the checkpoint that does best over all folds."""
        self.round, self._stale = self.round + 1, self._stale + 1
        for results in zip(*folds, strict=True):
            checkpoints, *parts = zip(*results, strict=True)
            squares, costs = map(np.concatenate, parts)
            error, cost = (float(x.mean()) if len(x) else np.nan for x in (squares, costs))
            self.history.append((checkpoints[0].step, checkpoints[0].loss, error**0.5))
            # Longer training wins a tie, unless the subjects are so few that they are noisy judges.
            tie = _TIE * (self.candidate.rounds > 1) * (1 if len(self.questions) < 3 else -0.5)
            if cost <= self._cost + tie or not len(costs):
                self._cost, self._stale = min(self._cost, cost), 0
                self.best, self.error = list(checkpoints), error**0.5

    def error_of_paths(self) -> float:
        """Slower than `error`, and less where one path along the field goes astray."""
        pairs = zip(self.best, self.questions, strict=False)
        squares = [asked.squares(best.finish().quantiles(asked.shown)[MEDIAN]) for best, asked in pairs]
        return float(np.concatenate(squares).mean()) ** 0.5


def train(entries: list[Entry], stop: threading.Event, progress: Progress) -> bool:
    """Train until all end or are dropped. One that fails keeps what it had. True if Ctrl-C ended it."""
    cores = cpu_count()
    pool = ThreadPoolExecutor(cores)
    try:
        while running := [entry for entry in entries if entry.running]:
            first = max(running, key=lambda entry: entry.candidate.steps)
            names = " and ".join(entry.candidate.name for entry in running if entry.candidate.rounds > 1)
            progress(f"Training {names}" if names else "Fitting", *_progress(first))
            for entry, wait in [(entry, entry.start_round(pool, cores)) for entry in running]:
                try:
                    entry.record(wait())
                except Exception as failure:
                    entry.failure = failure
            for entry in running:
                entry.dropped = entry.running and _hopeless(entry, entries)
    except KeyboardInterrupt:
        if not any(entry.best and entry.candidate.dynamic for entry in entries):
            raise
        return True
    finally:
        stop.set()
        pool.shutdown()
    for entry in entries:
        if entry.failure and not entry.candidate.folded:  # it has had no judge
            entry.best = []
        if not (entry.best or entry.failure):
            entry.failure = FitError("Its predictions for held-out subjects were never finite.")
    return False


def _progress(entry: Entry) -> tuple[int, int]:
    return int(entry.history[-1][0]) if entry.history else 0, entry.candidate.steps


def _hopeless(entry: Entry, entries: list[Entry]) -> bool:
    """After a quarter of its training, the lead that a member is forgiven shrinks with every round.

    The best member that may lead is kept, and so is the best that can speak past the training times.
    """
    left = (1 - entry.round / entry.candidate.rounds) / 0.75
    rivals = [
        other for other in entries if other is not entry and not other.dropped and other.error < entry.error
    ]
    for needed in (lambda c: c.dynamic and c.leads, lambda c: c.timeless):
        if needed(entry.candidate) and not any(needed(other.candidate) for other in rivals):
            return False
    if left > 1 or not rivals:
        return False
    limit = min(other.error for other in rivals) * (_HOPELESS + 0.25 * left**2)
    return entry.error > limit and (entry.error > 1.5 * limit or entry.error_of_paths() > limit)
