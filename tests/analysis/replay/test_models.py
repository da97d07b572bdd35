"""Advice on a compiled model: the whole search, and the model's own choices."""

import re
from dataclasses import replace

import pytest

import gpnpu_perf as g
from gpnpu_perf.analysis.replay.kernel.rebuild import rebuild
from gpnpu_perf.npu.kernel import program as p
from tests.npu.compiler.models import from_text

STEM = """(float[1, 3, 320, 320] x) => (float[1, 8, 1, 1] y) {
    [first] a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, v)
    [second] b = Conv<pads = [1, 1, 1, 1]>(a, w)
    [pool] y = GlobalAveragePool(b) }"""
DENSE = """(float[n, 512] x) => (float[n, 512] y, float[n, 4096] hidden) {
    hidden = MatMul(x, v)
    y = MatMul(hidden, w) }"""
WIDE = """(float[1, 16, 256, 256] x) => (float[1, 16, 1, 1] y) {
    a = Conv(x, w)
    b = Conv<pads = [1, 1, 1, 1]>(a, v)
    y = GlobalAveragePool(b) }"""


@pytest.fixture(scope="module")
def stem(tmp_path_factory):
    return from_text(tmp_path_factory.mktemp("stem"), STEM, v=[16, 3, 3, 3], w=[8, 16, 3, 3])


def by_kind(advice):
    return {finding.kind: finding for finding in reversed(advice)}


@pytest.mark.thorough
def test_a_trace_gives_what_optimize_gains_and_names_nodes(stem, tmp_path):
    run = g.simulate(stem, quantize="int8")
    g.write_trace(run.timeline, tmp_path / "t.pb")
    advice, best = g.advise(tmp_path / "t.pb"), g.optimize(stem, quantize="int8", budget=30)
    in_turn = [finding for finding in advice if finding.basis == "replay"]
    assert "Fuse the layers" in in_turn[0].change
    assert sum(finding.saving for finding in in_turn) >= 0.8 * (run.cycles - best.cycles)
    assert {finding.source for finding in advice} <= {"quantize x", "first", "second", "pool"}
    names = {"kernel": g.load_kernel(stem, quantize="int8"), "rewrites": g.rewrites}
    exec(in_turn[0].python, names)
    assert in_turn[0].saving == run.cycles - g.simulate(names["kernel"]).cycles
    real = run.cycles - g.simulate(stem, quantize="int8", input_type="uint8").cycles
    assert by_kind(advice)["input_type"].saving == pytest.approx(real, rel=0.15)


def test_a_trace_keeps_rows_and_gathers_and_an_older_one_is_taken_to_gather(stem):
    kernel = g.load_kernel(stem, quantize="int8")
    timeline = g.simulate(kernel).timeline

    def facts(kernel):
        return [(one.rows, one.gathers) for one in kernel.program if isinstance(one, p.Compute)]

    assert facts(rebuild(timeline, 0).kernel) == facts(kernel)
    older = replace(timeline, args=timeline.args.without("rows", "gathers"))
    assert set(facts(rebuild(older, 0).kernel)) == {(None, True)}


@pytest.mark.thorough
def test_each_choice_saves_what_its_flag_does_and_fix_agrees(stem, tmp_path):
    dense = from_text(tmp_path, DENSE, v=[512, 4096], w=[4096, 512])
    options, doubled = ({"quantize": "int8", "dims": {"n": n}} for n in (128, 256))
    cycles, twice = (g.simulate(dense, **one).cycles for one in (options, doubled))
    found = by_kind(g.advise(dense, limit=9, **options))
    assert "--dim n=256" in found["batch"].change and "numbers" in found["packing"].change
    assert found["batch"].saving == cycles - -(-twice // 2)
    for kind in ("batch", "packing"):
        assert g.whatif(dense, fix=kind, **options).saving == found[kind].saving
    found = by_kind(g.advise(dense, limit=9, **doubled))  # which waits for its outputs
    narrow = g.simulate(dense, output_type="int8", **doubled).cycles
    assert found["output_type"].saving == twice - narrow
    assert "'hidden'" in found["unused_output"].change
    [first] = g.advise(stem, quantize="int8", limit=1)
    assert "--input-type x=uint8" in first.change and "numbers" in first.change
    before, after = (g.simulate(stem, quantize="int8", input_type=t) for t in (None, "uint8"))
    assert first.saving == before.cycles - after.cycles


@pytest.mark.thorough
def test_a_spill_names_an_ocm_size_that_ends_it(tmp_path):
    path = from_text(tmp_path, WIDE, w=[16, 16, 1, 1], v=[16, 16, 3, 3])
    small = g.load_machine(ocm_size=1 << 20)
    run = g.simulate(path, small, quantize="int8")
    exact = by_kind(g.advise(path, machine=small, quantize="int8", limit=9))["spill"]
    size = re.search(r"ocm_size=(\d+MB)", exact.change)[1]
    roomy = g.simulate(path, g.load_machine(ocm_size=size), quantize="int8")
    assert exact.saving == run.cycles - roomy.cycles and "changes the machine" in exact.change
    assert roomy.profile()["bytes"]["ddr_write"] <= 64
    assert by_kind(g.advise(run, limit=9))["spill"].saving > 0


def test_a_hazard_is_told_with_the_kernels_own_flow_id():
    k = g.KernelBuilder("race")
    tiles = k.input("x", 4 * 4096)
    with k.loop(4) as i:
        k.compute("f", [k.read(k.load(i.tile(tiles)))], alu=100)
    k.compute("g", [k.read(k.load(k.constant("w", 4096)), after=[0])], alu=100)
    [own] = re.findall(r"flow id \d+", g.check(k).hazards[0].fix)
    for is_marked in (True, False):
        run = g.simulate(k, check=is_marked)
        for ask in (g.advise, lambda run: g.whatif(run, earlier={"load w": None})):
            with pytest.raises(g.GpnpuError, match="may be wrong") as error:
                ask(run)
            assert re.findall(r"flow id \d+", str(error.value)) == [own] * is_marked
