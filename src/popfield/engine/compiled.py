"""How the engine's entry points are compiled and run."""

import functools
import os
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import jax
from jaxlib import xla_client

# Passing options per function leaves the rest of the process alone. Measure each again after upgrading JAX.
_OPTIONS: dict[str, Any] = {
    # Compiles a quarter sooner and runs as fast, unless Eigen's threads are also turned off.
    "xla_backend_optimization_level": 1,
    "xla_cpu_prefer_vector_width": 512,  # a quarter off a step of the paper's recipe
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",  # a third off the others'
}
_CREATING = threading.Lock()
_WORKER = ContextVar("worker", default=0)


def on_worker[Result](worker: int, work: Callable[[], Result]) -> Result:
    """Calls run side by side if their recipes or workers differ. Each worker compiles for itself."""
    token = _WORKER.set(worker)
    try:
        return work()
    finally:
        _WORKER.reset(token)


@functools.cache
def _device(recipe: str, worker: int) -> Any:
    """JAX's default device if that is an accelerator, or else a private CPU client with one thread.

    The loops here are long chains of tiny kernels. JAX's own CPU client hands them from thread to thread,
    which adds half to their time. The size of a client's pool is read from the environment as it is made.
    """
    if jax.default_backend() != "cpu":
        return jax.devices()[0]
    before = os.environ.get("PJRT_NPROC")
    os.environ["PJRT_NPROC"] = "1"
    try:
        client: Any = xla_client.make_cpu_client(asynchronous=False)
        return client.devices()[0]
    finally:
        del os.environ["PJRT_NPROC"]
        if before is not None:
            os.environ["PJRT_NPROC"] = before


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit` from NumPy arrays to NumPy arrays, in full single precision whatever the global settings.

    The function's first argument has a `recipe`.
    """
    jitted = jax.jit(function, compiler_options=_OPTIONS)

    @functools.wraps(function)
    def run(*args: Any) -> Any:
        with _CREATING:
            device = _device(args[0].recipe, _WORKER.get())
        with jax.default_device(device), jax.default_matmul_precision("highest"), jax.enable_x64(False):
            return jax.device_get(jitted(*args))

    return run
