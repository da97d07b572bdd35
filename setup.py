"""Compiles the per-event loops, and ships `queries/` inside the package."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

loops = [
    Extension(".".join(source.with_suffix("").parts), [source.as_posix()])
    for source in sorted(Path("gpnpu_perf").glob("*/loops/[a-z]*.py"))
]
generated = [Path("build", loop.sources[0]).with_suffix(".c") for loop in loops]
# Cython misses a cimport under an `if`, so a changed C type must rebuild every loop.
declared = max(path.stat().st_mtime for path in Path("gpnpu_perf").glob("*/loops/*.pxd"))
extensions = cythonize(
    loops,
    force=any(path.stat().st_mtime < declared for path in generated if path.exists()),
    build_dir="build",
    compiler_directives={
        "language_level": 3,
        "boundscheck": True,
        "wraparound": False,
        "initializedcheck": False,
    },
)
for extension in extensions:
    extension.optional = True  # without a C compiler the same source runs as Python

setup(
    packages=[*find_packages(include=["gpnpu_perf*"]), "gpnpu_perf.queries"],
    package_dir={"gpnpu_perf.queries": "queries"},
    ext_modules=extensions,
    options={"build_ext": {"parallel": 2}},
)
