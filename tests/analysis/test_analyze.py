import json
from dataclasses import replace

import pytest

import gpnpu_perf
from gpnpu_perf.render.diff import explanation
from gpnpu_perf.trace.timeline import Core, Role
from tests.support.kineto import KinetoCapture
from tests.support.products import matmul_then_norm
from tests.support.ticks import made_of
from tests.support.xspace import write_xspace

ALWAYS = ["floor", "regions", "lanes", "overlap", "gaps", "breakdown"]


def test_a_simulated_kernel_gets_the_six_reports(trace_of):
    assert list(gpnpu_perf.analyze(trace_of())) == ALWAYS


@pytest.mark.thorough
def test_a_tpu_capture_gets_its_own_too(tmp_path, cli, engine):
    path = write_xspace(tmp_path / "host.xplane.pb", 400, cores=2)
    found = cli("analyze", path, "--format", "json", "--engine", engine).json
    assert list(found) == [*ALWAYS, "envelope", "ops", "roofline"]
    screen = cli("analyze", path).out
    assert "times its" in screen and " ps" not in screen
    assert "1 more core" in screen
    # 2**30 FLOPs at 100 a picosecond, in about 20 µs.
    dot = next(line for line in screen.splitlines() if line.startswith("dot "))
    assert 50 <= int(dot.split()[-2].rstrip("%")) <= 58
    assert dot.endswith("compute")


def test_a_floor_of_needless_bytes_is_called_that(tmp_path, cli):
    naive = matmul_then_norm()
    kept = gpnpu_perf.rewrites.drop_round_trip(gpnpu_perf.rewrites.keep_resident(naive))
    for kernel, is_needless in ((naive, True), (kept, False)):
        gpnpu_perf.save_kernel(kernel, tmp_path / "kernel.json")
        screen = cli("analyze", tmp_path / "kernel.json").out
        assert "times its memory floor" in screen
        assert ("The floor counts bytes that need not move" in screen) == is_needless
    floors = (gpnpu_perf.query("floor", kernel).higher_floor[0] for kernel in (naive, kept))
    sentence = explanation(gpnpu_perf.diff(naive, kept))[-1]
    assert all(f"memory floor of {floor:,} cycles" in sentence for floor in floors)


def test_counters_get_a_line(tpu, saved, cli):
    tpu.op("fusion", "fusion", 0, 9000)
    for at, state in ((0, 1), (4000, 3)):
        tpu.event("_counters_", "P state", at, 0, value=state)
    assert "Counters: P state 1 to 3." in cli("analyze", saved()).out


def test_a_compiled_model_gets_its_layers(shared_traces, tmp_path, cli, monkeypatch):
    model = shared_traces / "mobilenetv2_graph_only.onnx"
    assert cli("sim", model, "--quantize", "int8", "-o", tmp_path / "model.pb").status == 0
    monkeypatch.setenv("COLUMNS", "80")
    lines = cli("analyze", tmp_path / "model.pb").out.splitlines()
    assert any(line.startswith("Longest of 55 layers") for line in lines)
    assert len(lines) <= 30
    assert max(map(len, lines)) <= 80


def test_the_api_takes_a_lanes_file(tmp_path):
    events = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": 1, "args": {"name": "Engine"}},
        {"ph": "X", "name": "work", "pid": 1, "tid": 1, "ts": 0, "dur": 3},
    ]
    (tmp_path / "chip.json").write_text(json.dumps(events))
    (tmp_path / "lanes.toml").write_text('[[rule]]\nlane = "Engine"\nrole = "compute"\n')
    found = gpnpu_perf.analyze(tmp_path / "chip.json", lanes=tmp_path / "lanes.toml")
    assert found["overlap"]["compute"].tolist() == [3000]


def test_the_busiest_core_leads(tmp_path, cli):
    def kernel(device, start, length):
        where = {"pid": device, "tid": 7, "args": {"device": device, "stream": 7}}
        return {"ph": "X", "cat": "kernel", "name": "k", "ts": start, "dur": length, **where}

    # GPU:0 comes first and its run is the longer one, but it hardly works.
    events = [kernel(0, 10, 1), kernel(0, 20_000, 1), kernel(1, 100, 9000)]
    (tmp_path / "two.json").write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))
    assert cli("analyze", tmp_path / "two.json").out.startswith("GPU:1")


