"""The choice of a device, among several CPU devices that stand in for accelerators."""

import os
import subprocess
import sys
from typing import NamedTuple

import jax
import numpy as np

from popfield.engine.compiled import compiled

SCRIPT = """
import os
from concurrent.futures import ThreadPoolExecutor
import jax, numpy as np
import popfield as pf
from popfield.jobs.parallel import run_jobs

used, fetch = set(), jax.device_get
jax.device_get = lambda found: (used.update(*(x.devices() for x in jax.tree.leaves(found))), fetch(found))[1]

def where(*_):
    from popfield.engine.device import device_for
    return device_for("paper").id, os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"]

with jax.default_device(jax.devices()[2]):
    pf.Autoencoder(steps=2).fit(pf.Population.from_arrays(np.random.default_rng(0).normal(size=(4, 4))))
    print(used == {jax.devices()[2]})
    run_jobs(where, None, [0], print, workers=1)
"""


def test_a_fit_and_local_workers_use_the_chosen_device():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True)
    assert printed.splitlines() == ["True", "0 (2, 'false')"]


def test_products_keep_single_precision_whatever_the_user_has_set():
    class Matrices(NamedTuple):
        left: np.ndarray
        right: np.ndarray
        recipe = "paper"

    given = Matrices(*np.random.default_rng(0).normal(size=(2, 64, 64)))
    with jax.default_matmul_precision("bfloat16"), jax.enable_x64(True):
        found = compiled(lambda pair: pair.left @ pair.right)(given)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, given.left @ given.right, atol=3e-5)
