"""The lanes file's facts, spans and arrows, and the built-in files that rest on them."""

import json
from pathlib import Path

import pytest

import gpnpu_perf
from gpnpu_perf.trace.timeline import Role
from tests.support.frames import records, values

ROOT = Path(__file__).parents[3]
SAMPLE = ROOT / "tests/samples/lanes_v1_facts.toml"


def event(process, lane, name, ts, dur, cat="", **args):
    where = {"pid": process, "tid": lane, "ts": ts, "dur": dur}
    return {"ph": "X", "name": name, "cat": cat, "args": args, **where}


@pytest.fixture
def read(tmp_path):
    def timeline(events, rules=None, options=None, **header):
        (trace := tmp_path / "chip.json").write_text(json.dumps({**header, "traceEvents": events}))
        if isinstance(rules, str):
            (tmp_path / "mine.toml").write_text(rules)
            rules = tmp_path / "mine.toml"
        return gpnpu_perf.read_trace(trace, lanes=rules, **options or {})

    return timeline


def work(timeline, *args):
    """The role, name, start, end and these args of each recorded slice with a role, by start."""
    slices, name = timeline.slices, timeline.strings.get
    rows = [
        (
            Role(slices.role[n]).name.lower(),
            name(slices.name[n]),
            int(slices.start[n]),
            int(slices.end[n]),
            *map(timeline.args.of(n).get, args),
        )
        for n in slices.role.nonzero()[0]
        if "gpnpu_root" not in timeline.args.of(n)
    ]
    return sorted(rows, key=lambda row: row[2:4])


def arrows(timeline):
    slices, flows = timeline.slices, timeline.flows
    label = lambda n: f"{timeline.strings.get(slices.name[n])}@{slices.start[n]}"  # noqa: E731
    return sorted(zip(map(label, flows.source), map(label, flows.sink), strict=True))


TOY_CHIP = {"name": "toy 2", "mhz": 500, "gbps": 4, "mode": "model"}
TOY = [
    event("tile 3", "dma", "load", 0, 40, shape="[4x8xf16]", config="0x32", what="a"),
    event("tile 3", "dma", "post", 40, 1, flag=7),
    event("tile 3", "main", "take", 1, 41, flag=7, stack="lib/sync.h:9\nkernel.c:12\nmain.c:3"),
    event("tile 3", "main", "go", 42, 1),
    event("tile 3", "main", "halt", 62, 1),
    event("tile 3", "side", "add", 50, 30, "fc1", tags=["fast", "simd2"], dims=[4, 8]),
]


def test_the_frozen_sample_states_facts_spans_arrows_and_peaks(read, engine):
    timeline = read(TOY, SAMPLE, chip=TOY_CHIP)
    assert (timeline.notes, timeline.notices) == (("its times are a model's",), ())
    assert (timeline.unit, timeline.ticks_per_second) == ("cycle", 500_000_000)
    assert arrows(timeline) == [("load@0", "post@40"), ("post@40", "take@1")]
    sql = """SELECT core, name, start_time, end_time, concat_ws('|', engine, layer, tensor, cause,
        waiting_on, source, bytes, flops) FROM gpnpu_slice ORDER BY start_time"""
    assert values(gpnpu_perf.query(sql, timeline, engine=engine)) == [
        ("Tile 3", "load", 0, 40, "a|192"),
        ("Tile 3", "take", 1, 42, "flag|flag 7|kernel.c:12"),
        ("Tile 3", "post", 40, 41, ""),
        ("Tile 3", "call", 42, 62, "Matrix"),
        ("Tile 3", "add", 50, 80, "Vector 2|fc1|64"),
    ]
    sql = """SELECT a.name || '>' || b.name FROM gpnpu_dependency
        JOIN gpnpu_slice a ON a.id = source_id JOIN gpnpu_slice b ON b.id = sink_id ORDER BY 1"""
    assert values(gpnpu_perf.query(sql, timeline, engine=engine)) == [
        ("load>post",),
        ("post>take",),
    ]
    assert records(gpnpu_perf.query("floor", timeline, engine=engine))[0]["read_floor"] == 24


@pytest.mark.parametrize("name", ["out.pb", "out.json"])
def test_a_converted_trace_keeps_all_that(read, tmp_path, name):
    timeline = read(TOY, SAMPLE, chip=TOY_CHIP)
    gpnpu_perf.write_trace(timeline, tmp_path / name)
    facts = ("gpnpu_engine", "cause", "bytes", "source")
    for lanes in (None, SAMPLE):
        converted = gpnpu_perf.read_trace(tmp_path / name, lanes=lanes)
        assert work(converted, *facts) == work(timeline, *facts)
        assert arrows(converted) == arrows(timeline)


