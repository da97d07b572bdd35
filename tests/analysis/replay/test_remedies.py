"""Each finding asks for a change that this program has not made. Times are in microseconds."""

import json

import pytest

import gpnpu_perf as g
from tests.analysis.replay.test_fix import assert_fix_agrees
from tests.support.kineto import KinetoCapture

US = 1000
ADD, MUL = (f"void at::native::vectorized_elementwise_kernel<4, {op}>" for op in ("Add", "Mul"))
SOFTMAX = "void at::native::cunn_SoftMaxForward<8>"
BF16_GEMM, FP32_GEMM = "nvjet_tst_128x256_64x4_TNT", "ampere_sgemm_128x64_tn"


def read(capture, tmp_path, gpu="NVIDIA H100 80GB HBM3"):
    device = {"deviceProperties": [{"id": 0, "name": gpu}]}
    (path := tmp_path / "run.json").write_text(json.dumps(device | {"traceEvents": capture.events}))
    return g.read_trace(path)


def queued(*kernels, capture=None):
    """Each is a name, a length and maybe an op. They are launched at once, and run in a row."""
    capture, start = capture or KinetoCapture(), 100
    for at, (name, length, *op) in enumerate(kernels):
        if op:
            capture.op(op[0], 10 * at, 5)
        capture.work(name, start, length, launch=10 * at + 1)
        start += length
    return capture


def call(capture, name, start, length, **args):
    capture.event("cuda_runtime", name, start, length, capture.host, 1, args)


def matmul(shapes, length):
    capture = KinetoCapture()
    args = {"Input Dims": shapes, "Input type": ["c10::BFloat16"] * 2}
    capture.event("cpu_op", "aten::mm", 0, 20, capture.host, 1, args)
    capture.work(BF16_GEMM, 15, length, launch=10)
    return capture


def test_a_chain_becomes_its_longest_kernel(tmp_path):
    kernels = [(ADD, 100), (MUL, 300), (ADD, 50), (BF16_GEMM, 500), (MUL, 70), (BF16_GEMM, 500)]
    trace = read(queued(*kernels), tmp_path)
    (finding,) = advice = g.advise(trace)
    assert (finding.kind, finding.saving) == ("unfused", 150 * US)
    assert finding.change == "Join them with torch.compile."
    assert_fix_agrees(trace, advice)


@pytest.mark.parametrize(
    "names",
    [("triton_poi_fused_add_0", "triton_red_fused_sum_1"), ("flash_fwd_kernel", ADD), (ADD, ADD)],
)
def test_what_is_fused_or_only_repeats_is_no_chain(names, tmp_path):
    assert g.advise(read(queued(*((name, 500) for name in names)), tmp_path)) == []


def test_attention_by_hand_keeps_only_its_matmuls(tmp_path):
    product = (BF16_GEMM, 100, "aten::bmm")
    capture = queued(product, (MUL, 200), (SOFTMAX, 300), product, (BF16_GEMM, 100, "aten::mm"))
    (finding,) = g.advise(read(capture, tmp_path))
    assert finding.saving == 500 * US and "scaled_dot_product_attention" in finding.change


@pytest.mark.parametrize(("kernel", "advised"), [(MUL, True), ("FusedAdamMathFunctor", False)])
def test_an_optimizer_is_fused_only_once(kernel, advised, tmp_path):
    capture = queued((ADD, 100), (kernel, 300), (ADD, 100))
    capture.op("Optimizer.step#Adam.step", 0, 50, "user_annotation")
    advice = g.advise(read(capture, tmp_path))
    assert [finding.change for finding in advice] == ["Give the optimizer fused=True."] * advised


