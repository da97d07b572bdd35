"""Sweeps over cores and model options, with costs."""

import itertools
import random

import pytest
from onnx import TensorProto, helper, save

import gpnpu_perf as gp
from gpnpu_perf.analysis.sizing.grid import pareto_front
from gpnpu_perf.analysis.sizing.kernel_cache import TIMING_ONLY, KernelCache

DENSE = "examples/dense.py"


@pytest.fixture
def model(tmp_path):
    """One matrix product, on `rows` vectors for each member of the batch."""
    weights = helper.make_tensor("w", TensorProto.FLOAT, [256, 256], bytes(4 << 16), raw=True)
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["N", "rows", 256]) for n in "xy")
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])], "g", [x], [y], [weights]
    )
    save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]),
        path := tmp_path / "m.onnx",
    )
    return path


def test_each_point_has_the_rate_and_latency_of_its_simulation(model, tmp_path):
    vary = {"cores": [1, 2], "batch": [1, 4], "quantize": ["none", "int8"], "dim.rows": [8]}
    found = gp.sweep(model, vary, tmp_path / "runs", repeat=2, host_microseconds=1, jobs=1)
    assert len(set(found.inferences_per_second)) > 4
    for row in found.itertuples():
        kernel = gp.load_kernel(model, quantize=row.quantize, dims={"N": row.batch, "rows": 8})
        run = gp.simulate(kernel, cores=row.cores, repeat=2, host_microseconds=1)
        assert (row.cycles, row.inferences_per_second) == (run.cycles, run.inferences_per_second)
        assert row.latency_microseconds == pytest.approx(run.latency_microseconds, abs=0.001)
    assert [axes.get_ylabel() for axes in gp.plot_sweep(found).axes] == [
        "inferences a second",
        "latency in microseconds",
    ]


def test_a_note_that_points_share_is_given_once(cli, model):
    sizes = ("--dim", "N=1", "--dim", "rows=8", "--quantize", "int8", "--jobs", 1)
    notes = cli("sweep", model, "--vary", "cores=1,2", *sizes).err
    assert notes.count("costed as int8") == 1 and "note: float weights" in notes


def test_a_kernel_with_hazards_is_flagged_though_no_trace_is_kept(cli):
    outcome = cli("sweep", "mobilenet_v2:tail-racy", "--vary", "cores=1", "--jobs", 1)
    assert "the output may be wrong" in outcome.err


def test_sizing_the_ocm_on_one_inference_points_to_the_steady_rate(model, caplog):
    def gain(**options):
        caplog.clear()
        sizes, dims = {"ocm_size": ["256KB", "8MB"]}, {"N": 1, "rows": 8}
        small, large = gp.sweep(model, sizes, dims=dims, jobs=1, **options).inferences_per_second
        return large / small

    assert gain() < 1.2 and "add --repeat 4" in caplog.text
    assert gain(repeat=4) > 1.5 and "add --repeat" not in caplog.text
    gain(repeat=1)
    assert "add --repeat" not in caplog.text


def test_slow_reads_beside_fast_writes_are_flagged_where_writes_matter(model, caplog):
    def rate(name, rows):
        caplog.clear()
        found = gp.sweep(model, {name: ["1GBps"]}, dims={"N": 1, "rows": rows}, jobs=1)
        return found.inferences_per_second[0], "writes stay at 32GBps" in caplog.text

    for rows, matters in ((1, False), (256, True)):
        (reads, flagged), (both, also) = rate("ext_read_bw", rows), rate("ext_bw", rows)
        assert (reads > 1.05 * both, flagged, also) == (matters, matters, False)


def test_one_bandwidth_sets_both_ways():
    kernel = gp.load_kernel("mobilenet_v2")
    found = gp.sweep(kernel, {"ext_bw": ["1GBps", "2GBps"]}, costs="ext_bw", jobs=1)
    for row in found.itertuples():
        run = gp.simulate(kernel, ext_read_bw=row.ext_bw, ext_write_bw=row.ext_bw)
        assert row.cycles == run.cycles > gp.simulate(kernel, ext_read_bw=row.ext_bw).cycles


