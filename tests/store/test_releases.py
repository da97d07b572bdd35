"""A store outlives the release that wrote it."""

import json
import shutil

import pytest

import gpnpu_perf
from gpnpu_perf.sql.tables import gpnpu, schema
from gpnpu_perf.store import layout
from gpnpu_perf.trace.timeline import Role
from tests.support.job_model import Job, write_job
from tests.support.store_fixtures import ODD_ARGS
from tests.support.stores import assert_tidy, contents, rows


@pytest.fixture
def sample(pytestconfig, store):
    return shutil.copytree(pytestconfig.rootpath / "tests" / "samples" / "store_v1", store)


def test_the_frozen_sample_opens_whole(sample):
    assert rows(sample, "SELECT trace, commit, total, slices FROM traces") == [
        {"trace": "dense", "commit": "4f2a91c", "total": 88_951, "slices": 19},
        {"trace": "host.json", "commit": "4f2a91c", "total": None, "slices": 4},
    ]
    [floor] = rows(sample, "floor")
    assert (floor["total"], floor["read_bytes"], floor["floor"]) == (88_951, 1_310_720, 68_697)
    assert gpnpu_perf.read_trace(f"{sample}::host.json").args.of(0) == ODD_ARGS
    alone = gpnpu_perf.read_trace(f"{sample}::dense")
    for query in ("gaps", "regions", "overlap"):
        assert rows(sample, query) == [{"trace": "dense"} | row for row in rows(alone, query)]


def test_the_frozen_sample_takes_more_traces(sample, small_traces):
    file = next(iter(small_traces))
    gpnpu_perf.remove_from_store(sample, "host.json")
    gpnpu_perf.add_to_store(sample, file)
    assert_tidy(sample)


def test_the_frozen_ranks_are_one_job(pytestconfig, tmp_path):
    """Rank 2 has no sketch, since the release before those added it."""
    folder = write_job(Job(ranks=3, steps=1, layers=2, straggler=2), tmp_path / "ranks")
    frozen = pytestconfig.rootpath / "tests" / "samples" / "store_v1_ranks"
    assert rows(frozen, "ranks") == rows(folder, "ranks")


def new_fact(monkeypatch):
    fact = schema.Fact("began", int, "", "start_cycle")
    monkeypatch.setattr(schema, "FACTS", (*schema.FACTS, fact))
    return "SELECT trace, id, began FROM gpnpu_slice WHERE began > 0"


def changed_fact(monkeypatch):
    others = [fact for fact in schema.FACTS if fact.column != "pc"]
    monkeypatch.setattr(schema, "FACTS", (*others, schema.Fact("pc", int, "", "end_cycle")))
    return "SELECT trace, id, pc FROM gpnpu_slice"


def new_kind_of_busy_time(monkeypatch):
    monkeypatch.setitem(schema.BUSY_KINDS, "blocked", [Role.BLOCKED])
    return "SELECT * FROM gpnpu_busy WHERE kind = 'blocked'"


def new_table(monkeypatch):
    monkeypatch.setitem(gpnpu.BUILDERS, "_gpnpu_new", gpnpu.DEVICE_TABLES["_gpnpu_dependency"])
    monkeypatch.setattr(layout, "TABLES", (*layout.TABLES, "_gpnpu_new"))
    return "SELECT * FROM _gpnpu_new"


@pytest.mark.parametrize("release", [new_fact, changed_fact, new_kind_of_busy_time, new_table])
@pytest.mark.thorough
def test_a_later_release_answers_from_it(store, small_traces, monkeypatch, caplog, release):
    files = list(small_traces)[:3]
    gpnpu_perf.add_to_store(store, files[:2])
    before = contents(store)
    sql = release(monkeypatch) + " ORDER BY ALL"
    assert rows(store, sql) == rows(files[:2], sql) != []
    assert "an earlier release wrote it" in caplog.text
    assert contents(store) == before
    caplog.clear()
    gpnpu_perf.add_to_store(store, files[2])
    assert rows(store, sql) == rows(files, sql)
    assert "an earlier release wrote it" not in caplog.text


@pytest.mark.parametrize(
    ("index", "remedy"),
    [(json.dumps({"version": 2}), "Upgrade"), ('{"version": 1, "seg', "Restore")],
)
def test_an_index_that_it_cannot_read_is_left_alone(sample, cli, small_traces, index, remedy):
    (sample / "gpnpu-store.json").write_text(index)
    before = contents(sample)
    for command in (["query", "floor", sample], ["store", "add", sample, next(iter(small_traces))]):
        outcome = cli(*command)
        assert (outcome.status, remedy in outcome.err) == (2, True)
    assert {path: data for path, data in contents(sample).items() if path.name != ".lock"} == before