@pytest.mark.parametrize("name", ["out.pb", "out.json"])
def test_a_flag_that_ends_several_waits_keeps_its_arrows(read, tmp_path, name, engine):
    rules = """
        args = { id = "id", after = "after" }
        [[rule]]
        name = "wait*"
        role = "blocked"
        [[rule]]
        role = "compute"
    """
    events = [
        event(1, 1, "wait a", 0, 10, after=[1]),
        event(1, 2, "wait b", 1, 10, after=[1, 2]),
        event(1, 3, "wait c", 2, 10, after=[2], id=3),
        event(1, 4, "first", 4, 2, id=1),
        event(1, 4, "second", 7, 2, id=2),
        event(1, 5, "wait d", 13, 10, after=[4]),
        event(1, 4, "third", 15, 2, id=4, after=[3]),
    ]
    timeline = read(events, rules)
    gpnpu_perf.write_trace(timeline, tmp_path / name)
    assert arrows(gpnpu_perf.read_trace(tmp_path / name)) == arrows(timeline)
    sql = """SELECT a.name || '>' || b.name FROM gpnpu_dependency
        JOIN gpnpu_slice a ON a.id = source_id JOIN gpnpu_slice b ON b.id = sink_id ORDER BY 1"""
    assert [arrow for (arrow,) in values(gpnpu_perf.query(sql, timeline, engine=engine))] == [
        "first>wait a",
        "first>wait b",
        "second>wait b",
        "second>wait c",
        "third>wait d",
        "wait c>third",
    ]


def test_spans_may_share_a_name(read):
    span = '[[span]]\nfrom = {{ name = "{}" }}\nto = {{ name = "{}" }}\nname = "call"\n'.format
    rules = span("a", "b") + span("c", "d") + '[[rule]]\nlane = "call"\nrole = "compute"'
    events = [event(1, 1, name, ts, 0) for ts, name in enumerate("abcd")]
    assert [row[2:] for row in work(read(events, rules))] == [(0, 1000), (2000, 3000)]


def test_a_file_is_left_out_for_a_trace_that_it_does_not_recognise(read):
    timeline = read(TOY, SAMPLE, chip={"name": "other"})
    assert not timeline.cores and "fits its [recognise]" in timeline.notices[-1]


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ("bytes = \"__import__('os')\"", "must be a short formula"),
        ('bytes = "9 ** 9 ** 9"', "must be a short formula"),
        ('engine = "{2}"', "its engine has {2}"),
        ("step = true", "Add hosted = true"),
        ('unless = { lanes = "x" }', "Did you mean 'lane'"),
        ('[[span]]\nfrom = { name = "a" }\nname = "b"', "needs `from` and `to`"),
        ('[[span]]\nfrom = { name = "a" }\nto = { name = "b" }', "has no name"),
        ('[[arrow]]\nfrom = "a"', "from must be patterns"),
        ('[[note]]\nlane = "a"', "has no text"),
    ],
)
def test_a_mistake_is_named(read, rules, cause):
    with pytest.raises(gpnpu_perf.GpnpuError) as error:
        read(TOY, f'[[rule]]\nlane = "d*"\nrole = "compute"\n{rules}')
    assert "mine.toml" in str(error.value) and cause in str(error.value)


@pytest.mark.parametrize("size", ["[?x8xf16]", "n/a", "-4", "1e400", "nan", None, {"a": 1}])
def test_a_size_that_is_no_amount_is_unknown(read, size):
    rules = '[[rule]]\nrole = "off_chip_read"\nbytes = "{args.n} / {args.by}"'
    events = [event(1, 1, "a", 0, 1, n=size, by=1), event(1, 1, "b", 1, 1, n=8, by=0)]
    assert [row[-1] for row in work(read(events, rules), "bytes")] == [None, None]


def tile(*signals):
    return [event("core_trace for tile2,0", name, name, ts, dur) for name, ts, dur in signals]


@pytest.mark.parametrize(
    ("begin", "end", "lock"),
    [("Event0", "Event1", "LockStall"), ("INSTR_EVENT_0", "INSTR_EVENT_1", "LOCK_STALL")],
)
def test_a_tiles_calls_lie_between_its_marks(read, begin, end, lock):
    marks = [(end, 0), (begin, 10), (end, 20), (begin, 30), (begin, 35), (end, 50), (begin, 60)]
    events = tile(*((*mark, 1) for mark in marks), (lock, 21, 8), ("INSTR_VECTOR", 62, 2))
    timeline = read(events)
    assert work(timeline, "cause") == [
        ("compute", "call", 10, 20, None),
        ("blocked", lock, 21, 29, "lock"),
        ("compute", "call", 30, 50, None),
    ]
    assert (timeline.unit, timeline.facts.is_clock_assumed, timeline.notes) == ("cycle", True, ())
    clocked = read(events, options={"clock": "1.8GHz"})
    assert (clocked.ticks_per_second, clocked.notices) == (1_800_000_000, ())


