"""A file to a timeline with roles, and back: a format and a dialect together."""

from gpnpu_perf.trace.dialects import ReadOptions
from gpnpu_perf.trace.reading import read_trace

__all__ = ["ReadOptions", "read_trace"]
