"""Advice and replay on small captures whose answers can be worked out by hand."""

import json

import pytest

import gpnpu_perf as g
from gpnpu_perf.trace.capture.graph.build import capture_graph
from tests.support.kineto import KinetoCapture

US = 1000


def test_launches_are_advice_without_steps_too(tmp_path):
    capture = KinetoCapture()
    for burst in (0, 100_000):
        for launch in range(burst, burst + 5000, 50):
            capture.work("k", launch + 5, 10, launch=launch)
    (finding,) = g.advise(capture.write(tmp_path / "bursts.json"))
    # Between the bursts, the host does something that no graph would save.
    assert finding.kind == "launch_bound"
    assert finding.saving == pytest.approx(99 * (50 + 40) * US, rel=0.05)


def test_one_slow_op_of_the_host_is_named(tmp_path):
    capture = KinetoCapture()
    capture.work("k", 5, 1000, launch=0)
    capture.op("aten::sort", 10, 20_000)
    capture.work("k", 20_025, 1000, launch=20_020)
    (finding,) = g.advise(capture.write(tmp_path / "slow.json"))
    assert (finding.kind, finding.operation) == ("slow_host_op", "aten::sort")
    assert finding.saving == pytest.approx((20_025 - 1005) * US, abs=10 * US)


@pytest.fixture
def shared_gpu(tmp_path):
    """The second kernel is launched at once, and then waits 50 ms for work that is not recorded."""
    capture = KinetoCapture()
    capture.op("ProfilerStep#1", 0, 100, "user_annotation")
    capture.work("first", 5, 10, launch=0)
    capture.work("second", 50_030, 1000, launch=30)
    return capture.write(tmp_path / "shared.json")


def test_a_long_wait_of_launched_work_is_not_the_launch_s_cost(shared_gpu, engine):
    path = g.query("critical_path", shared_gpu, engine=engine).set_index("engine").on_path
    assert path["launch"] <= 1010 * US and path["(unexplained)"] >= 48_900 * US
    assert "work that the capture lacks" in g.query("idle", shared_gpu, engine=engine).note[0]


@pytest.mark.thorough
def test_a_graph_does_not_save_that_wait(shared_gpu, cli):
    prediction = g.whatif(shared_gpu, graph=True)
    assert prediction.saving <= 30 * US
    assert prediction.fixed_delay_share == pytest.approx(0.98, abs=0.005)
    assert "work that the capture lacks" in " ".join(cli("analyze", shared_gpu).out.split())


def test_an_op_far_from_its_roofline_saves_the_time_above_its_floor(tmp_path):
    capture = KinetoCapture()
    args = {"Input Dims": [[8192, 4096], [4096, 8192]], "Input type": ["c10::BFloat16"] * 2}
    capture.event("cpu_op", "aten::mm", 0, 20, capture.host, 1, args)
    capture.work("gemm", 15, 2000, launch=10)
    device = {"deviceProperties": [{"id": 0, "name": "NVIDIA H100 80GB HBM3"}]}
    (path := tmp_path / "mm.json").write_text(json.dumps(device | {"traceEvents": capture.events}))
    (finding,) = g.advise(path)
    floor = 2 * 8192 * 4096 * 8192 / 989.4e12 * 1e9
    assert (finding.kind, finding.basis) == ("far_from_roofline", "upper bound")
    assert finding.saving == pytest.approx(2000 * US - floor, rel=0.001)


def test_streams_that_are_used_once_add_one_edge_each(tmp_path):
    capture = KinetoCapture()
    for stream in range(100, 200):
        capture.work("set-up", 10 * stream, 5, stream=stream, launch=10 * stream - 5)
    for launch in range(5000, 15_000, 100):
        capture.event("cuda_runtime", "cudaStreamWaitEvent", launch - 2, 1, capture.host, 1, {})
        capture.work("k", launch + 5, 10, launch=launch)
    timeline = g.read_trace(capture.write(tmp_path / "streams.json"))
    assert len(capture_graph(timeline).graph.edges) < 2000
    # The first wait is for all of them.
    assert g.whatif(timeline, scale={"set-up": 2000}).predicted > (10_000 + 990 + 100 * 10) * US


@pytest.mark.parametrize("name", ["convolution_bitcast_fusion*", "MergedColumnParallelLinear"])
def test_a_name_that_a_report_shows_selects_all_that_it_counts(shared_traces, name):
    path = shared_traces / "tpu_vllm_step_a.trace.json.gz"
    longest = g.query("host_ops", path, params={"by": "module", "limit": 1})
    assert longest.op.str.contains("MergedColumnParallelLinear").all()
    saving = g.whatif(path, scale={name: 0.5}).saving
    assert saving == pytest.approx(longest.device_time.max() / 2, rel=0.01)


def test_an_exact_name_says_which_numbered_ops_it_leaves_out(shared_traces):
    path = shared_traces / "tpu_vllm_step_a.trace.json.gz"
    note = g.whatif(path, scale={"convolution_bitcast_fusion": 0.5}).notes[-1]
    assert "selects 2 activities" in note
    assert "leaves out 126" in note


def test_an_xla_findings_source_is_outside_installed_packages(shared_traces):
    finding = g.advise(shared_traces / "tpu_vllm_step_a.trace.json.gz", core="TPU:1")[0]
    assert finding.source.endswith("/vllm/model_executor/models/qwen2.py:305")


def test_a_gain_before_the_first_activity_is_told(tmp_path):
    capture = KinetoCapture()
    capture.op("load", 0, 800)
    capture.work("k", 1005, 100, launch=1000)
    path = capture.write(tmp_path / "late.json")
    prediction = g.whatif(path, remove=["load"])
    assert prediction.saving == 0
    assert any("the run ends 800.0 µs sooner" in note for note in prediction.notes)
    assert not any("sooner" in note for note in g.whatif(path, scale={"k": 0.5}).notes)


@pytest.mark.parametrize("waits_for_the_step", [False, True])
def test_a_loader_that_a_graph_would_hide_comes_first(tmp_path, waits_for_the_step):
    capture = KinetoCapture()
    for step, at in enumerate(range(0, 20_000, 4000)):
        capture.op(f"ProfilerStep#{step}", at, 4000, "user_annotation")
        capture.op("enumerate(DataLoader)#_Iter.__next__", at, 1500, "user_annotation")
        for launch in range(at + 1500, at + 3900, 50):
            capture.work("k", launch + 5, 40, launch=launch)
        if waits_for_the_step:  # so the host cannot get ahead, and the savings add up
            capture.op("cudaDeviceSynchronize", at + 3870, 30, "cuda_runtime")
    findings = {each.kind: each for each in g.advise(capture.write(tmp_path / "loop.json"))}
    assert "data_loader" in findings
    assert ("data loader first" in findings["launch_bound"].change) != waits_for_the_step
