"""The trace files that a path, a folder, an archive or a glob stands for.

A file that is named is a trace. Of those that are found, one counts if it holds a trace, or if its
name says that it should: a damaged rank must give its error, and not pass for a stray file.
"""

import atexit
import glob
import re
import shutil
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path

from gpnpu_perf.common.errors import GpnpuError, listed, notify
from gpnpu_perf.common.files import PathLike, note_input, open_input, peek_input
from gpnpu_perf.trace.formats import chrome, neuron, sqlite
from gpnpu_perf.trace.formats.registry import Format, format_of
from gpnpu_perf.trace.formats.source import Source, head_text, is_archive, unpack

# An archive as a folder: `job.zip/rank0.json` names a file in it.
#
# Each archive is unpacked once, to a temporary folder that goes when the process ends.


def unpacked(path: Path) -> Path | None:
    """The folder with the archive's files, or None if `path` is no archive."""
    if not path.is_file():  # to look into a pipe would use up its start
        return None
    try:
        with peek_input(path) as file:
            if not is_archive(Source(file, path.name).head):
                return None
    except GpnpuError:
        return None  # reading it as a trace says why
    note_input(path)
    status = path.stat()
    return _unpack(path, (path.resolve(), status.st_mtime_ns, status.st_size))


def on_disk(given: PathLike) -> Path:
    """Where a path really is, which differs if it leads through an archive."""
    path = Path(given)
    if not path.exists():
        for above in path.parents:
            if ".." not in path.relative_to(above).parts and (folder := unpacked(above)):
                return folder / path.relative_to(above)
    return path


