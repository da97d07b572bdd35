"""What counts as a step, set-up, and a server's phases."""

import random
import statistics
from dataclasses import replace

import numpy as np
import pytest

import gpnpu_perf as g
from gpnpu_perf.trace.capture import host
from gpnpu_perf.trace.capture.host import HostEvents, HostKind
from gpnpu_perf.trace.capture.host_facts import with_host_facts
from gpnpu_perf.trace.capture.set_up import KINDS, set_up_of
from gpnpu_perf.trace.capture.steps import batch_named, find_steps
from gpnpu_perf.trace.timeline import Role
from tests.support.frames import records
from tests.support.gpu_profilers import Export, packed
from tests.support.kineto import KinetoCapture

LAYER = ["norm", "gemm", "flash_attn", "gemm", "norm", "gemm", "silu", "gemm"]
PASS = ["embed", *LAYER * 4, "head", "softmax", "sample"]
TRAINING = [*["gemm", "relu"] * 3, "loss", *["relu_grad", "gemm", "gemm"] * 3, "sgd"]


def capture_of(kernels, launched=True):
    """A kernel starts every 10 µs."""
    capture = KinetoCapture()
    for place, name in enumerate(kernels):
        capture.work(name, 10 * place + 3, 5, launch=10 * place if launched else None)
    return capture


def found_in(capture, tmp_path):
    """The names of the marks, and how many activities each iteration has."""
    events = HostEvents(g.read_trace(capture.write(tmp_path / "capture.json")))
    found = find_steps(events, set_up_of(events))
    names = {events.timeline.strings.get(int(name)) for name in events.slices.name[found.marks]}
    return names, np.bincount(found.iteration[found.iteration > 0])[1:].tolist()


@pytest.mark.parametrize("launched", [True, False])
@pytest.mark.parametrize(
    ("kernels", "sizes"),
    [
        (TRAINING * 4, [17] * 4),
        (PASS * 2, [36] * 2),
        (["randn", "fill", *PASS * 3, "save"], [36, 36, 37]),
        ([*TRAINING * 2, "log", *TRAINING * 2, "log", *TRAINING], [17, 18, 17, 18, 17]),
        (["gemm", "relu", "gemm", "relu", "gemm", "relu", "gemm"] * 4, [7] * 4),
        ([*[*"abcdefghijkl"] * 4, "head"] * 3, [49] * 3),
        (PASS, []),
        (PASS[5:], []),
        (["stem", *["conv", "norm", "relu"] * 8, "pool", "fc"], []),
        (["gemm"] * 20, []),
    ],
)
def test_the_loop_is_of_steps_and_not_of_layers_or_one_op(kernels, sizes, launched, tmp_path):
    assert found_in(capture_of(kernels, launched), tmp_path) == (set(), sizes)


@pytest.mark.parametrize("seed", range(20))
def test_a_loop_survives_a_first_iteration_strays_and_another_stream(seed, tmp_path):
    chance = random.Random(seed)
    body = [f"k{chance.randrange(12)}" for _ in range(chance.randrange(30, 90))]
    kernels = body * 9
    for _ in range(3):
        kernels.insert(chance.randrange(len(kernels)), "stray")
    kernels[10:10] = ["init"] * 20
    capture = capture_of(kernels)
    for _ in range(15):
        at = chance.randrange(10 * len(kernels))
        capture.work("side", at + 2, 1, stream=9, launch=at, thread=2)
    _, sizes = found_in(capture, tmp_path)
    assert 7 <= len(sizes) <= 9 and len(body) <= statistics.median(sizes) <= len(body) + 3


