import pytest

import gpnpu_perf as g
from benchmarks.inputs import long_kernel
from gpnpu_perf import rewrites
from gpnpu_perf.npu.optimize import search
from gpnpu_perf.npu.optimize.bottlenecks import bottlenecks_in
from gpnpu_perf.npu.optimize.optimizer import plainest_steps
from gpnpu_perf.npu.optimize.simulated import Simulated
from tests.support.quadric import write_vendor_trace
from tests.support.random_kernels import random_kernel, random_machine


def cycles(variant=""):
    return g.simulate(f"mobilenet_v2{variant}", check=False).cycles


def applied(kernel, finding):
    names = {"kernel": kernel, "rewrites": rewrites}
    exec(finding.python, names)
    return names["kernel"]


def assert_each_saving_is_real(kernel, findings):
    for finding in findings:
        if finding.basis == "replay":
            before, kernel = g.simulate(kernel).cycles, applied(kernel, finding)
            assert finding.saving == pytest.approx(before - g.simulate(kernel).cycles, rel=0.15)


@pytest.mark.parametrize("dialect", ["ours", "vendor"])
@pytest.mark.thorough
def test_the_stock_trace_gives_steps_a_c_and_d(dialect, trace_of, vendor_trace_of):
    findings = g.advise(trace_of() if dialect == "ours" else vendor_trace_of(), limit=3)
    a, d, c = findings
    assert (a.kind, a.operation) == ("late_issue", "load fc.weights")
    assert (c.kind, c.operation) == ("store_and_forward", "load input")
    assert d.kind == "unoverlapped" and "fc.weights" in d.operation
    assert a.saving == pytest.approx(cycles() - cycles(":A"), rel=0.15)
    assert c.saving == pytest.approx(cycles(":B") - cycles(":C"), rel=0.15)
    assert d.saving == pytest.approx(cycles(":C") - cycles(":D"), rel=0.15)
    assert "1,310,720 B of OCM" in a.memory and "1,310,720 B of LRM" in d.memory
    if dialect == "ours":
        assert "is free" in a.memory and a.source.startswith("mobilenet_v2.py:")
        assert_each_saving_is_real(g.load_kernel("mobilenet_v2"), findings)
    else:
        assert "cannot show that this is free" in a.memory and a.python is None


@pytest.mark.thorough
def test_the_window_is_the_gap_in_the_trace_as_given(trace_of):
    longest, second = g.query("gaps", trace_of()).head(2).itertuples()
    a, d, c = g.advise(trace_of(), limit=3)
    for finding, gap in ((a, longest), (d, longest), (c, second)):
        assert (finding.start_time, finding.end_time) == (gap.start_time, gap.end_time)
        assert finding.region == gap.region


@pytest.mark.parametrize(
    ("variant", "kind", "words", "cured"),
    [
        (":prefetch-all", "queue_full", "All 8 ELS slots", ":B"),
        (":tail-at-once", "in_order_queue", "QLS is strictly in order", ":D"),
    ],
)
@pytest.mark.thorough
def test_each_trap_is_named(variant, kind, words, cured, trace_of, vendor_trace_of):
    name = f"mobilenet_v2{variant}"
    [ours], [theirs] = (g.advise(trace(name), limit=1) for trace in (trace_of, vendor_trace_of))
    for finding in (ours, theirs):
        assert finding.kind == kind and words in finding.evidence
        assert finding.saving == pytest.approx(cycles(variant) - cycles(cured), rel=0.15)
    assert_each_saving_is_real(g.load_kernel(name), [ours])


@pytest.mark.thorough
def test_a_narrow_bus_is_found():
    narrow = g.simulate("mobilenet_v2:D", ddr_axi_width=128)
    [bus] = [one for one in g.advise(narrow, limit=3) if one.kind == "narrow_bus"]
    assert bus.saving == narrow.cycles - cycles(":D")
    assert bus.basis == "replay alone" and "--ddr-axi-width 256" in bus.change


@pytest.mark.thorough
def test_a_change_that_needs_more_memory_says_so():
    first = g.advise(g.simulate("mobilenet_v2", ocm_size=2_200_000), limit=1)[0]
    assert first.basis == "replay alone" and "does not fit" in first.memory
    assert first.saving == cycles() - cycles(":A")


def padded(k):
    k.compute("use", [k.read(k.load(k.constant("weights", 4_000, padding=2_000)))], mac=10)


def long_code(k):
    data = k.read(k.load(k.input("data", 4_000)))
    k.compute("use", [data], mac=10, code_bytes=5000)


def late_result(k):
    result = k.tensor("result", 400_000, "lrm")
    for tile in result.split(8):
        k.compute("make", [], [tile], mac=5_000)
    k.store(k.write(result), k.output("out", 400_000))