@pytest.mark.parametrize(
    ("gpu", "gain", "has_tf32"),
    [("NVIDIA A100-SXM4-40GB", 16, True), ("Tesla V100-SXM2-32GB", 8, False)],
)
def test_fp32_matmuls_gain_at_most_the_ratio_of_the_peaks(gpu, gain, has_tf32, tmp_path):
    trace = read(
        queued((FP32_GEMM, 1600, "aten::mm"), ("gemv2T_kernel<float>", 900)), tmp_path, gpu
    )
    (finding,) = advice = g.advise(trace)
    assert (finding.kind, finding.basis) == ("precision", "upper bound")
    assert finding.saving == pytest.approx(1600 * US * (1 - 1 / gain), rel=0.01)
    assert ("TF32" in finding.change) == has_tf32
    assert_fix_agrees(trace, advice)


def test_an_aligned_matmul_is_left_alone_and_an_unaligned_one_is_padded(tmp_path):
    advice = g.advise(read(matmul([[8191, 8192], [8192, 8192]], 1800), tmp_path))
    assert advice == [] and "Near what such kernels reach" in advice.remarks[0]
    assert "matmul at 62%" in advice.remarks[0]
    trace = read(matmul([[8192, 8192], [8192, 8191]], 1800), tmp_path)
    (finding,) = advice = g.advise(trace)
    assert finding.change.startswith("Pad")
    assert_fix_agrees(trace, advice)


@pytest.mark.parametrize(
    ("stall", "kinds"), [("Lazy Function Loading", ["warm_up"]), ("Activity Buffer Request", [])]
)
def test_no_other_change_is_credited_with_set_up(stall, kinds, tmp_path):
    capture = KinetoCapture()
    capture.work("k", 5, 1000, launch=0)
    capture.event("overhead", stall, 10, 3990, -1, 0, {})
    capture.work("k", 4005, 1000, launch=4000)
    trace = read(capture, tmp_path)
    advice = g.advise(trace)
    assert [finding.kind for finding in advice] == kinds
    assert all(finding.saving == pytest.approx(3000 * US, rel=0.01) for finding in advice)
    assert bool(advice.remarks) == (not kinds)
    assert g.whatif(trace, graph=True).saving <= 10 * US
    assert_fix_agrees(trace, advice)


def test_what_a_graph_launches_is_not_graphed_again(tmp_path):
    capture = KinetoCapture()
    for number, launch in enumerate(range(0, 2000, 500), 1):
        call(capture, "cudaGraphLaunch", launch, 300, correlation=number)
        for start in (305, 355):
            capture.work("k", launch + start, 50, launch=[number])
    assert g.advise(read(capture, tmp_path)) == []


@pytest.mark.parametrize(
    ("copy", "nbytes", "kind", "words"),
    [
        ("HtoD (Pageable -> Device)", 1 << 20, "pageable_copy", "pin_memory=True"),
        ("HtoD (Pinned -> Device)", 1 << 20, "blocking_sync", "pinned already"),
        ("DtoH (Device -> Pinned)", 4, "blocking_sync", "keep the value on the device"),
    ],
)
def test_a_sync_s_remedy_fits_its_copy(copy, nbytes, kind, words, tmp_path):
    capture = KinetoCapture()
    capture.work("k", 5, 1000, launch=0)
    capture.op("aten::to", 10, 1100)
    capture.work(f"Memcpy {copy}", 1005, 100, "gpu_memcpy", launch=12, bytes=nbytes)
    call(capture, "cudaStreamSynchronize", 15, 1092)
    capture.work("k", 1805, 1000, launch=1800)
    trace = read(capture, tmp_path)
    advice = g.advise(trace)
    assert advice[0].kind == kind and words in advice[0].change
    assert advice[0].saving == pytest.approx((700 + 100 * (nbytes == 4)) * US, rel=0.02)
    assert ("exposed_transfer" in [finding.kind for finding in advice]) == (nbytes > 4)
    assert_fix_agrees(trace, advice)


