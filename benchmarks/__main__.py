"""Runs the benchmarks that are named, or all. Exits with 1 if any misses a target."""

import subprocess
import sys

ALL = (
    "everyday",
    "against_peers",
    "wide",
    "scaling",
    "compile_models",
    "cores",
    "language_models",
    "node_tests",
    "optimize",
    "store",
    "ingest",
    "gpu_profilers",
    "job",
    "captures",
    "replay",
)

missed = []
for name in sys.argv[1:] or ALL:
    print(f"\n## {name}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
        missed.append(name)
sys.exit(f"\nFailed or missed a target: {', '.join(missed)}" if missed else 0)
