"""How the engine's entry points are compiled and run."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from popfield.engine.device import device_for

# Passing options per function leaves the rest of the process alone. Measure each again after upgrading JAX.
OPTIONS: dict[str, Any] = {
    # Compiles a quarter sooner and runs as fast, unless Eigen's threads are also turned off.
    "xla_backend_optimization_level": 1,
    "xla_cpu_prefer_vector_width": 512,  # a quarter off a step of the paper's recipe
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",  # a third off the others'
}


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit` from NumPy arrays to NumPy arrays, in full single precision whatever the global settings.

    The function's first argument has a `recipe`.
    """
    jitted = jax.jit(function, compiler_options=OPTIONS)

    @functools.wraps(function)
    def run(*args: Any) -> Any:
        device = device_for(args[0].recipe)
        # An accelerator would round products to fewer bits. A CPU gives all, but slower kernels if asked to.
        precision = "default" if device.platform == "cpu" else "highest"
        with jax.default_device(device), jax.default_matmul_precision(precision), jax.enable_x64(False):
            return jax.device_get(jitted(*args))

    return run
