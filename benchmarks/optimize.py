"""Times `optimize` on the stock kernel, and tabulates its gains on published ONNX models.

Run: python -m benchmarks.optimize [--setup CYCLES] [MORE.onnx ...]
Exits with 1 if the stock kernel or the matmul misses a target, a result fails its check or is
slower, advice on a trace reaches under 80% of its gain or takes longer a slice on a longer trace,
or, with no set-up cost, more than one model ends over 5% above its floor.
"""

import argparse
import sys
import tempfile
import time
from math import ceil, inf
from pathlib import Path
from typing import Any

import gpnpu_perf
from benchmarks.compile_models import MACHINE, MINILM_DIMS, int8_paths, minilm_paths
from benchmarks.inputs import long_kernel
from benchmarks.measure import once, ours
from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.optimize.search import break_even_setup
from gpnpu_perf.npu.optimize.simulated import Simulated

TARGET_SECONDS, TARGET_BELOW_D, TARGET_ABOVE_HAND = 30, 0.01, 0.1
TARGET_ABOVE_FLOOR, MOST_MISSES = 0.05, 1
TARGET_ADVISED = 0.8  # of the gain
LONG_TRACES = (25_000, 250_000, 750_000)  # slices. In the last, prefetching fills the memories
EXAMPLES = Path(__file__).parents[1] / "examples"


def stock_meets_its_targets(machine: Machine) -> bool:
    began = time.perf_counter()
    result = gpnpu_perf.optimize("mobilenet_v2", machine)
    seconds = time.perf_counter() - began
    tuned = Simulated(gpnpu_perf.load_kernel("mobilenet_v2:D"), machine)
    below = 1 - result.cycles / tuned.cycles
    setup = break_even_setup(tuned, Simulated(result.kernel, machine))
    print(
        f"mobilenet_v2: {result.cycles:,} cycles, {below:.1%} below D (target "
        f"{TARGET_BELOW_D:.0%}), in {seconds:.1f} s (target {TARGET_SECONDS} s). It has "
        f"{result.copies} copies and D has {tuned.copies}. Set-up at which its lead ends: {setup}"
    )
    return seconds < TARGET_SECONDS and below >= TARGET_BELOW_D


def matmul_meets_its_target(machine: Machine) -> bool:
    result = gpnpu_perf.optimize(EXAMPLES / "naive_matmul.py", machine)
    by_hand = gpnpu_perf.simulate(EXAMPLES / "resident_matmul.py", machine).cycles
    print(f"naive matmul: {result.cycles_before:,} to {result.cycles:,}; by hand {by_hand:,}\n")
    return result.cycles <= (1 + TARGET_ABOVE_HAND) * by_hand


def advice_scales(machine: Machine) -> bool:
    per_slice = []
    with tempfile.TemporaryDirectory() as folder:
        for slices in LONG_TRACES:
            trace = Path(folder) / "long.pb"
            gpnpu_perf.write_trace(gpnpu_perf.simulate(long_kernel(slices), machine), trace)
            cost = once(ours("advise", trace))
            print(f"advise on {slices:,} slices: {cost}", flush=True)
            per_slice.append(cost.seconds / slices)
    return max(per_slice[1:]) <= per_slice[0]


def share_above_floor(name: str, path: Path, machine: Machine, **options: Any) -> float:
    """Prints the model's row. It is infinite for a wrong or slower result, or poor advice."""
    kernel = gpnpu_perf.load_kernel(path, machine, **options)
    began = time.perf_counter()
    result = gpnpu_perf.optimize(kernel, machine)
    seconds = time.perf_counter() - began
    before, after = (gpnpu_perf.simulate(one, machine) for one in (kernel, result.kernel))
    ddr = ceil(after.profile()["bytes"]["ddr_read"] / machine.read_rate)
    # From the kernel as compiled, so that the all-to-alls which fusing adds count as overhead.
    compute = sum(before.profile()["categories"][kind] for kind in ("mac", "alu", "all_to_all"))
    above = after.cycles / max(ddr, compute) - 1
    # Only changes to the schedule count, as `optimize` changes neither numbers nor the machine.
    advised = sum(one.saving for one in gpnpu_perf.advise(before) if one.basis == "replay")
    gain = before.cycles - after.cycles
    print(
        f"| {name} | {before.cycles:,} | {after.cycles:,} | {1 - after.cycles / before.cycles:.1%} "
        f"| {ddr:,} | {compute:,} | {above:.1%} | {result.copies_before:,} to {result.copies:,} "
        f"| {seconds:.0f} | {advised / max(gain, 1):.0%} |",
        flush=True,
    )
    is_sound = after.cycles <= before.cycles and gpnpu_perf.check(result.kernel, against=kernel).ok
    is_advised = advised >= TARGET_ADVISED * gain
    return above if is_sound and is_advised else inf


def main(*more: Path, setup: int = 0) -> int:
    machine = MACHINE.with_settings(dma_setup_cycles=setup)
    parts = advice_scales, stock_meets_its_targets, matmul_meets_its_target
    passed = [part(machine) for part in parts]
    titles = (
        "Before | After | Gain | DDR floor | Compute floor | Above the higher | Copies | Seconds"
    )
    print(f"| Model | {titles} | Advised |\n|---|" + "--:|" * 9)
    shares = [
        share_above_floor(name, path, machine, **options)
        for paths, options in (
            (int8_paths(more), {"quantize": "int8"}),
            (minilm_paths(), {"dims": MINILM_DIMS}),
        )
        for name, path in paths.items()
    ]
    misses = sum(share > TARGET_ABOVE_FLOOR for share in shares)
    return int(not all(passed) or inf in shares or (not setup and misses > MOST_MISSES))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("more", nargs="*", type=Path)
    parser.add_argument("--setup", type=int, default=0)
    arguments = parser.parse_args()
    sys.exit(main(*arguments.more, setup=arguments.setup))
