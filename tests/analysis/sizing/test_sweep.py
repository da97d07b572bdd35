import pytest

import gpnpu_perf
from tests.npu.compiler.models import light
from tests.support.stores import contents, rows

GRID = ("--vary", "ext_read_bw=16GBps,64GBps,128GBps", "--vary", "ocm-size=1MB,4MB")


def test_each_point_is_a_simulation_or_a_reason(cli, store):
    found = cli(
        "sweep", "mobilenet_v2", *GRID, "-o", store, "--tag", "a=b", "--format", "json"
    ).json
    assert [(row["ext_read_bw"] // 10**9, row["ocm_size"] >> 20) for row in found] == [
        (rate, size) for rate in (16, 64, 128) for size in (1, 4)
    ]
    for row in found[::2]:
        assert (row["cycles"], row["trace"]) == (None, None)
        assert "B of OCM" in row["note"]
    for row in found[1::2]:
        run = gpnpu_perf.simulate("mobilenet_v2", ext_read_bw=row["ext_read_bw"], check=False)
        assert row["cycles"] == run.cycles
        assert row["slowdown"] == pytest.approx(run.cycles / found[-1]["cycles"])
    assert rows(store, "SELECT trace, kernel, a, ext_read_bw, total FROM traces") == [
        {"trace": row["trace"], "kernel": "mobilenet_v2", "a": "b"}
        | {"ext_read_bw": row["ext_read_bw"], "total": row["cycles"]}
        for row in found[1::2]
    ]
    assert found[1]["trace"] == "mobilenet_v2@ext_read_bw=16GBps,ocm_size=4MB"


def test_the_table_names_the_least_machine_that_suffices(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    shown = cli("sweep", "mobilenet_v2", *GRID, "--plot", tmp_path / "sweep.svg").out
    assert "of the fastest: ext_read_bw=64GBps, ocm_size=4MB\n" in shown
    assert shown.count("B of OCM") == 1
    assert max(map(len, shown.splitlines())) <= 80
    picture = (tmp_path / "sweep.svg").read_text()
    assert "1MB (does not run)" in picture
    assert "Time against ext_read_bw" in picture


def test_a_parameter_may_take_numbers_and_words(cli, tmp_path):
    (script := tmp_path / "either.py").write_text(
        "from gpnpu_perf import KernelBuilder\n"
        "def build(tile=None):\n"
        "    k = KernelBuilder('either')\n"
        "    k.compute('work', alu=500 if tile == 'auto' else tile)\n"
        "    return k\n"
    )
    shown = cli("sweep", script, "--vary=kernel.tile=9,auto,10", "--plot", tmp_path / "sweep.svg")
    assert shown.status == 0 and "auto" in shown.out
    assert "auto" in (tmp_path / "sweep.svg").read_text()


def test_a_wider_grid_simulates_only_its_new_points(store):
    first = gpnpu_perf.sweep("examples/dense.py", {"ddr_axi_width": [64, 128]}, store)
    files = {path: data for path, data in contents(store).items() if path.parent != store}
    wider = gpnpu_perf.sweep("examples/dense.py", {"ddr_axi_width": [32, 64, 128, "128"]}, store)
    assert wider["cycles"].tolist()[1:] == first["cycles"].tolist()
    assert files.items() < contents(store).items()
    assert len(rows(store, "floor")) == 3
    [line] = gpnpu_perf.plot_sweep(wider).axes[0].lines
    assert list(line.get_ydata()) == wider["microseconds"].tolist()


@pytest.mark.thorough
def test_another_kernel_or_base_machine_replaces_nothing(store):
    for kernel, target in (("dense", None), ("dense", "qc-ultra-128"), ("tiled_filter", None)):
        gpnpu_perf.sweep(f"examples/{kernel}.py", {"els_slots": [4]}, store, machine=target)
    assert [row["trace"] for row in rows(store, "floor")] == [
        "dense@els_slots=4",
        "dense@els_slots=4,target=qc-ultra-128",
        "tiled_filter@els_slots=4",
    ]


def test_a_model_is_compiled_for_each_machine():
    model = light("squeezenet")
    found = gpnpu_perf.sweep(model, {"ocm_size": ["1KB", "1MB", "8MB"]}, quantize="int8", jobs=1)
    assert "OCM" in found["note"][0]
    for size, cycles in zip(("1MB", "8MB"), found["cycles"][1:], strict=True):
        machine = gpnpu_perf.load_machine(ocm_size=size)
        kernel = gpnpu_perf.load_kernel(model, machine, quantize="int8")
        assert cycles == gpnpu_perf.simulate(kernel, machine, check=False).cycles
    assert found["cycles"][1] > found["cycles"][2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--vary", "ocm=1MB"], "machine setting 'ocm'"),
        (["--vary", "ocm_size"], "NAME=VALUE"),
        (["--vary", "ocm_size="], "nothing to vary"),
        (["--vary", "ocm_size=2,4MB"], "Give each its own"),
        (["--vary", "ocm_size=2MB,lots"], "'lots'"),
        (["--vary", "ocm_size=2MB", "--ocm-size", "4MB"], "both set and varied"),
        (["--vary", "pes=64", "--plot", "sweep.gif"], ".png or .svg"),
    ],
)
def test_a_bad_grid_is_refused_before_any_work(cli, store, arguments, cause):
    outcome = cli("sweep", "mobilenet_v2", *arguments, "-o", store)
    assert (outcome.status, cause in outcome.err) == (2, True), outcome.err
    assert not store.exists()
