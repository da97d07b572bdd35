"""Each parser as a function of a file, with valid inputs to start from.

A target may raise GpnpuError. Anything else that it raises is a finding.
"""

import gzip
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

import gpnpu_perf as gp
from gpnpu_perf.sql import catalog, perfetto_sql, text, window
from tests.support import foreign

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests" / "samples"
_MOST_STEPS = 20_000  # a valid kernel may loop for as long as it likes


@dataclass(frozen=True)
class Target:
    parse: Callable[[Path], object]
    seeds: Callable[[], list[bytes]]
    suffix: str = ""

    def run(self, data, folder):
        """Whether the input was accepted."""
        path = folder / f"input{self.suffix}"
        path.write_bytes(data)
        with suppress(gp.GpnpuError):
            self.parse(path)
            return True
        return False


def use_trace(path, **options):
    """What was read must also survive being written, read again and reported on."""
    timeline = gp.read_trace(path, **options)
    choice = zlib.crc32(path.read_bytes())
    if choice % 8 < 2 and len(timeline.slices):
        gp.write_trace(timeline, copy := path.with_name("copy.json" if choice % 2 else "copy.pb"))
        try:
            again = gp.read_trace(copy)
        except gp.GpnpuError as error:
            raise AssertionError(f"cannot read what was written: {error}") from None
        assert len(again.slices) == len(timeline.slices) or again.dialect != timeline.dialect
    if choice % 64 == 0:  # a query costs as much as fifty reads
        gp.query("gaps" if timeline.cores else "SELECT * FROM slice, args LIMIT 9", timeline)


def use_kernel(path):
    from gpnpu_perf.kernel.program import Loop

    def steps(block):
        return sum(one.count * steps(one.body) if isinstance(one, Loop) else 1 for one in block)

    kernel = gp.load_kernel(path)
    if steps(kernel.program) < _MOST_STEPS:
        gp.write_trace(gp.simulate(kernel), path.with_name("run.pb"))


def use_machine(path):
    gp.simulate(SAMPLES / "kernel_v1.json", gp.load_machine(path), check=False).profile()


def use_sql(path):
    """Up to the engine, which has its own parser: a fuzzer must not run arbitrary SQL."""
    query = catalog.find_query(path)
    sql = query.bound({})
    text.selects_every_column(text.rewrite_extract_arg(sql, lambda where, key: key))
    perfetto_sql.statements(sql, None, "trace")


def use_window(path):
    typed = path.read_bytes().decode(errors="surrogateescape")
    with suppress(gp.GpnpuError):
        window.choose_region(typed, [("region: 1 / 2", 1), ("region: 2 / 2", 3)])
    text.literal(text.typed(typed))
    window.between(typed)


def samples(*patterns):
    return [path.read_bytes() for pattern in patterns for path in sorted(SAMPLES.glob(pattern))]


def own_trace(suffix):
    k = gp.KernelBuilder("small")
    with k.region("all"):
        k.compute("use", reads=[k.read(k.load(k.constant("weights", 4096)))], mac=10)
    with tempfile.TemporaryDirectory() as folder:
        gp.write_trace(gp.simulate(k), path := Path(folder) / f"trace{suffix}")
        return path.read_bytes()


def chrome_seeds():
    plain = foreign.chrome_json()
    zstd = pa.compress(plain, "zstd", asbytes=True)
    utf16 = plain.decode().encode("utf-16")
    return [plain, gzip.compress(plain, mtime=0), zstd, utf16, own_trace(".json")]


def perfetto_seeds():
    return [*map(foreign.perfetto_trace, foreign.FEATURES), own_trace(".pb")]


def sql_seeds():
    own = b"SELECT *, EXTRACT_ARG(arg_set_id, 'debug.n') /* x */ FROM slice, gpnpu_busy; -- '"
    return [own, (ROOT / "queries" / "gaps.sql").read_bytes()[:1500]]


TARGETS = {
    "chrome": Target(use_trace, chrome_seeds),
    "perfetto": Target(use_trace, perfetto_seeds),
    "kernel": Target(use_kernel, lambda: samples("kernel_v*.json"), ".json"),
    "machine": Target(use_machine, lambda: samples("machine_v*.toml"), ".toml"),
    "sql": Target(use_sql, sql_seeds, ".sql"),
    "window": Target(use_window, lambda: [b"40,000:120k", b"20us:1.5ms", b"2#3"]),
}
