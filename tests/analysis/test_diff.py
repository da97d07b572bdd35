from dataclasses import replace

import pytest

from gpnpu_perf import GpnpuError, diff, simulate, write_trace
from gpnpu_perf.trace.timeline import Role
from tests.support.ticks import made_of


def verdicts(found):
    return {
        (w.region, w.cause): (w.verdict, w.moved_to) for w in found.waits.fillna("").itertuples()
    }


def steps(*waits, name="step {}", **fields):
    """A region per wait: that long a load, and then 100 of compute."""
    rows, now = [], 0
    for number, wait in enumerate(waits):
        rows.append((Role.REGION, now, now + wait + 100, name.format(number)))
        rows.append((Role.OFF_CHIP_READ, now, now + wait, f"load {number}"))
        rows.append((Role.COMPUTE, now + wait, now + wait + 100, "work"))
        now += wait + 100
    return made_of(*rows, **fields)


def test_a_prefetch_makes_the_wait_vanish(trace_of):
    found = diff(trace_of(), trace_of("mobilenet_v2:A"))
    before, after = (simulate(k, check=False).cycles for k in ("mobilenet_v2", "mobilenet_v2:A"))
    assert (found.before, found.after, found.share) == (before, after, (after - before) / before)
    changed = found.regions[found.regions.change != 0]
    assert list(changed.region) == ["(all)", "region: 7 / 7"]
    assert set(changed.waiting_on) == {"load fc.weights"}
    assert verdicts(found) == {("region: 7 / 7", "off_chip_transfer"): ("vanished", "")}


@pytest.mark.parametrize(
    ("base", "trap", "cause", "destination"),
    [
        ("", ":prefetch-all", "off_chip_transfer", "region: 2 / 7"),
        (":C", ":tail-at-once", "on_chip_transfer", "region: 6 / 7"),
    ],
)
def test_a_trap_only_moves_the_wait(base, trap, cause, destination, trace_of):
    found = diff(*(trace_of("mobilenet_v2" + variant) for variant in (base, trap)))
    assert verdicts(found)["region: 7 / 7", cause] == ("moved", destination)


def test_a_wait_that_leaves_the_regions_shows_in_the_whole_run():
    hoisted = made_of(
        (Role.OFF_CHIP_READ, 0, 100, "load 0"),
        (Role.REGION, 100, 200, "step 0"),
        (Role.COMPUTE, 100, 200, "work"),
    )
    waits = diff(steps(400), hoisted).waits
    assert waits[["region", "before", "after"]].values.tolist() == [
        ["step 0", 400, 0],
        ["(all)", 400, 100],
    ]


@pytest.mark.thorough
def test_each_verdict():
    found = diff(steps(500, 500, 0, 50), steps(0, 300, 40, 90))
    words = [verdicts(found)[f"step {n}", "off_chip_transfer"][0] for n in range(4)]
    assert words == ["vanished", "shrank", "new", "grew"]
    moved = diff(steps(500, 0), steps(0, 450))
    assert verdicts(moved)["step 0", "off_chip_transfer"] == ("moved", "step 1")


def test_other_clocks_compare_in_real_time():
    slow = steps(100, unit="cycle", ticks_per_second=5 * 10**8)
    found = diff(slow, steps(100))
    assert (found.unit, found.before, found.after) == ("ps", 400_000, 200_000)
    assert "count time differently" in found.notes[0]


def test_regions_and_cores_that_only_one_trace_has():
    rows = [(Role.COMPUTE, 0, 150, "work"), (Role.REGION, 0, 150, "step 0")]
    wider = made_of(*rows, (Role.COMPUTE, 0, 900, "work", 1), cores=("TPU:0", "TPU:1"), name="b")
    found = diff(steps(10, 10), wider)
    assert (found.before, found.after, found.notes[0][:16]) == (None, None, "only b has TPU:1")
    rows = found.regions.set_index("region")
    assert set(rows.core) == {"GPU:0 / TPU:0"}
    assert (rows.change["step 0"], rows.cause["step 0"]) == (40, "compute")
    assert (rows.before["step 1"], rows.note["step 1"]) == (110, "only before")


def test_a_module_pairs_up_though_its_hash_changed():
    found = diff(steps(10, name="jit_f(123)"), steps(5, 5, name="jit_f(456)")).regions.iloc[1]
    assert (found.region, found.before, found.after) == ("jit_f", 110, 210)
    assert found.note == "occurrences went from 1 to 2"


@pytest.mark.thorough
def test_a_cut_trace_is_not_taken_for_a_faster_run(trace_of, tmp_path, cli):
    cut = tmp_path / "cut.pb"
    write_trace(trace_of(), cut, max_bytes=trace_of().stat().st_size * 3 // 4)
    found = diff(trace_of(), cut)
    assert (found.after, found.share, len(found.waits)) == (None, None, 0)
    known = found.regions.dropna(subset="change")
    assert 0 < len(known) < 7 and not known.change.any()
    refused = cli("diff", trace_of(), cut, "--fail-above", "1%")
    assert (refused.status, "is cut" in refused.err) == (2, True)
    assert cli("diff", trace_of(), cut, "--fail-above", "1%", "--region", "1").status == 0


@pytest.mark.thorough
def test_the_gate(tmp_path, cli):
    paths = [tmp_path / "before.pb", tmp_path / "after.pb"]
    for path, wait in zip(paths, (900, 920), strict=True):
        write_trace(steps(wait), path)
    assert cli("diff", *paths, "--fail-above", "2%").status == 0
    failed = cli("diff", *paths, "--fail-above", "1.9%", "--format", "json")
    assert (failed.status, failed.json["change"], failed.json["waits"][0]["after"]) == (1, 20, 920)
    assert "Faster by 20 ns (-1.96%)" in cli("diff", *paths[::-1], "--fail-above", "0").out
    for bad in (["0.01"], ["nan%"], ["1%", "--window", "0:10"]):
        assert cli("diff", *paths, "--fail-above", *bad).status == 2


def test_a_changed_machine_is_named(trace_of):
    found = diff(trace_of(), simulate("mobilenet_v2", check=False, ddr_axi_width=128))
    assert found.notes == ("ddr_axi_width went from 256 to 128",)


def test_an_error_names_the_trace_that_lacks_the_region():
    with pytest.raises(GpnpuError, match=r"short: unknown region"):
        diff(steps(1, 1), replace(steps(1), name="short"), region="step 1")
