"""The cache changes how long an answer takes, and nothing else."""

import errno
import json
import os
import random
import shutil
import sqlite3
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import gpnpu_perf as gp
from gpnpu_perf.store import cache, cache_entry, cache_files
from gpnpu_perf.store.cache_files import SIZE_VARIABLE, finish_writing
from gpnpu_perf.trace import reading
from gpnpu_perf.trace.timeline import Kind, Role
from tests.support import gpu_profilers, npu_tables

SAMPLES = Path(__file__).parents[1] / "samples"
CAPTURE = SAMPLES / "jax_cpu.trace.json.gz"
FROZEN = [*sorted(SAMPLES.glob("trace_v*")), *sorted(SAMPLES.glob("jax_cpu*"))]


@pytest.fixture(autouse=True)
def folder(tmp_path_factory, monkeypatch):
    """An empty cache, for which every file is large."""
    caches = tmp_path_factory.mktemp("caches")
    monkeypatch.setenv("XDG_CACHE_HOME", str(caches))
    monkeypatch.delenv(SIZE_VARIABLE)
    monkeypatch.setattr(cache, "LEAST_BYTES", 0)
    yield caches / "gpnpu-perf"
    finish_writing()


@pytest.fixture
def steps(monkeypatch):
    """The steps of reading that were not spared."""
    taken = []

    def counted(step, *arguments):
        taken.append(step.__name__)
        return step(*arguments)

    for step in (reading.parse, reading.interpret):
        monkeypatch.setattr(reading, step.__name__, partial(counted, step))
    return taken


def settled(path):
    time.sleep(1.2 * cache._TICK_NS / 1e9)
    return path


def kept(folder):
    finish_writing()
    return sorted(folder.glob("*"))


