"""Bytes to a timeline and back."""

from gpnpu_perf.formats.dialects import ReadOptions
from gpnpu_perf.formats.reading import read_trace
from gpnpu_perf.formats.writing import write_trace

__all__ = ["ReadOptions", "read_trace", "write_trace"]
