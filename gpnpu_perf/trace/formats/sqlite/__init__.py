"""SQLite databases. Only their tables tell which profiler wrote them."""

import re
from collections.abc import Collection

from gpnpu_perf.trace.formats.registry import Format
from gpnpu_perf.trace.formats.rocprof import other_outputs


def _companions(name: str, beside: Collection[str]) -> list[str]:
    """Its log, the report that Nsight exported it from, and rocprofv3's other outputs."""
    stem = re.sub(r"\.\w+(\.gz|\.zst)?$", "", name)
    return [f"{name}-wal", f"{stem}.nsys-rep", f"{stem}.qdrep", *other_outputs(name, beside)]


FORMAT = Format(
    __name__,
    "Nsight Systems or rocprofv3 SQLite",
    lambda head: head.startswith(b"SQLite format 3\0"),
    companions=_companions,
)