def test_savings_are_per_step_and_end_with_all_together(cli, tmp_path):
    capture = KinetoCapture()
    for step in range(0, 40_000, 10_000):
        capture.op(f"ProfilerStep#{step}", step, 10_000, "user_annotation")
        capture.op("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", step, 2000)
        capture.work("k", step + 2005, 100, launch=step + 2000)
        capture.op("aten::sort", step + 2100, 7000)
        capture.work("k", step + 9905, 100, launch=step + 9900)
    trace = read(capture, tmp_path)
    advice = g.advise(trace)
    found = {finding.kind: finding for finding in advice}
    assert found["data_loader"].step_saving == 2000 * US
    assert "workers fall behind" in found["data_loader"].change
    assert "It recurs" in found["slow_host_op"].change
    assert_fix_agrees(trace, advice)
    text = cli("advise", tmp_path / "run.json").out
    assert "Data loader: saves 2.00 ms a step (20.0%)" in text
    assert text.splitlines()[-1].startswith("All together: saves at most")


@pytest.mark.parametrize(("kernel", "kinds"), [(BF16_GEMM, ["precision"]), ("marlin_gemm", [])])
@pytest.mark.thorough
def test_a_server_is_told_what_bounds_its_step(kernel, kinds, tmp_path):
    capture = queued((kernel, 900), (BF16_GEMM, 100))
    capture.op("execute_context_0(0)_generation_8(8)", 0, 50, "user_annotation")
    trace = read(capture, tmp_path)
    advice = g.advise(trace)
    found = [(finding.kind, finding.saving) for finding in advice]
    assert found == [(kind, 500 * US) for kind in [*kinds, "small_batch"]]
    assert (advice[-1].operation, advice[-1].source) == (None, None)
    assert_fix_agrees(trace, advice)
    assert "memory bandwidth bounds it" in advice.remarks[0]


def served(*steps):
    """Each is a step's mark, and the length of its one matmul."""
    capture, start = KinetoCapture(), 100
    for at, (mark, length) in enumerate(steps):
        capture.op(mark, 20 * at, 10, "user_annotation")
        capture.work(BF16_GEMM, start, length, launch=20 * at + 1)
        start += length
    return capture


@pytest.mark.parametrize(
    ("mark", "words"),
    [
        ("step[EXTEND bs=1 toks=20]", "reading the weights bounds it"),
        ("step[DECODE bs=1024]", "FLOPs bound a dense model's matmuls"),
        ("step[MIXED bs=9 toks=4096]", "--chunked-prefill-size"),
        ("execute_context_1(4000)_generation_8(8)", "--max-num-batched-tokens"),
    ],
)
@pytest.mark.thorough
def test_a_step_s_bound_follows_its_tokens_and_names_its_server_s_option(mark, words, tmp_path):
    bound, shapes = g.advise(read(served((mark, 1000)), tmp_path)).remarks
    assert words in bound
    assert ("--disable-cuda-graph" if "step[" in mark else "--enforce-eager") in shapes


@pytest.mark.thorough
def test_the_shorter_phase_gets_its_bound_and_its_change_too(tmp_path):
    steps = ("step[EXTEND bs=2 toks=4096]", 3000), ("step[DECODE bs=8]", 1000)
    advice = g.advise(read(served(*steps), tmp_path))
    bound = advice.remarks[0]
    assert bound.index("bound by its FLOPs") < bound.index("memory bandwidth bounds it")
    [batch] = [finding for finding in advice if finding.kind == "small_batch"]
    assert batch.saving == 500 * US and "--max-running-requests" in batch.change


@pytest.mark.thorough
def test_remarks_agree_with_the_findings_on_a_real_prefill(shared_traces):
    remarks = " ".join(g.advise(shared_traces / "serving/sglang_prefill.json.gz").remarks)
    assert "left alone: the rest of matmul at" in remarks and "no recorded shapes" not in remarks


@pytest.mark.thorough
def test_the_page_has_the_remarks(tmp_path):
    trace = read(matmul([[8192, 8192], [8192, 8192]], 1800), tmp_path)
    g.report(trace, output=tmp_path / "run.html")
    assert "Near what such kernels reach" in (tmp_path / "run.html").read_text()


def test_a_jax_user_hears_nothing_of_pytorch(shared_traces):
    advice = g.advise(shared_traces / "tpu_v4_matmul_1024.xplane.pb")
    assert advice and not any("torch" in finding.change.lower() for finding in advice)
