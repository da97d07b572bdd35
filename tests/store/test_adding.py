import json
import os
import re
import shutil
from pathlib import Path

import pytest

import gpnpu_perf
from gpnpu_perf.store import candidates
from gpnpu_perf.store.adding import MERGED_AT_ONCE
from tests.support.gpu_profilers import write_rocprof_csv
from tests.support.store_fixtures import HOST_RULES
from tests.support.stores import assert_tidy, contents, rows, whole_traces


def statuses(outcome):
    return [row["status"] for row in outcome.json]


@pytest.fixture
def add(cli, store):
    return lambda *arguments: cli("store", "add", store, *arguments, "--format", "json")


def test_adding_a_file_again_changes_no_byte(add, store, small_traces, monkeypatch):
    file = next(iter(small_traces))
    assert statuses(add(file, "--tag", "a=1")) == ["added"]
    before = contents(store)
    monkeypatch.chdir(Path(file).parent)
    assert statuses(add(file, "./00.pb", "--tag", "a=1")) == ["unchanged"] * 2
    assert contents(store) == before


def test_a_file_of_the_same_run_that_arrives_later_is_read(add, store, tmp_path):
    (folder := tmp_path / "run").mkdir()
    kernels = write_rocprof_csv(folder)
    calls = kernels.with_name("77_hip_api_trace.csv")
    late = calls.rename(tmp_path / "late")
    assert statuses(add(kernels)) == ["added"]
    late.rename(calls)
    assert statuses(add(kernels)) == ["replaced"]
    assert statuses(add(kernels)) == ["unchanged"]
    count = "SELECT count(*) AS slices FROM slice"
    whole = [{"slices": len(gpnpu_perf.read_trace(kernels).slices)}]
    assert rows(store, count) == whole
    calls.unlink()  # the store may now have the only copy
    assert statuses(add(kernels)) == ["unchanged"]
    assert rows(store, count) == whole


def test_a_run_that_an_earlier_release_stored_keeps_the_files_that_are_gone(add, store, tmp_path):
    (folder := tmp_path / "run").mkdir()
    kernels = write_rocprof_csv(folder)
    assert statuses(add(kernels)) == ["added"]
    index = store / "gpnpu-store.json"
    older, changes = re.subn(r',\s*"companions":\s*\{[^}]*\}', "", index.read_text())
    assert changes == 1
    index.write_text(older)
    kernels.with_name("77_hip_api_trace.csv").unlink()
    assert statuses(add(kernels)) == ["unchanged"]


def test_other_lane_rules_or_machine_flags_replace_it(add, store, host_trace, tmp_path):
    lanes = tmp_path / "lanes.toml"
    lanes.write_text(HOST_RULES)
    assert statuses(add(host_trace, "--tag", "kept=yes")) == ["added"]
    assert statuses(add(host_trace, "--lanes", lanes)) == ["replaced"]
    assert rows(store, "SELECT kept, compute FROM traces") == [{"kept": "yes", "compute": 55_000}]
    assert statuses(add(host_trace, "--lanes", lanes)) == ["unchanged"]
    lanes.write_text(HOST_RULES.replace("compute", "collective"))
    assert statuses(add(host_trace, "--lanes", lanes)) == ["replaced"]
    assert rows(store, "SELECT DISTINCT role FROM gpnpu_slice") == [{"role": "transfer"}]
    assert statuses(add(host_trace, "--lanes", lanes, "--ext-read-bw", "8GBps")) == ["replaced"]
    assert statuses(add(host_trace, "--lanes", lanes, "--ext-read-bw", "8000MBps")) == ["unchanged"]
    assert len(list((store / "slice").iterdir())) == 1


def test_tags_merge_and_a_changed_one_is_reported(add, store, small_traces):
    file = next(iter(small_traces))
    add(file, "--tag", "commit=a", "--tag", "model=m")
    outcome = add(file, "--tag", "commit=b", "--tag", "ci-job=x=y")
    assert statuses(outcome) == ["tagged"]
    assert "commit=a" in outcome.err
    assert rows(store, 'SELECT commit, model, "ci-job" FROM traces') == [
        {"commit": "b", "model": "m", "ci-job": "x=y"}
    ]


