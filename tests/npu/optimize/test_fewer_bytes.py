"""`traffic`, `advise` and `optimize` on kernels that move bytes more than once."""

from pathlib import Path

import pytest

import gpnpu_perf as g
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.unroll import expand
from gpnpu_perf.npu.optimize.simulated import least_ddr_bytes, repeated_bytes
from tests.analysis.replay.test_advise import assert_each_saving_is_real
from tests.support.executor import execute
from tests.support.products import layer_chain, matmul_then_norm, naive_matmul, random_reuser

EXAMPLES = Path(__file__).parents[3] / "examples"
TILE = 16_384


def counted_byte_by_byte(kernel):
    """(least, reloaded, spilled), from the order in which each byte of DDR is loaded and stored."""
    histories = {}
    for step in expand(kernel.program):
        if isinstance(step, p.Load | p.Store):
            view, letter = (
                (step.reads[0], "L") if isinstance(step, p.Load) else (step.writes[0], "S")
            )
            for address in range(kernel.address_of(view), kernel.address_of(view) + view.nbytes):
                histories[address] = histories.get(address, "") + letter
    least = sum(one.startswith("L") + one.endswith("S") for one in histories.values())
    reloaded = sum(one[n : n + 2] == "LL" for one in histories.values() for n in range(len(one)))
    return least, reloaded, sum(map(len, histories.values())) - least - reloaded


@pytest.mark.parametrize(
    "kernel", [*map(random_reuser, range(4)), naive_matmul("kij"), layer_chain((5, 3), (3, 2))]
)
def test_the_report_and_the_search_count_every_byte_right(kernel):
    least, reloaded, spilled = counted_byte_by_byte(kernel)
    total = g.query("traffic", g.simulate(kernel)).iloc[0]
    assert (total.least_bytes, total.reloaded_bytes, total.spilled_bytes) == (
        least,
        reloaded,
        spilled,
    )
    program = list(expand(kernel.program))
    assert least_ddr_bytes(program) == least
    assert sum(one.again for one in repeated_bytes(program, p.Load)) == reloaded


def test_the_report_ranks_the_tensors(engine):
    rows = g.query("traffic", g.simulate(naive_matmul("kij", tile=100)), engine=engine)
    columns = ["tensor", "bytes", "least_bytes", "times", "reloaded_bytes", "spilled_bytes"]
    assert rows[columns].values.tolist()[1:] == [
        ["C", 6000, 1200, 5, 0, 4800],
        ["A", 2400, 600, 4, 1800, 0],
        ["B", 2400, 800, 3, 1600, 0],
    ]
    assert rows.tensor[0] == "(all)" and rows.excess[0] == rows.excess[1:].sum() > 0


def test_a_trace_with_no_addresses_gives_no_least_traffic(vendor_trace_of):
    total = g.query("traffic", vendor_trace_of()).iloc[0]
    assert total.bytes == 4_694_528 and total.isna().least_bytes and "no addresses" in total.note


def test_advice_names_the_reloads_and_the_least_traffic():
    kernel = naive_matmul(tile=TILE, mac=500)
    findings = g.advise(g.simulate(kernel), limit=2)
    assert findings[0].kind == "reloaded" and findings[0].added_copies == -34
    assert f"needs only {26 * TILE:,} B" in findings[0].evidence
    assert_each_saving_is_real(kernel, findings)


def test_weights_that_every_tile_loads_whole_are_kept_and_nothing_is_reordered():
    findings = [one for one in g.advise(matmul_then_norm(), limit=3) if one.basis == "replay"]
    assert [one.kind for one in findings[:2]] == ["reloaded", "round_trip"]
    assert findings[0].change == "Keep the bytes of 'load w' in OCM, and reuse them."
    assert findings[0].added_copies == -3


def test_advice_names_a_spill():
    kernel = layer_chain((1, 1), row_bytes=4096)
    findings = g.advise(g.simulate(kernel), limit=1)
    assert (findings[0].kind, findings[0].operation) == ("round_trip", "load y0")
    assert_each_saving_is_real(kernel, findings)


@pytest.mark.thorough
def test_advice_reorders_a_product_that_does_not_fit():
    kernel = naive_matmul(tiles=(8, 8, 2), tile=TILE, mac=100)
    first, second = g.advise(g.simulate(kernel, ocm_size=12 * TILE), limit=2)
    replays = [one for one in (first, second) if one.basis == "replay"]
    assert "hold_factor" in replays[0].python
    assert all(one.start_time < one.end_time for one in (first, second))


