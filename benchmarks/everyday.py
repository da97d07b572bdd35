"""What people run most, on a real capture with Python stacks and on Quadric's dialect, each of
1,000,000 events, beside trace_processor.

Run: python -m benchmarks.everyday [capture] [vendor]
The capture needs the real traces that the tests use. A first run includes writing the cache.
"""

import sys
import tempfile
from pathlib import Path

import gpnpu_perf as gp
from benchmarks.against_peers import BARE_GAPS, SIZE, require_same_gaps
from benchmarks.inputs import write_long_vendor_trace, write_repeated_capture
from benchmarks.measure import Table, chosen, medians, once, ours
from tests.support import tools, trace_processor

LOAD = "SELECT 1"


def beside(table, path, peer_sql, rows):
    """`rows` has each work's command, how many times as fast it must be, and its most MB."""
    peer = [trace_processor.binary(), "--query-string", peer_sql, path]
    them, *costs = medians(peer, *(command for command, _, _ in rows.values()))
    for (work, (_, times, megabytes)), us in zip(rows.items(), costs, strict=True):
        ratio, target = them.seconds / us.seconds, f"{times}×, {megabytes:,} MB"
        met = ratio >= times and us.megabytes <= megabytes
        table.row(work, us, them, f"{ratio:.2f}×", target, met=met)
    return them.output, *(cost.output for cost in costs)


def capture(table, folder):
    if not (real := tools.real_traces() / "pytorch" / "qwen_h100.json.gz").exists():
        print(f"The capture's rows are left out: set {tools.REAL_TRACES}.", file=sys.stderr)
        return
    path, converted = write_repeated_capture(folder / "capture.json", real, SIZE), folder / "a.pb"
    once(ours("convert", path, "-o", converted))
    overlap = ours("query", "overlap", path)
    once(again := ["env", f"XDG_CACHE_HOME={folder / 'cache'}", *overlap])
    rows = {
        "`query overlap` on the capture": (overlap, 4, 331),
        "The same with `--no-cache`": ([*overlap, "--no-cache"], 4, 331),
        "The same, a second time": (again, 6, 331),
        "`analyze` on it": (ours("analyze", path), 2.5, 878),
        "`report` on it": (ours("report", path, "-o", folder / "report.html"), 1, 923),
    }
    _, first, uncached, second, *_ = beside(table, path, LOAD, rows)
    rows = {"`query overlap` on its protobuf": (ours("query", "overlap", converted), 5, 397)}
    _, from_protobuf = beside(table, converted, LOAD, rows)
    assert first == uncached == second == from_protobuf


def vendor(table, folder):
    write_long_vendor_trace(path := folder / "vendor.json", SIZE)
    beside(table, path, LOAD, {"`analyze` on Quadric's JSON": (ours("analyze", path), 1, 1127)})
    gaps = ours("query", "gaps", path, "--format=json")
    them, us = beside(table, path, BARE_GAPS, {"`query gaps` on it": (gaps, 2, 730)})
    require_same_gaps(us, them, gp.read_trace(path, no_cache=True))


def main():
    table = Table("Work", "gpnpu-perf", "trace_processor", "Speed", "Target")
    for part in chosen(capture, vendor):
        with tempfile.TemporaryDirectory() as temp:
            part(table, Path(temp))
    return int(table.missed)


if __name__ == "__main__":
    sys.exit(main())
