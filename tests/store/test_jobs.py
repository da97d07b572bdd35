"""A store of ranks answers as the folder of those ranks does, and keeps its jobs apart."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

import gpnpu_perf as gp
from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.inputs import jobs
from gpnpu_perf.store import reading, sketches
from gpnpu_perf.store.address import INDEX
from tests.support import job_model
from tests.support.large_job import write_large_job
from tests.support.stores import rows

MODEL = job_model.Job(ranks=4, steps=3, layers=4, straggler=1.5)
SIZE, DAY_NS = 12, 86_400 * 10**9


def write_ranks(folder, ranks=range(4), day=0, job=MODEL, name="rank{}.json"):
    folder.mkdir(parents=True, exist_ok=True)
    played = job_model.play(job)
    for rank in ranks:
        base = {"baseTimeNanoseconds": 10**18 + day * DAY_NS + 5_000_000 * (rank == 1)}
        (folder / name.format(rank)).write_text(json.dumps(played[rank].trace() | base))
    return folder


def ranks_by_job(traces):
    found = {}
    for row in rows(traces, "ranks"):
        if row["times_last"] is not None:
            found.setdefault(Path(row.get("trace", "job")).name, []).append(row["rank"])
    return found


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Twelve ranks on two hosts whose clocks differ, added in three calls with different tags."""
    home = tmp_path_factory.mktemp("job")
    planted = write_large_job(MODEL, home / "ranks", SIZE)
    files = sorted((home / "ranks").iterdir(), reverse=True)
    for call in range(3):
        gp.add_to_store(home / "store", files[call::3], tags={"call": call}, jobs=1)
    return home / "ranks", home / "store", planted


@pytest.fixture
def large(monkeypatch):
    """Makes that job a large one."""
    monkeypatch.setattr(jobs, "MOST_WHOLE_TRACES", 4)
    monkeypatch.setattr(jobs, "MOST_WHOLE_SLICES", 0)
    monkeypatch.setattr(jobs, "FEW_TRACES", 4)


@pytest.mark.parametrize(
    "part", [{}, {"window": "2ms:6ms"}, {"core": "rank 9", "step": 2}], ids=str
)
def test_reports_on_ranks_are_the_folders(job, part):
    folder, store, _ = job
    with gp.connect(folder) as files, gp.connect(store) as stored:
        for report in ("ranks", "collectives"):
            expected = files.query(report, **part)
            assert len(expected)
            pd.testing.assert_frame_equal(stored.query(report, **part), expected)


def test_waits_are_the_models(job):
    _, store, planted = job
    found = gp.query("ranks", store)
    assert found.caused_wait.idxmax() == planted.straggler
    # The clocks are estimated from ends that differ by up to 0.2 µs.
    error = 400 * planted.collectives
    assert list(found.waiting_for_others) == pytest.approx(planted.waiting, abs=error)


def test_other_sql_sees_the_folders_job(job):
    folder, store, _ = job
    sql = (
        "SELECT rank, clock_offset, min(ts) AS first FROM gpnpu_rank, slice GROUP BY ALL ORDER BY 1"
    )
    assert rows(store, sql) == rows(folder, sql)


def test_sql_on_a_large_jobs_ranks_reads_no_events(job, large, monkeypatch):
    sql = """SELECT rank, max(caused_wait) AS caused, sum(waiting) AS waited
      FROM ranks JOIN gpnpu_collective USING (rank) GROUP BY rank ORDER BY rank"""
    monkeypatch.setattr(reading.Stored, "unpacked", None)
    assert rows(job[1], sql) == rows(job[0], sql)


def test_real_ranks_have_the_references_collectives(store, shared_traces):
    reference = json.loads((shared_traces / "pytorch" / "expected.json").read_text())["dlrm"]
    gp.add_to_store(store, shared_traces / "pytorch" / "dlrm")
    assert [(c["skew"], c["last_rank"], c["duration"]) for c in rows(store, "collectives")] == [
        (c["start_skew"], c["last_rank"], c["shortest_duration"]) for c in reference["collectives"]
    ]


@pytest.fixture(scope="module")
def straggling(job):
    """That finding, from a replay of the whole folder."""
    return next(found for found in gp.advise(job[0]) if found.kind == "straggler")


@pytest.mark.thorough
def test_advice_and_analysis_are_the_folders(job, straggling):
    folder, store, _ = job
    assert straggling in gp.advise(store)
    pd.testing.assert_frame_equal(gp.analyze(store)["ranks"], gp.query("ranks", folder))


