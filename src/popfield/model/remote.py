"""Training on a cluster. Each fold is trained to its end there, and selection then reads its rounds in turn.

So the result is that of a local fit, though a member that would have been dropped early is trained in full.
"""

import threading
from collections.abc import Iterator
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from popfield.base.errors import FitError
from popfield.base.progress import Progress
from popfield.jobs.parallel import Where, run_jobs
from popfield.model.selection import Entry, Result, Task

type _Job = tuple[int, int]  # a member and a fold


class _Record(NamedTuple):
    results: list[Result]
    failure: Exception | None = None

    def replayed(self) -> Iterator[Result]:
        yield from self.results
        if self.failure:
            raise self.failure


def train_on(executor: Where, entries: list[Entry], progress: Progress) -> bool:
    """Give the entries their results. True if Ctrl-C ended it; members with every fold done are then kept."""
    tasks = {(m, f): task for m, entry in enumerate(entries) for f, task in enumerate(entry.tasks)}
    records: dict[_Job, _Record] = {}

    def finished(job: _Job, record: _Record) -> None:
        records[job] = record
        progress("Training on the cluster", len(records), len(tasks))

    progress("Training on the cluster", 0, len(tasks))
    try:
        run_jobs(_recorded, tasks, tasks, finished, executor=executor)
    except KeyboardInterrupt:
        unfinished = {member for member, _ in tasks.keys() - records.keys()}
        if not any(entry.candidate.dynamic for m, entry in enumerate(entries) if m not in unfinished):
            raise
    stopped = _Record([], FitError("It was interrupted."))
    for m, entry in enumerate(entries):
        entry.results = [records.get((m, f), stopped).replayed() for f in range(len(entry.tasks))]
    return len(records) < len(tasks)


def _recorded(tasks: dict[_Job, Task], job: _Job) -> _Record:
    results: list[Result] = []
    try:
        with threadpool_limits(1):  # as in a local fit: more threads would round differently
            for result in tasks[job].results(threading.Event()):
                results.append(result)
    except Exception as failure:
        return _Record(results, failure)
    return _Record(results)
