"""`plot`, `diff` and `report` at one size and at ten times that.

Run: python -m benchmarks.look
"""

import sys
import tempfile
from pathlib import Path

import gpnpu_perf as gp
from benchmarks.inputs import long_kernel
from benchmarks.measure import Table, medians, ours
from benchmarks.scaling import MOST_TIME, SIZES


def commands(trace):
    return {
        "`plot`": ours("plot", trace, "-o", trace.with_suffix(".png")),
        "`diff`": ours("diff", trace, trace),
        "`report`": ours("report", trace, "-o", trace.with_suffix(".html")),
    }


def main():
    table = Table("Work", *(f"{size:,} slices" for size in SIZES), "Time")
    with tempfile.TemporaryDirectory() as temp:
        traces = [Path(temp) / f"{size}.pb" for size in SIZES]
        for size, trace in zip(SIZES, traces, strict=True):
            gp.write_trace(gp.simulate(long_kernel(size), check=False), trace)
        small_work, large_work = map(commands, traces)
        for name in small_work:
            small, large = medians(small_work[name], large_work[name], runs=3)
            growth = large.seconds / small.seconds
            table.row(name, small, large, f"{growth:.1f}×", met=growth <= MOST_TIME)
    return int(table.missed)


if __name__ == "__main__":
    sys.exit(main())
