"""How a rewrite says no."""

from gpnpu_perf.common.errors import GpnpuError


class RewriteError(GpnpuError):
    """The rewrite is illegal here, would change nothing, or needs more memory than there is."""
