import contextlib
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from popfield.base.errors import DataError, FitError
from popfield.jobs.parallel import run_jobs


def collect(function, shared, jobs, **where):
    results = []
    run_jobs(function, shared, jobs, lambda job, result: results.append((job, result)), **where)
    return sorted(results)


def survive_a_kill(folder, **where):
    """Square six numbers; the first worker to get 3 dies. Returns who got the data, and who worked."""

    class Data:
        def __setstate__(self, state):
            (folder / f"received-{os.getpid()}-{time.time_ns()}").touch()

    def square(data, job):
        if job == 3 and not (folder / "killed").exists():
            (folder / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return job**2, os.getpid()

    data = Data()
    data.filled = True
    results = collect(square, data, range(6), **where)
    assert (folder / "killed").exists()
    assert [(job, value) for job, (value, _) in results] == [(n, n * n) for n in range(6)]
    return [int(path.name.split("-")[1]) for path in folder.glob("received-*")], {r[1][1] for r in results}


def test_local_workers_get_the_data_once_and_a_kill_loses_no_job(tmp_path):
    receivers, workers = survive_a_kill(tmp_path, workers=2)
    assert len(receivers) == len(set(receivers)) <= 3
    assert workers <= set(receivers) - {os.getpid()}


def test_dask_workers_get_the_data_once_and_a_kill_loses_no_job(tmp_path, dask_client):
    receivers, workers = survive_a_kill(tmp_path, executor=dask_client.scheduler.address)
    assert all(receivers.count(pid) == 1 for pid in workers)
    dask_client.wait_for_workers(2)
    left = dask_client.run(lambda: list(__import__("popfield.jobs.worker", fromlist="_").received))
    assert list(left.values()) == [[], []]


def test_a_dask_worker_that_dies_while_it_gets_the_data_costs_nothing(tmp_path, dask_client):
    here = os.getpid()

    class Data:
        def __setstate__(self, state):
            if os.getpid() != here:
                with contextlib.suppress(FileExistsError):
                    (tmp_path / "killed").mkdir()
                    os.kill(os.getpid(), signal.SIGKILL)

    data = Data()
    data.filled = True
    assert collect(lambda _, job: -job, data, range(3), executor=dask_client) == [(0, 0), (1, -1), (2, -2)]
    assert (tmp_path / "killed").exists()
    dask_client.wait_for_workers(2)


def test_a_job_that_dask_gives_up_costs_only_itself(dask_client, monkeypatch):
    monkeypatch.setattr(dask_client.cluster.scheduler, "allowed_failures", 0)
    monkeypatch.setattr("popfield.jobs.parallel.ATTEMPTS", 1)
    results = collect(
        lambda _, job: job or os._exit(1), None, range(3), executor=dask_client, lost=lambda _, why: why[:12]
    )
    assert results == [(0, "Workers died"), (1, 1), (2, 2)]
    dask_client.wait_for_workers(2)


def test_a_dask_client_and_its_executor_both_serve_and_stay_open(dask_client):
    for where in (dask_client, dask_client.get_executor()):
        assert collect(pow, 2, range(3), executor=where) == [(0, 1), (1, 2), (2, 4)]
    assert dask_client.status == "running"


def test_a_job_is_drawn_only_when_a_worker_is_free():
    results = []
    jobs = (len(results) for _ in range(4))
    with ThreadPoolExecutor(1) as pool:
        run_jobs(pow, 2, jobs, lambda _, result: results.append(result), workers=1, executor=pool)
    assert results == [1, 2, 4, 8]


def test_a_worker_that_grows_is_not_restarted():
    def grow(kept, job):
        kept.append(b"x" * 400_000_000 * (job == 1))
        time.sleep(1.1 * (job == 1))  # loky looks at memory once a second
        return os.getpid()

    assert len({pid for _, pid in collect(grow, [], range(3), workers=1)}) == 1


def test_a_job_that_kills_every_worker_is_given_up():
    with pytest.raises(FitError, match="died 3 times"):
        collect(lambda *_: os._exit(1), None, [0], workers=1)


def test_an_error_in_a_job_is_raised_and_stops_the_other_workers():
    def work(_, job):
        time.sleep(60 * job)
        raise DataError("bad data")

    start = time.perf_counter()
    with pytest.raises(DataError, match="bad data"):
        collect(work, None, [0, 1], workers=2)
    assert time.perf_counter() - start < 50


def test_workers_end_with_a_killed_parent():
    script = (
        "import os, time; from popfield.jobs.parallel import run_jobs\n"
        "run_jobs(lambda *_: print(os.getpid(), flush=True) or time.sleep(99), 0, [0], print, workers=1)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    assert not psutil.wait_procs([worker], timeout=20)[1] or worker.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"workers": 0}, "1 or more"),
        ({"executor": 4}, "Dask client"),
        ({"executor": "no://where"}, "scheduler"),
    ],
)
def test_an_unusable_place_is_refused(where, message):
    with pytest.raises(DataError, match=message):
        collect(pow, 2, [1], **where)