def test_new_content_at_a_known_path_and_a_copy_are_both_kept(add, store, small_traces, tmp_path):
    (first, early), (second, late), *_ = small_traces.items()
    path = str(tmp_path / "trace.pb")
    for source in (first, second, first, second):
        add(shutil.copy(source, path))
    add(first)
    assert whole_traces(store) == {path: early, f"{path}#2": late, first: early}


def test_bad_files_are_reported_and_the_rest_go_on(add, store, small_traces, tmp_path):
    (tmp_path / "cut.pb").write_bytes(b"")
    os.mkfifo(tmp_path / "pipe")
    bad = [tmp_path / name for name in ("cut.pb", "missing.pb", "*.none", "pipe")]
    outcome = add(*bad[:2], Path(next(iter(small_traces))).parent, *bad[2:])
    assert outcome.status == 2
    assert all(f"error: {path}: " in outcome.err for path in bad)
    assert "4 of 16 could not be added" in outcome.err
    assert whole_traces(store) == small_traces


def test_remove_takes_names_tags_and_patterns(add, cli, store, small_traces):
    files = list(small_traces)
    add(*files)
    add(*files[:2], "--tag", "old=1")
    assert cli("store", "remove", store, files[2], "no-such-trace").status == 2
    assert len(cli("store", "list", store, "--format", "json").json) == 12
    assert cli("store", "remove", store, "old=1", files[2], "*/1?.pb").out.endswith("5 removed\n")
    assert whole_traces(store) == {file: small_traces[file] for file in files[3:10]}
    assert_tidy(store)


@pytest.mark.thorough
def test_single_adds_are_merged(add, store, small_traces):
    files = list(small_traces)[:MERGED_AT_ONCE]
    for number, file in enumerate(files):
        add(file, "--tag", f"n={number}")
    assert len(list((store / "slice").iterdir())) == 1
    assert rows(store, "SELECT n FROM traces") == [{"n": str(n)} for n in range(len(files))]
    assert rows(store, "gaps") == rows(files, "gaps")
    assert_tidy(store)


def test_odd_names_stay_text(tmp_path, small_traces):
    source, cycles = next(iter(small_traces.items()))
    store = tmp_path / "trace=x" / "it's [a] *store"
    file = shutil.copy(source, str(tmp_path / "=a'b\"; --é [1].pb"))
    undecodable = shutil.copy(source, os.fsdecode(bytes(tmp_path) + b"/\xff.pb"))
    gpnpu_perf.add_to_store(store, file, undecodable, tags={"trace": "'; DROP"})
    assert whole_traces(store) == {file: cycles, f"{tmp_path}/\\udcff.pb": cycles}
    assert rows(
        f"{store}::*é*", "SELECT trace, tag_trace FROM traces JOIN gpnpu_machine USING (trace)"
    ) == [{"trace": file, "tag_trace": "'; DROP"}]


def test_runs_are_told_apart_by_their_tags(store):
    run = gpnpu_perf.simulate("mobilenet_v2", check=False)
    added = [gpnpu_perf.add_to_store(store, run, tags={"commit": c})["status"][0] for c in "aba"]
    assert added == ["added", "added", "unchanged"]


def test_refusals_leave_other_folders_alone(cli, tmp_path, small_traces):
    first, second, *_ = small_traces
    (tmp_path / "notes.txt").write_text("mine")
    for arguments, cause in [
        (["add", tmp_path, first], "is not a store"),
        (["add", first, second], "Name the store first"),
        (["add", tmp_path / "new", first, "--tag", "a b=1"], "the tag 'a b'"),
        (["add", tmp_path / "new", first, "--jobs", "0"], "1 or more"),
        (["add", tmp_path / "new", first, "--lanes", "none.toml"], "none.toml: no such file"),
        (["list", tmp_path], "no store is there"),
        (["remove", tmp_path / "new", "*"], "no store is there"),
    ]:
        outcome = cli("store", *arguments)
        assert (outcome.status, cause in outcome.err) == (2, True), outcome.err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(b"PAR1"), os.remove])
