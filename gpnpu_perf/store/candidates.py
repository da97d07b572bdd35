"""Traces that are about to be added, with the digests that show whether a store has them."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, fields
from datetime import datetime
from functools import partial
from io import BufferedReader
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import msgspec

from gpnpu_perf.common.errors import GpnpuError, notify
from gpnpu_perf.common.files import open_input, read_text, write_text
from gpnpu_perf.machine import load_machine
from gpnpu_perf.machine.model import setting_name
from gpnpu_perf.store.index import Entry, Reading, Segment
from gpnpu_perf.store.packing import read_timelines
from gpnpu_perf.store.reading import Stored
from gpnpu_perf.trace import ReadOptions, read_trace
from gpnpu_perf.trace.dialects.native import REVISION
from gpnpu_perf.trace.discovery import companions_of, file_of
from gpnpu_perf.trace.formats.registry import format_of
from gpnpu_perf.trace.formats.source import Source
from gpnpu_perf.trace.timeline import Timeline

Tags = Mapping[str, object]

_LARGE_FILE_BYTES = 16 << 20
_SECONDS_PER_TRACE, _BYTES_PER_SECOND, _SLICES_PER_SECOND = 0.01, 50e6, 200e3
_EXPANSION = 10  # of a compressed trace, typically


@dataclass(frozen=True)
class Candidate:
    entry: Entry  # its name gets a suffix if that is taken
    load: Callable[[], Timeline]  # called in a worker
    seconds: float  # a guess at how long `load` takes, for sizing batches


def digest_of(*values: object) -> str:
    return hashlib.sha256(msgspec.json.encode(values, order="deterministic")).hexdigest()[:32]


def file_digest(path: Path | str) -> str:
    if Path(path).exists() and not Path(path).is_file():
        raise GpnpuError(f"{path}: this is a pipe or a device. Save it to a file, and add that.")
    with open_input(path) as file:
        try:
            return hashlib.file_digest(cast(BufferedReader, file), "sha256").hexdigest()[:32]
        except OSError as error:
            raise GpnpuError(
                f"{path}: cannot read it ({error.strerror}). Check the disk."
            ) from None


def as_text(name: object) -> str:
    """A path or a command line may hold bytes that are not UTF-8."""
    return str(name).encode(errors="backslashreplace").decode()


def checked_tags(tags: Tags) -> dict[str, str]:
    """Tags as text. Each key becomes a column of `traces`, so it must be a usable name."""
    for key in tags:
        if not re.fullmatch(r"\w[\w.-]{0,99}", str(key)):
            raise GpnpuError(
                f"the tag '{key}' cannot be a column's name. Use letters, digits, _ . and - only."
            )
    return {str(key): as_text(value) for key, value in tags.items()}


class FileCandidates:
    """The files of one command. One that is in the store keeps each flag that is not given anew."""

    def __init__(
        self, options: ReadOptions, tags: Mapping[str, str], stored: Iterable[Entry]
    ) -> None:
        machine = load_machine(options.target, **options.settings)
        self._given = Reading(
            None if options.lanes is None else read_text(options.lanes),
            None if options.target is None else load_machine(options.target).settings(),
            {name: getattr(machine, name) for name in map(setting_name, options.settings)},
            options.peak_flops,
        )
        # A worker has another working folder.
        self._lanes_file = None if options.lanes is None else Path(options.lanes).absolute()
        self._tags = dict(tags)
        self._stored = {key: entry for entry in stored for key in entry.identities()}

    def of(self, file: str) -> Candidate:
        real = file_of(file)  # out of its archive, so that no worker unpacks that again
        _refuse_before_hashing(str(real))
        entry = Entry(
            as_text(file), as_text(os.path.realpath(file)), file_digest(real), "", self._tags
        )
        old, written = self._copy_of(entry), real.stat().st_mtime
        rerun = msgspec.structs.replace(entry, digest=digest_of(entry.digest, written))
        if self._copy_of(rerun) or (old is not None and self._is_another_run(old, written)):
            entry, old = rerun, self._copy_of(rerun)
        reading = self._given
        if old is not None and old.reading is not None:
            reading = old.reading.updated(reading)
        options = _digest(reading)
        if old is not None and self._given == Reading():
            options = old.options
        elif old is not None and old.reading is None and old.options != options:
            _check_unrecorded_flags(file, old, reading)
        # With flags that were not recorded, and are not given now, it cannot be read again.
        revision = REVISION if old is None or options == _digest(reading) else old.revision
        beside = {path.name: path.stat().st_size for path in companions_of(real)}
        entry = msgspec.structs.replace(
            entry, options=options, reading=reading, revision=revision, companions=beside
        )
        size = real.stat().st_size * (_EXPANSION if real.suffix in (".gz", ".zst") else 1)
        seconds = _SECONDS_PER_TRACE + size / _BYTES_PER_SECOND
        load = partial(_read, real.absolute(), reading, self._lanes_file)
        return Candidate(entry, load, seconds)

    def _copy_of(self, entry: Entry) -> Entry | None:
        return next((self._stored[key] for key in entry.identities() if key in self._stored), None)

    def _is_another_run(self, old: Entry, written: float) -> bool:
        """Two commits can write equal traces to one path, and the first must keep its tags.

        A file that was not written since it was added is the same run, whose tags are corrected.
        """
        added = datetime.fromisoformat(old.summary["added"]).timestamp() + 1  # it is rounded down
        return written > added and any(old.tags.get(k, v) != v for k, v in self._tags.items())


def _digest(reading: Reading) -> str:
    return digest_of(
        reading.lanes, reading.target, reading.settings, *filter(None, [reading.peak_flops])
    )


def _check_unrecorded_flags(file: str, old: Entry, reading: Reading) -> None:
    """An earlier release kept only a digest of the flags, so they cannot be carried over."""
    from gpnpu_perf.trace.dialects.lanes_file import DIALECT

    if old.summary["dialect"] == DIALECT and reading.lanes is None:
        raise GpnpuError(
            f"{file}: an earlier release stored it with a lanes file, and kept no copy of that. "
            "Give --lanes again, or its roles would be lost."
        )
    if old.options not in (_digest(Reading()), _digest(Reading(reading.lanes))):
        notify(f"{file}: an earlier release did not record its flags, so only these now count")


def _refuse_before_hashing(file: str) -> None:
    """Hashing reads every byte, so a large file first shows that it is a trace within the limit."""
    if not Path(file).is_file() or Path(file).stat().st_size < _LARGE_FILE_BYTES:
        return
    with open_input(file) as opened:
        try:
            is_trace = format_of(Source(opened, file).head) is not None
        except GpnpuError as error:
            raise GpnpuError(f"{file}: {error}") from None
    if not is_trace:
        read_trace(file)  # it says why not


def _read(file: Path, reading: Reading, lanes_file: Path | None) -> Timeline:
    """`lanes_file` is the one that this command names. Rules from the index need a file too."""
    target = None if reading.target is None else load_machine(**reading.target)
    with ExitStack() as stack:
        if lanes_file is None and reading.lanes is not None:
            lanes_file = Path(stack.enter_context(TemporaryDirectory()), "stored-lanes.toml")
            write_text(lanes_file, reading.lanes)
        return read_trace(
            file, ReadOptions(lanes_file, target, reading.settings, reading.peak_flops)
        )


def of_timeline(timeline: Timeline, tags: Mapping[str, str]) -> Candidate:
    """A run in memory has no path, so its tags are what tell it from an identical run."""
    content = hashlib.sha256()
    parts: list[Any] = [timeline.slices, timeline.flows, timeline.counters, *timeline.args.blocks]
    for part in parts:
        for column in fields(part):
            content.update(getattr(part, column.name).tobytes())
    content.update(timeline.strings.buffers()[1].tobytes())
    digest = digest_of(content.hexdigest(), timeline.cores, timeline.lanes, tags)
    name = as_text(timeline.name)
    entry = Entry(name, name, digest, "", dict(tags), revision=REVISION)
    return Candidate(entry, lambda: timeline, 0)


def of_store(stored: Stored, tags: Mapping[str, str]) -> Iterator[Candidate]:
    for segment in stored.segments:
        for entry in stored.entries_in(segment):
            wanted = msgspec.structs.replace(entry, tags=entry.tags | dict(tags))
            seconds = _SECONDS_PER_TRACE + entry.summary["slices"] / _SLICES_PER_SECOND
            yield Candidate(wanted, partial(_unpack, stored.folder, segment, entry), seconds)


def _unpack(folder: Path, segment: Segment, entry: Entry) -> Timeline:
    [(_, timeline)] = read_timelines(folder, segment, [entry])
    return timeline
