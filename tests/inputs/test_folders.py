"""What a folder holds: strays, our own outputs, windows, runs and ranks that state no rank."""

import json
import sqlite3
from contextlib import closing

import pytest

import gpnpu_perf as gp
from tests.support.gpu_profilers import Export
from tests.support.ranks import Job
from tests.support.xspace import Capture
from tests.trace.capture.job.test_matching import figures

MINUTE_US = 60 * 10**6
NAMES = "SELECT DISTINCT trace FROM slice"


@pytest.fixture
def job(tmp_path):
    (job := Job(size=2, steps=2, slow_rank=1)).write_all(tmp_path)
    return job


def write_window(folder, job, rank, ahead):
    path = folder / f"node_{rank}.{1750000000000 + ahead // 1000}.pt.trace.json"
    path.write_text(json.dumps(job.document(rank, ahead=ahead)))


def write_export(path, job, rank, start_ns):
    export = Export()
    export.add("TARGET_INFO_SESSION_START_TIME", 10**18 + start_ns)
    for part in job.parts[rank]:
        export.kernel("ncclDevKernel_AllReduce", 1000 * part["start"], 1000 * part["end"])
    return export.write(path)


@pytest.mark.parametrize("pattern", ["", "*", "**/*"])
def test_strays_are_skipped(job, tmp_path, pattern, caplog):
    (tmp_path / "metrics.json").write_text('[{"step": 1, "loss": 2.5}]')
    (tmp_path / "vocab.json").write_text(json.dumps({f"word{n}": n for n in range(9000)}))
    (tmp_path / "train.log").write_text("\nstep 1\n")
    (tmp_path / "saved_model.pb").write_bytes(b"\x08\x01\x12\x00")
    (tmp_path / "checkpoints").mkdir()
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        database.execute("CREATE TABLE runs (id)")
    assert figures(tmp_path / pattern) == job.truth()
    assert "so skipped: metrics.json, mlflow.db, saved_model.pb, train.log, vocab" in caplog.text


@pytest.mark.parametrize("content", [b"", b'{"schemaVer', b"\0" * 100])
def test_a_damaged_rank_is_no_stray(job, tmp_path, content):
    (tmp_path / "worker1.json").write_bytes(content)
    with pytest.raises(gp.GpnpuError, match=r"worker1\.json"):
        gp.read_job(tmp_path)


def test_events_may_follow_much_metadata(tmp_path):
    events = [{"ph": "X", "name": "a", "ts": 0, "dur": 1, "pid": 1, "tid": 1}]
    (tmp_path / "a.json").write_text(json.dumps({"about": "x" * (5 << 20), "traceEvents": events}))
    assert len(gp.read_trace(tmp_path).slices) == 1


@pytest.mark.parametrize("suffix", [".pb", ".json.gz"])
@pytest.mark.thorough
def test_our_outputs_are_neither_ranks_nor_runs(job, tmp_path, tmp_path_factory, cli, suffix):
    for command in (
        ("convert", tmp_path, "-o", tmp_path / f"merged{suffix}"),
        ("convert", tmp_path / "worker1.json", "-o", tmp_path / f"one{suffix}"),
        ("whatif", tmp_path, "--scale", "gemm=0.5", "-o", tmp_path / f"faster{suffix}"),
        ("convert", tmp_path, "-o", tmp_path / f"merged{suffix}"),
    ):
        assert cli(*command).status == 0
    ranks = [str(tmp_path / f"worker{rank}.json") for rank in (0, 1)]
    assert figures(tmp_path) == figures(gp.read_job(sorted(tmp_path.iterdir()))) == job.truth()
    assert sorted(gp.query(NAMES, tmp_path, engine="duckdb").trace) == ranks
    store = tmp_path_factory.mktemp("store")
    assert sorted(gp.add_to_store(store, tmp_path, jobs=1).trace) == ranks
    assert len(gp.query(NAMES, ranks[0], tmp_path / f"faster{suffix}", engine="duckdb")) == 2
    assert gp.query("ranks", tmp_path, tmp_path / f"faster{suffix}").trace.nunique() == 2


