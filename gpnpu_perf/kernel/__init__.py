"""The immutable program, its builder and its file format."""

from gpnpu_perf.kernel.builder import KernelBuilder
from gpnpu_perf.kernel.files import save_kernel
from gpnpu_perf.kernel.model import Kernel

__all__ = ["Kernel", "KernelBuilder", "save_kernel"]
