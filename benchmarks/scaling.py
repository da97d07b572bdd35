"""Each reader, writer and report at one size and at ten times that, and a 2 GB JSON file.

Run: python -m benchmarks.scaling
"""

import sys
import tempfile
from pathlib import Path

import gpnpu_perf as gp
from benchmarks.inputs import long_kernel
from benchmarks.measure import Table, medians, once, ours
from tests.support.vendor import write_vendor_trace
from tests.support.xspace import write_xspace

SIZES = (100_000, 1_000_000)
MOST_TIME, MOST_MEMORY = 12, 10
XLA_REPORTS = ("envelope", "roofline")
COUNT = "SELECT count(*) FROM gpnpu_slice"
_JSON_BYTES_PER_SLICE = 435


def write_inputs(folder, size):
    folder.mkdir()
    gp.save_kernel(long_kernel(size), folder / "kernel.json")
    run = gp.simulate(folder / "kernel.json", check=False)
    for name in ("trace.pb", "trace.json"):
        gp.write_trace(run, folder / name)
    write_vendor_trace(run, folder / "vendor.json")
    write_xspace(folder / "tpu.xplane.pb", size)


def commands(folder):
    kernel, tpu = folder / "kernel.json", folder / "tpu.xplane.pb"
    work = {
        "Read protobuf": ours("query", COUNT, folder / "trace.pb"),
        "Read JSON": ours("query", COUNT, folder / "trace.json"),
        "Read the vendor's JSON": ours("query", COUNT, folder / "vendor.json"),
        "Read XSpace": ours("query", COUNT, tpu),
        "Simulate and write protobuf": ours("sim", kernel, "-o", folder / "out.pb"),
        "Simulate and write JSON": ours("sim", kernel, "-o", folder / "out.json"),
        "`plot`": ours("plot", folder / "trace.pb", "-o", folder / "out.png"),
        "`diff`": ours("diff", folder / "trace.pb", folder / "trace.pb"),
        "`report`": ours("report", folder / "trace.pb", "-o", folder / "out.html"),
    }
    for name in (query.name.removesuffix(".sql") for query in gp.saved_queries()):
        work[f"`{name}`"] = ours("query", name, tpu if name in XLA_REPORTS else folder / "trace.pb")
    return work


def ten_times(table, folder):
    for size in SIZES:
        write_inputs(folder / str(size), size)
    small_work, large_work = (commands(folder / str(size)) for size in SIZES)
    for name in small_work:
        small, large = medians(small_work[name], large_work[name], runs=3)
        time, memory = large.seconds / small.seconds, large.megabytes / small.megabytes
        met = time <= MOST_TIME and memory <= MOST_MEMORY
        table.row(name, small, large, f"{time:.1f}×", f"{memory:.1f}×", met=met)


def two_gigabytes(folder):
    run = gp.simulate(long_kernel(2.05e9 / _JSON_BYTES_PER_SLICE), check=False)
    gp.write_trace(run, path := folder / "huge.json")
    del run
    size, cost = path.stat().st_size, once(ours("convert", path, "-o", folder / "huge.pb"))
    print(f"\nConverting {size / 1e9:.2f} GB of JSON to protobuf: {cost} (target: under 4,000 MB)")
    return size >= 2e9 and cost.megabytes < 4000


def main():
    table = Table("Work", *(f"{size:,} slices" for size in SIZES), "Time", "Memory")
    with tempfile.TemporaryDirectory() as temp:
        ten_times(table, Path(temp))
    with tempfile.TemporaryDirectory() as temp:
        fits = two_gigabytes(Path(temp))
    return int(table.missed or not fits)


if __name__ == "__main__":
    sys.exit(main())