def test_a_tile_with_no_marks_counts_its_vector_instructions(read):
    timeline = read(tile(("INSTR_VECTOR", 0, 2)))
    assert work(timeline) == [("compute", "INSTR_VECTOR", 0, 2)]
    assert "no call is marked" in timeline.notes[0]


def test_a_users_file_adds_to_a_built_in_one_unless_it_says_otherwise(read):
    events = tile(("Event0", 0, 1), ("Event1", 9, 1), ("DmaBusy", 9, 4))
    adds = 'clock = "2GHz"\n[[rule]]\nlane = "Dma*"\nrole = "off_chip_write"\n'
    timeline = read(events, adds)
    assert work(timeline) == [("compute", "call", 0, 9), ("off_chip_write", "DmaBusy", 9, 13)]
    assert (len(timeline.cores), timeline.ticks_per_second) == (1, 2 * 10**9)
    whole = '[[rule]]\nlane = "Dma*"\nrole = "compute"\n'
    assert work(read(events, whole)) == [("compute", "call", 0, 9), ("compute", "DmaBusy", 9, 13)]
    assert work(read(events, f"extends = false\n{whole}")) == [("compute", "DmaBusy", 9000, 13000)]


def test_intels_copies_have_directions_and_sizes(read):
    def dma(ts, source, target):
        ends = {"Source memory:": source, "Destination memory:": target}
        shapes = {"Input tensor shape": "[8x4xui8]", "Output tensor shape": "[48xui8]"}
        return event("DMA", "DMA 0", "copy", ts, 1, "DMA", **ends, **shapes)

    events = [
        dma(0, "DDR", "CMX"),
        dma(1, "CMX", "DDR"),
        dma(2, "CMX", "CMX"),
        dma(3, "DDR", "DDR"),
    ]
    events += [event("Cluster (0)", lane, "conv", 4, 1, "DPU") for lane in ("DPU", "DPU Variants")]
    timeline = read(events, workpoint={"status": "SIM"})
    assert [row[0] for row in work(timeline)] == [
        *("off_chip_read", "off_chip_write", "on_chip_write", "off_chip_read", "compute")
    ]
    (row,) = records(gpnpu_perf.query("floor", timeline))
    assert (row["read_bytes"], row["write_bytes"]) == (64, 96)
    assert timeline.notes == ("its times are the compiler's estimate, and no measurement",)


def test_thread_0_of_process_0_keeps_its_name(read, engine):
    named = {"ph": "M", "pid": 0, "tid": 0, "name": "thread_name", "args": {"name": "DMA 0 DDR"}}
    timeline = read([named, event(0, 0, "a", 0, 1, "DMA")], taskStatistics={"DPU duration": 0})
    lanes = gpnpu_perf.query("SELECT lane FROM gpnpu_slice", timeline, engine=engine)
    assert values(lanes) == [("DMA 0 DDR",)]


@pytest.mark.parametrize("is_merged", [True, False])
def test_ascends_op_simulator_in_both_layouts(read, is_merged):
    def on(pipe, name, ts, dur, detail="", row=1, **args):
        where = ("core0.veccore0", pipe) if is_merged else (pipe, f"{pipe}_{row}")
        code = "/opt/ascend-toolkit/copy.h:5\n/src/add.cpp:31\n/src/add.cpp:70"
        return event(*where, name, ts, dur, detail=detail, code=code, pc_addr="0x10", **args)

    flag = "PIPE:MTE2,TRIGGERPIPE:VEC,FLAGID:0,"
    events = [
        on("MTE2", "MOV_OUT_TO_UB", 0, 4, "Src:OUT,Dst:UB,XN:X13=0x10,XM:X0=0x800200200,id:10"),
        on("VECTOR", "WAIT_FLAG", 1, 4, flag, row=2),
        on("MTE2", "SET_FLAG", 4, 1, flag, row=2),
        on("VECTOR", "VADD", 5, 2),
        on("MTE3", "MOV_SPR_XN", 6, 1),
        on("MTE3", "MOV_SRC_TO_DST_ALIGN", 7, 1, "Src:UB,Dst:OUT,XM:X2=0x4000010,XT:X11=0,"),
        on("FIXP", "FIX_L0C_TO_DST", 8, 1, "Src:L0C32,Dst:L1,", process_bytes="640"),
    ]
    timeline = read(events, profilingType="op")
    assert [core.name for core in timeline.cores] == ["core0.veccore0" if is_merged else "AI Core"]
    assert [(row[0], *row[4:]) for row in work(timeline, "bytes", "waiting_on")] == [
        ("off_chip_read", 32 * 32 * 32, None),
        ("blocked", None, "MTE2"),
        ("queued", None, None),
        ("compute", None, None),
        ("off_chip_write", 1024, None),
        ("on_chip_write", 640, None),
    ]
    assert {row[-1] for row in work(timeline, "source")} == {"/src/add.cpp:31"}
    assert arrows(timeline) == [
        ("MOV_OUT_TO_UB@0", "SET_FLAG@4000"),
        ("SET_FLAG@4000", "WAIT_FLAG@1000"),
    ]
    gap = gpnpu_perf.query("gaps", timeline).iloc[0]
    assert (gap["cause"], gap["waiting_on"]) == ("off_chip_transfer", "MOV_OUT_TO_UB")
    faster = gpnpu_perf.whatif(timeline, scale={"MOV_OUT_TO_UB": 0.5})
    assert (
        gpnpu_perf.query("SELECT start_time FROM gpnpu_slice WHERE name = 'VADD'", faster).iat[0, 0]
        == 3000
    )


