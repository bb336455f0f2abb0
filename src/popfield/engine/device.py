"""Where compiled code runs. This module alone uses a part of jaxlib that is not public."""

import functools
import os
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import jax
from jaxlib import xla_client

_CREATING = threading.Lock()
_WORKER = ContextVar("worker", default=0)


def chosen_device() -> Any:
    """The device or platform that the user named with `jax.default_device` for this thread, or None."""
    return jax.default_device.value


def on_worker[Result](worker: int, work: Callable[[], Result]) -> Callable[[], Result]:
    """`work` for another thread, which would not otherwise know of the device that this one has chosen.

    Calls run side by side if their recipes or workers differ. Each worker compiles for itself.
    """
    chosen = chosen_device()

    def run() -> Result:
        with _WORKER.set(worker), jax.default_device(chosen):
            return work()

    return run


def device_for(recipe: str) -> Any:
    """The device that the user chose, or else JAX's accelerator, or else a CPU client of our own."""
    if isinstance(chosen := chosen_device(), jax.Device):
        return chosen
    if (platform := chosen or jax.default_backend()) != "cpu":
        return jax.local_devices(backend=platform)[0]
    return processor_for(recipe)


def processor_for(recipe: str) -> Any:
    """A CPU client of our own, for work that no accelerator would speed up."""
    with _CREATING:
        return _one_thread(recipe, _WORKER.get())


@functools.cache
def _one_thread(recipe: str, worker: int) -> Any:
    """The loops here are long chains of tiny kernels, which JAX's own client hands from thread to thread.

    That takes over a third more CPU time. Its public settings for that hold for the whole process, and
    only if they come before any use of JAX. A client reads the size of its pool from the environment.
    """
    before = os.environ.get("PJRT_NPROC")
    os.environ["PJRT_NPROC"] = "1"
    try:
        client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
        return client.devices()[0]
    finally:
        del os.environ["PJRT_NPROC"]
        if before is not None:
            os.environ["PJRT_NPROC"] = before