@pytest.mark.thorough
def test_a_damaged_segment_is_named_and_can_be_removed(add, cli, store, small_traces, damage):
    first, second, *_ = small_traces
    add(first)
    [file] = (store / "gpnpu_slice").iterdir()
    add(second)
    damage(file)
    outcome = cli("query", "floor", store)
    assert outcome.status == 2
    assert f"add them again: {first}." in outcome.err
    assert cli("store", "remove", store, first).status == 0
    assert list(whole_traces(store)) == [second]


def test_a_store_inside_the_folder_is_not_a_trace(add, store, small_traces, tmp_path):
    file = shutil.copy(next(iter(small_traces)), str(tmp_path))
    add(file, "--tag", f"long={'x' * 70_000}")
    assert statuses(add(tmp_path)) == ["unchanged"]


@pytest.mark.thorough
def test_a_command_changes_only_what_it_names(add, store, host_trace, tmp_path):
    (lanes := tmp_path / "lanes.toml").write_text(HOST_RULES)
    facts = "SELECT total, read_peak FROM gpnpu_machine JOIN traces USING (trace)"
    add(host_trace, "--lanes", lanes)
    lanes.unlink()
    assert statuses(add(host_trace)) == ["unchanged"]
    assert statuses(add(host_trace, "--tag", "board=a")) == ["tagged"]
    assert statuses(add(host_trace, "--ext-read-bw", "8GBps")) == ["replaced"]
    assert rows(store, facts) == [{"total": 65_000, "read_peak": 8}]
    lanes.write_text(HOST_RULES.replace("compute", "collective"))
    assert statuses(add(host_trace, "--lanes", lanes)) == ["replaced"]
    assert rows(store, facts) == [{"total": 65_000, "read_peak": 8}]
    assert statuses(add(host_trace, "--target", "qc-ultra-128")) == ["replaced"]
    assert statuses(add(host_trace, "--ocm-size", "2MB")) == ["replaced"]
    kept = "SELECT board, compute, ddr_axi_width, ext_read_bw FROM traces"
    assert list(rows(store, kept)[0].values()) == ["a", 0, 128, 8 * 10**9]


def test_roles_from_an_earlier_release_are_not_lost(add, store, host_trace, tmp_path):
    (lanes := tmp_path / "lanes.toml").write_text(HOST_RULES)
    add(host_trace, "--lanes", lanes)
    index = json.loads((store / "gpnpu-store.json").read_text())
    del index["segments"][0]["entries"][0]["reading"]
    (store / "gpnpu-store.json").write_text(json.dumps(index))
    assert statuses(add(host_trace, "--tag", "board=a")) == ["tagged"]
    assert statuses(add(host_trace, "--lanes", lanes)) == ["unchanged"]
    assert "Give --lanes again" in add(host_trace, "--ext-read-bw", "8GBps").err
    assert rows(store, "SELECT compute FROM traces") == [{"compute": 55_000}]


def test_what_can_be_refused_is_refused_before_hashing(add, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(candidates, "file_digest", lambda path: pytest.fail(f"hashed {path}"))
    for name, size in (("huge.json", 65 << 30), ("film.pb", 1 << 30)):
        with (tmp_path / name).open("wb") as file:
            file.write(b"\x89PNG\r\n")
            file.truncate(size)  # sparse, so it takes no room
    assert "over the limit of 64 GB" in add(tmp_path / "huge.json").err
    assert "not a trace" in add(tmp_path / "film.pb").err
    (small := tmp_path / "small.json").write_text("[]")
    assert "--jobs is 0" in add(small, "--jobs", 0).err
    assert "is not a store" in cli("store", "add", tmp_path, small).err
