"""A real scheduler and two worker processes, on loopback."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import distributed
import pytest

import gpnpu_perf
from gpnpu_perf.store import workers
from tests.store.test_safety import PATIENCE, wait_for
from tests.support.job_model import Job
from tests.support.large_job import write_large_job
from tests.support.stores import assert_tidy

WORKER = [sys.executable, "-m", "distributed.cli.dask_worker"]
LOCAL = ["--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--no-dashboard"]
EVERYTHING = (
    "SELECT * EXCLUDE (added) FROM traces",
    "SELECT trace, count(*), bit_xor(hash(slice)) FROM slice GROUP BY trace ORDER BY trace",
    "SELECT trace, count(*), bit_xor(hash(args)) FROM args GROUP BY trace ORDER BY trace",
    "gaps",
)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The scheduler's address, and the workers. These have a working folder of their own."""
    folder = tmp_path_factory.mktemp("workers")
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, **options) as local:
        command = [*WORKER, local.scheduler_address, *LOCAL, "--dashboard-address", "127.0.0.1:0"]
        processes = [subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) for _ in "ab"]
        try:
            local.wait_for_workers(2, PATIENCE)
            yield local, processes
        finally:
            for process in processes:
                process.kill()
                process.wait()


@pytest.fixture(scope="module")
def many_files(small_traces, tmp_path_factory):
    """Enough for two batches."""
    folder = tmp_path_factory.mktemp("many")
    for number, file in enumerate([*small_traces] * 3):
        os.link(file, folder / f"{number:02}.pb")
    return folder


def assert_same(store, other):
    assert_tidy(store)
    with (
        gpnpu_perf.connect(store, engine="duckdb") as first,
        gpnpu_perf.connect(other, engine="duckdb") as second,
    ):
        for sql in EVERYTHING:
            found = first.query(sql)
            assert len(found)
            assert found.equals(second.query(sql))


@pytest.mark.thorough
def test_a_sweep_on_dask_builds_the_same_store(cluster, cli, tmp_path):
    grid = ("sweep", "examples/dense.py", "--vary", "ocm_size=1KB,2MB,4MB", "--format", "json")
    remote = cli(*grid, "-o", tmp_path / "dask", "--scheduler", cluster[0].scheduler_address)
    assert remote.json == cli(*grid, "-o", tmp_path / "local").json
    assert_same(tmp_path / "dask", tmp_path / "local")


@pytest.mark.thorough
def test_ranks_that_dask_reads_are_one_job(cluster, store, tmp_path):
    planted = write_large_job(Job(ranks=3, steps=2, layers=2), tmp_path / "ranks", 6)
    gpnpu_perf.add_to_store(store, tmp_path / "ranks", scheduler=cluster[0].scheduler_address)
    found = gpnpu_perf.query("ranks", store)
    assert list(found.waiting_for_others) == planted.waiting


@pytest.mark.thorough
def test_add_on_dask_builds_the_same_store_though_a_worker_is_killed(
    cluster, many_files, tmp_path, monkeypatch
):
    local, (victim, survivor) = cluster
    monkeypatch.chdir(many_files)
    gpnpu_perf.add_to_store(tmp_path / "local", ".", jobs=1)
    gpnpu_perf.add_to_store(tmp_path / "calm", ".", scheduler=local.scheduler_address)
    assert_same(tmp_path / "calm", tmp_path / "local")

    def both_have_a_batch():
        return all(worker.processing for worker in list(local.scheduler.workers.values()))

    # Stopped workers keep their batches, so the kill is sure to take one with it.
    wait_for(lambda: not local.scheduler.tasks)
    for process in (victim, survivor):
        process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        adding = pool.submit(
            gpnpu_perf.add_to_store, tmp_path / "killed", ".", scheduler=local.scheduler_address
        )
        try:
            wait_for(lambda: adding.done() or both_have_a_batch())
            assert not adding.done()
            victim.kill()
        finally:
            survivor.send_signal(signal.SIGCONT)
        assert adding.result()["status"].tolist() == ["added"] * 36
    assert len(local.scheduler.workers) == 1
    assert_same(tmp_path / "killed", tmp_path / "local")


def test_an_address_with_no_scheduler_is_one_message(cli, store, small_traces, monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, and not listening
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        outcome = cli("store", "add", store, next(iter(small_traces)), "--scheduler", address)
    assert outcome.status == 2
    assert outcome.err.startswith(f"error: {address}: cannot reach a Dask scheduler")
    assert not store.exists()
