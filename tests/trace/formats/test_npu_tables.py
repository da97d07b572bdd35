"""Neuron's profiles and Qualcomm's QHAS summaries."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpnpu_perf as gp
from tests.support import trace_processor
from tests.support.frames import records, values
from tests.support.npu_tables import (
    TILE_BYTES,
    neuron_profile,
    qhas_summary,
    write_json,
    write_neuron_parquet,
)

SAMPLES = Path(__file__).parents[2] / "samples"
WORK = """SELECT name, role, start_time, end_time, coalesce(engine, cause, direction), bytes, source
FROM gpnpu_slice WHERE root IS NULL ORDER BY start_time, name"""
ALL_REDUCE = {"timestamp": 1700, "duration": 90, "operation": "AllReduce", "input_size": 64}


@pytest.fixture(params=["json", "parquet"])
def written(request, tmp_path):
    if request.param == "json":
        return lambda profile: write_json(tmp_path / "profile.json", profile)
    return lambda profile: write_neuron_parquet(tmp_path / "profile", profile)


def rows(sql, trace, columns=None):
    frame = gp.query(sql, trace, engine="duckdb")
    return values(frame[columns.split()] if columns else frame)


def arrows(timeline):
    """Each as the name and start of its two slices."""
    slices = timeline.slices
    names = map(timeline.strings.get, slices.name.tolist())
    ends = list(
        zip(names, (timeline.to_ns(slices.start) + timeline.origin_ns).tolist(), strict=True)
    )
    pairs = zip(timeline.flows.source.tolist(), timeline.flows.sink.tolist(), strict=True)
    return sorted((*ends[source], *ends[sink]) for source, sink in pairs)


def assert_perfetto_shows_all(timeline, path):
    gp.write_trace(timeline, path)
    shown = trace_processor.ask(
        path,
        "SELECT a.name, a.ts, b.name, b.ts FROM flow JOIN slice a ON a.id = slice_out "
        "JOIN slice b ON b.id = slice_in",
    )
    assert sorted(map(tuple, shown)) == arrows(timeline)
    slices = timeline.slices
    names = map(timeline.strings.get, slices.name.tolist())
    times = (slices.start + timeline.origin_ns).tolist(), (slices.end - slices.start).tolist()
    assert trace_processor.slices(path) == sorted(zip(names, *times, strict=True))


def test_a_neuron_profile_gives_engines_waits_copies_and_arrows(written):
    profile = neuron_profile(tiles=1) | {"cc_ops": [ALL_REDUCE]}
    timeline = gp.read_trace(written(profile))
    assert rows(WORK, timeline) == [
        ("Runtime preamble", "blocked", 0, 1000, "preamble", None, None),
        ("DMA instruction", "transfer", 100, 300, "read", None, None),
        ("DMA_DIRECT2D", "queued", 1000, 1050, None, None, None),
        ("load", "transfer", 1100, 1300, "read", TILE_BYTES, None),
        ("EVENT_SEMAPHORE", "blocked", 1350, 1400, "semaphore", None, None),
        ("MATMUL", "compute", 1400, 1600, "Tensor", None, "kernel.py:7"),
        ("COPY", "compute", 1600, 1700, "Vector", None, None),
        ("AllReduce", "transfer", 1700, 1790, None, 64, None),
        ("DMA_DIRECT2D", "queued", 1700, 1750, None, None, None),
        ("store", "transfer", 1800, 1900, "write", TILE_BYTES, None),
        ("Runtime epilogue", "blocked", 1900, 2200, "epilogue", None, None),
    ]
    assert arrows(timeline) == [
        ("COPY", 1600, "DMA_DIRECT2D", 1700),
        ("DMA_DIRECT2D", 1000, "load", 1100),
        ("DMA_DIRECT2D", 1700, "store", 1800),
        ("MATMUL", 1400, "COPY", 1600),
        ("load", 1100, "MATMUL", 1400),
    ]
    assert not timeline.notes + timeline.notices


def test_each_core_has_its_own_copies_and_floor(written):
    timeline = gp.read_trace(written(neuron_profile(tiles=3, cores=2)))
    moved = {"sg00": 3 * TILE_BYTES, "sg01": 3 * TILE_BYTES, "(shared)": 6 * TILE_BYTES}
    assert rows("floor", timeline, "core total read_bytes write_bytes floor") == [
        (core, 4200, size, size, 2 * size // 64) for core, size in moved.items()
    ]
    assert rows("traffic", timeline, "tensor reloaded_bytes")[0] == ("(all)", 2 * TILE_BYTES)


def test_a_users_lanes_file_can_share_memory(tmp_path):
    path = write_json(tmp_path / "profile.json", neuron_profile(tiles=1, cores=2))
    timeline = gp.read_trace(
        path, lanes=SAMPLES / "lanes_v1_shared_memory.toml", ext_read_bw="64GBps"
    )
    assert rows("floor", timeline, "core floor") == [("sg00", 64), ("sg01", 64), ("(shared)", 128)]


@pytest.mark.parametrize(
    ("kept", "note"), [(slice(0), "no DMA packets"), (slice(-2), "cannot be told from others: 1")]
)
def test_bytes_are_exact_where_packets_are_missing(kept, note, written):
    profile = neuron_profile()
    timeline = gp.read_trace(written(profile | {"dma": profile["dma"][kept]}))
    assert rows("floor", timeline, "read_bytes write_bytes") == [(2 * TILE_BYTES,) * 2]
    assert note in timeline.notes[0]


def test_a_stated_trigger_joins_a_static_copy(tmp_path):
    profile = neuron_profile(tiles=1)
    (issue,) = (row for row in profile["instruction"] if "hbm_read_bytes" in row)
    issue["opcode"] = "WRITE"
    for packet in profile["dma"]:
        packet["variable"] = "weights" if packet["dma_queue"] == "1" else "unknown"
    trigger = {"in_id": issue["id"], "in_table": "Instruction"}
    trigger |= {"out_id": 1, "out_table": "DmaPacketAggregated"}
    timeline = gp.read_trace(write_neuron_parquet(tmp_path, profile, [trigger]))
    assert ("WRITE", 1000, "load weights", 1100) in arrows(timeline)
    assert ("load weights", 1100, "MATMUL", 1400) in arrows(timeline)


def test_each_execution_has_a_preamble(written):
    first, second = neuron_profile(tiles=1), neuron_profile(tiles=1)
    for table in ("instruction", "dma"):
        first[table] += [row | {"timestamp": row["timestamp"] + 5000} for row in second[table]]
    first["execution_info"] = [{"execution_start_ts": 0}, {"execution_start_ts": 5000}]
    sql = "SELECT start_time, end_time FROM gpnpu_slice WHERE cause = 'preamble' ORDER BY 1"
    timeline = gp.read_trace(written(first))
    assert rows(sql, timeline) == [(0, 1000), (5050, 6000)]


def test_a_source_may_be_a_list_and_a_queue_a_number(written):
    profile = neuron_profile(tiles=1)
    for row in profile["instruction"]:
        row["nki_source_location"] = ["a.py:1", "b.py:2"] if row["opcode"] == "MATMUL" else []
    for packet in profile["dma"]:
        packet["dma_queue"] = int(packet["dma_queue"])
    found = {row[0]: row[-1] for row in rows(WORK, written(profile))}
    assert (found["MATMUL"], found["load"]) == ("a.py:1, b.py:2", None)


def test_the_least_that_an_old_release_writes_is_enough(tmp_path):
    instructions = [
        {"timestamp": 10, "duration": 5, "label": "TensorMatrix", "opcode": "MATMUL"},
        {"timestamp": 15, "duration": 5, "label": "DVE", "opcode": "EVENT_SEMAPHORE"},
        {"timestamp": 20, "duration": 7, "label": "DVE", "opcode": "COPY"},
    ]
    path = write_json(tmp_path / "ntff.json", {"instruction": instructions, "dma": None})
    assert [row[4] for row in rows(WORK, path)] == ["Tensor", "semaphore", "Vector"]


def test_a_folder_of_tables_is_one_trace(tmp_path, cli):
    for name in ("before", "after"):
        write_neuron_parquet(tmp_path / "runs" / name, neuron_profile())
    pq.write_table(pa.table({"loss": [1.0]}), tmp_path / "runs" / "metrics.parquet")
    archive = shutil.make_archive(str(tmp_path / "one"), "zip", tmp_path / "runs" / "after")
    for given, traces in ((tmp_path / "runs", 2), (tmp_path / "runs" / "after", 1), (archive, 1)):
        outcome = cli("query", "SELECT trace FROM gpnpu_machine", given, "--format", "json")
        assert len(outcome.json) == traces
        assert ("skipped: metrics.parquet" in outcome.err) == (traces == 2)


def test_a_qhas_summary_gives_roles_by_flag(tmp_path):
    path = write_json(tmp_path / "summary.json", qhas_summary(tiles=1))
    timeline = gp.read_trace(path)
    assert rows(WORK, timeline) == [
        ("weights_to_vtcm", "transfer", 0, 10, "read", 2048, None),
        ("DmaCheckpointWait", "blocked", 10, 100, "dma_wait", None, None),
        ("q::ConvLayer", "compute", 100, 300, "HMX 256", None, None),
        ("q::OutputSlice", "compute", 300, 400, "HVX 512", None, None),
    ]
    assert [(arrow[0], arrow[2]) for arrow in arrows(timeline)] == [
        ("q::ConvLayer", "q::OutputSlice"),
        ("weights_to_vtcm", "q::ConvLayer"),
    ]
    assert timeline.facts.is_clock_assumed
    clocked = gp.read_trace(path, clock="2GHz", ext_read_bw="32GBps", ext_write_bw="32GBps")
    assert clocked.ticks_per_second == 2 * 10**9
    assert rows("floor", clocked, "unit read_bytes write_bytes floor") == [
        ("cycle", 2048, 512, 128)
    ]


@pytest.mark.parametrize("document", [neuron_profile(cores=2), qhas_summary()])
def test_a_converted_trace_keeps_every_slice_arrow_and_fact(document, tmp_path):
    timeline = gp.read_trace(write_json(tmp_path / "profile.json", document))
    assert_perfetto_shows_all(timeline, converted := tmp_path / "trace.pb")
    shown = values(gp.query(WORK, converted, engine="trace_processor"))
    assert Counter(shown) == Counter(rows(WORK, timeline))


def _cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])


def _without_times(path):
    pq.write_table(pq.read_table(path).drop_columns("start_ts"), path)


@pytest.mark.parametrize(
    ("table", "damage", "given", "message"),
    [
        ("Instruction", _cut, "", "Instruction.parquet is cut short or damaged"),
        ("DmaPacket", _cut, "", "DmaPacket.parquet is cut short or damaged"),
        ("DmaPacket", _without_times, "", "DmaPacket.parquet has no column start_ts"),
        ("Summary", str, "Summary.parquet", "this Parquet file is no trace by itself"),
    ],
)
def test_a_bad_table_is_named(table, damage, given, message, tmp_path):
    damage(write_neuron_parquet(tmp_path, neuron_profile()) / f"{table}.parquet")
    with pytest.raises(gp.GpnpuError, match=message):
        gp.read_trace(tmp_path / given)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(neuron_profile())[:900], "a Neuron profile, but cut short"),
        (json.dumps(neuron_profile() | {"instruction": []}), "with no instruction"),
        (json.dumps(qhas_summary())[:900], "a QHAS summary, but cut short"),
        (json.dumps(qhas_summary(tiles=0)), "with no op"),
    ],
    ids=range(4),
)
def test_bad_json_gets_its_cause(text, message, tmp_path):
    (path := tmp_path / "profile.json").write_text(text)
    with pytest.raises(gp.GpnpuError, match=message):
        gp.read_trace(path)


@pytest.mark.parametrize("kernel", ["baseline", "fused"])
def test_real_neuron_profiles_give_the_reference_answers(kernel, shared_traces, tmp_path):
    name = f"neuron_attention_{kernel}.json.gz"
    answers = json.loads((shared_traces / "npus" / "expected.json").read_text())[name]
    timeline = gp.read_trace(shared_traces / "npus" / name)
    for row in records(gp.query("overlap", timeline)):
        core = answers["cores"][row["core"]]
        assert (row["duration"], row["compute"]) == (core["span"], core["compute"])
        assert row["exposed"] == pytest.approx(core["exposed_transfer"], abs=0.005 * core["span"])
    floor = rows("floor", timeline, "read_bytes write_bytes floor")[0]
    assert floor == (*answers["bytes"].values(), answers["floor"])
    copies = sum(name.startswith(("load", "store")) for _, _, name, _ in arrows(timeline))
    assert len(arrows(timeline)) - copies == answers["dependency_edges"]
    assert_perfetto_shows_all(timeline, tmp_path / "trace.pb")


def test_a_text_that_is_not_utf8_is_repaired(tmp_path):
    op = b'{"start_cycle": 0, "cycles": 5, "hvx": true, "htp_op": "caf\xe9"}'
    (path := tmp_path / "qhas.json").write_bytes(
        b'{"data":{"htp_op_instances":{"data":[%b]}}}' % op
    )
    timeline = gp.read_trace(path)
    assert timeline.strings.get(timeline.slices.name[0]) == "caf\ufffd"