def tile_loop(k):
    image = k.input("image", 8 * 2_000)
    with k.loop(8) as index:
        k.compute("use", [k.read(k.load(index.tile(image)))], mac=200)


@pytest.mark.parametrize(
    ("write", "kind", "least"),
    [
        (padded, "padding", 120),
        (long_code, "instruction_holes", 200),
        (late_result, "unoverlapped", 20_000),
        (tile_loop, "unoverlapped", 800),
    ],
)
def test_other_kinds_are_found_in_small_kernels(write, kind, least):
    k = g.KernelBuilder("small")
    write(k)
    kernel = k.build()
    findings = g.advise(g.simulate(kernel))
    assert findings[0].kind == kind and findings[0].saving >= least
    assert_each_saving_is_real(kernel, findings)


def test_where_ddr_is_never_idle_only_the_last_load_is_worth_a_trial():
    k, nbytes = g.KernelBuilder("streaming"), 128 << 10
    weights = [k.constant(f"w{layer}", nbytes) for layer in range(150)]
    loaded = [k.load(one) for one in weights[:2]]
    for layer in range(len(weights)):
        loaded += [k.load(one) for one in weights[layer + 2 : layer + 3]]
        k.compute("use", [k.read(loaded[layer])], mac=100)
    kernel = k.build()
    bottlenecks = bottlenecks_in(Simulated(kernel, g.load_machine()))
    (whole,) = (one for one in bottlenecks if one.kind == "store_and_forward")
    assert "'load w149'" in whole.evidence
    findings = [one for one in g.advise(g.simulate(kernel)) if one.basis == "replay"]
    # Only its last band is then read after the last load.
    assert sum(one.saving for one in findings) >= 0.7 * nbytes / 110


def test_no_local_change_is_tried_that_cannot_match_a_part_of_the_plan(monkeypatch):
    tried, run = [], Simulated(long_kernel(1_500), g.load_machine())
    monkeypatch.setattr(search, "applied", lambda change, _: tried.append(change))
    (step,) = plainest_steps(run, search.Budget(run, 2), 5)
    assert "in the order of need" in step.change.words and step.saving > run.cycles / 4
    assert not tried


@pytest.mark.parametrize("seed", range(6))
def test_advice_on_a_random_kernel_holds_for_the_kernel(seed, tmp_path):
    kernel = random_kernel(seed)
    findings = g.advise(g.simulate(kernel), limit=3)
    assert findings
    assert_each_saving_is_real(kernel, findings)
    machine = random_machine(seed)
    vendor = write_vendor_trace(g.simulate(kernel, machine), tmp_path / "vendor.json")
    assert g.advise(g.read_trace(vendor, machine=machine), limit=1)[0].saving > 0


def test_a_kernel_with_nothing_to_gain_gets_no_advice(cli, tmp_path):
    k = g.KernelBuilder("busy")
    k.compute("work", [], mac=100_000)
    g.write_trace(g.simulate(k), tmp_path / "busy.pb")
    assert "No advice" in cli("advise", tmp_path / "busy.pb").out
    assert cli("advise", tmp_path / "busy.pb", "--format=json").json == []


@pytest.mark.parametrize("padding", [0, 4096])
def test_an_output_that_is_read_back_is_still_stored(padding):
    k = g.KernelBuilder("read back")
    made = k.tensor("made", 1 << 19, "lrm", padding=padding)
    output = k.output("y", made.nbytes, padding=padding)
    k.compute("f", [], [made.part(0, made.nbytes - padding)], alu=100)
    k.store(k.write(made), output)
    k.compute("g", [k.read(k.load(output))], alu=100)
    first = g.advise(g.simulate(kernel := k.build()))[0]
    assert first.kind == "round_trip" and "drop its store" not in first.change
    assert_each_saving_is_real(kernel, [first])


def test_a_prediction_still_says_which_copies_are_weights():
    slow = g.whatif(g.simulate("mobilenet_v2"), ext_read_bw="4GBps", scale={"load fc.bias": 2})
    [packing] = g.advise(slow, limit=1)
    assert packing.kind == "packing" and "lossy" in packing.change


def test_a_racy_run_is_to_be_mended_first(cli, trace_of):
    outcome = cli("advise", trace_of("mobilenet_v2:no-flow-id"))
    assert outcome.status == 2 and "Mend that first" in outcome.err


@pytest.mark.thorough
def test_the_text_fits_80_columns(cli, trace_of, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = cli("advise", trace_of(), "--limit", 3).out
    assert text.startswith("1. Late issue while DDR idles: saves 43,398 cycles")
    assert max(map(len, text.splitlines())) <= 80
    assert "replay is exact" in " ".join(text.split())
