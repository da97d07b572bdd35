"""The built-in kernels."""

from gpnpu_perf.common.errors import GpnpuError, unknown_name
from gpnpu_perf.kernel.library import mobilenet_v2
from gpnpu_perf.kernel.model import Kernel


def built_in_names() -> list[str]:
    return ["mobilenet_v2"]


def built_in(name: str) -> Kernel:
    if name not in built_in_names():
        raise GpnpuError(unknown_name("built-in kernel", name, built_in_names()))
    return mobilenet_v2.build()
