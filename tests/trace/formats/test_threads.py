"""A file that several threads scan gives the timeline that one thread gives."""

import gzip
import json
import random
import sys

import numpy as np
import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

import gpnpu_perf as gp
from gpnpu_perf.common import threads
from gpnpu_perf.trace.formats import source
from gpnpu_perf.trace.formats.chrome import segments
from gpnpu_perf.trace.formats.perfetto import paging
from tests.support.quadric import write_vendor_trace
from tests.support.timelines import content


def joins_in_a_threaded_read(path, monkeypatch):
    """Also checks the result."""
    joins, append = [], segments._append_events
    monkeypatch.setattr(source, "PIECE_BYTES", 3000)
    monkeypatch.setattr(segments, "_SEGMENT_BYTES", 3000)
    monkeypatch.setattr(segments, "_append_events", lambda *given: joins.append(append(*given)))
    monkeypatch.setattr(segments, "thread_count", lambda: 1)
    wanted = content(gp.read_trace(path))
    monkeypatch.setattr(segments, "thread_count", lambda: 3)
    assert content(gp.read_trace(path)) == wanted
    return len(joins)


def require_same_with_pages_made_ready(path, monkeypatch):
    wanted, stretches, make_ready = content(gp.read_trace(path)), [], paging._make_ready
    monkeypatch.setattr(source, "PIECE_BYTES", 3000)
    monkeypatch.setattr(paging, "_LEAST_BYTES", 3000)
    monkeypatch.setattr(paging, "thread_count", lambda: 2)
    monkeypatch.setattr(
        paging, "_make_ready", lambda given: make_ready(given) or stretches.extend(given)
    )
    assert content(gp.read_trace(path)) == wanted
    assert any(map(len, stretches)) == (sys.platform == "linux")


def every_kind_of_event(rng, has_traps):
    for number in range(2500):
        event = {
            "ph": rng.choice("XXXBEibenstfCM?"),
            "name": f"n{rng.randrange(number // 50 + 1)}",
            "cat": rng.choice("abc"),
            "pid": rng.choice([1, 2, f"p{number // 500}"]),
            "tid": rng.choice([1, f"t{number // 300}"]),
            "ts": number + rng.choice([0, 0.00025]),
            "dur": rng.randrange(3),
            "id": rng.choice([1, 2, "0xA", f"job {number // 200}"]),
            "args": {
                "n": number,
                f"k{number // 99}": rng.choice([0.5, "é", [0, -1.5, None], True]),
            },
        }
        if rng.random() < 0.1:
            event |= {"bind_id": event["id"], rng.choice(["flow_in", "flow_out"]): True}
        if has_traps and rng.random() < 0.2:  # what looks like the place between two events
            event["args"]["inner"] = [{"ph": "X", "ts": 1, "dur": 1}] * 30
        yield json.dumps(event) + ("oops" if has_traps and rng.random() < 0.003 else "")


@pytest.mark.parametrize("has_traps", [False, True])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_json(has_traps, pack, tmp_path, monkeypatch):
    events = ",\n".join(every_kind_of_event(random.Random(0), has_traps))
    (path := tmp_path / "trace").write_bytes(pack(f'{{"traceEvents":[{events}],"a":1}}'.encode()))
    assert joins_in_a_threaded_read(path, monkeypatch) > 10


@pytest.mark.parametrize(
    "slow", ['"ts":1,"args":{"x":1e-05}', '"ts":1700000000000000000', '"ts":1,"name":"\\ud83d"']
)
def test_json_that_needs_the_gil_is_left_to_one_thread(slow, tmp_path, monkeypatch):
    events = ",".join([f'{{"ph":"i",{slow}}}'] * 2000)
    (path := tmp_path / "trace").write_text(f"[{events}]")
    scans, scan = [], segments._Helper.scan
    monkeypatch.setattr(segments, "_FEW_STEPS", 0)
    monkeypatch.setattr(source, "_HEAD_BYTES", 3000)
    monkeypatch.setattr(segments._Helper, "scan", lambda *given: scans.append(1) or scan(*given))
    joins_in_a_threaded_read(path, monkeypatch)
    assert 0 < len(scans) <= 5


@pytest.mark.parametrize("ending", ["whole", "cut", "legacy"])
def test_protobuf(ending, trace_of, tmp_path, monkeypatch):
    data = trace_of("mobilenet_v2").read_bytes()
    if ending == "legacy":
        event = {"type": 3, "timestamp_delta_us": 5}
        data += Trace(packet=[{"track_event": event}]).SerializeToString()
    (path := tmp_path / "trace").write_bytes(data[:-5] if ending == "cut" else data)
    require_same_with_pages_made_ready(path, monkeypatch)


def test_a_repaired_text_counts_once_wherever_the_file_is_cut(tmp_path, monkeypatch):
    events = [{"ph": "X", "name": "café" if n % 90 else "a", "ts": n, "dur": 1} for n in range(900)]
    (path := tmp_path / "trace").write_bytes(
        json.dumps(events, ensure_ascii=False).encode("cp1252")
    )
    joins_in_a_threaded_read(path, monkeypatch)
    assert gp.read_trace(path).notices == ("texts with invalid UTF-8 repaired: 1",)


@pytest.mark.parametrize("seed", range(4))
def test_damaged_protobuf(seed, trace_of, tmp_path, monkeypatch):
    data, rng = bytearray(trace_of("mobilenet_v2").read_bytes()), random.Random(seed)
    for _ in range(1 + seed):
        data[rng.randrange(len(data) // 4, len(data))] = rng.randrange(256)
    (path := tmp_path / "trace").write_bytes(data)
    require_same_with_pages_made_ready(path, monkeypatch)


def test_protobuf_of_events_that_need_the_gil(tmp_path, monkeypatch):
    event = {"type": 3, "name": "mark", "categories": ["a", "b"]}
    packets = [
        {"timestamp": n, "track_event": event, "trusted_packet_sequence_id": 1} for n in range(5000)
    ]
    (path := tmp_path / "trace").write_bytes(Trace(packet=packets).SerializeToString())
    require_same_with_pages_made_ready(path, monkeypatch)


def test_passes_over_columns_in_threads(trace_of, monkeypatch):
    def answers():
        timeline = gp.read_trace(trace_of())
        twice = timeline.with_slices(timeline.slices, timeline.args).take(np.arange(9, 2000))
        return content(twice), gp.query("SELECT * FROM gpnpu_slice ORDER BY id", twice).to_csv()

    wanted = answers()
    monkeypatch.setattr(threads, "_LEAST_ROWS", 1)
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    assert answers() == wanted


def test_the_vendors_dialect_in_threads(tmp_path, monkeypatch):
    path = write_vendor_trace(gp.simulate("mobilenet_v2"), tmp_path / "vendor.json")
    wanted = content(gp.read_trace(path))
    monkeypatch.setattr(threads, "_LEAST_ROWS", 1)
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    assert content(gp.read_trace(path)) == wanted