@pytest.mark.parametrize(
    ("name", "first", "kernels", "is_step"),
    [
        ("train", 0, 17, True),
        ("most of it", 6, 11, False),
        ("Optimizer.step#SGD.step", 16, 1, False),
        ("aten::copy_", 0, 17, False),
    ],
)
def test_a_range_is_the_step_only_if_it_holds_the_work(name, first, kernels, is_step, tmp_path):
    capture = capture_of(TRAINING * 3)
    for step in range(3):
        capture.op(name, 10 * (17 * step + first), 10 * kernels - 1, "user_annotation")
    assert found_in(capture, tmp_path) == (({name}, []) if is_step else (set(), [17] * 3))


def test_found_steps_are_steps_everywhere(tmp_path, engine, cli):
    path = capture_of(TRAINING * 3).write(tmp_path / "loop.json")
    cli("convert", path, "-o", converted := tmp_path / "loop.pb")
    with g.connect(converted, engine=engine) as trace:
        steps = trace.query("steps")
        assert list(steps.step) == [f"iteration#{n}" for n in (1, 2, 3)]
        assert list(steps.period[1:]) == [170_000] * 2
        assert trace.query("overlap", step="typical").duration[0] == 170_000


@pytest.mark.parametrize("name", ["pytorch/mlp_eager", "pairs/loader_before"])
def test_real_captures_keep_their_period_without_marks(name, shared_traces):
    timeline = g.read_trace(shared_traces / f"{name}.json.gz")
    bare = replace(timeline, args=timeline.args.without(*host.ALL))
    on_device = ~np.isin(timeline.slices.role, (Role.NONE, Role.REGION))
    marked = g.query("SELECT period FROM gpnpu_step", timeline).period
    for kept in (HostEvents(timeline).kind != HostKind.STEP, on_device):
        stripped = with_host_facts(HostEvents(bare.take(np.flatnonzero(kept))))
        found = g.query("SELECT period FROM gpnpu_step", stripped).period
        assert found.median() == pytest.approx(marked.median(), rel=0.03)


def test_set_up_is_named_and_kept_out_of_the_typical_step(tmp_path, engine):
    """The profiler holds up the second step's launch for 900 µs."""
    capture = KinetoCapture()
    for number, (start, launch) in enumerate([(0, 0), (100, 1000), (1100, 1100), (1200, 1200)]):
        capture.op(f"ProfilerStep#{number}", start, launch - start + 99, "user_annotation")
        capture.work("gemm", launch + 5, 90, launch=launch)
    capture.event("overhead", "Activity Buffer Request", 100, 900, -1, 0, {})
    with g.connect(capture.write(tmp_path / "stall.json"), engine=engine) as trace:
        steps, idle = records(trace.query("steps")), trace.query("idle")
        assert trace.query("gaps").cause[0] == "profiler"
    assert [(step["flag"], step["steady"]) for step in steps[:2]] == [(None, 1), ("set_up", 0)]
    assert [step["typical"] for step in steps] == [None, None, 1, None]
    causes = idle[idle.host_op == "(all)"].set_index("cause").duration.to_dict()
    assert causes == {"profiler": 900_000, "launched_late": 18_000, "already_queued": 12_000}


def test_what_set_up_launches_is_set_up_too(tmp_path):
    capture = capture_of(["trial", "loaded", "plain"])
    capture.op("CachingAutotuner.benchmark_all_configs (dynamo_timed)", 0, 5, "user_annotation")
    capture.event("overhead", "Lazy Function Loading", 10, 1, -1, 0, {})
    capture.event("overhead", "Command Buffer Full", 20, 1, -1, 0, {})
    capture.op("cudaStreamBeginCapture", 30, 1, "cuda_runtime")
    capture.op("aten::mm", 32, 2)
    capture.op("cudaStreamEndCapture", 35, 1, "cuda_runtime")
    capture.op("aten::add", 40, 2)
    capture.op("cudaDeviceSynchronize", 50, 1, "cuda_runtime")
    events = HostEvents(g.read_trace(capture.write(tmp_path / "capture.json")))
    names = map(events.timeline.strings.get, events.slices.name.tolist())
    kinds = dict(zip(names, ([*KINDS, None][kind] for kind in set_up_of(events)), strict=True))
    wanted = {"trial": "autotuning", "Lazy Function Loading": "module_loading"}
    wanted |= {"aten::mm": "graph_capture", "cudaDeviceSynchronize": "profiler"}
    wanted |= dict.fromkeys(["loaded", "plain", "Command Buffer Full", "aten::add"])
    assert {name: kinds[name] for name in wanted} == wanted