@pytest.mark.thorough
def test_the_naive_example_ends_near_the_one_written_by_hand():
    naive, by_hand = EXAMPLES / "naive_matmul.py", EXAMPLES / "resident_matmul.py"
    assert g.check(by_hand, against=naive).ok
    result = g.optimize(naive, budget=8)
    assert result.cycles <= 1.1 * g.simulate(by_hand).cycles < result.cycles_before / 5
    assert result.ddr_bytes == result.least_ddr_bytes < result.ddr_bytes_before / 4


@pytest.mark.parametrize("order", ["ijk", "jik", "ikj", "kji"])
@pytest.mark.parametrize("tiles", [(16, 2, 2), (2, 16, 2)])
@pytest.mark.thorough
def test_any_loop_order_ends_near_the_floor(order, tiles, tmp_path):
    kernel = naive_matmul(order, tiles, tile=2048, mac=1_000)
    result = g.optimize(kernel, budget=14, output=tmp_path / "schedule.py")
    assert result.cycles <= 1.03 * result.floor and result.ddr_bytes == result.least_ddr_bytes
    assert all(step.saving > 0 for step in result.steps)
    assert execute(result.kernel, 1) == execute(kernel, 0)
    names = {}
    exec((tmp_path / "schedule.py").read_text(), names)
    assert names["schedule"](kernel) == result.kernel


def test_layers_whose_results_do_not_fit_are_fused():
    k = g.KernelBuilder("two passes")
    source, result = k.input("x", 32 * TILE), k.tensor("result", TILE, "lrm")
    for name, purpose in (("blur", "scratch"), ("sharpen", "output")):
        target = k.tensor(f"{name}ed", 32 * TILE, "ddr", purpose=purpose)
        with k.loop(32) as index:
            k.compute(name, [k.read(k.load(index.tile(source)))], [result], mac=200)
            k.store(k.write(result), index.tile(target))
        source = target
    result = g.optimize(k, budget=12, ocm_size=6 * TILE, lrm_size=96)
    assert "fuse_layers" in "".join(step.python for step in result.steps)
    assert result.ddr_bytes == result.least_ddr_bytes == result.ddr_bytes_before // 2


def test_a_model_starts_work_before_all_of_its_input_has_arrived():
    onnx = pytest.importorskip("onnx")
    path = Path(onnx.__file__).parent / "backend/test/data/light/light_squeezenet.onnx"
    result = g.optimize(path, quantize="int8", budget=8)
    input_cycles = 3 * 224 * 224 * 4 / 19.08
    assert result.cycles < result.floor + 0.6 * input_cycles


def test_a_gain_vanishes_at_the_set_up_cost_that_is_named(cli, tmp_path):
    def gain(kernel, setup):
        before, after = (g.simulate(one, dma_setup_cycles=setup) for one in (dense, kernel))
        return before.cycles - after.cycles

    dense = g.load_kernel(EXAMPLES / "dense.py")
    result = g.optimize(dense)
    finding = next(one for one in g.advise(g.simulate(dense)) if one.basis == "replay")
    names = {"kernel": dense, "rewrites": g.rewrites}
    exec(finding.python, names)
    assert result.copies > result.copies_before and finding.added_copies > 0
    for kernel, setup in (
        (result.kernel, result.break_even_setup),
        (names["kernel"], finding.break_even_setup),
    ):
        assert gain(kernel, setup - 1) > 0 >= gain(kernel, setup)
    text = " ".join(cli("optimize", EXAMPLES / "dense.py").out.split())
    assert f"vanishes at a set-up cost of {result.break_even_setup:,} cycles a copy" in text


def test_of_changes_that_save_the_same_the_one_with_fewer_copies_wins():
    k = g.KernelBuilder("two halves")
    for half in k.load(k.constant("w", 400_000)).split(2):
        k.compute("use", [k.read(half, mode="buffered")], mac=50_000)
    [finding] = g.advise(g.simulate(k, pls_bytes_per_cycle=1e6), limit=1)
    assert finding.kind == "store_and_forward" and finding.added_copies == 1


def test_a_dear_set_up_leads_to_fewer_copies():
    free, dear = (g.optimize(EXAMPLES / "dense.py", dma_setup_cycles=n) for n in (0, 8_000))
    assert dear.copies < free.copies and dear.cycles <= dear.cycles_before
