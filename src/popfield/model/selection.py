"""Training under the eye of held-out subjects: when to stop, which checkpoint, and which recipe."""

import threading
import time
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from loky import cpu_count

from popfield.base.errors import FitError
from popfield.base.progress import Progress
from popfield.engine.compiled import in_lane
from popfield.model.design import Choice, Design
from popfield.model.inference import Runner
from popfield.model.learner import Learner, untrained
from popfield.model.nodes import Nodes
from popfield.model.timing import Timing
from popfield.model.trials import Score, Trials

Result = tuple[float, Score | None]  # one fold's loss and held-out score
ROUNDS = 12
_TRIAL_ROUNDS = 3
_PATIENCE = 4  # rounds
_WORTH_A_LANE = 25  # seconds of training still to do
_FEW_SUBJECTS, _FEW_TIMES = 100, 3000  # below either, errors are taken out of fold
_TIE = 0.01  # nats; a later checkpoint this close to the best is as good, and has trained longer


@dataclass(frozen=True)
class Fold:
    """Series to train on, and series to be judged on. The last fold's network is the one that is kept."""

    train: np.ndarray
    held: np.ndarray


@dataclass(frozen=True)
class Checkpoint:
    step: int
    score: Score | None
    runners: list[Runner]


class Candidate:
    """One recipe, trained on every fold in step."""

    def __init__(
        self,
        design: Design,
        choices: list[Choice],
        nodes: Nodes,
        folds: list[Fold],
        timing: Timing,
        seed: int,
        longest: int,
    ) -> None:
        self.design, self.choices, self.nodes, self.folds = design, choices, nodes, folds
        self.seed, self.longest = seed, longest
        self.learners = [
            Learner(untrained(design, nodes, f.train, timing, seed), nodes, f.train, seed) for f in folds
        ]
        self.trials = self.pose(int(np.clip(len(folds[0].held), 192, 512)), 2) if design.judged else []
        self.history: list[tuple[int, float, float]] = []
        self.best: Checkpoint | None = None
        self.cost = np.inf  # the least so far on held-out subjects
        self.pace, self.lanes = 0.0, 1  # seconds a round; they decide where work runs, never its result
        self.round = self.stale = self.failures = 0

    def pose(self, count: int, stream: int, stretch: int = 1) -> list[Trials]:
        """Questions for each fold that holds series out, up to `stretch` times the usual length."""
        held = [fold.held for fold in self.folds if len(fold.held)]
        rng = np.random.default_rng([self.seed, stream])
        return [
            Trials.pose(self.nodes, series, self.design, count // len(held), rng, self.longest * stretch)
            for series in held
        ]

    @property
    def error(self) -> float:
        """The checkpoint's, on held-out subjects."""
        return self.best.score.error if self.best and self.best.score else np.inf

    @property
    def finished(self) -> bool:
        return self.round >= ROUNDS or self.stale >= _PATIENCE or self.failures > 4

    @property
    def goal(self) -> int:
        """The step that this round ends at, in whole chunks."""
        chunk, steps = self.learners[0].sampler.chunk, self.design.steps
        return min(-(-steps * (self.round + 1) // (ROUNDS * chunk)) * chunk, steps)

    def submit(self, pool: Executor, cores: int, stop: threading.Event, goal: int) -> list[Future]:
        """Start a round. Folds spread over the cores once that is worth another compilation."""
        if self.pace * (ROUNDS - self.round) > _WORTH_A_LANE:
            self.lanes = min(cores, len(self.learners))

        def share(members: np.ndarray) -> list[Result]:
            return [self._work(member, stop, goal) for member in members]

        shares = np.array_split(np.arange(len(self.learners)), self.lanes)
        return [pool.submit(in_lane, lane, partial(share, members)) for lane, members in enumerate(shares)]

    def _work(self, member: int, stop: threading.Event, goal: int) -> Result:
        """One fold's share of a round: its loss, then its held-out score."""
        learner, began = self.learners[member], time.perf_counter()
        loss = learner.advance(goal, stop)
        if member == 1:  # the first fold's time includes compiling
            self.pace = (time.perf_counter() - began) * len(self.learners)
        judged = member < len(self.trials) and not stop.is_set()
        return loss, self.trials[member].score(learner.runner) if judged else None

    def record(self, results: list[Result], goal: int) -> None:
        """Keep a good round as the checkpoint. After a failed one, go back and take it more slowly."""
        losses, scores = [loss for loss, _ in results], [score for _, score in results if score]
        score = Score(*map(np.concatenate, zip(*scores, strict=True))) if scores else None
        error, cost = (score.error, float(score.costs.mean())) if score else (np.nan, np.nan)
        if not np.isfinite(losses).all() or (score and not np.isfinite(error + cost)):
            self.failures += 1
            for learner in self.learners:
                learner.retreat()
            return
        self.history.append((goal, losses[-1] if goal else np.nan, error))
        while self.round < ROUNDS and self.goal <= goal:
            self.round += 1
        self.stale += 1
        for learner in self.learners:
            learner.secure()
        # The folds of a small population are noisy judges, so there a checkpoint must be clearly better.
        if not cost > self.cost + (_TIE if len(self.folds) == 1 else -_TIE / 2):
            self.cost, self.stale = min(self.cost, cost), 0
            guess = self.best.score if self.best and not self.best.step else None
            if guess is None or (score and score.clearly_beats(guess)):
                self.best = Checkpoint(goal, score, [learner.runner for learner in self.learners])


def make_folds(subjects: np.ndarray, nodes: Nodes, judged: bool, seed: int) -> list[Fold]:
    """One hold-out for many subjects; for few, three folds and then a network for everyone."""
    everyone = np.arange(len(subjects))
    if not judged:
        return [Fold(everyone, everyone)]
    codes, names = pd.factorize(subjects, sort=True)
    place = np.random.default_rng([seed, 3]).permutation(len(names))[codes]
    if len(names) >= _FEW_SUBJECTS and np.isfinite(nodes.values).any(axis=1).sum() >= _FEW_TIMES:
        held = place < min(max(round(0.15 * len(names)), 1), 2000)
        return [Fold(everyone[~held], everyone[held])]
    count = min(3, len(names))
    folds = [Fold(everyone[place % count != k], everyone[place % count == k]) for k in range(count)]
    return [*folds, Fold(everyone, everyone[:0])]


def compete(candidates: list[Candidate], progress: Progress) -> tuple[Candidate, bool]:
    """Train all briefly, and finish those that stay near the best. Also say if Ctrl-C ended it."""
    stop, running, interrupted = threading.Event(), list(candidates), False
    cores = cpu_count()
    pool = ThreadPoolExecutor(cores)

    def play(players: list[Candidate], goals: list[int]) -> None:
        jobs = [c.submit(pool, cores, stop, goal) for c, goal in zip(players, goals, strict=True)]
        for candidate, goal, shares in zip(players, goals, jobs, strict=True):
            candidate.record([result for share in shares for result in share.result()], goal)

    try:
        if starters := [c for c in running if c.design.architecture.knots]:
            play(starters, [0] * len(starters))  # the linear guess is a checkpoint in its own right
        while running:
            names = " and ".join(c.design.architecture.recipe for c in running)
            progress(f"Training {names}", running[0].learners[0].step, running[0].design.steps)
            play(running, [c.goal for c in running])
            least = min(c.error for c in candidates)
            running = [c for c in running if not c.finished and not _outrun(c, least)]
    except KeyboardInterrupt:
        if not any(c.best for c in candidates):
            raise
        interrupted = True
    finally:
        stop.set()
        pool.shutdown()
    sound = [c for c in candidates if c.best and (c.failures <= 4 or (c.design.judged and c.best.step))]
    if not sound:
        raise FitError(
            "Training kept giving numbers that are not finite, even at a thirtieth of the learning rate. "
            "Try a smaller learning_rate, and look for extreme values in the data."
        )
    return _winner(sound), interrupted


def _winner(candidates: list[Candidate]) -> Candidate:
    """The least error, but a favourite stands unless it is clearly beaten.

    That is the linear guess; or the filter, where its rival's field would have to damp what is uncertain.
    """
    best, kinds = min(candidates, key=lambda c: c.error), [c.design.architecture for c in candidates]
    for rival, a in zip(candidates, kinds, strict=True):
        favourite = a.knots or (a.recipe == "filter" and all(kind.sliding for kind in kinds))
        mine, theirs = (c.best and c.best.score for c in (best, rival))
        if favourite and mine and theirs and not mine.clearly_beats(theirs):
            return rival
    return best


def _outrun(candidate: Candidate, least: float) -> bool:
    """After the trial, the lead that a recipe is forgiven shrinks with every round."""
    left = (ROUNDS - candidate.round) / (ROUNDS - _TRIAL_ROUNDS)
    return candidate.round >= _TRIAL_ROUNDS and candidate.error > least * (1 + 0.15 * left**2)