@cache
def _unpack(path: Path, version: object) -> Path:
    """`version` tells a file from one that took its place."""
    from tempfile import mkdtemp

    folder = Path(mkdtemp(prefix="gpnpu-perf-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with open_input(path) as file:
        try:
            source = Source(file, path.name, path)
            unpack(source, folder)
        except GpnpuError as error:
            shutil.rmtree(folder, ignore_errors=True)
            raise GpnpuError(f"{path}: {error}") from None
    if source.losses:
        notify(f"{path}: the archive is cut short or damaged, so traces may be missing from it")
    return folder


_TRACE_NAME = re.compile(r"\.(xplane\.pb|pftrace|perfetto-trace|trace\.json)(\.gz|\.zst)?$")
_CAPTURE = re.compile(r"(.*)\.(xplane\.pb|trace\.json)(\.gz|\.zst)?")
_ARCHIVE_NAME = re.compile(r"\.(zip|tgz|tar(\.gz|\.zst)?)$", re.IGNORECASE)
_DERIVED = re.compile(
    r"^perfetto_trace\.json|^cache_version\.txt$|\.SSTABLE$|\.memory_profile\.json"
    r"|\.(hlo_proto|\w+_stats\w*|overview_page|input_pipeline)\.pb$"
)
# An event's phase, the list of events, or what Kineto writes before that list.
_TRACE_KEY = re.compile(r'"(ph|traceEvents|deviceProperties|distributedInfo)"\s*:')
_PROFILER_TABLE = re.compile(rb"CREATE TABLE\W+(StringIds|CUPTI_ACTIVITY|rocpd_)")


def trace_files(given: PathLike) -> list[str]:
    """An archive of one trace stands for that trace, and so for itself."""
    path, real = Path(given), on_disk(given)
    if real.is_dir():
        return _in_folder(real, path)
    if real == path and (folder := unpacked(path)):
        traces = _in_folder(folder, path)
        return traces if len(traces) > 1 else [str(given)]
    if real.exists() or not re.search(r"[*?[]", str(given)):
        return [str(given)]
    if real != path:
        raise GpnpuError(
            f"{given}: a glob cannot look into an archive. Name a folder or file in it."
        )
    matches = sorted(glob.glob(str(given), recursive=True))  # noqa: PTH207 (it may be absolute)
    if not matches:
        raise GpnpuError(f"{given}: no such file, and none matches it as a glob. Check the path.")
    paths = list(map(Path, matches))
    folders = {path for path in paths if path.is_dir()}
    # A folder that it matches stands for all that is in it.
    outermost = [path for path in paths if folders.isdisjoint(path.parents)]
    files, others = _sorted_out([path for path in outermost if path not in folders])
    archives = set(filter(unpacked, others))
    kept = {*files, *archives, *(f for f in folders if _holds_traces(f))}
    if not kept:
        raise GpnpuError(f"{given}: no trace matches this glob. Check the path.")
    _mention_skipped(given, [path for path in others if path not in archives])
    spelling = dict(zip(paths, matches, strict=True))
    return [file for path in outermost if path in kept for file in trace_files(spelling[path])]


def file_of(given: PathLike) -> Path:
    """The file on disk that holds one trace, though that may be given inside or as an archive."""
    path = on_disk(given)
    if path != Path(given):
        if not path.is_file():
            raise GpnpuError(f"{given}: the archive has no such file. Check the path.")
        return path
    if (folder := unpacked(path)) is None:
        return path
    traces, _ = _sorted_out(_files_under(folder))
    if len(traces) != 1:
        raise GpnpuError(f"{given}: it holds {len(traces)} traces. Name one, as {given}/NAME.")
    return traces[0]


def companions_of(file: Path) -> list[Path]:
    """The files beside a trace that are read with it, or repeat it."""
    with suppress(GpnpuError), peek_input(file) as opened:  # reading it in earnest says why not
        file_format = format_of(Source(opened, file.name, file, is_quiet=True).head)
        if file_format and file_format.companions:
            names = {path.name for path in file.parent.iterdir()}
            found = names.intersection(file_format.companions(file.name, names)) - {file.name}
            return [file.with_name(name) for name in sorted(found)]
    return []


def _in_folder(folder: Path, shown: Path) -> list[str]:
    """`shown` is the path by which the user knows the folder: an archive's, if it came from one."""
    traces, others = _sorted_out(_files_under(folder))
    # An archive beside traces most likely repeats them.
    archives = [path for path in others if _ARCHIVE_NAME.search(path.name)]
    if not traces and archives and folder == shown:
        return [file for archive in archives for file in trace_files(archive)]
    if not traces:
        kind = "folder" if folder == shown else "archive"
        raise GpnpuError(f"{shown}: no trace is in this {kind}. Check the path.")
    _mention_skipped(shown, others)
    return [str(shown / path.relative_to(folder)) for path in traces]


def _mention_skipped(given: PathLike, strays: list[Path]) -> None:
    if strays:
        notify(f"{given}: not traces, so skipped: {listed((path.name for path in strays), 5)}")


def _holds_traces(folder: Path) -> bool:
    traces, others = _sorted_out(_files_under(folder))
    return bool(traces) or any(_ARCHIVE_NAME.search(path.name) for path in others)


def _files_under(folder: Path) -> list[Path]:
    """At any depth, as in JAX's log folders."""
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(p.startswith(".") for p in path.relative_to(folder).parts)
    ]


def _sorted_out(files: list[Path]) -> tuple[list[Path], list[Path]]:
    """Traces, and files that have nothing to do with one.

    Beside the trace rank0.json, an empty rank1.json is a damaged trace, and metrics.json is none.
    """
    repeated = _repeating_a_capture(files)
    sniffed = {path: _sniff(path) for path in files if path not in repeated}
    left_out = _companions({path: file_format for path, (_, file_format) in sniffed.items()})
    kinds = {path: _kind_of_name(path) for path in sniffed if path not in left_out}
    of_traces = {name for path, name in kinds.items() if sniffed[path][0]}
    return (
        [path for path, name in kinds.items() if name in of_traces],
        [path for path, name in kinds.items() if name not in of_traces],
    )


def _kind_of_name(path: Path) -> str:
    """Without its numbers. Protobuf has no signature, so for that the ending is all that counts."""
    name = "*.pb" if path.suffixes == [".pb"] else path.name
    return re.sub(r"\d+", "0", (path.parent / name).as_posix())


def _companions(formats: dict[Path, Format | None]) -> set[Path]:
    """Those of the files that belong to another, or repeat it."""
    names_in: defaultdict[Path, set[str]] = defaultdict(set)
    for path in formats:
        names_in[path.parent].add(path.name)
    return {
        path.with_name(name)
        for path, file_format in formats.items()
        if file_format and file_format.companions
        for name in file_format.companions(path.name, names_in[path.parent])
        if name != path.name
    }


def _repeating_a_capture(files: list[Path]) -> set[Path]:
    """What JAX and XProf derive from a capture and leave beside it."""
    named = [(path, found) for path in files if (found := _CAPTURE.fullmatch(path.name))]
    xspaces = {(path.parent, found[1]) for path, found in named if found[2] == "xplane.pb"}
    exports = {
        p for p, found in named if found[2] != "xplane.pb" and (p.parent, found[1]) in xspaces
    }
    folders = {path.parent for path, _ in named}
    return exports | {p for p in files if p.parent in folders and _DERIVED.search(p.name)}


def _sniff(path: Path) -> tuple[bool, Format | None]:
    """Whether it is a trace. One that cannot be opened counts, so that its error is seen."""
    if not path.is_file():  # to look into a pipe would use up its start
        return True, None
    try:
        with peek_input(path) as file:
            source = Source(file, path.name, path, is_quiet=True)
            file_format = format_of(source.head)
            is_named_so = bool(_TRACE_NAME.search(path.name))
            return is_named_so or _holds_a_trace(source, file_format), file_format
    except GpnpuError:
        return True, None


def _holds_a_trace(source: Source, file_format: Format | None) -> bool:
    """JSON, SQLite and Parquet hold many other things."""
    if source.head.startswith(neuron.PARQUET):
        return source.name == neuron.MAIN_TABLE
    if file_format is chrome.FORMAT:
        text = head_text(source.head)
        if _TRACE_KEY.search(text):
            return True
        # An object may have any amount of metadata before its events.
        return text.lstrip().startswith("{") and any(b'"traceEvents"' in p for p in source.pieces)
    if file_format is sqlite.FORMAT and not _PROFILER_TABLE.search(source.head):
        from gpnpu_perf.trace.formats.sqlite.reader import is_a_profilers

        return is_a_profilers(source)
    return file_format is not None
