"""Dask as a backend of `parallel.run_jobs`."""

import uuid
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from typing import Any

from popfield.base.errors import DataError
from popfield.base.extras import require
from popfield.jobs.worker import call, receive, received

distributed = require("distributed", "dask", "Running on a Dask cluster")


class _Delivery(distributed.WorkerPlugin):  # type: ignore[name-defined]
    """The scheduler keeps this and sends it once to each worker, also to those that join later.

    Scattered data would die with the last worker that held them.
    """

    def __init__(self, name: str, shared: Any):
        self.name, self.shared = name, shared

    def setup(self, worker: Any) -> None:
        receive(self.name, self.shared)

    def teardown(self, worker: Any) -> None:
        received.pop(self.name, None)


class Cluster:
    """Jobs on a Dask cluster. Its scheduler gives the job of a dead worker to another."""

    def __init__(self, function: Callable[[Any, Any], Any], shared: Any, where: Any):
        self.function, self.run = function, f"popfield-{uuid.uuid4().hex}"
        with ExitStack() as stack:
            self.client = stack.enter_context(_connect(where)) if isinstance(where, str) else _client(where)
            stack.callback(self._withdraw)
            self._deliver(shared)
            self.pool = self.client.get_executor(pure=False)
            stack.callback(self.pool.shutdown, wait=False)
            self.undo = stack.pop_all()

    def _deliver(self, shared: Any) -> None:
        """A worker that dies meanwhile fails the call for all. The next call goes to the living."""
        try:
            self.client.register_plugin(_Delivery(self.run, shared))
        except OSError:
            self.client.register_plugin(_Delivery(self.run, shared))

    def _withdraw(self) -> None:
        with suppress(
            OSError, ValueError
        ):  # A worker has just died, or the data never reached the scheduler.
            self.client.unregister_worker_plugin(self.run)

    def capacity(self) -> int:
        # With no worker yet, one job waits at the scheduler, which makes an adaptive cluster grow.
        return max(1, sum(self.client.nthreads().values()))

    def submit(self, job: Any) -> Future[Any]:
        return self.pool.submit(call, self.function, self.run, job)

    def deaths(self, future: Future[Any]) -> int:
        error = future.exception()
        return error.allowed_failures + 1 if isinstance(error, distributed.KilledWorker) else 0

    def close(self) -> None:
        self.undo.close()


def _connect(address: str) -> Any:
    try:
        return distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DataError(
            f"No Dask scheduler answers at {address!r} ({error}). "
            "Give the address that `dask scheduler` prints, such as tcp://HOST:8786."
        ) from None


def _client(where: Any) -> Any:
    # Dask has no public way from an executor to its client.
    client = where._client if isinstance(where, distributed.cfexecutor.ClientExecutor) else where
    if not isinstance(client, distributed.Client):
        raise DataError(
            f"executor is a {type(where).__name__}; give a Dask client, a scheduler's address "
            "or a concurrent.futures.Executor."
        )
    return client
