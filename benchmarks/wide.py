"""Every command and its Python call, on each format, at one size and at ten times that.

Run: python -m benchmarks.wide [INPUT...], where an input is a function such as xspace
Both are timed as whole processes, with nothing cached. Ten times the size may take 12 times the
time and 10 times the memory.
"""

import gzip
import shutil
import sys
import tempfile
from pathlib import Path

import gpnpu_perf as gp
from benchmarks import gpu_profilers, inputs
from benchmarks.measure import Table, chosen, once, ours
from benchmarks.scaling import MOST_MEMORY, MOST_TIME
from tests.support import npu_tables
from tests.support.xspace import write_xspace

SIZES = (20_000, 200_000)
_NEURON_SLICES_PER_TILE, _QHAS_SLICES_PER_TILE = 15, 4
#: The command's words and the Python call. IN is the input, and OUT a name in an empty folder.
ON_A_TRACE = {
    "query gaps IN": "query('gaps', 'IN')",
    "analyze IN": "analyze('IN')",
    "advise IN": "advise('IN')",
    "whatif IN --scale=*=0.5": "whatif('IN', scale={'*': 0.5})",
    "diff IN IN": "diff('IN', 'IN')",
    "plot IN -o OUT.png": "plot('IN', output='OUT.png')",
    "report IN -o OUT.html": "report('IN', output='OUT.html')",
    "convert IN -o OUT.pb": "convert('IN', output='OUT.pb')",
    "store add OUT IN": "add_to_store('OUT', 'IN')",
}
ON_A_KERNEL = {
    "sim IN -o OUT.pb": "simulate('IN', output='OUT.pb')",
    "check IN": "check('IN')",
    "sweep IN --vary=pes=256,1024 -o OUT": "sweep('IN', {'pes': [256, 1024]}, store='OUT')",
}


def without(*commands):
    return {words: call for words, call in ON_A_TRACE.items() if words.split()[0] not in commands}


def kernel(folder, size):
    gp.save_kernel(inputs.long_kernel(size), path := folder / "kernel.json")
    return path, ON_A_KERNEL


def simulated_protobuf(folder, size):
    gp.simulate(inputs.long_kernel(size), check=False, output=(path := folder / "trace.pb"))
    return path, ON_A_TRACE


def simulated_json(folder, size):
    gp.simulate(inputs.long_kernel(size), check=False, output=(path := folder / "trace.json"))
    return path, ON_A_TRACE


def quadric(folder, size):
    inputs.write_long_vendor_trace(path := folder / "vendor.json", size)
    return path, ON_A_TRACE


def gzipped_kineto(folder, size):
    text = inputs.write_capture(folder / "capture.json", size).read_bytes()
    (path := folder / "capture.json.gz").write_bytes(gzip.compress(text, 6))
    return path, ON_A_TRACE | {"lanes IN -o OUT.toml": "draft_lanes('IN', output='OUT.toml')"}


def ranks(folder, size):
    inputs.write_ranks(path := folder / "ranks", size)
    return path, ON_A_TRACE


def xspace(folder, size):
    write_xspace(path := folder / "tpu.xplane.pb", size)
    return path, ON_A_TRACE


def nsight(folder, size):
    return gpu_profilers.write_export(folder / "export.sqlite", size // 2), ON_A_TRACE


def rocpd(folder, size):
    return gpu_profilers.write_rocpd(folder / "run.db", size), ON_A_TRACE


def rocprof_csv(folder, size):
    return gpu_profilers.write_csv(folder / "kernel_trace.csv", size), ON_A_TRACE


def onnx_runtime(folder, size):
    inputs.write_onnx_runtime_profile(path := folder / "profile.json", size)
    return path, ON_A_TRACE


def neuron(folder, size):
    profile = npu_tables.neuron_profile(size // _NEURON_SLICES_PER_TILE)
    return npu_tables.write_neuron_parquet(folder / "neuron", profile), ON_A_TRACE


def qhas(folder, size):
    summary = npu_tables.qhas_summary(size // _QHAS_SLICES_PER_TILE)
    return npu_tables.write_json(folder / "qhas.json", summary), ON_A_TRACE


def costs_of(words, call, path):
    """Through the command, and through Python."""
    out = path.parent / "out"

    def filled(text):
        return text.replace("IN", str(path)).replace("OUT", str(out / "made"))

    for command in (
        ours(*map(filled, words.split())),
        [sys.executable, "-c", f"import gpnpu_perf; gpnpu_perf.{filled(call)}"],
    ):
        out.mkdir()
        yield once(command)
        shutil.rmtree(out)


def main():
    doors = (f"{door}, {size:,}" for size in SIZES for door in ("Command", "Python"))
    table = Table("Input", "Work", *doors, "Time", "Memory")
    npus = (kernel, simulated_protobuf, simulated_json, quadric, neuron, qhas)
    gpus = (gzipped_kineto, ranks, xspace, nsight, rocpd, rocprof_csv, onnx_runtime)
    for write in chosen(*npus, *gpus):
        with tempfile.TemporaryDirectory() as few, tempfile.TemporaryDirectory() as many:
            (small, work), (large, _) = map(write, (Path(few), Path(many)), SIZES)
            for words, call in work.items():
                before, after = ([*costs_of(words, call, path)] for path in (small, large))
                pairs = list(zip(before, after, strict=True))
                time = max(b.seconds / a.seconds for a, b in pairs)
                memory = max(b.megabytes / a.megabytes for a, b in pairs)
                names = write.__name__, f"`{words.partition(' IN')[0].removesuffix(' OUT')}`"
                met = time <= MOST_TIME and memory <= MOST_MEMORY
                table.row(*names, *before, *after, f"{time:.1f}×", f"{memory:.1f}×", met=met)
    return int(table.missed)


if __name__ == "__main__":
    sys.exit(main())