def chip(path, duration=5, padding=0):
    """Its middle is where no sample of the content falls, given some padding."""
    event = {"ph": "X", "name": "mac", "pid": 1, "tid": 1, "ts": 0, "dur": duration}
    path.write_text("[" + " " * padding + json.dumps(event) + " " * (padding * 6 // 7) + "]")
    return settled(path)


def duration_in(path, **options):
    return gp.read_trace(path, **options).slices.end.max() // 1000


def everything(timeline, deferred=True):
    """Every field, with texts in place of their ids."""
    fields = dict(vars(timeline))
    strings, args = fields.pop("strings"), fields.pop("args")

    def texts(ids):
        distinct, which = np.unique(ids, return_inverse=True)
        return np.array([hash(strings.get(at)) for at in distinct.tolist()], np.int64)[which]

    def plain(value):
        if isinstance(value, np.ndarray):
            assert value.flags.writeable
            return value.dtype, hash(value.tobytes())
        return [*map(plain, value)] if isinstance(value, tuple) else repr(value)

    for table in ("slices", "flows", "counters"):
        fields |= {(table, name): column for name, column in vars(fields.pop(table)).items()}
    for name in ("name", "category"):
        fields["slices", name] = texts(fields["slices", name])
    if deferred:
        owner, tags, values = args.rows()
        is_text, values = np.isin(tags & 7, [Kind.TEXT, Kind.JSON]), values.copy()
        values[is_text] = texts(values[is_text])
        fields["args"] = owner, texts(tags >> 3), tags & 7, values
    return {name: plain(value) for name, value in fields.items()}


def assert_same_each_time(path, steps):
    with reading.opened(path) as source:
        parsed = reading.parse(source, str(path))
    before = everything(parsed.timeline)
    wanted = everything(reading.interpret(parsed, reading.ReadOptions()))
    assert everything(parsed.timeline) == before  # a thread writes it meanwhile
    steps.clear()
    gp.read_trace(path)
    assert steps == ["parse", "interpret"]
    steps.clear()
    assert everything(gp.read_trace(path)) == wanted  # with its deferred args still due
    assert "parse" not in steps
    steps.clear()
    assert everything(gp.read_trace(path)) == wanted
    assert steps == []


@pytest.mark.parametrize("path", FROZEN, ids=lambda path: path.name)
def test_a_frozen_sample_comes_back_whole(path, steps):
    assert_same_each_time(path, steps)


@pytest.mark.parametrize(
    "write",
    [
        gpu_profilers.write_rocprof_json,
        gpu_profilers.write_rocprof_csv,
        gpu_profilers.write_rocpd,
        lambda to: npu_tables.write_json(to / "a.json", npu_tables.neuron_profile()),
        lambda to: npu_tables.write_json(to / "a.json", npu_tables.qhas_summary()),
    ],
)
def test_each_other_format_comes_back_whole(write, tmp_path, steps):
    assert_same_each_time(settled(write(tmp_path)), steps)


@pytest.mark.thorough
@pytest.mark.parametrize("large", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_every_real_capture_comes_back_whole(shared_traces, steps, large):
    files = [path for path in shared_traces.rglob("*") if path.suffix in (".gz", ".pb", ".pftrace")]
    files = [path for path in files if (path.stat().st_size > 50_000) == large]
    assert len(files) > 10
    for path in files:
        assert_same_each_time(path, steps)


def test_a_cut_file_keeps_its_notes(tmp_path, steps):
    (path := tmp_path / "cut.json.gz").write_bytes(CAPTURE.read_bytes()[:-200])
    assert_same_each_time(settled(path), steps)
    assert gp.read_trace(path).incomplete


def test_args_that_were_worked_out_in_another_order_keep_their_texts(vendor_trace_of, steps):
    path = settled(vendor_trace_of())
    wanted = everything(gp.read_trace(path, no_cache=True))
    first = gp.read_trace(path)
    first.strings.intern("a text that moves the ids of all later ones")
    for part in reversed(first.args.parts):
        getattr(part, "block", None)
    steps.clear()
    assert everything(gp.read_trace(path)) == wanted
    assert steps == []


def test_args_that_are_worked_out_later_keep_their_texts(monkeypatch):
    wanted = everything(gp.read_trace(CAPTURE, no_cache=True))
    gp.read_trace(CAPTURE)
    timeline, interpret = gp.read_trace(CAPTURE), reading.interpret

    def in_another_order(parsed, options):
        parsed.timeline.strings.intern("a text that moves the ids of all later ones")
        return interpret(parsed, options)

    monkeypatch.setattr(reading, "interpret", in_another_order)
    assert everything(timeline) == wanted


@pytest.mark.thorough
@pytest.mark.parametrize("path", [CAPTURE, SAMPLES / "trace_v1_vendor.pb"], ids=["jax", "npu"])
def test_commands_say_and_write_the_same(path, cli, tmp_path, folder):
    output = tmp_path / "out.json"
    for line in (
        ["query", "SELECT * FROM args ORDER BY ALL", path, "--format", "csv"],
        ["query", "SELECT count(*), sum(dur) FROM slice", path, "--engine", "trace_processor"],
        ["convert", path, "-o", output],
        ["lanes", path],
    ):
        outcomes = []
        for flags in (["--no-cache"], [], []):
            outcome = cli(*line, *flags)
            outcomes.append((outcome, output.exists() and output.read_bytes()))
        assert outcomes[0][0].status == 0, outcomes[0][0].err
        assert outcomes[0] == outcomes[1] == outcomes[2]
    assert kept(folder)


def test_a_file_that_is_rewritten_with_its_size_and_time_is_read_anew(tmp_path, folder):
    path = chip(tmp_path / "chip.json", 5, padding=1 << 20)
    before = path.stat()
    assert duration_in(path) == 5
    files, stamp = kept(folder), cache.stamp_of(path)
    os.utime(chip(path, 7, padding=1 << 20), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cache.stamp_of(settled(path))._replace(changed_ns=stamp.changed_ns) == stamp
    assert duration_in(path) == 7
    assert kept(folder) == files  # in place of the old one's


def test_a_file_that_changes_during_the_read_is_not_kept(tmp_path, folder, monkeypatch):
    path, parse = chip(tmp_path / "chip.json", 5), reading.parse
    with monkeypatch.context() as patch:
        patch.setattr(reading, "parse", lambda *given: (parse(*given), chip(path, 7))[0])
        assert duration_in(path) == 5
    assert not kept(folder)
    assert duration_in(path) == 7


def test_a_file_whose_next_change_might_not_show_is_not_kept(tmp_path, folder, monkeypatch):
    path = chip(tmp_path / "chip.json")
    monkeypatch.setattr(cache, "_TICK_NS", 10**12)
    monkeypatch.setattr(cache, "_COARSE_TICK_NS", 10**12)
    assert duration_in(path) == 5
    assert not kept(folder)


def test_a_link_is_followed_each_time_and_keeps_its_name(tmp_path):
    old, new = chip(tmp_path / "old.json", 5), chip(tmp_path / "new.json", 7)
    for target, duration in ((old, 5), (new, 7), (old, 5)):
        (link := tmp_path / "latest.json").unlink(missing_ok=True)
        link.symlink_to(target)
        assert duration_in(link) == duration
    assert gp.read_trace(link).name == str(link)


def test_pipes_archives_and_small_files_leave_nothing(tmp_path, folder, monkeypatch):
    path = chip(tmp_path / "chip.json")
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[path.read_bytes()]).start()
    assert duration_in(pipe) == 5
    with zipfile.ZipFile(tmp_path / "chip.zip", "w") as archive:
        archive.write(path, path.name)
    assert duration_in(settled(tmp_path / "chip.zip")) == 5
    monkeypatch.setattr(cache, "LEAST_BYTES", 1000)
    assert duration_in(path) == 5
    assert not folder.exists()


def test_one_changed_file_of_a_folder_is_read_anew(tmp_path, steps):
    for name in ("0.json", "1.json", "2.json"):
        chip(tmp_path / name)
    assert gp.query("SELECT sum(dur) AS dur FROM slice", tmp_path).dur.sum() == 15_000
    chip(tmp_path / "1.json", 7)
    steps.clear()
    assert gp.query("SELECT sum(dur) AS dur FROM slice", tmp_path).dur.sum() == 17_000
    assert steps.count("parse") == 1


def test_a_file_beside_it_counts_as_it_comes_and_goes(tmp_path, cli):
    path = gpu_profilers.write_rocprof_csv(tmp_path)
    (copies,) = tmp_path.glob("*memory_copy_trace.csv")
    content, counts = copies.read_text(), []
    for change in (copies.touch, copies.unlink, lambda: copies.write_text(content)):
        change()
        timeline = gp.read_trace(settled(path))
        assert everything(timeline) == everything(gp.read_trace(path, no_cache=True))
        counts.append(len(timeline.slices))
    assert counts[0] == counts[2] > counts[1]
    assert "also an input" in cli("query", f"COPY (SELECT 1) TO '{copies}'", path).err


def test_rows_in_a_database_log_count(tmp_path):
    path = gpu_profilers.write_rocpd(tmp_path)
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        before = len(gp.read_trace(settled(path)).slices)
        writer.execute("DELETE FROM kernels WHERE rowid = 1")
        assert len(gp.read_trace(settled(path)).slices) < before


def test_flags_and_the_files_that_they_name_are_never_stale(vendor_trace_of, tmp_path, steps):
    path, machine = settled(vendor_trace_of()), tmp_path / "machine.toml"
    peaks = set()
    for rate, options in ((20, {}), (30, {}), (30, {"ext_read_bw": "50GBps"}), (20, {})):
        machine.write_text(f'ddr_axi_width = 512\next_read_bw = "{2 * rate}GBps"')
        timeline = gp.read_trace(path, machine=machine, **options)
        anew = gp.read_trace(path, machine=machine, no_cache=True, **options)
        assert everything(timeline, deferred=False) == everything(anew, deferred=False)
        peaks.add(timeline.cores[0].read_peak)
    assert len(peaks) == 3
    assert steps.count("parse") == 4 + 1


def test_a_lanes_file_is_applied_each_time(tmp_path, steps):
    path, lanes = chip(tmp_path / "chip.json"), tmp_path / "lanes.toml"
    for role in ("compute", "collective"):
        lanes.write_text(f'[[rule]]\nname = "mac"\nrole = "{role}"')
        assert Role[role.upper()] in gp.read_trace(path, lanes=lanes).slices.role
    assert steps.count("parse") == 1


def test_changed_code_reads_anew(tmp_path, steps, monkeypatch):
    for name in cache._READING_CODE:
        (tmp_path / name).mkdir()
    (patterns := tmp_path / "trace" / "patterns.toml").write_text("old")
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    monkeypatch.setattr(cache, "_code_version", cache._code_version.__wrapped__)
    path = chip(tmp_path / "chip.json")

    def parses_in_two_reads():
        steps.clear()
        assert [duration_in(path), duration_in(path)] == [5, 5]
        return steps.count("parse")

    monkeypatch.setattr(cache, "IMPORTED_NS", time.time_ns())
    assert parses_in_two_reads() == 1
    settled(patterns).write_text("new")
    assert parses_in_two_reads() == 2  # this process may have imported the old code
    monkeypatch.setattr(cache, "IMPORTED_NS", time.time_ns())
    assert parses_in_two_reads() == 1


def test_a_timeline_outlives_its_file_and_the_cache(tmp_path, folder):
    path = settled(Path(shutil.copy(SAMPLES / "jax_cpu.xplane.pb", tmp_path)))
    wanted = everything(gp.read_trace(path, no_cache=True))
    gp.read_trace(path)
    timeline = gp.read_trace(path)
    for file in [path, *kept(folder)]:
        file.write_bytes(b"gone")
    shutil.rmtree(folder)
    assert everything(timeline) == wanted


def test_damage_anywhere_costs_only_time(folder, steps):
    path, rng = SAMPLES / "trace_v1.pb", random.Random(0)
    wanted = everything(gp.read_trace(path))
    files = kept(folder)
    assert len(files) > 2

    def flipped(data):
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        return data

    def of_another(_):
        return next(other for other in files if other != file).read_bytes()

    for file in files:
        for damage in (flipped, flipped, of_another, lambda data: data[:-1], lambda _: b""):
            file.write_bytes(damage(bytearray(file.read_bytes())))
            steps.clear()
            assert everything(gp.read_trace(path)) == wanted
            assert steps
            assert kept(folder) == files


def test_a_full_disk_costs_only_time(folder, monkeypatch, cli):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    wanted = cli("query", "SELECT count(*) FROM slice", CAPTURE, "--no-cache")
    for where in ((cache_files, "crc32", full), (cache_files, "_SPARE_DISK_BYTES", 1 << 62)):
        with monkeypatch.context() as patch:
            patch.setattr(*where)
            assert cli("query", "SELECT count(*) FROM slice", CAPTURE) == wanted
            assert not kept(folder)


def test_a_folder_that_cannot_be_made_costs_only_time(tmp_path, monkeypatch):
    path = chip(tmp_path / "chip.json")
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))
    assert [duration_in(path), duration_in(path)] == [5, 5]


def test_readers_and_writers_at_once_agree(folder, monkeypatch):
    path = SAMPLES / "trace_v1.pb"
    wanted = everything(gp.read_trace(path, no_cache=True))
    monkeypatch.setattr(cache_entry, "in_background", lambda _, write: write())  # not in turn
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: everything(gp.read_trace(path)), range(12))) == [wanted] * 12
    assert {file.suffix for file in kept(folder)} == {".trace"}


