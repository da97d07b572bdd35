from functools import cache

import pytest

import gpnpu_perf
from tests.support.vendor import write_vendor_trace


@pytest.fixture(scope="session")
def vendor_trace_of(tmp_path_factory):
    """`vendor_trace_of("mobilenet_v2")` is that kernel's trace in the vendor's dialect."""
    folder = tmp_path_factory.mktemp("vendor")

    @cache
    def path_of(kernel="mobilenet_v2", level="standard"):
        path = folder / f"{kernel.replace(':', '-')}-{level}.json"
        return write_vendor_trace(gpnpu_perf.simulate(kernel), path, level)

    return path_of
