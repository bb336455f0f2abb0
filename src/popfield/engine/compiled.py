"""How the engine's entry points are compiled."""

import os, json
from collections.abc import Callable
from typing import Any

import jax

# The loops here are long chains of small kernels, so threads inside a kernel only add latency.
# Passing the options per function leaves the rest of the process alone.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
} | json.loads(os.environ.get("XO", "{}"))


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit` with the options that suit small recurrent models."""
    return jax.jit(function, compiler_options=_CPU_OPTIONS)