def test_a_findings_flags_select_its_place(store, tmp_path, cli, caplog):
    folder = write_ranks(tmp_path / "ranks", [0, 1])
    early = json.loads((folder / "rank1.json").read_text())
    begins = min(event["ts"] for event in early["traceEvents"] if "ts" in event)
    early["traceEvents"].append({"ph": "X", "name": "x", "ts": begins - 9000, "dur": 1, "pid": 9})
    (folder / "rank1.json").write_text(json.dumps(early))
    gp.add_to_store(store, folder)
    gp.convert(folder, output=tmp_path / "job.pb")
    place = re.search(r"Where +(--core 'rank \d' --window (\S+\d))", cli("advise", folder).out)
    flags, window = shlex.split(place[1]), place[2]
    kernels = "SELECT name, start_time, end_time FROM gpnpu_slice ORDER BY ALL"
    expected = cli("query", kernels, tmp_path / "job.pb", *flags).out
    assert "(no rows)" not in expected
    for traces in (folder, store):
        caplog.clear()
        assert cli("query", kernels, traces, *flags).out == expected
        assert "'rank " in cli("query", kernels, traces, *flags, "--print").out
        assert "each file's own start" not in caplog.text
        gp.query("overlap", traces, window=window)
        assert "each file's own start" in caplog.text
    assert "give all the ranks' files" in cli("query", kernels, folder / "rank1.json", *flags).err


class RunnerUp(job_model.Rank):
    """Rank 6 is nearly as slow as rank 7, and never last. Ranks 0 to 3 are each late once."""

    def step(self):
        self.done = getattr(self, "done", 0) + 1
        if self.number == 6:
            self.gemm_us = 2.7 * self.job.gemm_us
        if self.number == self.done - 1 < 4:
            yield 1400 * job_model.US
        yield from super().step()


def test_a_large_jobs_saving_is_bounded_by_the_rank_that_waits_least(tmp_path, request):
    def saving():
        return next(f.saving for f in gp.advise(tmp_path, limit=20) if f.kind == "straggler")

    model = job_model.Job(ranks=8, steps=6, layers=2, straggler=3, program=RunnerUp)
    write_ranks(tmp_path, range(8), job=model)
    of_all = saving()
    request.getfixturevalue("large")
    waits = gp.query("ranks", tmp_path).waiting_for_others
    assert of_all <= saving() <= waits[6] < waits[:6].min() / 5


@pytest.mark.thorough
def test_a_few_ranks_stand_for_a_large_job(job, straggling, large, caplog):
    _, store, planted = job
    found = next(found for found in gp.advise(store) if found.kind == "straggler")
    assert f"of its {SIZE} ranks, only" in caplog.text
    assert f"rank {planted.straggler} is the last" in found.evidence
    assert found.saving == pytest.approx(straggling.saving, rel=0.05)
    assert (found.start_time, found.end_time) == (straggling.start_time, straggling.end_time)
    cores = gp.whatif(store, graph=True, core="rank 10").timeline.cores
    assert len(cores) == 4
    assert {10, planted.straggler} < {core.rank for core in cores}
    assert f"Rank {planted.straggler} is the straggler: last of {SIZE} at" in gp.report(store)


@pytest.mark.thorough
def test_a_large_jobs_screen_is_that_of_all_its_ranks(job, cli, request):
    def screen(given):
        """Without the savings, which rest on the ranks that are replayed."""
        text = " ".join(cli("analyze", given).out.partition("Next:")[0].split())
        return re.sub(r"(saves|costs the job) [^A-Z]*", "", text)

    whole = screen(job[1])
    assert f"Rank {job[2].straggler} is the straggler" in whole
    request.getfixturevalue("large")
    assert [screen(job[0]), screen(job[1])] == [whole, whole]


@pytest.mark.thorough
def test_reports_in_batches_are_the_same(job, monkeypatch):
    asked = [("steps", {}), ("ops", {}), ("gaps", {"step": 2})]
    with gp.connect(job[1]) as db:
        whole = [db.query(name, **part) for name, part in asked]
        monkeypatch.setattr(reading, "BATCH_SLICES", db.traces.slices[:7].sum())
        assert len(reading.Stored(job[1]).batches()) == 2
        for (name, part), expected in zip(asked, whole, strict=True):
            pd.testing.assert_frame_equal(db.query(name, **part), expected)


def test_missing_ranks_are_named(store, tmp_path, caplog):
    folder = write_ranks(tmp_path / "ranks", [0, 1, 3])
    gp.add_to_store(store, folder)
    found = rows(store, "collectives")
    assert "rank 2 is missing from this job of 4" in caplog.text
    assert found == rows(folder, "collectives")


