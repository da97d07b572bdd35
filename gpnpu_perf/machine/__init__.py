"""The hardware as data."""

from gpnpu_perf.machine.files import load_machine, preset_names
from gpnpu_perf.machine.model import Machine

__all__ = ["Machine", "load_machine", "preset_names"]
