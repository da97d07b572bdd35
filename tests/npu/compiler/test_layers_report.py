"""The `layers` report against the simulator's own counters, and the `compile` command."""

import json

import onnx
import pytest

from gpnpu_perf.api.kernels import load_kernel, simulate
from gpnpu_perf.api.queries import connect, query
from gpnpu_perf.cli.app import run as run_command
from gpnpu_perf.npu.kernel import program as p
from tests.npu.compiler.models import bytes_of, from_text, light, macs_of

SYMBOLIC = "(float[batch,64] x) => (float[batch,32] y) { a = MatMul (x, w)  y = acme.Twist (a) }"


@pytest.fixture(scope="module")
def vgg():
    return simulate(load_kernel(light("vgg19"), quantize="int8"))


def test_rows_equal_the_regions_and_add_up_to_the_kernel(vgg):
    rows, regions = query("layers", vgg), vgg.profile()["regions"]
    assert list(rows.layer) == [region["name"] for region in regions]
    assert list(rows.cycles) == [region["cycles"] for region in regions]
    assert list(rows.blocked) == [sum(region["stalls"].values()) for region in regions]
    assert rows.macs.sum() == macs_of(vgg.kernel)
    assert rows.ddr_bytes.sum() == bytes_of(vgg.kernel, p.Load) + bytes_of(vgg.kernel, p.Store)
    assert rows.ocm_bytes.sum() == bytes_of(vgg.kernel, p.Read) + bytes_of(vgg.kernel, p.Write)
    assert list(rows.utilisation) == pytest.approx(list(rows.macs / rows.cycles / 16_384))


def test_convolutions_are_bound_by_macs_and_dense_layers_by_ddr(vgg):
    rows = query("layers", vgg)
    assert rows[rows.operators == "Conv+Relu"].bound.mode()[0] == "mac"
    assert set(rows[rows.operators.str.startswith("Gemm")].bound) == {"off_chip_transfer"}


def test_the_built_in_kernel_has_layers_too():
    run = simulate("mobilenet_v2")
    rows = query("layers", run).set_index("layer")
    assert rows.cycles.sum() == run.cycles
    assert rows.ddr_bytes.sum() == 4_690_528 + 4_000
    assert (rows.bound["fc"], rows.padding_bytes["fc"]) == ("off_chip_transfer", 30_720)


def test_a_coarse_trace_says_why_it_has_no_layers():
    (note,) = query("layers", simulate("mobilenet_v2", level="coarse")).note
    assert "standard level" in note


@pytest.mark.parametrize("window", [None, "40000:200000"])
def test_both_engines_give_the_same_rows(vgg, window):
    runs = [vgg, simulate("mobilenet_v2")]
    for run in runs:
        with connect(run, engine="trace_processor") as perfetto:
            theirs = perfetto.query("layers", window=window)
        ours = query("layers", run, window=window)
        assert len(ours) > 1
        assert theirs.round(12).to_csv() == ours.round(12).to_csv()


def test_compile_writes_the_kernel_that_sim_runs(tmp_path, capsys):
    model, kernel = str(from_text(tmp_path, SYMBOLIC, w=[64, 32])), str(tmp_path / "kernel.json")
    flags = ["--dim", "batch=3", "--quantize", "int8", "--allow-unknown-ops", "--format", "json"]
    assert run_command(["compile", model, "-o", kernel, *flags]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["macs"] == 3 * 64 * 32
    assert "single published network" in err and "acme.Twist" in err
    assert run_command(["sim", model, *flags]) == 0
    run = simulate(kernel)
    out, err = capsys.readouterr()
    assert json.loads(out)["cycles"] == run.cycles
    assert "single published network" in err
    assert "unknown operator acme.Twist" in list(query("layers", run).note)[-1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["model.onnx", "--allow-unknown-ops", "-o", "k.json"], "--dim batch=N"),
        (
            ["model.onnx", "--dim", "batch=1", "--allow-unknown-ops", "--ocm-size", "8KB"],
            "too small",
        ),
        (["model.onnx", "-o", "trace.pb"], "a kernel is JSON"),
        (["mobilenet_v2", "-o", "k.json"], "takes an ONNX model"),
    ],
)
def test_compile_refuses_and_writes_nothing(tmp_path, monkeypatch, capsys, arguments, cause):
    model = from_text(tmp_path, SYMBOLIC, w=[64, 32])
    monkeypatch.chdir(tmp_path)
    assert run_command(["compile", *arguments]) == 2
    assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [model]


def test_a_trace_names_each_copys_node_and_purpose_and_the_machines_text_settings(tmp_path):
    graph = """(float[1,8,256,256] x) => (float[1,8,256,256] y) {
        a = Conv (x, w)  y = Conv (a, v) }"""
    model = onnx.load(path := from_text(tmp_path, graph, w=(8, 8, 1, 1), v=(8, 8, 1, 1)))
    model.graph.node[0].name, model.graph.node[1].name = "first", "second"  # old parsers take none
    onnx.save(model, path)
    run = simulate(path, ocm_size="1MB")
    copies = """SELECT DISTINCT tensor, source, EXTRACT_ARG(arg_set_id, 'debug.purpose') AS purpose
        FROM gpnpu_slice JOIN slice USING (id) WHERE purpose IS NOT NULL"""
    assert set(query(copies, run).itertuples(index=False, name=None)) == {
        ("x", "first", "input"),
        ("first.weights", "first", "constant"),
        ("a", "first", "scratch"),
        ("a", "second", "scratch"),
        ("second.weights", "second", "constant"),
        ("y", "second", "output"),
    }
    assert list(query("SELECT free_activations FROM traces", run).free_activations) == ["Relu Clip"]
