import re
import shutil
from importlib import import_module
from pathlib import Path

import pytest

import gpnpu_perf as g
from gpnpu_perf.npu.kernel.check import Difference
from gpnpu_perf.npu.optimize.search import Budget, Search
from gpnpu_perf.npu.optimize.simulated import Simulated
from tests.support.executor import execute
from tests.support.random_kernels import random_kernel, random_machine

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.mark.thorough
def test_the_stock_kernel_ends_below_the_hand_tuned_one(cli, tmp_path):
    kernel, schedule = tmp_path / "kernel.json", tmp_path / "schedule.py"
    result = cli("optimize", "mobilenet_v2", "-o", kernel, "-o", schedule, "--format=json").json
    assert result["floor"] <= result["cycles"] <= 0.99 * g.simulate("mobilenet_v2:D").cycles
    assert sum(step["saving"] for step in result["steps"]) == result["saving"]
    assert cli("check", kernel, "--against", "mobilenet_v2").status == 0
    assert g.simulate(kernel).cycles == g.simulate(schedule).cycles == result["cycles"]
    assert max(map(len, schedule.read_text().splitlines())) <= 100


@pytest.mark.parametrize("model", ["squeezenet", "shufflenet", "inception_v1"])
@pytest.mark.thorough
def test_published_models_improve(model):
    onnx = pytest.importorskip("onnx")
    path = Path(onnx.__file__).parent / f"backend/test/data/light/light_{model}.onnx"
    kernel = g.load_kernel(path, quantize="int8")
    result = g.optimize(kernel, budget=12)
    assert g.simulate(result.kernel).cycles == result.cycles < 0.99 * g.simulate(kernel).cycles
    assert g.check(result.kernel, against=kernel).ok


@pytest.mark.parametrize("seed", range(8))
def test_a_random_kernel_gets_faster_and_moves_the_same_bytes(seed):
    kernel, machine = random_kernel(seed), random_machine(seed)
    result = g.optimize(kernel, machine, budget=25)
    assert g.simulate(result.kernel, machine).cycles == result.cycles < result.cycles_before
    assert result.trials <= 25 and result.cycles >= result.floor
    assert all(execute(result.kernel, timing) == execute(kernel, 0) for timing in (1, 2))


@pytest.mark.thorough
def test_it_stays_inside_a_small_machine_and_the_schedule_knows_it(tmp_path):
    settings = {"ocm_size": 2_200_000, "lrm_size": 2048, "els_slots": 4}
    result = g.optimize("mobilenet_v2", budget=20, output=tmp_path / "s.py", **settings)
    assert result.cycles < result.cycles_before
    assert g.simulate(tmp_path / "s.py", **settings).cycles == result.cycles


def test_it_is_deterministic():
    first, second = (g.optimize(random_kernel(3), budget=20) for _ in range(2))
    assert first.steps == second.steps and first.kernel == second.kernel


def test_a_schedule_finds_its_kernel_from_any_folder(cli, tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    shutil.copy(EXAMPLES / "tiled_filter.py", tmp_path / "it's a kernel.py")
    monkeypatch.chdir(tmp_path)
    found = cli("optimize", "it's a kernel.py", "--budget=3", "-o", "out/s.py", "--format=json")
    monkeypatch.chdir("out")
    assert g.simulate("s.py").cycles == found.json["cycles"] < 0.7 * found.json["cycles_before"]


def test_odd_names_stay_text_in_a_schedule(tmp_path):
    k = g.KernelBuilder("odd")
    for name in ['a"); raise SystemExit("', "b\\\n, ' \x1b[2J", "é*[#2 .. x", "😀"]:
        with k.region(name):
            k.compute(name, [k.read(k.load(k.constant(name, 40_000)))], mac=5_000)
    g.save_kernel(k.build(), tmp_path / "odd.json")
    result = g.optimize(tmp_path / "odd.json", output=tmp_path / "s.py")
    assert g.simulate(tmp_path / "s.py").cycles == result.cycles < result.cycles_before


def test_a_kernel_with_nothing_to_gain_comes_back_as_it_is(tmp_path):
    k = g.KernelBuilder("busy")
    k.compute("work", [], mac=100_000)
    kernel = k.build()
    result = g.optimize(kernel, output=tmp_path / "s.py")
    assert result.kernel is kernel and result.steps == []
    assert "def schedule(kernel):\n    return kernel" in (tmp_path / "s.py").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mobilenet_v2:no-flow-id"], "Mend that first"),
        (["mobilenet_v2", "--budget=0"], "whole number from 1"),
        (["mobilenet_v2", "--ocm-size=1MB"], "B of OCM"),
        (["mobilenet_v2", "-o", "kernel.pb"], "end the name in .json"),
        (["mobilenet_v2", "-o", "missing/kernel.json"], "does not exist"),
        ([EXAMPLES / "dense.py", "-o", EXAMPLES / "dense.py"], "also an input"),
    ],
)
def test_a_bad_request_is_refused(cli, arguments, message):
    outcome = cli("optimize", *arguments)
    assert outcome.status == 2 and message in outcome.err


def test_the_table_fits_80_columns_and_names_a_spent_budget(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    outcome = cli("optimize", "mobilenet_v2", "--budget=4")
    assert max(map(len, outcome.out.splitlines())) <= 80
    assert "43,398  440,628  Issue 'load fc.weights'" in outcome.out and "--budget" in outcome.err


def test_the_tuner_knows_no_model():
    sources = (Path(g.__file__).parent / "npu" / "optimize").rglob("*.py")
    known = re.compile(r"mobilenet|kernel\.library|region: \d|\bfc\b", re.IGNORECASE)
    assert [path.name for path in sources if known.search(path.read_text())] == []


def test_a_faster_change_whose_proof_fails_is_not_kept(monkeypatch):
    def search():
        start = Simulated(random_kernel(0), random_machine(0))
        return Search(start, Budget(start, 10)).run()

    assert search()
    failure = [Difference("output", "The output differs.")]
    monkeypatch.setattr(
        import_module("gpnpu_perf.npu.kernel.check"), "differences", lambda *_: failure
    )
    assert not search()
    with pytest.raises(g.GpnpuError, match="The output differs"):
        g.rewrites.double_buffer(g.load_kernel(EXAMPLES / "tiled_filter.py"), "*")
