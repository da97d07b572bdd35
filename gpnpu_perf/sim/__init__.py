"""A kernel and a machine to a timeline."""

from gpnpu_perf.sim.run import LEVELS, Level, Run, simulate

__all__ = ["LEVELS", "Level", "Run", "simulate"]
