import pytest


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
