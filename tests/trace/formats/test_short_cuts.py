"""Each short cut of the scanners gives what a general parser gives."""

import json
import random

import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

import gpnpu_perf as gp


def args_of(path):
    timeline = gp.read_trace(path)
    return [timeline.args.of(index) for index in range(len(timeline.slices))]


def write_events(path, texts):
    events = (f'{{"ph":"X","ts":{n},"dur":1,"args":{text}}}' for n, text in enumerate(texts))
    path.write_text(f"[{','.join(events)}]", "utf-8")
    return path


@pytest.mark.parametrize("style", [{}, {"separators": (",", ":")}, {"indent": 1}])
def test_a_guessed_key_is_never_taken_for_another(style, tmp_path):
    rng, keys = random.Random(0), ["a", "ab", 'a":', "a\\", "", "é", "b", "a\n", "\t/\r"]
    dicts = [{key: n for key in keys if rng.random() < 0.8} for n in range(300)]
    texts = [json.dumps(each, ensure_ascii=rng.random() < 0.5, **style) for each in dicts]
    assert args_of(write_events(tmp_path / "trace.json", texts)) == dicts


def test_more_layouts_than_are_kept(tmp_path):
    rng = random.Random(0)
    keys = [f"k{n}" for n in range(40)] + ["long" * 99]
    dicts = [dict.fromkeys(rng.sample(keys, n % 7), n) for n in range(2500)]
    assert args_of(write_events(tmp_path / "trace.json", map(json.dumps, dicts))) == dicts


def test_a_known_spelling_is_never_taken_for_another_value(tmp_path):
    values = [["]"], ["]", 1], ["[", []], [[], []], [[]], {"}": "{"}, {"}": 1}, None, [0] * 999]
    dicts = [{"value": value, "next": [value]} for value in values * 3]
    assert args_of(write_events(tmp_path / "trace.json", map(json.dumps, dicts))) == dicts


def test_a_repair_counts_each_time_that_its_text_recurs(tmp_path):
    texts = ['{"a":[1,],"b":2}', '{"a":[1],"b":2,}', '{"a":[1],"b":2}'] * 4
    path = write_events(tmp_path / "trace.json", texts)
    assert args_of(path) == [{"a": [1], "b": 2}] * 12
    [notice] = gp.read_trace(path).notices
    assert notice.endswith("trailing comma repaired: 8")


def test_args_that_are_no_object_hide_no_others(tmp_path):
    path = write_events(tmp_path / "trace.json", ["null", '{"a":1}', "[2]", "{}", '{"a":3}'])
    assert args_of(path) == [{}, {"a": 1}, {}, {}, {"a": 3}]


def test_an_escape_at_every_place_in_a_text(tmp_path):
    dicts = [{"text": "é" * (n % 2) + "x" * n + c + "y" * 9} for n in range(20) for c in '"\\\n']
    texts = [json.dumps(each, ensure_ascii=False) for each in dicts]
    assert args_of(write_events(tmp_path / "trace.json", texts)) == dicts


def test_every_escape_gives_its_character(tmp_path):
    codes = [*range(0x82), 0x7FF, 0x800, 0xD7FF, 0xE000, 0xFFFF, 0x1F600]
    dicts = [{"text": f"{chr(code)}/{chr(code)}"} for code in codes]
    texts = [json.dumps(each).replace("/", "\\/") for each in dicts]
    assert args_of(write_events(tmp_path / "trace.json", texts)) == dicts


def test_long_integers_keep_every_digit_that_fits(tmp_path):
    numbers = [
        sign * (2**bits + n) for bits in (62, 63, 64) for n in (-2, -1, 0) for sign in (1, -1)
    ]
    found = args_of(write_events(tmp_path / "trace.json", [f'{{"n":{n}}}' for n in numbers]))
    wanted = [n if -(2**63) <= n < 2**64 else float(n) for n in numbers]
    assert repr([each["n"] for each in found]) == repr(wanted)


@pytest.mark.parametrize("number", [0xAB, 2**62 - 1, 2**64 - 5])
def test_a_flow_id_in_hex_meets_its_other_spellings(number, tmp_path):
    ids = [f"0X{number:X}", f"0x{number:016x}", f"0x{number:x}g", (number + 2**63) % 2**64 - 2**63]
    events = [{"ph": "X", "ts": 2 * n, "dur": 1} for n in range(4)]
    events += [{"ph": "sttt"[n], "ts": 2 * n, "id": ids[n], "name": "f"} for n in range(4)]
    (path := tmp_path / "trace.json").write_text(json.dumps(events))
    flows = gp.read_trace(path).flows
    assert (flows.source.tolist(), flows.sink.tolist()) == ([0, 1], [1, 3])


