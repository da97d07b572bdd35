"""Each parser as a function of a file.

A target may raise GpnpuError. Anything else that it raises is a finding.
"""

import io
import operator
import re
import sqlite3
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import gpnpu_perf as gp
from gpnpu_perf.npu.kernel.program import Loop
from gpnpu_perf.sql.lang import catalog, text
from gpnpu_perf.sql.perfetto import script
from gpnpu_perf.sql.tables import planner, window
from gpnpu_perf.trace.dialects.lanes_file import read_lanes_file
from gpnpu_perf.trace.formats import source
from gpnpu_perf.trace.formats.chrome import segments
from gpnpu_perf.trace.formats.perfetto import paging
from gpnpu_perf.trace.formats.source import is_archive, unpack
from tests.fuzz import mutations, seeds
from tests.fuzz.seeds import SAMPLES
from tests.support.timelines import content

_TINY_BYTES, _MOST_EDITS = 300, 12
_MOST_STEPS = 20_000  # a valid kernel may loop for as long as it likes


@dataclass(frozen=True)
class Target:
    parse: Callable[[Path], object]
    seeds: Callable[[], list[bytes]]
    suffix: str = ""
    quick_runs: int = 200  # in `make test`

    def run(self, data, folder):
        """Whether the input was accepted."""
        path = folder / f"input{self.suffix}"
        path.write_bytes(data)
        with suppress(gp.GpnpuError):
            self.parse(path)
            return True
        return False


def must_read(path):
    try:
        return gp.read_trace(path)
    except gp.GpnpuError as error:
        raise AssertionError(f"cannot read what was written: {error}") from None


def use_trace(path, choice=None, **options):
    """Some of what is read is also written, read again and reported on, which costs far more."""
    timeline = gp.read_trace(path, **options)
    choice = zlib.crc32(path.read_bytes()) if choice is None else choice
    if choice % 8 < 2 and len(timeline.slices):
        gp.write_trace(timeline, copy := path.with_name("copy.json" if choice % 2 else "copy.pb"))
        added = len(must_read(copy).slices) - len(timeline.slices)
        assert added == 0 if timeline.cores else added >= 0  # a dialect may add slices, once
    if choice % 64 == 0:
        sql = "gaps" if timeline.cores else "SELECT * FROM slice, args LIMIT 9"
        gp.query(sql, timeline, engine="duckdb")


def use_archive(path):
    """Unpacked here, since a command keeps an archive's folder until the process ends."""
    with TemporaryDirectory() as outer, path.open("rb") as file:
        (folder := Path(outer, "a", "b")).mkdir(parents=True)
        packed = source.Source(file, path.name, path)
        if not is_archive(packed.head):
            raise gp.GpnpuError("no archive")
        unpack(packed, folder)
        files = [each for each in Path(outer).rglob("*") if not each.is_dir()]
        assert all(folder in each.parents and not each.is_symlink() for each in files)
        gp.read_job(folder)


def among_files(files, main):
    """The input is one of a trace's files, and the others beside it are sound."""

    def use(path):
        sound, data = files(), path.read_bytes()
        replaced = max(sound, key=lambda name: sum(map(operator.eq, sound[name][:200], data)))
        for name, rows in (sound | {replaced: data}).items():
            path.with_name(name).write_bytes(rows)
        use_trace(path.with_name(next(name for name in sound if main in name)), zlib.crc32(data))

    return Target(use, lambda: list(files().values()), quick_runs=40)


def use_cells(seed):
    """Changes values and the schema of a sound database. Damaged pages seldom get past SQLite."""

    def use(path):
        edits = path.read_bytes()
        path.write_bytes(seed())
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = OFF")
            for at in range(0, min(len(edits), 4 * _MOST_EDITS) - 3, 4):
                with suppress(sqlite3.Error):
                    mutations.edit_database(database, *edits[at : at + 4])
        use_trace(path, zlib.crc32(edits))

    return use


def use_threads(path):
    """Cut into tiny parts for three threads, a file gives what it gives to one."""

    def outcome(threads):
        with (
            patch.object(source, "PIECE_BYTES", _TINY_BYTES),
            patch.object(source, "_HEAD_BYTES", _TINY_BYTES),
            patch.multiple(segments, _SEGMENT_BYTES=_TINY_BYTES, thread_count=lambda: threads),
            patch.multiple(paging, _LEAST_BYTES=_TINY_BYTES, thread_count=lambda: threads),
        ):
            try:
                return repr(content(gp.read_trace(path)))  # as text, since NaN is not NaN
            except gp.GpnpuError as error:
                return error

    alone, together = outcome(1), outcome(3)
    assert str(alone) == str(together)
    if isinstance(alone, gp.GpnpuError):
        raise alone