def test_a_model_is_not_compiled_again_for_settings_that_leave_it_the_same(model):
    options, machine = {"dims": {"N": 4, "rows": 512}}, gp.load_machine(ocm_size="256KB")
    others = gp.load_machine("dpu-kv260", dma_setup_cycles=900, dma_latency_cycles=900).settings()
    changed = machine.with_settings(**{name: others[name] for name in TIMING_ONLY})
    kernels = KernelCache(model, most=2)
    first = kernels.for_machine(machine, options)
    assert kernels.for_machine(changed, options) is first
    assert gp.load_kernel(model, changed, **options).program == first.program
    assert kernels.for_machine(gp.load_machine(), options).program != first.program


def test_the_front_is_marked_and_drawn(cli, tmp_path):
    grid = ("--vary", "cores=1,2", "--vary", "ext_read_bw=16GBps,32GBps", "--jobs", 1)
    cost = ("--cost", "price=10*cores + ext_read_bw/GBps", "--plot", tmp_path / "front.svg")
    rows = cli("sweep", DENSE, *grid, *cost, "--format", "json").json
    assert [(row["cost_price"], row["pareto"]) for row in rows] == [
        (26, True),
        (42, True),
        (36, True),
        (52, True),
    ]
    assert "2, 32GBps" in (tmp_path / "front.svg").read_text()
    found = gp.sweep(
        DENSE,
        {"cores": [1, 2], "ocm_size": ["1KB", "2MB", "4MB"]},
        costs="ocm_size,latency",
        jobs=1,
    )
    assert found.pareto.tolist() == [False, True, False] * 2


@pytest.mark.parametrize("seed", range(5))
def test_the_front_is_the_points_that_none_beats(seed):
    rng = random.Random(seed)
    points = [[rng.randint(0, 5) for _ in range(2 + seed % 3)] for _ in range(40)]
    beaten = {
        n
        for (n, own), other in itertools.product(enumerate(points), points)
        if other != own and all(map(int.__le__, other, own))
    }
    front = pareto_front([-point[0] for point in points], [point[1:] for point in points])
    assert front == [n not in beaten for n in range(40)]


@pytest.mark.parametrize(
    ("arguments", "sentence"),
    [
        (["ext_read_bw=32GBps,128GBps,64GBps"], "nothing from 64GBps to 128GBps: the 256-bit bus"),
        (["ddr_axi_width=128,256,512"], "nothing from 256 to 512: the memory is slower"),
        (["ocm_size=2MB,4MB"], "nothing from 2MB to 4MB: the kernel fits"),
        (["ext_read_bw=64GBps,128GBps", "--vary", "cores=1,4"], "to 128GBps at cores=1: the"),
        (["parallel=batch,layers"], "from batch to layers: one core has nothing to split"),
        (["repeat=4,8"], "from 4 to 8: the rate is steady already"),
        (["pes=64,1024"], None),
    ],
)
@pytest.mark.thorough
def test_a_setting_that_changes_nothing_is_explained(cli, arguments, sentence):
    notes = " ".join(
        cli("sweep", DENSE, "--jobs", 1, "--set", "lrm_size=8KB", "--vary", *arguments).err.split()
    )
    assert sentence in notes if sentence else "changes nothing" not in notes


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["cores=0,1"], "cores is 0"),
        (["cores=1,2", "--cores", "2"], "both set and varied"),
        (["ext_bw=1GBps,2GBps", "--ext-read-bw", "4GBps"], "ext_bw sets ext_read_bw too"),
        (["batch=1,2"], "Sweep an .onnx model"),
        (["cores=1", "--cost", "area"], "unknown number 'area'"),
        (["cores=1", "--cost", "a=2 cores"], "cannot be read"),
        (["cores=1", "--cost", "a=open('x')"], "takes only numbers"),
        (["cores=1", "--cost", "a=1/0"], "has no value"),
    ],
)
def test_a_bad_request_is_refused_before_any_work(cli, store, arguments, cause):
    outcome = cli("sweep", DENSE, "-o", store, "--vary", *arguments)
    assert (outcome.status, cause in " ".join(outcome.err.split())) == (2, True), outcome.err
    assert not store.exists()