def test_it_is_the_users_alone(folder):
    folder.mkdir()
    folder.chmod(0o755)
    gp.read_trace(CAPTURE)
    assert {file.stat().st_mode & 0o777 for file in kept(folder)} == {0o600}
    assert folder.stat().st_mode & 0o777 == 0o700


def test_another_users_folder_is_left_alone(folder, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    gp.read_trace(CAPTURE)
    assert not kept(folder)


def test_it_can_be_turned_off(folder, cli, monkeypatch):
    assert cli("lanes", CAPTURE, "--no-cache").status == 0
    assert cli("query", "SELECT 1", CAPTURE, "--no-cache").err == ""
    monkeypatch.setenv(SIZE_VARIABLE, "0")
    gp.read_trace(CAPTURE)
    assert not folder.exists()
    monkeypatch.setenv(SIZE_VARIABLE, "plenty")
    assert SIZE_VARIABLE in cli("query", "SELECT 1", CAPTURE).err


def test_it_keeps_what_was_used_last_within_its_size(tmp_path, folder, steps, monkeypatch):
    first, second, third = (chip(tmp_path / f"{name}.json") for name in "abc")
    gp.read_trace(first)
    most = int(2.3 * sum(file.stat().st_size for file in kept(folder)))
    monkeypatch.setenv(SIZE_VARIABLE, str(most))
    for path in (second, first, third):
        gp.read_trace(settled(path))
        assert sum(file.stat().st_size for file in kept(folder)) <= most
    files = kept(folder)
    gp.read_trace(CAPTURE)  # too large for it, so it pushes nothing out
    assert kept(folder) == files
    steps.clear()
    assert [duration_in(first), duration_in(third), steps] == [5, 5, []]


@pytest.mark.parametrize("is_a_hit", [False, True])
def test_unused_and_abandoned_files_go(folder, is_a_hit):
    folder.mkdir()
    if is_a_hit:
        gp.read_trace(CAPTURE)
        kept(folder)
        cache_files._room.clear()  # as in a new process
    entry, draft = "0" * 32 + ".trace", "." + "0" * 32 + ".trace.{}.part"
    hours = {entry: 31 * 24, draft.format("0a"): 1, draft.format("0b"): 0, "notes.txt": 31 * 24}
    for name, age in hours.items():
        (folder / name).touch()
        os.utime(folder / name, (time.time() - age * 3600,) * 2)
    gp.read_trace(CAPTURE)
    assert {file.name for file in kept(folder)} & hours.keys() == {draft.format("0b"), "notes.txt"}
