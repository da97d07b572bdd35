"""Other producers' files: we must see in them what real trace_processor sees."""

import gc
import os
import subprocess
from collections import Counter

import pytest

import gpnpu_perf as gp
from gpnpu_perf.trace.formats.loops.events import EventTable
from tests.support import foreign, tools, trace_processor

COUNTS = """SELECT (SELECT count(*) FROM slice) AS slices,
  (SELECT count(*) FROM slice WHERE dur = -1) AS unfinished,
  (SELECT count(*) FROM flow) AS flows, (SELECT count(*) FROM counter) AS counter_samples"""
QUESTIONS = [
    "SELECT name, ts, dur, depth, coalesce(category, '') FROM slice",
    "SELECT a.name, b.name FROM flow, slice a, slice b WHERE a.id = slice_out AND b.id = slice_in",
    "SELECT t.name, ts, value FROM counter JOIN counter_track AS t ON t.id = track_id",
    """SELECT s.name, thread.name, tid, process.name, pid FROM slice AS s
    JOIN thread_track AS t ON t.id = s.track_id
    JOIN thread USING (utid) JOIN process USING (upid)""",
    """SELECT s.name, key, int_value, real_value, replace(string_value, '"', '') FROM slice AS s
    JOIN args USING (arg_set_id) WHERE key LIKE 'debug.%' OR key LIKE 'args.%'""",
]


def our_rows(connection, sql):
    frame = connection.query(sql).astype(object)
    return [tuple(row) for row in frame.where(frame.notna(), None).values.tolist()]


def our_slices(path):
    with gp.connect(path, engine="duckdb") as trace:
        return sorted(our_rows(trace, "SELECT coalesce(name, ''), ts, dur FROM slice"))


def assert_same_answers(path):
    with gp.connect(path, engine="duckdb") as trace:
        assert our_rows(trace, QUESTIONS[0])
        for sql in QUESTIONS:
            assert Counter(our_rows(trace, sql)) == Counter(trace_processor.ask(path, sql)), sql


@pytest.mark.parametrize("feature", foreign.FEATURES)
@pytest.mark.thorough
def test_protobuf(feature, tmp_path):
    (path := tmp_path / "trace").write_bytes(foreign.perfetto_trace(feature))
    assert_same_answers(path)


def test_json(tmp_path):
    (path := tmp_path / "trace").write_bytes(foreign.chrome_json())
    assert_same_answers(path)


def test_real_files_with_reference_counts(shared_traces, expected):
    counted = {name: facts["tables"] for name, facts in expected.items() if "tables" in facts}
    assert len(counted) >= 4
    for name, tables in counted.items():
        path = shared_traces / name
        assert gp.query(COUNTS, path, engine="duckdb").to_dict("records") == [tables], name
        assert our_slices(path) == trace_processor.slices(path), name


@pytest.mark.browser
def test_a_trace_that_chromium_records(tmp_path):
    path = tmp_path / "chromium.pftrace"
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync
    --disable-background-networking --disable-component-update --trace-startup
    --trace-startup-duration=2 --virtual-time-budget=1000 --dump-dom""".split()  # noqa: SIM905
    flags += [f"--user-data-dir={tmp_path / 'profile'}", f"--trace-startup-file={path}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    subprocess.run([tools.chromium(), *flags, "data:text/html,hi"], capture_output=True, check=True)
    ours, theirs = Counter(our_slices(path)), Counter(trace_processor.slices(path))
    assert theirs.total() > 1000
    assert not theirs - ours
    # If a process exits before its tracks are described, trace_processor drops their slices.
    stats = dict(trace_processor.ask(path, "SELECT name, value FROM stats"))
    dropped = stats["track_event_parser_errors"] if stats["track_hierarchy_missing_uuid"] else 0
    assert (ours - theirs).total() <= dropped


def test_partly_overlapping_slices_survive_reading_and_conversion(tmp_path):
    events = ",".join(
        f'{{"ph":"X","name":"n{n}","pid":1,"tid":1,"ts":{n},"dur":5}}' for n in range(4)
    )
    (path := tmp_path / "overlapping.json").write_text(f"[{events}]")
    wanted = [(f"n{n}", 1000 * n, 5000) for n in range(4)]
    assert our_slices(path) == wanted
    for name in ("converted.pb", "converted.json"):
        gp.write_trace(path, tmp_path / name)
        assert trace_processor.slices(tmp_path / name) == wanted


def test_packets_that_we_do_not_model_are_counted(cli, tmp_path):
    out = foreign.Packets()
    foreign.tracks_and_flows(out)
    for cpu in range(3):
        out.packet(ftrace_events={"cpu": cpu})
    (path := tmp_path / "system.pb").write_bytes(out.bytes())
    notice = "ftrace_events packets, which only --engine trace_processor reads: 3"
    assert notice in cli("query", "SELECT 1", path).err


def test_a_protobufs_raw_events_are_freed_without_the_garbage_collector(trace_of):
    path = trace_of()
    gc.collect()
    gc.disable()
    try:
        gp.read_trace(path)
        assert not [each for each in gc.get_objects() if isinstance(each, EventTable)]
    finally:
        gc.enable()
