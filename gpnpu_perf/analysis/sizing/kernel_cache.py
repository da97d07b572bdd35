"""One kernel or model on many machines, compiled again only when that would change it."""

from collections.abc import Mapping
from typing import Any

from gpnpu_perf.inputs.kernels import KernelLike, is_model, load_kernel
from gpnpu_perf.machine import Machine
from gpnpu_perf.npu.kernel import Kernel

# The compiler's output depends on none of these.
TIMING_ONLY = (
    "name", "clock", "ext_read_bw", "ext_write_bw", "ddr_efficiency", "axi_efficiency",
    "ddr_axi_width", "pls_bytes_per_cycle", "icache_fill_cycles", "dma_setup_cycles",
    "dma_latency_cycles", "host_microseconds", "host_bw", "host_threads", "host_output_passes",
)  # fmt: skip


class KernelCache:
    """Keeps the `most` kernels used last, and so also their checks and their streams of steps."""

    def __init__(self, source: KernelLike, most: int) -> None:
        self._source, self._most = source, most
        self._kernels: dict[str, Kernel] = {}

    def for_machine(self, machine: Machine, options: Mapping[str, Any]) -> Kernel:
        """`options` are keywords of `load_kernel`."""
        settings = machine.settings() if is_model(self._source) else {}
        key = repr((options, [item for item in settings.items() if item[0] not in TIMING_ONLY]))
        target = machine if settings else None
        kernel = self._kernels.pop(key, None) or load_kernel(self._source, target, **options)
        self._kernels[key] = kernel  # the most recently used is last
        if len(self._kernels) > self._most:
            del self._kernels[next(iter(self._kernels))]
        return kernel.fitted_to(machine)
