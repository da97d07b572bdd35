"""Compiles the per-event loops, and ships `queries/` inside the package."""

import hashlib
import os
import shutil
import sys
from multiprocessing import get_start_method
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

RUNTIME = "gpnpu_perf.trace.timeline.loops._runtime"  # Cython's own support code, compiled once
FLAGS = [] if os.name == "nt" or "CFLAGS" in os.environ else ["-O2", "-g0"]  # halves the build


class BuildOnce(build_ext):
    """Keeps each binary in `build/`, because an editable install discards its build folder."""

    def build_extension(self, extension: Extension) -> None:
        binary = Path(self.get_ext_fullpath(extension.name))
        tools = [os.environ.get(name) for name in ("CC", "CFLAGS", "LDFLAGS", "ARCHFLAGS")]
        key = hashlib.sha256(repr([sys.version, self.plat_name, FLAGS, tools]).encode())
        key.update(Path(extension.sources[0]).read_bytes())
        kept = Path("build", "binaries", key.hexdigest(), binary.name)
        if kept.exists():
            binary.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(kept, binary)
        else:
            super().build_extension(extension)
            kept.parent.mkdir(parents=True, exist_ok=True)
            Path(shutil.copy(binary, kept.with_suffix(".part"))).replace(kept)


sources = sorted(Path("gpnpu_perf").glob("**/loops/[a-z]*.py"))
loops = [Extension(".".join(path.with_suffix("").parts), [path.as_posix()]) for path in sources]
declared = max(path.stat().st_mtime for path in Path("gpnpu_perf").glob("**/*.pxd"))
for source in sources:
    generated = Path("build", source).with_suffix(".c")
    if generated.exists() and generated.stat().st_mtime > max(declared, source.stat().st_mtime):
        generated.touch()  # pip installs Cython anew each time, so its headers would look newer
    else:
        generated.unlink(missing_ok=True)  # Cython itself misses a cimport under an `if`
extensions = cythonize(
    [*loops, Extension(RUNTIME, [])],
    shared_utility_qualified_name=RUNTIME,
    build_dir="build",
    cache=os.environ.get("GPNPU_PERF_TEST_CYTHON_CACHE"),  # for builds of one unchanged source
    nthreads=os.cpu_count() if get_start_method() == "fork" else 0,  # others would rerun this file
    compiler_directives={
        "language_level": 3,
        "boundscheck": True,
        "wraparound": False,
        "initializedcheck": False,
        "show_performance_hints": False,  # they only advise against checking bounds
    },
)
for extension in extensions:
    extension.optional = True  # without a C compiler the same source runs as Python
    extension.extra_compile_args = FLAGS

setup(
    packages=[*find_packages(include=["gpnpu_perf*"]), "gpnpu_perf.queries"],
    package_dir={"gpnpu_perf.queries": "queries"},
    ext_modules=extensions,
    cmdclass={"build_ext": BuildOnce},
    options={"build_ext": {"parallel": os.cpu_count(), "force": True}},
)