@pytest.mark.parametrize(
    ("name", "batch"),
    [
        ("execute_new_2_cached_0", ("prefill", None)),
        ("execute_context_1(300)_generation_2(2)", ("mixed", 302)),
        ("execute_3_context_0(sq0sk0sqsq0sqsk0)_generation_3(sq3sk9sqsq3sqsk9)", ("decode", 3)),
        ("step[EXTEND bs=15 toks=15360]", ("prefill", 15360)),
        ("step[DECODE bs=32 g_sq=32]", ("decode", 32)),
        ("step[TARGET_VERIFY bs=4]", ("decode", None)),
        ("step[IDLE bs=0]", (None, None)),
        ("execute_model", None),
    ],
)
def test_a_servers_mark_gives_its_phase_and_tokens(name, batch):
    assert batch_named(name) == batch


def served(path, decode=100):
    capture, now = KinetoCapture(), 0
    decodes = [("step[DECODE bs=2]", length) for length in (decode, 2 * decode, decode)]
    for name, length in [("step[EXTEND bs=2 toks=900]", 900), *decodes]:
        capture.op(name, now, 10, "user_annotation")
        capture.work("layer", now + 2, length, launch=now)
        now += length
    return capture.write(path)


def test_each_phase_has_its_typical_step_rate_and_percentiles(tmp_path, engine):
    rows = records(
        g.query("steps", served(tmp_path / "a.json"), params={"by": "phase"}, engine=engine)
    )
    keys = ("phase", "flag", "typical", "tokens_per_second", "p50", "p99")
    assert [tuple(row[key] for key in keys) for row in rows] == [
        ("prefill", None, 1, pytest.approx(1e6), 900_000, 900_000),
        ("decode", None, 2, pytest.approx(15_000), 100_000, 200_000),
    ]


@pytest.mark.thorough
def test_the_gate_judges_every_phase(tmp_path, cli):
    before, after = served(tmp_path / "a.json"), served(tmp_path / "b.json", decode=150)
    outcome = cli("diff", before, after, "--fail-above", "5%")
    assert outcome.status == 1 and "the decode step" in str(outcome)


@pytest.mark.thorough
def test_a_loop_found_in_one_run_alone_is_compared_by_its_span(tmp_path):
    before = capture_of(["fused"] * 12).write(tmp_path / "a.json")
    after, longer = (capture_of(TRAINING * n).write(tmp_path / f"{n}.json") for n in (3, 4))
    assert (g.diff(before, after).measure, g.diff(after, longer).measure) == ("span", "period")


def test_a_real_prefill(shared_traces):
    [step] = records(g.query("steps", shared_traces / "serving/sglang_prefill.json.gz"))
    assert (step["phase"], step["tokens"]) == ("prefill", 15_360)


def test_nsight_names_its_own_stalls(tmp_path):
    export = Export()
    for number, start in enumerate((0, 1000), 1):
        export.call("cudaLaunchKernel", start, start + 5, number)
        export.kernel("k", start + 10, start + 20, correlation=number)
    for thread, start in ((51, 100), (52, 500)):  # the second launches nothing
        flush = export.text("CUPTI Buffer flush")
        export.add("PROFILER_OVERHEAD", start, start + 300, packed(50, thread), flush)
    taken = "SELECT set_up, end_time - start_time AS length FROM gpnpu_set_up"
    rows = records(g.query(taken, export.write(tmp_path / "a.sqlite")))
    assert rows == [{"set_up": "profiler", "length": 300}]