def test_a_gpu_capture_is_told_in_steps_and_ops(shared_traces, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    screen = cli("analyze", shared_traces / "kineto_nccl_memcpy.json.gz").out
    lines = screen.splitlines()
    assert len(lines) <= 30 and max(map(len, lines)) <= 80
    assert "with no floor, since 100% of its compute is of unknown cost" in " ".join(screen.split())
    assert "Typical step of 3: 219.82 ms" in screen
    assert any(line.startswith("idle     waiting for the host") for line in lines)
    for start in ("aten::unflatten_dense_tensors ", "aten::convolution_backward "):
        assert any(line.startswith(start) for line in lines)
    assert lines[-1].startswith("Next: gpnpu-perf advise ")


def test_the_next_command_needs_the_same_flags(cli, trace_of):
    assert "Next: gpnpu-perf advise " in cli("analyze", trace_of()).out
    assert "Next, with the same flags:" in cli("analyze", trace_of(), "--window=0:9000").out


def test_a_folder_with_one_trace_does_not_repeat_its_path(
    shared_traces, tmp_path, cli, monkeypatch
):
    monkeypatch.setenv("COLUMNS", "80")
    (run := tmp_path / "plugins" / "profile" / "2026").mkdir(parents=True)
    (run / "host.xplane.pb").symlink_to(shared_traces / "tpu_v6e_host_offload.xplane.pb")
    screen = cli("analyze", tmp_path).out
    assert screen.startswith("TPU:") and "compute floor" not in " ".join(screen.split())
    assert "".join(cli("query", "memory", tmp_path).out.split()).count("host.xplane.pb") == 1


def test_a_straggler_that_costs_little_does_not_lead(shared_traces, cli):
    screen = cli("analyze", shared_traces / "pytorch" / "dlrm").out
    assert screen.startswith("GPU:") and "35.55" not in screen
    assert screen.index("First change") < screen.index("Rank 7 is the straggler")


def test_the_pieces_of_one_wait_are_shown_together(cli, tmp_path):
    rows = [(Role.OFF_CHIP_READ, 0, 1000, "load w", 0, 400)]
    rows += [(Role.COMPUTE, at, at + 1, "tick") for at in range(99, 1000, 100)]
    npu = replace(made_of(*rows), cores=(Core("NPU", "NPU", read_peak=4.0),))
    gpnpu_perf.convert(npu, output=tmp_path / "npu.pb")
    lines = cli("analyze", tmp_path / "npu.pb").out.splitlines()
    assert [line.split() for line in lines if line.startswith("load w")] == [
        ["load", "w", "990", "99%"]
    ]


def test_a_server_gets_each_phase(shared_traces, cli):
    screen = cli("analyze", shared_traces / "serving" / "sglang_prefill.json.gz").out
    phase = next(line.split() for line in screen.splitlines() if line.startswith("prefill"))
    assert int(phase[2].replace(",", "")) == pytest.approx(15_360e3 / float(phase[3]), abs=1)
    assert "% MFU" in screen


def test_a_server_with_no_finding_still_gets_its_bound(shared_traces, cli):
    screen = " ".join(cli("analyze", shared_traces / "serving" / "vllm_mixed.json.gz").out.split())
    assert "FLOPs bound a mixed step" in screen and "--max-num-batched-tokens" in screen


def with_loader(path, wait):
    capture = KinetoCapture()
    for at in range(0, 4 * (wait + 200), wait + 200):
        capture.op("ProfilerStep#1", at, wait + 200, "user_annotation")
        capture.op("enumerate(DataLoader)#_Iter.__next__", at, wait, "user_annotation")
        op = capture.op("aten::mm", at + wait + 10, 30)
        capture.work("gemm", at + wait + 50, 100, launch=at + wait + 20, op=op)
    return capture.write(path)


@pytest.mark.thorough
def test_a_diff_names_the_loader(cli, tmp_path):
    slow, quick = (with_loader(tmp_path / f"{wait}.json", wait) for wait in (800, 100))
    text = " ".join(cli("diff", slow, quick).out.split())
    assert "Mostly waiting for the host (-700.00 µs, most of it in the data loader)." in text


def test_a_diff_says_what_fusion_saved(shared_traces):
    files = (shared_traces / f"npus/neuron_attention_{n}.json.gz" for n in ("baseline", "fused"))
    found = gpnpu_perf.diff(*files)
    assert "Off-chip traffic fell by 4.2 MB." in explanation(found)
    assert explanation(found)[1].startswith("Vector's busy time changed by -1.49 µs")
    whole, *parts = found.breakdown.query("core == 'sg00'").itertuples()
    assert sum(part.change for part in parts) == whole.change == found.change
    assert parts[0].part == "off_chip_transfer"


@pytest.mark.thorough
def test_a_loader_that_runs_no_op_is_named(cli, tmp_path):
    path = with_loader(tmp_path / "slow.json", 800)
    assert "__next__  launched late" in cli("analyze", path).out
