"""`overlap` merges the stretches between a few regions' edges, which must change no figure."""

import numpy as np

import gpnpu_perf as gp
from gpnpu_perf.trace.timeline import Role
from tests.support.ticks import made_of

TICKS = 200_000


def test_each_region_has_the_busy_ticks_that_lie_in_it():
    rng, rows, expected = np.random.default_rng(0), [], {}
    for core, regions in enumerate((5, 600)):  # which are few, and many
        is_busy = np.zeros(TICKS, bool)
        for start in rng.integers(0, TICKS - 9, 10_000).tolist():
            rows.append((Role.COMPUTE, start, end := start + int(rng.integers(1, 9)), "op", core))
            is_busy[start:end] = True
        for number, edges in enumerate(np.sort(rng.integers(0, TICKS, (regions, 2))).tolist()):
            rows.append((Role.REGION, *edges, f"region {number}", core))
            expected[f"GPU:{core}", f"region {number}"] = is_busy[slice(*edges)].sum()
        expected[f"GPU:{core}", "(all)"] = is_busy.sum()
    found = gp.query("overlap", made_of(*rows, cores=("GPU:0", "GPU:1")))
    assert found.set_index(["core", "region"]).compute.to_dict() == expected
