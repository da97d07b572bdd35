"""`breakdown` and the higher floor, against a count of every tick."""

import random
from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import gpnpu_perf as gp
from gpnpu_perf.sql import Session
from gpnpu_perf.sql.lang.catalog import saved_query
from gpnpu_perf.sql.tables.window import Part
from gpnpu_perf.trace.timeline import Column, Core, Role
from tests.support.kineto import KinetoCapture
from tests.support.ticks import TRANSFERS, made_of

PEAK, SIZE = 4, 700
ROLES = [*[Role.COMPUTE] * 5, Role.BLOCKED, Role.FETCH, *TRANSFERS]
CAUSES = {
    Role.OFF_CHIP_READ: "off_chip_transfer",
    Role.OFF_CHIP_WRITE: "off_chip_transfer",
    Role.ON_CHIP_READ: "on_chip_transfer",
    Role.ON_CHIP_WRITE: "on_chip_transfer",
    Role.COLLECTIVE: "collective",
    Role.FETCH: "instruction_fetch",
    Role.BLOCKED: "lock",
}
#: Each core's parts: GPUs' kinds of kernel, NPUs' engines, one engine, and more engines than bits.
CORES = [
    *[(True, ["matmul", "attention", "other"])] * 3,
    *[(False, ["cube", "vector", "scalar"])] * 3,
    (False, [None]),
    (False, [f"pipe {n}" for n in range(60)]),
]


def random_slices():
    """Each is a role, a start, an end, a part, a core, and the bytes that its op must move."""
    rng = random.Random(7)
    for core, (hosted, parts) in enumerate(CORES):
        for number in range(30 + 4 * len(parts)):
            role, start = rng.choice(ROLES), rng.randrange(0, 600, 3)
            length = rng.choice([0, 3, 9, 40])
            is_costed = hosted and role == Role.COMPUTE and rng.random() < (0.9, 0.7, 0.2)[core]
            cost = PEAK * rng.randint(0, length // 3) if is_costed else None
            yield role, start, start + length, parts[number % len(parts)], core, cost


SLICES = list(random_slices())


@pytest.fixture(scope="module")
def timeline():
    rows = [(role, start, end, "work", core) for role, start, end, _, core, _ in SLICES]
    made = made_of(*rows, cores=[f"core {n}" for n in range(len(CORES))])

    def texts(values):
        return Column.of_texts(made.strings.intern_all(list(values)))

    costs = [one[5] for one in SLICES]
    cores = (replace(core, hosted=kind[0]) for core, kind in zip(made.cores, CORES, strict=True))
    return replace(made, cores=tuple(cores)).with_args(
        {
            "gpnpu_category": texts(s[3] if CORES[s[4]][0] else None for s in SLICES),
            "gpnpu_engine": texts(None if CORES[s[4]][0] else s[3] for s in SLICES),
            "cause": texts("lock" if s[0] == Role.BLOCKED else None for s in SLICES),
            "gpnpu_op_bytes": Column.of_integers(
                [cost or 0 for cost in costs], np.array([cost is not None for cost in costs])
            ),
        }
    )


def counted(core, low, high):
    """The ticks of each kind and part, and each compute part's floor."""
    hosted, slices = CORES[core][0], [one for one in SLICES if one[4] == core]
    low, high = max(low, min(s[1] for s in slices)), min(high, max(s[2] for s in slices))
    busy, floors = {}, Counter()
    for role, start, end, part, _, cost in slices:
        ticks = set(range(max(start, low), min(end, high)))
        if role == Role.COMPUTE and ticks:
            busy.setdefault((hosted and cost is None, part or "compute"), set()).update(ticks)
            floors[part] += (cost or 0) / PEAK * len(ticks) / (end - start)
    ranked = sorted(busy, key=lambda key: (key[0], key[1] == "other", -len(busy[key]), key[1]))
    times = Counter()
    for tick in range(low, high):
        roles = {one[0] for one in slices if one[1] <= tick < one[2]}
        if Role.COMPUTE in roles:
            place = next(at for at, key in enumerate(ranked) if tick in busy[key])
            is_unknown, part = ranked[min(place, 40)]
            times["compute", part] += 1
            floors[part] += is_unknown
        else:
            causes = [CAUSES[role] for role in CAUSES if role in roles]
            kind = "exposed" if roles & set(TRANSFERS) else "idle"
            times[kind, causes[-1] if causes else "host" if hosted else "unknown"] += 1
    return times, floors if hosted else {part: len(ticks) for (_, part), ticks in busy.items()}


@pytest.mark.parametrize("window", [None, (100, 455)])
def test_the_parts_add_up_and_are_those_of_a_count_by_ticks(timeline, engine, window):
    with closing(Session([timeline], engine)) as session:
        rows = session.run(saved_query("breakdown"), None, Part(window=window)).records()
    judged = []
    for core, (hosted, _) in enumerate(CORES):
        whole, *parts = (row for row in rows if row["core"] == f"core {core}")
        times, floors = counted(core, *(window or (0, SIZE)))
        assert whole["part"] == "(all)" and whole["duration"] == times.total()
        assert {(r["kind"], r["part"]): r["duration"] for r in parts if r["duration"]} == times
        assert sum(row["share"] for row in parts) == pytest.approx(1)
        found = {row["part"]: row["floor"] for row in parts if row["kind"] == "compute"}
        assert found == pytest.approx({part: floors[part] for part in found}, abs=0.51)
        if not hosted:
            assert whole["floor"] == max(floors.values())
        elif whole["floor"] is not None:
            assert whole["floor"] == pytest.approx(sum(floors.values()), abs=1)
        judged.append(whole["floor"] is not None)
    assert judged[:3] == [True, True, False]  # most of the third GPU's cost is unknown


def test_transfer_that_compute_cannot_hide_is_part_of_the_floor():
    """400 bytes at 4 a tick need 100, of which compute can hide 30."""
    made = made_of((Role.OFF_CHIP_READ, 0, 120, "load", 0, 400), (Role.COMPUTE, 120, 150, "conv"))
    npu = replace(made, cores=(Core("NPU", read_peak=4.0, write_peak=4.0),))
    floor = gp.query("floor", npu).iloc[0]
    assert (floor.limited_by, floor.higher_floor, floor.higher_ratio) == ("memory", 100, 1.5)
    assert gp.query("breakdown", npu)["floor"].tolist() == [100, 30, 70]


def test_idle_time_in_set_up_is_named(tmp_path):
    capture = KinetoCapture()
    capture.work("gemm", 10, 10, launch=0)
    capture.event("cuda_runtime", "cuModuleLoadData", 30, 500, capture.host, 1, {})
    capture.work("gemm", 610, 10, launch=600)
    rows = gp.query("breakdown", capture.write(tmp_path / "loading.json")).set_index("part")
    assert rows.loc["set_up", "duration"] == 500_000
    assert rows["duration"].sum() == 2 * 610_000
    stalls = gp.query("stalls", tmp_path / "loading.json").set_index("cause")
    assert stalls.stalled.to_dict() == {"module_loading": 500_000, "host": 90_000}