def test_a_converted_rank_whose_capture_is_gone_stays(job, tmp_path):
    gp.write_trace(tmp_path / "worker1.json", tmp_path / "second.pb")
    (tmp_path / "worker1.json").unlink()
    assert figures(tmp_path) == job.truth()


@pytest.mark.thorough
def test_the_newest_window_is_the_job(tmp_path, caplog):
    windows = [Job(size=2, steps=2, slow_rank=seed % 2, seed=seed) for seed in range(3)]
    for number, window in enumerate(windows):
        for rank in (0, 1):
            write_window(tmp_path, window, rank, number * MINUTE_US)
    assert figures(tmp_path) == figures(gp.read_job(tmp_path)) == windows[-1].truth()
    assert "3 runs or profiling windows, so the newest is used" in caplog.text
    assert gp.analyze(tmp_path)["floor"].trace.nunique() == 2
    assert len(gp.query(NAMES, tmp_path, engine="duckdb")) == 6


def test_a_rank_that_lacks_the_newest_window_is_missing(tmp_path):
    job = Job(size=3, steps=2)
    for rank, minute in [(0, 0), (1, 0), (2, 0), (0, 1), (2, 1)]:
        write_window(tmp_path, job, rank, minute * MINUTE_US)
    assert [core.rank for core in gp.read_job(tmp_path).cores] == [0, 2]


def test_the_newest_run_of_a_log_folder_has_all_its_hosts(tmp_path):
    for date, host, length in [("00_00", "a", 1), ("00_00", "b", 2), ("05_00", "a", 3),
                               ("05_00", "b", 4)]:  # fmt: skip
        (folder := tmp_path / f"2026_01_01_10_{date}").mkdir(exist_ok=True)
        capture = Capture()
        capture.plane("/device:TPU:0").event("XLA Ops", "fusion", 0, length * 10**6)
        capture.write(folder / f"{host}.xplane.pb")
    assert list(gp.query("overlap", gp.read_job(tmp_path)).compute) == [3 * 10**6, 4 * 10**6]


@pytest.mark.thorough
def test_ranks_that_state_none_are_a_job_for_every_command(tmp_path, cli):
    job = Job(size=2, steps=2, slow_rank=1)
    for rank in (0, 1):
        write_export(tmp_path / f"{100 + rank}.sqlite", job, rank, 0)
    assert "Rank 1 is the straggler" in cli("analyze", tmp_path).out
    assert "Rank 1 is the straggler" in gp.report(tmp_path)
    assert cli("diff", tmp_path, tmp_path, "--by", "op").status == 0


def test_captures_of_different_times_are_not_merged(tmp_path):
    job = Job(size=2, steps=2)
    write_export(tmp_path / "before.sqlite", job, 0, 0)
    write_export(tmp_path / "after.sqlite", job, 0, 1000 * MINUTE_US)
    assert set(gp.query("collectives", tmp_path).ranks) == {1}
    with pytest.raises(gp.GpnpuError, match=r"after\.sqlite began after .*before\.sqlite had"):
        gp.read_job(tmp_path)


def test_a_rank_of_a_folder_is_analyzed_as_its_own_file_is(tmp_path, cli):
    job = Job(size=3, steps=4)
    for each in range(job.size):
        document = job.document(each, with_steps=True)
        (tmp_path / f"{each}.json").write_text(json.dumps(document))

    def steps(*arguments):
        screen = cli("analyze", *arguments).out
        return screen[screen.index("Typical step") :].split("\n\n")[:2]

    assert steps(tmp_path, "--core", "rank 2") == steps(tmp_path / "2.json")


def test_an_unknown_core_of_a_job_points_to_the_ranks(job, tmp_path):
    with pytest.raises(gp.GpnpuError, match=r"unknown core '1'.*--core 'rank 1'"):
        gp.query("overlap", tmp_path, core="1")


def test_a_rank_is_analyzed_in_a_window_of_the_jobs_clock(shared_traces):
    """No file lasts as long as 20 ms on its own clock."""
    part = {"core": "rank 7", "window": "20ms:20.05ms"}
    floor = gp.analyze(shared_traces / "pytorch" / "dlrm", **part)["floor"]
    assert list(floor.total) == [50_000]
