"""Independent jobs on local processes, a Dask cluster or any executor, through one loop."""

import gc
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import closing
from typing import Any, Protocol, TypeVar

import jax
import loky
lazy from distributed import Client

from popfield.base.errors import DataError, FitError
from popfield.engine.device import chosen_device
from popfield.jobs.worker import call_on, call_with, receive

Shared = TypeVar("Shared")
Job = TypeVar("Job")
Result = TypeVar("Result")
type Where = str | Client | Executor | None

ATTEMPTS = 3
# A fit is no faster on two cores than on one, so each process keeps to one.
ENVIRONMENT = {
    "PJRT_NPROC": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # loky would take compiled code for a leak, and restart the worker
}


def forget_compiled_code() -> None:
    """For jobs to call when they turn to other shapes, or a long run would grow in memory."""
    jax.clear_caches()
    gc.collect()


class Backend(Protocol):
    """Somewhere to send jobs. It already holds the function and the shared data."""

    def capacity(self) -> int: ...
    def submit(self, job: Any) -> Future[Any]: ...
    def close(self) -> None: ...

    def deaths(self, future: Future[Any]) -> int:
        """How many workers died on a job that has ended for that reason, or else 0."""
        return isinstance(future.exception(), BrokenExecutor)


def run_jobs[Shared, Job, Result](
    function: Callable[[Shared, Job], Result],
    shared: Shared,
    jobs: Iterable[Job],
    finished: Callable[[Job, Result], None],
    *,
    workers: int | None = None,
    executor: Where = None,
    lost: Callable[[Job, str], Result] | None = None,
) -> None:
    """Compute `function(shared, job)` for every job, and pass each result to `finished` as it comes.

    A job is drawn only when a worker is free for it, so `jobs` may depend on the results so far.
    The job of a worker that dies is done again.

    Args:
        function: Importable by name in the workers.
        shared: Sent once to each local or Dask worker. Any other executor gets it with every job.
        jobs: Anything that pickles.
        finished: Called in this process.
        workers: How many local processes, by default one per core. A Dask cluster is used in full.
        executor: A Dask scheduler's address, a Dask client, or a `concurrent.futures.Executor`.
        lost: Gives the result of a job whose workers keep dying, from it and the reason. Without this,
            such a job ends the run.
    """
    fresh = iter(jobs)
    again: deque[tuple[Job, int]] = deque()
    running: dict[Future[Result], tuple[Job, int]] = {}
    with closing(_backend(function, shared, workers, executor)) as backend:
        while True:
            for _ in range(backend.capacity() - len(running)):
                entry = again.popleft() if again else next(((job, 1) for job in fresh), None)
                if entry is not None:
                    running[backend.submit(entry[0])] = entry
            if not running:
                return
            # The timeout lets workers that join a cluster start before any job ends.
            for future in wait(running, timeout=2, return_when=FIRST_COMPLETED).done:
                job, attempt = running.pop(future)
                deaths = backend.deaths(future)
                if not deaths:
                    finished(job, future.result())
                elif attempt + deaths <= ATTEMPTS:
                    again.append((job, attempt + deaths))
                else:
                    reason = (
                        f"Workers died {attempt + deaths - 1} times on the same fit, most likely for lack of "
                        "memory. Use fewer workers, or give each more memory."
                    )
                    if lost is None:
                        raise FitError(reason)
                    finished(job, lost(job, reason))


def _backend(
    function: Callable[[Any, Any], Any], shared: Any, workers: int | None, executor: Where
) -> Backend:
    if workers is not None and workers < 1:
        raise DataError(f"workers is {workers}; give 1 or more, or leave it out to use every core.")
    count = workers or loky.cpu_count()
    if executor is None:
        return _Processes(function, shared, count)
    if isinstance(executor, Executor) and not type(executor).__module__.startswith("distributed."):
        return _Borrowed(function, shared, count, executor)
    from popfield.jobs.cluster import Cluster

    return Cluster(function, shared, executor)


class _Borrowed(Backend):
    """The caller's executor, which has no place to keep data."""

    def __init__(self, function: Callable[[Any, Any], Any], shared: Any, count: int, pool: Executor):
        self.function, self.shared, self.count, self.pool = function, shared, count, pool

    def capacity(self) -> int:
        return self.count

    def submit(self, job: Any) -> Future[Any]:
        return self.pool.submit(call_with, self.function, self.shared, job)

    def close(self) -> None:
        """The executor stays open for its owner."""


class _Processes(Backend):
    """Local processes, each a pool of its own, so that one's death costs no other's work."""

    def __init__(self, function: Callable[[Any, Any], Any], shared: Any, count: int):
        self.function, self.shared, self.count = function, shared, count
        self.latest: dict[loky.ProcessPoolExecutor, Future[Any]] = {}
        chosen = chosen_device()  # A device does not pickle, so its name is sent.
        self.device = (
            (chosen.platform, chosen.id) if isinstance(chosen, jax.Device) else chosen and (chosen, -1)
        )

    def capacity(self) -> int:
        return self.count

    def submit(self, job: Any) -> Future[Any]:
        pool = next((pool for pool, future in self.latest.items() if future.done()), None)
        pool = pool or loky.ProcessPoolExecutor(
            1, initializer=_start_process, initargs=(self.shared, os.getpid()), env=ENVIRONMENT
        )
        try:
            self.latest[pool] = pool.submit(call_on, self.device, self.function, "local", job)
        except BrokenExecutor:
            pool.shutdown()
            del self.latest[pool]
            return self.submit(job)
        return self.latest[pool]

    def close(self) -> None:
        for pool, future in self.latest.items():
            pool.shutdown(kill_workers=not future.done())


def _start_process(shared: Any, parent: int) -> None:
    # Ctrl-C would end a fit early, and its poor score would pass for a result. The parent stops us.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    receive("local", shared)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)
