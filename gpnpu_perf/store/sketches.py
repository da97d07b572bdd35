"""The sketch of each stored capture, so that a job's ranks are matched without their events."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from gpnpu_perf.common.errors import GpnpuError, notify
from gpnpu_perf.common.files import note_input
from gpnpu_perf.common.progress import progress
from gpnpu_perf.sql.tables import arrow
from gpnpu_perf.store import layout
from gpnpu_perf.store.index import Entry, Segment
from gpnpu_perf.store.reading import Stored
from gpnpu_perf.trace.capture.job.members import Member, Sketch
from gpnpu_perf.trace.dialects.native import REVISION, may_have_host
from gpnpu_perf.trace.timeline import Timeline

TABLE = "sketch"
#: In a segment's layout. Count the first number up when `Sketch` or `collectives_of` changes: older
#: sketches are then made anew from the traces.
LAYOUT = f"{TABLE} 1, of revision {REVISION}"


def are_lacking(segment: Segment) -> bool:
    return LAYOUT not in segment.layout and any(entry.may_have_host for entry in segment.entries)


def write(folder: Path, segment: str, traces: Sequence[tuple[Entry, Timeline]]) -> None:
    texts = [
        msgspec.json.encode(sketch).decode() if (sketch := _sketch_of(timeline)) else None
        for _, timeline in traces
    ]
    names = [entry.trace for entry, _ in traces]
    path = layout.file_of(folder, TABLE, segment)
    path.parent.mkdir(exist_ok=True)
    layout.write_parquet(path, [{"trace": arrow.labels(names), "json": arrow.labels(texts)}])


def members_of(stored: Stored) -> dict[str, Member]:
    """Its captures by name, each as its sketch has it."""
    members, done = stored.sketched, 0
    captures = stored.only(
        entry for entry in stored.entries if entry.may_have_host and entry.trace not in members
    )
    if len(captures.entries) > 1 and any(map(are_lacking, captures.segments)):
        notify(
            f"{stored.label}: an earlier release wrote it, so each capture is read to find its "
            "job. The next `store add` brings it up to date"
        )
    with progress(f"Looking for jobs in {stored.label}", len(captures.entries)) as report:
        for segment in captures.segments:
            for name, sketch in _sketches_in(captures, segment):
                members[name] = sketch and sketch.member(name)
                report(done := done + 1)
    return {e.trace: member for e in stored.entries if (member := members.get(e.trace))}


def _sketch_of(timeline: Timeline) -> Sketch | None:
    is_capture = all(core.hosted for core in timeline.cores) and may_have_host(
        timeline.dialect or None
    )
    return Sketch.of(Member.of(timeline)) if is_capture else None


def _sketches_in(stored: Stored, segment: Segment) -> Iterator[tuple[str, Sketch | None]]:
    if are_lacking(segment):
        yield from ((entry.trace, _sketch_of(t)) for entry, t in stored.unpacked([segment]))
        return
    note_input(path := layout.file_of(stored.folder, TABLE, segment.name))
    try:
        with path.open("rb") as file:
            rows = pq.ParquetFile(file).read(use_threads=False)
        texts = dict(zip(rows["trace"].to_pylist(), rows["json"].to_pylist(), strict=True))
        for entry in stored.entries_in(segment):
            yield entry.trace, msgspec.json.decode(texts[entry.trace] or "null", type=Sketch | None)
    except (OSError, pa.ArrowException, msgspec.DecodeError, KeyError) as error:
        raise GpnpuError(segment.damage(stored.folder, error)) from None