def test_long_reals_are_rounded_as_python_rounds_them(tmp_path):
    rng = random.Random(0)
    reals = [repr(rng.uniform(-1, 1) * 10 ** rng.randrange(-9, 20)) for _ in range(300)]
    reals += ["0." + "3" * 400, "9007199254740993.0", "1" * 30, "-0.000000000000000000001"]
    texts = [f'{{"alone":{real},"nested":[{real}]}}' for real in reals]
    found = args_of(write_events(tmp_path / "trace.json", texts))
    assert [(each["alone"], float(*each["nested"])) for each in found] == [
        (float(real), float(real)) for real in reals
    ]


def test_interned_annotations_of_every_length(tmp_path):
    numbers = [sign * (2**bits - less) for bits in range(63) for less in (0, 1) for sign in (1, -1)]
    iids = (1, 127, 128, 20_000)
    interned = {
        "debug_annotation_names": [{"iid": iid, "name": f"key {iid}"} for iid in iids],
        "debug_annotation_string_values": [{"iid": iid, "str": b"%d" % iid} for iid in iids],
    }
    values = [({"int_value": number}, number) for number in numbers]
    values += [({"string_value_iid": iid}, str(iid)) for iid in iids]
    packets = [{"interned_data": interned, "sequence_flags": 1}]
    for time, (value, _) in enumerate(values):
        annotations = [{"name_iid": iid, **value} for iid in iids]
        annotations.append({"name_iid": 1, **value, "name": "a third field wins"})
        event = {"type": 3, "name": "mark", "debug_annotations": annotations}
        packets.append({"timestamp": time, "track_event": event})
    trace = Trace(packet=[each | {"trusted_packet_sequence_id": 1} for each in packets])
    (path := tmp_path / "trace.pb").write_bytes(trace.SerializeToString())
    found = args_of(path)
    assert [{iid: each[f"key {iid}"] for iid in iids} for each in found] == [
        dict.fromkeys(iids, value) for _, value in values
    ]
    assert [each["a third field wins"] for each in found[: len(numbers)]] == numbers


def test_json_values_that_repeat_among_more_than_are_remembered(tmp_path):
    values = [[1, 2], {"a": None}, [1, 2], "not JSON", *([c * (3 << 20)] for c in "ab")] * 2
    texts = [value if isinstance(value, str) else json.dumps(value) for value in values]
    annotations = [{"name": str(n), "legacy_json_value": text} for n, text in enumerate(texts)]
    event = {"type": 3, "name": "mark", "debug_annotations": annotations}
    trace = Trace(packet=[{"timestamp": 1, "track_event": event}])
    (path := tmp_path / "trace.pb").write_bytes(trace.SerializeToString())
    assert list(args_of(path)[0].values()) == values


def test_ids_that_share_their_low_bits_or_are_defined_again(tmp_path):
    rng, ids = random.Random(0), [1, 2, 257, 4097, 2**40 + 1, 2**64 - 1]
    packets = [{"track_descriptor": {"uuid": uuid, "name": str(uuid)}} for uuid in ids]
    texts, wanted = {}, []
    for time in range(400):
        sequence, iid, uuid = rng.choice([1, 2]), rng.choice(ids), rng.choice(ids)
        key = rng.choice([1, 2])
        packet = {"timestamp": time, "trusted_packet_sequence_id": sequence}
        interned = {"debug_annotation_names": [{"iid": key, "name": f"key {key}"}]}
        if (sequence, iid) not in texts or rng.random() < 0.2:
            texts[sequence, iid] = time
            interned["event_names"] = [{"iid": iid, "name": f"name {time}"}]
            interned["debug_annotation_string_values"] = [{"iid": iid, "str": b"%d" % time}]
        annotations = [{"name_iid": key, "string_value_iid": iid}]
        event = {"type": 3, "track_uuid": uuid, "name_iid": iid, "debug_annotations": annotations}
        packets.append(packet | {"interned_data": interned, "track_event": event})
        defined_at = texts[sequence, iid]
        wanted.append((str(uuid), f"name {defined_at}", {f"key {key}": str(defined_at)}))
    (path := tmp_path / "trace.pb").write_bytes(Trace(packet=packets).SerializeToString())
    timeline = gp.read_trace(path)
    lanes = [timeline.lanes[lane].name for lane in timeline.slices.lane]
    names = map(timeline.strings.get, timeline.slices.name)
    assert list(zip(lanes, names, args_of(path), strict=True)) == wanted