def test_jobs_and_other_traces_stay_apart(store, tmp_path, caplog):
    first = write_ranks(tmp_path / "first")
    gp.add_to_store(store, first, tags={"job": 1})
    with gp.connect(store) as db:
        assert list(db.query("ranks")["rank"]) == [0, 1, 2, 3]
        gp.add_to_store(store, [write_ranks(tmp_path / "second"), gp.simulate("mobilenet_v2")])
        assert set(db.query("collectives").ranks.dropna()) == {4}
        assert db.query("ranks").trace.nunique() == 3
    assert ranks_by_job(store) == {"first": [0, 1, 2, 3], "second": [0, 1, 2, 3]}
    with pytest.raises(GpnpuError, match="it holds 2 jobs and 1 other trace") as refusal:
        gp.advise(store)
    picked = [shlex.split(text)[0] for text in re.findall(r"\S+::\S+[^.\s]", str(refusal.value))]
    assert picked == [f"{store}::{tmp_path}/second/rank*", f"{store}::job=1"]
    assert rows(picked[1], "ranks") == rows(first, "ranks")


OTHER_PROGRAM = job_model.Job(ranks=4, steps=3, layers=4, gemm_us=700)


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ({"a/h0": {"ranks": [0, 1]}, "a/h1": {"ranks": [2, 3]}}, {"job": [0, 1, 2, 3]}),
        ({"a": {"ranks": [0, 1]}, "b": {"ranks": [2, 3], "day": 1}}, {"a": [0, 1], "b": [2, 3]}),
        (
            {"a": {"ranks": [0, 1]}, "b": {"ranks": [2, 3], "job": OTHER_PROGRAM}},
            {"a": [0, 1], "b": [2, 3]},
        ),
        (
            {
                "a/0": {"ranks": [0]},
                "b/1": {"ranks": [1, 2]},
                "a/1": {"ranks": [1]},
                "b/0": {"ranks": [0]},
            },
            {"a": [0, 1], "b": [0, 1, 2]},
        ),
    ],
    ids=["two hosts", "two days", "two programs", "two jobs at once"],
)
def test_pieces_join_only_their_own_job(store, tmp_path, pieces, expected):
    gp.add_to_store(store, [write_ranks(tmp_path / name, **how) for name, how in pieces.items()])
    assert ranks_by_job(store) == expected


def test_of_a_folders_profiling_windows_the_newest_counts(store, tmp_path, caplog):
    write_ranks(tmp_path / "ranks", [0, 1], job=OTHER_PROGRAM, name="early{}.json")
    folder = write_ranks(tmp_path / "ranks", [0, 1], day=1)
    gp.add_to_store(store, folder)
    found = rows(store, "ranks")
    assert "so the newest is used" in caplog.text
    assert found == rows(folder, "ranks")


def test_a_store_without_sketches_has_the_same_job(job, tmp_path, caplog):
    store = shutil.copytree(job[1], tmp_path / "old")
    shutil.rmtree(store / sketches.TABLE)
    (store / INDEX).write_text((store / INDEX).read_text().replace(f',"{sketches.LAYOUT}"', ""))
    assert rows(store, "ranks") == rows(job[1], "ranks")
    assert "each capture is read to find its job" in caplog.text
    gp.add_to_store(store, job[0] / "rank0.json.gz")
    caplog.clear()
    assert rows(store, "ranks") == rows(job[1], "ranks")
    assert "earlier release" not in caplog.text


def test_a_damaged_sketch_is_named(job, tmp_path):
    store = shutil.copytree(job[1], tmp_path / "damaged")
    next((store / sketches.TABLE).iterdir()).write_bytes(b"PAR1")
    with pytest.raises(GpnpuError, match="is missing or damaged"):
        gp.query("ranks", store)


def test_a_capture_from_an_earlier_release_asks_to_be_added_again(store, tmp_path, caplog):
    file = write_ranks(tmp_path / "ranks", [0]) / "rank0.json"
    gp.add_to_store(store, file, tags={"night": 1})
    index = json.loads((store / INDEX).read_text())
    for field in ("revision", "reading"):
        del index["segments"][0]["entries"][0][field]
    (store / INDEX).write_text(json.dumps(index))
    assert rows(store, "floor")
    assert "Add each trace again" in caplog.text
    assert [gp.add_to_store(store, file).status[0] for _ in range(2)] == ["replaced", "unchanged"]
    caplog.clear()
    assert rows(store, "SELECT night FROM traces") == [{"night": "1"}]
    assert "earlier release" not in caplog.text
