"""Times `optimize` on the stock kernel, and tabulates its gains on published ONNX models.

Run: python -m benchmarks.optimize [MORE.onnx ...]
Exits with 1 if the stock kernel misses a target, a result fails its check or is slower, or fewer
than three models improve.
"""

import json
import subprocess
import sys
import time
from math import ceil
from pathlib import Path
from typing import Any

import gpnpu_perf
from benchmarks.compile_models import MACHINE, MINILM_DIMS, int8_paths, minilm_paths

TARGET_SECONDS, TARGET_BELOW_D, FEWEST_IMPROVED = 30, 0.01, 3


def stock_meets_its_targets() -> bool:
    command = [sys.executable, "-m", "gpnpu_perf", "optimize", "mobilenet_v2", "--format=json"]
    began = time.perf_counter()
    cycles = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["cycles"]
    seconds = time.perf_counter() - began
    below = 1 - cycles / gpnpu_perf.simulate("mobilenet_v2:D").cycles
    print(
        f"mobilenet_v2: {cycles:,} cycles, {below:.1%} below D (target {TARGET_BELOW_D:.0%}), "
        f"in {seconds:.1f} s (target {TARGET_SECONDS} s)\n"
    )
    return seconds < TARGET_SECONDS and below >= TARGET_BELOW_D


def saving_on(name: str, path: Path, **options: Any) -> int:
    """Prints the model's row. A result that fails its check counts as slower."""
    kernel = gpnpu_perf.load_kernel(path, **options)
    began = time.perf_counter()
    result = gpnpu_perf.optimize(kernel)
    seconds = time.perf_counter() - began
    before, after = gpnpu_perf.simulate(kernel).cycles, gpnpu_perf.simulate(result.kernel)
    profile, saving = after.profile(), before - after.cycles
    ddr = ceil(profile["bytes"]["ddr_read"] / MACHINE.read_rate)
    compute = sum(profile["categories"][kind] for kind in ("mac", "alu", "all_to_all"))
    print(
        f"| {name} | {before:,} | {after.cycles:,} "
        f"| {saving / before:.1%} | {ddr:,} | {compute:,} "
        f"| {after.cycles / max(ddr, compute) - 1:.1%} | {len(result.steps)} | {seconds:.0f} |",
        flush=True,
    )
    return saving if gpnpu_perf.check(result.kernel, against=kernel).ok else -1


def main(*more: Path) -> int:
    passed = stock_meets_its_targets()
    titles = (
        "Before | After | Gain | DDR floor | Compute floor | Above the higher | Steps | Seconds"
    )
    print(f"| Model | {titles} |\n|---|" + "--:|" * 8)
    savings = [saving_on(name, path, quantize="int8") for name, path in int8_paths(more).items()]
    savings += [saving_on(name, path, dims=MINILM_DIMS) for name, path in minilm_paths().items()]
    improved = sum(saving > 0 for saving in savings)
    return int(not passed or min(savings) < 0 or improved < FEWEST_IMPROVED)


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
