"""What runs inside a worker process, local or on a cluster."""

import os
from collections.abc import Callable
from typing import Any

import jax

from popfield.engine.cache import use_disk_cache

received: dict[str, Any] = {}
"""In a worker process: the shared data of each run that it serves."""


def receive(run: str, shared: Any) -> None:
    """Set a worker process up for a run."""
    _share_gpu()
    use_disk_cache()
    received[run] = shared


def call[Job, Result](function: Callable[[Any, Job], Result], run: str, job: Job) -> Result:
    """Do one job in a worker process, on the data that it has received."""
    return function(received[run], job)


def call_on[Job, Result](
    device: tuple[str, int] | None, function: Callable[[Any, Job], Result], run: str, job: Job
) -> Result:
    """`call` on the device of this machine that has this platform and id, or else on any of that platform."""
    if device is None:
        return call(function, run, job)
    platform, number = device
    with jax.default_device(next((d for d in jax.devices(platform) if d.id == number), platform)):
        return call(function, run, job)


def call_with[Job, Result](function: Callable[[Any, Job], Result], shared: Any, job: Job) -> Result:
    """Do one job in a worker that has received nothing before."""
    _share_gpu()
    return function(shared, job)


def _share_gpu() -> None:
    """JAX would claim three quarters of a GPU's memory as it first uses one."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
