"""A batch reuses its weights, and its activations stay on chip."""

import random
import re

import onnx
import pytest

import gpnpu_perf as gp
from gpnpu_perf.npu.kernel import program as p
from tests.npu.compiler.models import bytes_of, from_text, macs_of, steps_of, transformer

# A stem whose activations are 1.5 MB a sample, with a residual, and a head with large weights.
NETWORK = """(float[batch,3,64,64] x) => (float[] y, float[] side) {
    [stem] a = Conv (x, w1)  b = Conv (a, w2)  c = Add (a, b)  side = GlobalMaxPool (a)
    d = MaxPool <kernel_shape=[8,8], strides=[8,8]> (c)  e = Flatten (d)
    [head] y = Gemm (e, w3) }"""
WEIGHTS = {"w1": [96, 3, 1, 1], "w2": [96, 96, 1, 1], "w3": [6144, 512]}


@pytest.mark.parametrize("batch", [5, 8, 13])
def test_early_layers_take_a_few_samples_and_nothing_is_moved_twice(tmp_path, batch):
    path = from_text(tmp_path, NETWORK, **WEIGHTS)
    one, many = (gp.load_kernel(path, dims={"batch": size}) for size in (1, batch))
    assert gp.check(many).ok
    assert macs_of(many) == batch * macs_of(one)
    assert bytes_of(many, p.Load) == bytes_of(one, p.Load) + (batch - 1) * 3 * 64 * 64 * 4
    assert bytes_of(many, p.Store) == batch * bytes_of(one, p.Store)
    regions = [region.name for region in steps_of(many, p.Enter)]
    assert regions.count("stem") > 1 and regions.count("head") == 1
    assert many.batch == batch


def test_a_layer_that_mixes_samples_takes_the_whole_batch(tmp_path):
    graph = NETWORK.replace("a = Conv (x, w1)", "m = Softmax <axis=0> (x)  a = Conv (m, w1)")
    kernel = gp.load_kernel(from_text(tmp_path, graph, **WEIGHTS), dims={"batch": 8})
    assert [region.name for region in steps_of(kernel, p.Enter)].count("stem") == 1


@pytest.mark.parametrize(
    ("network", "quantize"), [("mobilenet", None), ("mobilenet", "int8"), ("resnet50", "int8")]
)
def test_batch_8_costs_less_than_8_times_batch_1(shared_traces, tmp_path, network, quantize):
    files = {"mobilenet": "mobilenetv2_graph_only.onnx", "resnet50": "../measured/resnet50.onnx"}
    model = onnx.load(shared_traces / files[network], load_external_data=False)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    path = tmp_path / "batched.onnx"
    path.write_bytes(model.SerializeToString())
    one, eight = (
        gp.simulate(gp.load_kernel(path, quantize=quantize, dims={"batch": size}))
        for size in (1, 8)
    )
    assert eight.exact and eight.cycles < 5 * one.cycles


# Its scale is found at run time, and its hidden layer is 32-bit sums.
DYNAMIC = """(float[batch,128,256] x) => (float[] y) {
    q, scale, zero = DynamicQuantizeLinear (x)  w8 = Cast <to=3> (w)  sums = MatMulInteger (q, w8)
    wide = Cast <to=1> (sums)  scales = Mul (scale, by_channel)  hidden = Mul (wide, scales)
    soft = Softmax (hidden)  y = MatMul (soft, v) }"""


def test_a_larger_batch_is_not_slower_per_inference(tmp_path):
    path = from_text(tmp_path, DYNAMIC, w=(256, 2048), v=(2048, 64), by_channel=(2048,))
    kernels = (gp.load_kernel(path, dims={"batch": size}) for size in (1, 2, 4, 7, 8))
    rates = [gp.simulate(kernel).inferences_per_second for kernel in kernels]
    assert rates == sorted(rates)


@pytest.mark.parametrize("seed", range(3))
def test_no_batch_of_a_transformer_falls_far_below_a_smaller_one(tmp_path, seed):
    """The machine is small, so that the batch outgrows it, as a real one outgrows the default."""
    rng = random.Random(seed)
    heads = rng.choice([2, 3, 4])
    path = transformer(tmp_path, rng.choice([48, 64]), 64 * heads, heads, 256 * heads, layers=2)
    machine = gp.load_machine(pes=256, ocm_size=rng.choice([1200, 1500]) * 1024)
    best = 0
    for batch in range(3, 9):
        run = gp.simulate(gp.load_kernel(path, machine, dims={"batch": batch}), machine)
        best = max(best, run.inferences_per_second)
        assert run.exact and run.inferences_per_second > 0.95 * best


def test_each_sub_batch_loads_its_own_rows_of_a_table(tmp_path):
    graph = """(int64[batch,512] ids) => (float[] y) {
        rows = Gather (table, ids)  soft = Softmax (rows)  y = ReduceMax <keepdims=0> (soft) }"""
    path = from_text(tmp_path, graph, table=(30_000, 1024))
    kernel = gp.load_kernel(path, dims={"batch": 4})
    assert bytes_of(kernel, p.Load) >= 4 * 512 * 1024 * 4


def test_a_sweep_names_the_least_ocm_that_ends_the_spills(tmp_path, caplog):
    path = from_text(tmp_path, NETWORK.replace("batch", "1"), **WEIGHTS | {"w3": [6144, 8]})
    gp.sweep(path, {"ocm_size": ["1MB", "16MB"]}, jobs=1)
    size = int(
        re.search(r"spills lower the rate at ocm_size=1MB.*ocm_size=(\d+)MB", caplog.text)[1]
    )
    less, enough = (gp.simulate(path, ocm_size=f"{n}MB").kernel for n in (size - 1, size))
    assert bytes_of(less, p.Store) > bytes_of(enough, p.Store) == 4 * (8 + 96)
    caplog.clear()
    gp.sweep(path, {"ocm_size": ["16MB", "32MB"]}, jobs=1)
    assert "spills" not in caplog.text


@pytest.mark.parametrize("axes", ['batch,"?","?"', "batch,side,side", "1,7,7"])
def test_any_axis_can_be_set_by_its_number(tmp_path, axes):
    path = from_text(tmp_path, f"(float[{axes}] x) => (float[] y) {{ y = Relu (x) }}")
    kernel = gp.load_kernel(path, dims={"x.0": 2, "x.1": 48, "x.2": 192})
    assert bytes_of(kernel, p.Load) == 4 * 2 * 48 * 192
    assert kernel.batch == (2 if "batch" in axes else 1)
