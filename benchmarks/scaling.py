"""Each reader, writer and report at one size and at ten times that, and a 2 GB JSON file.

Run: python -m benchmarks.scaling [traces] [jobs] [npus] [two_gigabytes]
The other commands are in `wide`, the reports on one capture in `captures`, and the GPU profilers'
readers in `gpu_profilers`.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import gpnpu_perf as gp
from benchmarks.inputs import long_kernel, write_onnx_runtime_profile, write_ranks
from benchmarks.measure import Table, chosen, medians, once, ours
from tests.support.npu_tables import neuron_profile, qhas_summary, write_json, write_neuron_parquet
from tests.support.quadric import write_vendor_trace
from tests.support.xspace import write_xspace

SIZES = (100_000, 1_000_000)
MOST_TIME, MOST_MEMORY = 12, 10
XLA_REPORTS = ("envelope", "roofline")
COUNT = "SELECT count(*) FROM gpnpu_slice"
_JSON_BYTES_PER_SLICE = 418
_NEURON_SLICES_PER_TILE, _QHAS_SLICES_PER_TILE = 15, 4


def work_on_traces(folder, size):
    """Writes the inputs, and gives the commands by name."""
    gp.save_kernel(long_kernel(size), folder / "kernel.json")
    gp.save_kernel(long_kernel(size // 4), folder / "quarter.json")
    run = gp.simulate(folder / "kernel.json", check=False)
    for name in ("trace.pb", "trace.json"):
        gp.write_trace(run, folder / name)
    write_vendor_trace(run, folder / "vendor.json")
    write_xspace(folder / "tpu.xplane.pb", size)
    kernel, tpu = folder / "kernel.json", folder / "tpu.xplane.pb"
    work = {
        "Read protobuf": ours("query", COUNT, folder / "trace.pb"),
        "Read JSON": ours("query", COUNT, folder / "trace.json"),
        "Read the vendor's JSON": ours("query", COUNT, folder / "vendor.json"),
        "Read XSpace": ours("query", COUNT, tpu),
        "Simulate and write protobuf": ours("sim", kernel, "-o", folder / "out.pb"),
        "Simulate and write JSON": ours("sim", kernel, "-o", folder / "out.json"),
        "`sim --cores 4`": ours(
            "sim", folder / "quarter.json", "--cores=4", "-o", folder / "out.pb"
        ),
    }
    for name in (query.name.removesuffix(".sql") for query in gp.saved_queries()):
        work[f"`{name}`"] = ours("query", name, tpu if name in XLA_REPORTS else folder / "trace.pb")
    return work


def work_on_jobs(folder, size):
    write_ranks(ranks := folder / "ranks", size)
    write_onnx_runtime_profile(profile := folder / "profile.json", size)
    archive = shutil.make_archive(str(ranks), "zip", ranks)
    return {
        "Read ONNX Runtime's profile": ours("query", COUNT, profile),
        "Read a zip of two ranks": ours("query", COUNT, archive),
        **{
            f"`diff --by {by}`": ours("diff", ranks, ranks, "--by", by)
            for by in ("op", "host_op", "step")
        },
        **{
            f"`{name}` on two ranks": ours("query", name, ranks)
            for name in ("collectives", "ranks", "memory", "roofline", "gaps")
        },
    }


def work_on_npus(folder, size):
    profile = neuron_profile(size // _NEURON_SLICES_PER_TILE)
    summary = qhas_summary(size // _QHAS_SLICES_PER_TILE)
    files = {
        "Neuron's JSON": write_json(folder / "neuron.json", profile),
        "Neuron's Parquet": write_neuron_parquet(folder / "neuron", profile),
        "a QHAS summary": write_json(folder / "qhas.json", summary),
    }
    return {f"Read {name}": ours("query", COUNT, path) for name, path in files.items()}


def ten_times(work_on, folder):
    table = Table("Work", *(f"{size:,} slices" for size in SIZES), "Time", "Memory")
    for size in SIZES:
        (folder / str(size)).mkdir()
    small_work, large_work = (work_on(folder / str(size), size) for size in SIZES)
    for name in small_work:
        small, large = medians(small_work[name], large_work[name], runs=1)
        time, memory = large.seconds / small.seconds, large.megabytes / small.megabytes
        met = time <= MOST_TIME and memory <= MOST_MEMORY
        table.row(name, small, large, f"{time:.1f}×", f"{memory:.1f}×", met=met)
    print()
    return not table.missed


def traces(folder):
    return ten_times(work_on_traces, folder)


def jobs(folder):
    return ten_times(work_on_jobs, folder)


def npus(folder):
    return ten_times(work_on_npus, folder)


def two_gigabytes(folder):
    run = gp.simulate(long_kernel(2.05e9 / _JSON_BYTES_PER_SLICE), check=False)
    gp.write_trace(run, path := folder / "huge.json")
    del run
    size, cost = path.stat().st_size, once(ours("convert", path, "-o", folder / "huge.pb"))
    print(f"Converting {size / 1e9:.2f} GB of JSON to protobuf: {cost} (target: under 4,000 MB)")
    return size >= 2e9 and cost.megabytes < 4000


def main():
    met = True
    for part in chosen(traces, jobs, npus, two_gigabytes):
        with tempfile.TemporaryDirectory() as temp:
            met &= part(Path(temp))
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
