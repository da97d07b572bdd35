"""Peak memory and speed of `ingest` for a short stream and a long one, through a real pipe.

Run: python -m benchmarks.ingest
Exits with 1 if twenty times the events take over 1.25 times the memory.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PRODUCER = Path(__file__).parents[1] / "examples" / "producer.py"
SIZES = (100_000, 2_000_000)
MOST_GROWTH = 1.25


def measure(events: int, output: Path) -> tuple[float, float]:
    """CPU seconds and peak megabytes of `ingest` alone."""
    produce = [sys.executable, str(PRODUCER), str(events // 2)]
    ingest = [sys.executable, "-m", "gpnpu_perf", "ingest", "-o", str(output), "--format", "json"]
    with (
        subprocess.Popen(produce, stdout=subprocess.PIPE) as producer,
        subprocess.Popen(ingest, stdin=producer.stdout, stdout=subprocess.PIPE) as reader,
    ):
        assert reader.stdout is not None
        assert json.load(reader.stdout)["arrows"] == events // 2
        usage = os.wait4(reader.pid, 0)[2]
    per_megabyte = 1 << 20 if sys.platform == "darwin" else 1 << 10
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / per_megabyte


def main() -> int:
    print("| Output | Events | CPU, s | Events a second | Peak memory, MB | File, MB |")
    print("|---|--:|--:|--:|--:|--:|")
    growths = []
    for suffix in (".pb", ".json"):
        peaks = []
        for events in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                output = Path(folder) / f"trace{suffix}"
                seconds, peak = measure(events, output)
                size = output.stat().st_size / (1 << 20)
            peaks.append(peak)
            speed = f"{seconds:.1f} | {events / seconds:,.0f}"
            print(f"| {suffix} | {events:,} | {speed} | {peak:.0f} | {size:.0f} |", flush=True)
        growths.append(peaks[-1] / peaks[0])
    return int(max(growths) > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
