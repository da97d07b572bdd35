import gc
import json
import os
import signal
from dataclasses import dataclass
from functools import cache

import pytest

import gpnpu_perf
from gpnpu_perf.cli.app import run
from gpnpu_perf.sql.perfetto.binary import VARIABLE
from gpnpu_perf.store.cache_files import SIZE_VARIABLE
from tests.support import tools, trace_processor
from tests.support.quadric import write_vendor_trace

pytest_plugins = ["tests.support.capture_fixtures", "tests.support.store_fixtures"]


def pytest_configure():
    # A background job ignores Ctrl-C, and so would the commands that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture, marker in {"browser": "browser", "shared_traces": "real"}.items():
            if fixture in item.fixturenames:
                item.add_marker(marker)


def pytest_collection_finish():
    # Otherwise the collector walks every imported module again and again: 8% of the tests' CPU.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def real_trace_processor():
    os.environ[VARIABLE] = trace_processor.binary()


@pytest.fixture(scope="session", autouse=True)
def no_cache():
    """The user's stays untouched. To move XDG_CACHE_HOME would empty uv's and matplotlib's too."""
    os.environ[SIZE_VARIABLE] = "0"


@pytest.fixture(params=["duckdb", "trace_processor"])
def engine(request):
    return request.param


@pytest.fixture(scope="session")
def shared_traces():
    folder = tools.real_traces()
    if not (folder / "expected.json").exists():
        pytest.skip(f"no real traces: set {tools.REAL_TRACES} to the folder of expected.json")
    return folder


@pytest.fixture(scope="session")
def expected(shared_traces):
    return json.loads((shared_traces / "expected.json").read_text())


@pytest.fixture(scope="session")
def trace_of(tmp_path_factory):
    """`trace_of("mobilenet_v2:A", ".json")` is that kernel's trace file, written once."""
    folder = tmp_path_factory.mktemp("built-in")

    def path_of(kernel="mobilenet_v2", suffix=".pb"):
        path = folder / (kernel.replace(":", "-") + suffix)
        if not path.exists():
            gpnpu_perf.write_trace(gpnpu_perf.simulate(kernel), path)
        return path

    return path_of


@pytest.fixture(scope="session")
def vendor_trace_of(tmp_path_factory):
    """`vendor_trace_of("mobilenet_v2")` is that kernel's trace in the vendor's dialect."""
    folder = tmp_path_factory.mktemp("vendor")

    @cache
    def path_of(kernel="mobilenet_v2", level="standard"):
        path = folder / f"{kernel.replace(':', '-')}-{level}.json"
        return write_vendor_trace(gpnpu_perf.simulate(kernel), path, level)

    return path_of


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status in (0, 1), self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capfd):
    """Runs a command line in this process."""

    def invoke(*arguments):
        capfd.readouterr()
        status = run([str(argument) for argument in arguments])
        return Outcome(status, *capfd.readouterr())

    return invoke