def use_plain_lines(path):
    """An escape in a key means the same, and keeps its line from taking the short cut."""

    def outcome(lines):
        result = gp.ingest(io.BytesIO(lines), output := path.with_name("ingested.pb"))
        slices, *_ = content(timeline := must_read(output))
        names = [timeline.strings.get(name) for name in timeline.slices.name]
        args = [timeline.args.of(index) | {"gpnpu_trace": 0} for index in range(len(names))]
        return repr((result.slices, result.bad_lines, slices, names, args, timeline.lanes))

    lines = path.read_bytes()
    escaped = re.sub(rb'(?m)^(\s*\{\s*")s(?=lice")', rb"\1\\u0073", lines)
    assert outcome(lines) == outcome(escaped)


def use_rank(path):
    """The input is joined with a sound rank of the same job."""
    (other := path.with_name("other.json")).write_bytes(seeds.ranks()[-1])
    gp.write_trace(gp.read_job(path, other), path.with_name("job.pb"))


def use_kernel(path):
    def steps(block):
        return sum(one.count * steps(one.body) if isinstance(one, Loop) else 1 for one in block)

    kernel = gp.load_kernel(path)
    if steps(kernel.program) < _MOST_STEPS:
        gp.write_trace(gp.simulate(kernel), path.with_name("run.pb"))


def use_model(path):
    gp.load_kernel(path, quantize="int8")


def use_machine(path):
    gp.simulate(SAMPLES / "kernel_v1.json", gp.load_machine(path), check=False).profile()


def use_npu(path):
    """Whatever is read has a draft that can be read in turn, or no slice with a length."""
    use_trace(path)
    gp.draft_lanes(path, output=(draft := path.with_name("draft.toml")))
    try:
        read_lanes_file(draft)
    except gp.GpnpuError as error:
        raise AssertionError(error) from None


def use_lanes(path):
    (trace := path.with_name("chip.json")).write_bytes(seeds.OTHER_CHIP)
    use_trace(trace, zlib.crc32(path.read_bytes()), lanes=path)


def use_stream(path):
    output = path.with_name("ingested.pb")
    with path.open("rb") as stream:
        gp.ingest(stream, output)
    must_read(output)


def use_sql(path):
    """What users type with a query. It stops short of the engine, which would run anything."""
    typed = path.read_bytes().decode(errors="surrogateescape")
    text.literal(text.typed(typed))
    with suppress(gp.GpnpuError):
        window.windows_sql(window.Part(window=typed))
    with suppress(gp.GpnpuError):
        window.choose_region(typed, [("region: 1 / 2", 1), ("region: 2 / 2", 3)])
    sql = catalog.find_query(path).bound({})
    planner.may_read_unnamed_columns(text.rewrite_extract_arg(sql, lambda _, key: key), {"slice"})
    script.statements(sql, None, "trace")


TARGETS = {
    "chrome": Target(use_trace, seeds.chrome),
    "perfetto": Target(use_trace, seeds.perfetto),
    "xspace": Target(use_trace, seeds.xspace),
    "nsight": Target(use_trace, seeds.nsight),
    "rocprof": Target(use_trace, seeds.rocprof),
    "nsight_cells": Target(
        use_cells(lambda: seeds.nsight()[0]), seeds.database_edits, quick_runs=20
    ),
    "rocpd_cells": Target(use_cells(seeds.rocpd), seeds.database_edits, quick_runs=20),
    "rocprof_csv_run": among_files(seeds.rocprof_csv_run, "kernel_trace"),
    "neuron": Target(use_trace, seeds.neuron, quick_runs=60),
    "neuron_tables": among_files(seeds.neuron_tables, "Instruction"),
    "npus": Target(use_npu, seeds.npus, quick_runs=60),
    "qhas": Target(use_trace, seeds.qhas, quick_runs=60),
    "archive": Target(use_archive, seeds.archives, quick_runs=100),
    "zstd": Target(use_trace, seeds.zstd, quick_runs=60),
    "threads": Target(use_threads, seeds.long_traces, quick_runs=60),
    "plain_lines": Target(use_plain_lines, seeds.plain_lines, quick_runs=40),
    "job": Target(use_rank, seeds.ranks),
    "stream": Target(use_stream, lambda: seeds.samples("stream_v*.jsonl")),
    "kernel": Target(use_kernel, lambda: seeds.samples("kernel_v*.json"), ".json"),
    "onnx": Target(use_model, seeds.onnx, ".onnx"),
    "machine": Target(use_machine, lambda: seeds.samples("machine_v*.toml"), ".toml"),
    "lanes": Target(use_lanes, lambda: seeds.samples("lanes_v*.toml"), ".toml"),
    "sql": Target(use_sql, seeds.sql, ".sql"),
}
