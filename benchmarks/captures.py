"""A PyTorch capture of 1,000,000 events: `host_ops` beside HolisticTraceAnalysis, and the other
answers on captures at that size and at a tenth of it.

Run: python -m benchmarks.captures
"""

import json
import math
import sys
import tempfile
from pathlib import Path

from benchmarks.against_peers import peer_program
from benchmarks.inputs import write_capture
from benchmarks.measure import Table, medians, ours
from benchmarks.scaling import MOST_MEMORY, MOST_TIME, SIZES

TIMES_HTA, MOST_MEGABYTES = 5, 1000
WORK = {
    "`steps`": ("query", "steps"),
    "`host_ops`": ("query", "host_ops"),
    "`idle`": ("query", "idle"),
    "`critical_path`": ("query", "critical_path"),
    "`whatif --graph`": ("whatif", "--graph"),
}


def main():
    with tempfile.TemporaryDirectory() as temp:
        small, large = (write_capture(Path(temp, f"{size}.json"), size) for size in SIZES)
        command = ours("query", "host_ops", large, "--format=json")
        us, hta = medians(command, peer_program("hta_load.py", large), runs=3)
        total = sum(row["device_time"] for row in json.loads(us.output))
        assert math.isclose(total, float(hta.output.split()[-1]) * 1000, rel_tol=1e-3)
        beside = Table("Work", "gpnpu-perf", "HolisticTraceAnalysis", "Speed", "Target")
        ratio, target = hta.seconds / us.seconds, f"{TIMES_HTA}×, {MOST_MEGABYTES:,} MB"
        met = ratio >= TIMES_HTA and us.megabytes < MOST_MEGABYTES
        beside.row("Kineto to `host_ops`", us, hta, f"{ratio:.1f}×", target, met=met)
        print()
        table = Table("Work", *(f"{size:,} events" for size in SIZES), "Time", "Memory")
        for name, words in WORK.items():
            few, many = medians(ours(*words, small), ours(*words, large), runs=3)
            time, memory = many.seconds / few.seconds, many.megabytes / few.megabytes
            met = time <= MOST_TIME and memory <= MOST_MEMORY
            table.row(name, few, many, f"{time:.1f}×", f"{memory:.1f}×", met=met)
    return int(beside.missed or table.missed)


if __name__ == "__main__":
    sys.exit(main())