def test_an_optrace_takes_roles_from_flags(read):
    def op(name, ts, dur, flag, after=(), process="Core 0 Overview"):
        args = {"ID": f"0x{ts + 1:016x}", "Inputs Ops": [f"0x{n + 1:016x}" for n in after]}
        args |= {"Flags": [flag], "Dims": [1, 4, 32], "Data Type": "QUInt16"}
        return event(process, "Core:0 Type: HMX Tid: 256", name, ts, dur, **args)

    events = [
        op("weights_to_vtcm", 0, 5, "dma"),
        op("DmaCheckpointWait", 5, 20, "dma_wait"),
        op("conv", 25, 10, "uses_hmx", after=[0]),
        op("conv", 25, 10, "uses_hmx", process="QNN::conv"),
        op("TcmToDram", 35, 2, "dma"),
    ]
    timeline = read(events, header={"artifact_type": "OP_TRACE"})
    assert work(timeline, "bytes", "gpnpu_engine") == [
        ("off_chip_read", "weights_to_vtcm", 0, 5, 256, "HMX 256"),
        ("blocked", "DmaCheckpointWait", 5, 25, None, "HMX 256"),
        ("compute", "conv", 25, 35, None, "HMX 256"),
        ("off_chip_write", "TcmToDram", 35, 37, 256, "HMX 256"),
    ]
    assert arrows(timeline) == [("weights_to_vtcm@0", "conv@25")]


@pytest.mark.parametrize(
    "name",
    [
        *("aie_matmul", "aie_4tiles_buffer", "aie_core_and_mem"),
        *("intel_npu37xx", "intel_npu_resnet_estimate", "ascend_torch_npu_step"),
    ],
)
def test_real_files_give_the_reference_answers(shared_traces, name):
    folder, name = shared_traces / "npus", f"{name}.json.gz"
    expected = json.loads((folder / "expected.json").read_text())[name]
    rows = records(gpnpu_perf.query("overlap", folder / name))
    rows = {row["core"]: row for row in rows if row["region"] == "(all)"}
    assert rows.keys() == expected["cores"].keys()
    for core, answer in expected["cores"].items():
        row, near = rows[core], answer["span"] / 1000
        assert row["unit"] == expected["unit"]
        assert row["compute"] == pytest.approx(answer["compute"], rel=1e-6)
        assert row["exposed"] == pytest.approx(answer["exposed_transfer"], abs=near)
        assert row["idle"] == pytest.approx(answer["idle"], abs=near)


def test_ascends_steps_ranks_launches_and_collectives(shared_traces):
    torch = gpnpu_perf.read_trace(shared_traces / "npus/ascend_torch_npu_step.json.gz")
    msprof = gpnpu_perf.read_trace(shared_traces / "ascend_msprof.json.gz")
    assert torch.cores[0].rank == 0
    assert list(gpnpu_perf.query("steps", torch)["step"]) == ["ProfilerStep#50"]
    assert values(gpnpu_perf.query("steps", msprof)[["step", "compute"]]) == [
        ("Iteration 2", 5928100)
    ]
    sql = "SELECT op_name, collective_bytes FROM gpnpu_slice WHERE scope = 'collective'"
    assert min(values(gpnpu_perf.query(sql, torch))) == ("HcclAllreduce", 9878784)
