"""What runs inside a worker process, local or on a cluster."""

from collections.abc import Callable
from typing import Any

from popfield.engine.cache import use_disk_cache

received: dict[str, Any] = {}
"""In a worker process: the shared data of each run that it serves."""


def receive(run: str, shared: Any) -> None:
    """Set a worker process up for a run."""
    use_disk_cache()
    received[run] = shared


def call[Job, Result](function: Callable[[Any, Job], Result], run: str, job: Job) -> Result:
    """Do one job in a worker process, on the data that it has received."""
    return function(received[run], job)
