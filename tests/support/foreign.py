"""Small traces as other producers write them, each using most of its format."""

import json
import zlib

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

BEGIN, END, INSTANT, COUNTER = 1, 2, 3, 4
MONOTONIC, BOOTTIME, OWN_CLOCK = 3, 6, 64
CLEARED, NEEDS_STATE = 1, 2


def chrome_events():
    def event(phase, ts, name=None, tid=1, **more):
        named = {} if name is None else {"name": name}
        return {"ph": phase, "ts": ts, "pid": 7, "tid": tid, **named, **more}

    nested = {"shape": [1, 2, {"deep": True}], "rate": 0.25, "label": 'café "x"', "n": -3}
    return [
        event("M", 0, "process_name", args={"name": "server"}),
        event("M", 0, "thread_name", args={"name": "main"}),
        event("M", 0, "thread_sort_index", args={"sort_index": 4}),
        event("X", 10, "outer", dur=100, cat="work", args=nested),
        event("X", 20.125, "inner", dur=0.5),
        event("B", 30, "paired", args={"at": "begin"}),
        event("s", 31, "hop", id=1, cat="flow"),
        event("E", 45, args={"result": 9}),
        event("i", 50, "tick", s="t"),
        event("I", 51, "everywhere", s="g"),
        event("R", 52, "mark"),
        event("X", 60, "sink", tid=2, dur=10),
        event("f", 61, "hop", tid=2, id=1, cat="flow", bp="e"),
        event("X", 72, "giver", dur=3, bind_id="0x5", flow_out=True),
        event("X", 80, "taker", tid=2, dur=3, bind_id="0x5", flow_in=True),
        event("b", 15, "request", id="0xa", cat="net"),
        event("b", 16, "request", id2={"local": "0xb"}, cat="net"),
        event("n", 17, "retry", id="0xa", cat="net"),
        event("b", 18, "parse", id="0xa", cat="net"),
        event("e", 19, "parse", id="0xa", cat="net"),
        event("e", 40, id="0xa", cat="net"),
        event("e", 90, "request", id2={"local": "0xb"}, cat="net"),
        event("C", 12, "memory", args={"used": 5, "free": 2.5}),
        event("C", 70, "memory", args={"used": 6, "free": 1.5}),
        event("B", 120, "never ends", tid=2),
    ]


def chrome_json():
    return json.dumps({"displayTimeUnit": "ns", "traceEvents": chrome_events()}).encode()


class Packets:
    """Builds a trace with Perfetto's own generated classes."""

    def __init__(self):
        self.trace = Trace()

    def packet(self, sequence=1, **fields):
        return self.trace.packet.add(trusted_packet_sequence_id=sequence, **fields)

    def track(self, uuid, **fields):
        self.packet(track_descriptor={"uuid": uuid, **fields})

    def event(self, time, kind, track, **fields):
        self.packet(timestamp=time, track_event={"type": kind, "track_uuid": track, **fields})

    def bytes(self):
        return self.trace.SerializeToString()


def tracks_and_flows(out):
    out.track(1, process={"pid": 7, "process_name": "server"})
    out.track(2, thread={"pid": 7, "tid": 8, "thread_name": "main"})
    out.track(3, name="device", parent_uuid=1)
    out.track(4, name="queue", parent_uuid=3)
    entries = [
        {"name": "n", "int_value": -3},
        {"name": "list", "array_values": [{"bool_value": 1}]},
    ]
    annotations = [
        {"name": "nested", "dict_entries": entries},
        {"name": "rate", "double_value": 0.25},
        {"name": "label", "string_value": "café"},
        {"name": "big", "uint_value": 2**40},
        {"name": "json", "legacy_json_value": '{"a": [1, 2]}'},
    ]
    out.event(100, BEGIN, 2, name="outer", categories=["a", "b"], debug_annotations=annotations)
    out.event(110, BEGIN, 2, name="inner", flow_ids=[5])
    out.event(120, END, 2)
    out.event(130, INSTANT, 3, name="relay", flow_ids=[5])
    out.event(140, BEGIN, 4, name="sink", terminating_flow_ids=[5])
    out.event(150, END, 4, debug_annotations=[{"name": "result", "int_value": 9}])
    out.event(200, END, 2)
    out.event(210, BEGIN, 4, name="never ends")


