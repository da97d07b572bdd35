"""What changed between two traces, from the rows of their reports."""

from gpnpu_perf.compare.runs import Diff, compare

__all__ = ["Diff", "compare"]
