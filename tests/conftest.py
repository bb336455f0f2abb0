import os
import signal
from pathlib import Path

import pytest

SHARING = ("test_estimator", "test_storage", "test_blend", "test_situations", "test_claims")


@pytest.fixture(scope="session")
def shared():
    """The folder of real recordings."""
    if not os.environ.get("POPFIELD_DATA"):
        pytest.skip("POPFIELD_DATA does not name a folder of real recordings")
    return Path(os.environ["POPFIELD_DATA"])


@pytest.fixture(scope="session", autouse=True)
def ctrl_c():
    """A shell starts a background job with SIGINT ignored, and Python then leaves it so."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Processes that the tests start keep their compiled code out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path_factory.mktemp("compiled")))
        yield


@pytest.fixture(scope="session")
def dask_client(tmp_path_factory):
    """A real scheduler and two worker processes, on loopback."""
    from distributed import Client, LocalCluster

    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    scratch = tmp_path_factory.mktemp("dask")
    with (
        LocalCluster(**options, local_directory=scratch, scheduler_kwargs={"dashboard": False}) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="session", autouse=True)
def one_compilation():
    """The tests already fill the cores, so a member's folds gain nothing from a second compilation."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("popfield.model.selection._WORTH_A_WORKER", float("inf"))
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests run in one process, and so do all that share the fitted models of tests/model."""
    for item in items:
        shares = item.path.parent.name == "model" and item.path.stem in SHARING
        item.add_marker(
            pytest.mark.xdist_group("models" if shares else f"{item.path.parent.name}-{item.path.stem}")
        )