def counters(out):
    out.track(10, name="memory", counter={"unit": 3, "unit_multiplier": 1024})
    out.track(11, name="load", counter={})
    out.event(100, COUNTER, 10, counter_value=2)
    out.event(150, COUNTER, 11, double_counter_value=0.5)
    out.track(12, name="work")
    extras = {"extra_counter_track_uuids": [10], "extra_counter_values": [3]}
    out.event(160, INSTANT, 12, name="sampled", **extras)


def interning_and_defaults(out):
    """Two sequences that give one id different meanings, and one of them starts again."""
    for sequence, name, start in ((2, "left", 300), (3, "right", 310), (2, "again", 400)):
        out.track(20 + sequence, name=f"writer {sequence}")
        out.packet(
            sequence,
            sequence_flags=CLEARED | NEEDS_STATE,
            trace_packet_defaults={"track_event_defaults": {"track_uuid": 20 + sequence}},
            interned_data={
                "event_names": [{"iid": 1, "name": name}],
                "event_categories": [{"iid": 1, "name": "interned"}],
                "debug_annotation_names": [{"iid": 1, "name": "key"}],
                "debug_annotation_string_values": [{"iid": 1, "str": name.encode()}],
            },
        )
        args = [{"name_iid": 1, "string_value_iid": 1}]
        begin = {"type": BEGIN, "name_iid": 1, "category_iids": [1], "debug_annotations": args}
        for time, event in ((start, begin), (start + 50, {"type": END})):
            out.packet(sequence, timestamp=time, sequence_flags=NEEDS_STATE, track_event=event)


def clocks(out):
    """An incremental clock in microseconds, tied to boot time through the monotonic clock."""
    readings = [{"clock_id": MONOTONIC, "timestamp": 1000}]
    out.packet(clock_snapshot={"clocks": [*readings, {"clock_id": BOOTTIME, "timestamp": 6000}]})
    own = {"clock_id": OWN_CLOCK, "timestamp": 1, "is_incremental": 1, "unit_multiplier_ns": 1000}
    out.track(30, name="clocked")
    out.packet(
        4,
        sequence_flags=CLEARED,
        trace_packet_defaults={"timestamp_clock_id": OWN_CLOCK},
        clock_snapshot={"clocks": [*readings, own]},
    )
    for delta, event in ((2, {"type": BEGIN, "name": "incremental"}), (3, {"type": END})):
        out.packet(4, timestamp=delta, track_event={"track_uuid": 30, **event})


def legacy_events(out):
    out.track(40, thread={"pid": 9, "tid": 10, "thread_name": "old"})
    for time, phase, name, more in (
        (1000, "X", "complete", {"duration_us": 2}),
        (4000, "B", "paired", {}),
        (5000, "E", "paired", {}),
        (4500, "b", "async", {"unscoped_id": 3}),
        (5500, "b", "nested", {"unscoped_id": 3}),
        (6000, "e", "nested", {"unscoped_id": 3}),
        (7000, "e", "async", {"unscoped_id": 3}),
        (8000, "I", "instant", {}),
    ):
        legacy = {"phase": ord(phase), **more}
        event = {"track_uuid": 40, "name": name, "categories": ["old"], "legacy_event": legacy}
        out.packet(timestamp=time, track_event=event)


def compressed_packets(out):
    inner = Packets()
    inner.track(50, name="packed")
    inner.event(700, BEGIN, 50, name="deflated")
    inner.event(750, END, 50)
    out.trace.packet.add(compressed_packets=zlib.compress(inner.bytes()))


FEATURES = (
    tracks_and_flows,
    counters,
    interning_and_defaults,
    clocks,
    legacy_events,
    compressed_packets,
)


def perfetto_trace(*features):
    out = Packets()
    for add in features or FEATURES:
        add(out)
    return out.bytes()
