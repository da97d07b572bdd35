"""Us beside trace_processor, XProf and HolisticTraceAnalysis, and our start-up and simulator.

Run: python -m benchmarks.against_peers [PART...], where a part is a function such as start_up
Every pair must agree on its answer. The Kineto row needs the real traces that the tests use.
"""

import csv
import gzip
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import gpnpu_perf as gp
from benchmarks import job
from benchmarks.inputs import lean_timeline, long_kernel, write_capture
from benchmarks.measure import Table, chosen, medians, once, ours
from tests.support import tools, trace_processor
from tests.support.xspace import write_xspace

HERE = Path(__file__).parent
PEERS = HERE.parent / ".tools" / "peers"
SIZE = 1_000_000
# The least that trace_processor must do for the ten longest gaps: no causes, regions or args.
BARE_GAPS = """
WITH lanes AS MATERIALIZED (
  SELECT id FROM track WHERE name IN ('MAC', 'ALU')
  UNION SELECT thread_track.id FROM thread_track JOIN thread USING (utid)
  WHERE thread.name IN ('MAC', 'ALU')
)
SELECT ts - max(ts + dur) OVER (ORDER BY ts ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS gap
FROM slice WHERE track_id IN lanes ORDER BY gap DESC LIMIT 10"""
# The time that kernels other than collectives cover.
COMPUTE = """
SELECT sum(max(ts + dur - max(ts, coalesce(covered, ts)), 0)) AS compute FROM (
  SELECT ts, dur,
    max(ts + dur) OVER (ORDER BY ts ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS covered
  FROM slice WHERE category = 'kernel' AND name NOT GLOB 'nccl*')"""


def compare(table, work, command, peer_name, peer_command, times, *, memory=False, runs=7):
    us, peer = medians(command, peer_command, runs=runs)
    ratio = peer.seconds / us.seconds
    met = ratio >= times and (us.megabytes <= peer.megabytes or not memory)
    table.row(work, us, f"{peer_name}: {peer}", f"{ratio:.2f}×", f"{times:.2g}×", met=met)
    return us.output, peer.output


def gap_reports(table, folder):
    traces = {
        "simulated": gp.simulate(long_kernel(SIZE), check=False).timeline,
        "four args": lean_timeline(SIZE),
    }
    for name, suffix, times in (("Protobuf", ".pb", 5), ("JSON", ".json", 2.5)):
        for kind, timeline in traces.items():
            gp.write_trace(timeline, path := folder / f"trace{suffix}")
            work = f"{name} to `gaps`, {kind} ({path.stat().st_size / 1e6:.0f} MB)"
            command = ours("query", "gaps", path, "--format=json")
            peer = [trace_processor.binary(), "--query-string", BARE_GAPS, path]
            us, them = compare(table, work, command, "trace_processor", peer, times, memory=True)
            require_same_gaps(us, them, timeline)


def require_same_gaps(output, peer_output, timeline):
    """The bare query sees no gap before the first compute or after the last."""
    rows = json.loads(output)
    edges = (timeline.slices.start.min(), timeline.slices.end.max())
    inner = [row for row in rows if row["start_time"] > edges[0] and row["end_time"] < edges[1]]
    theirs = [int(row["gap"]) for row in csv.DictReader(peer_output.split())]
    assert len(inner) >= 8
    for row, gap in zip(inner, theirs, strict=False):
        assert abs(row["duration"] * 1e9 / timeline.ticks_per_second - gap) <= 1, (row, gap)


def gzipped_kineto(table, folder):
    """trace_processor only loads the file. We also give its events roles, and report."""
    events = ",\n".join(job.events(0, SIZE))
    texts = {
        "slices only": f'{{"schemaVersion": 1, "traceEvents": [{events}]}}',
        "indented, with arrows": write_capture(folder / "capture.json", SIZE).read_text(),
    }
    for kind, text in texts.items():
        (path := folder / "capture.json.gz").write_bytes(gzip.compress(text.encode(), 6))
        command = ours("query", "overlap", path, "--format=json")
        load, check = ([trace_processor.binary(), "-Q", sql, path] for sql in ("SELECT 1", COMPUTE))
        work = f"Gzipped Kineto to `overlap`, {kind} ({len(text) / 1e6:.0f} MB unpacked)"
        us, _ = compare(table, work, command, "trace_processor's load", load, 2)
        assert json.loads(us)[0]["compute"] == int(once(check).output.split()[-1])


def diffs(table, folder):
    """Of a trace and one with a tile fewer in each layer, beside one `gaps`."""
    paths = folder / "before.pb", folder / "after.pb"
    runs = [gp.simulate(long_kernel(size), check=False) for size in (SIZE, SIZE - 700)]
    for run, path in zip(runs, paths, strict=True):
        gp.write_trace(run, path)
    command, gaps = ours("diff", *paths, "--format=json"), ours("query", "gaps", paths[0])
    us, _ = compare(table, "`diff` of two protobufs", command, "One `gaps`", gaps, 1 / 2.5)
    assert json.loads(us)["change"] == runs[1].cycles - runs[0].cycles


def peer_program(name, *arguments):
    python = PEERS / "bin" / "python"
    if not (PEERS / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
        install = ["-m", "pip", "install", "--quiet", "--requirement", HERE / "requirements.txt"]
        subprocess.run([python, *install], check=True)
        (PEERS / "installed").touch()
    return [python, HERE / "peers" / name, *arguments]


def envelope(table, folder):
    write_xspace(path := folder / "tpu.xplane.pb", SIZE)
    command = ours("query", "envelope", path, "--format=json")
    peer = peer_program("xprof_overlap.py", path)
    us, them = compare(table, "XSpace to `envelope`", command, "XProf", peer, 8, runs=3)
    assert len(json.loads(us)) == len(json.loads(them)["by_plane"])


def kineto_overlap(table, folder):
    path = tools.real_traces() / "kineto_nccl_memcpy.json.gz"
    if not path.exists():
        print(f"The Kineto row is left out: set {tools.REAL_TRACES}.", file=sys.stderr)
        return
    command = ours("query", "overlap", path, "--format=json")
    peer = peer_program("hta_overlap.py", path)
    us, them = compare(table, "Kineto to `overlap`", command, "HTA", peer, 5)
    assert math.isclose(
        json.loads(us)[0]["compute"], json.loads(them)["compute_time(us)"] * 1000, rel_tol=1e-4
    )


def start_up(table, folder):
    gp.write_trace(gp.simulate("mobilenet_v2"), path := folder / "mobilenet_v2.pb")
    command = ours("query", "gaps.sql", path)
    imports = [sys.executable, "-c", "import duckdb, pyarrow, typer"]
    compare(table, "MobileNetV2 to `gaps`", command, "The imports alone", imports, 1 / 1.4, runs=21)


def simulation(table, folder):
    gp.save_kernel(long_kernel(SIZE), kernel := folder / "kernel.json")
    (cost,) = medians(ours("sim", kernel, "-o", folder / "trace.pb"))
    rate = len(gp.read_trace(folder / "trace.pb").slices) / cost.seconds
    cells = (cost, "", f"{rate:,.0f} slices/s", "300,000")
    table.row("Simulate, check and write protobuf", *cells, met=rate >= 300_000)


def main():
    table = Table("Work", "gpnpu-perf", "Peer", "Speed", "Target")
    large = (gap_reports, gzipped_kineto, diffs, envelope)
    for part in chosen(*large, kineto_overlap, start_up, simulation):
        with tempfile.TemporaryDirectory() as temp:
            part(table, Path(temp))
    return int(table.missed)


if __name__ == "__main__":
    sys.exit(main())
