"""Opening users' files, and writing ours whole or not at all, and never over an input."""

import errno
import io
import os
import re
import shutil
import sys
import time
import tomllib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from gpnpu_perf.common.errors import GpnpuError, unreadable_version

PathLike = str | os.PathLike[str]

_MAX_TEXT_BYTES = 1 << 30
_PIECE_BYTES = 1 << 16
_REPLACE_RETRIES = 60
_SAMPLES, _SAMPLE_BYTES = 16, 4096

#: Near the start of each file that we may write under a name of our own choosing.
SIGNATURE = "Written by gpnpu-perf"
_SIGNED = re.compile(rb"Written by `?gpnpu-perf(?: \(([0-9a-f]{8})\)\r?\n)?")
_SIGNATURE_BYTES = 200

_READ_REMEDIES = {
    errno.ENOENT: "no such file. Check the path.",
    errno.EISDIR: "this is a folder. Name a file in it.",
    errno.EACCES: "permission denied. Make the file readable.",
}
_WRITE_REMEDIES = {
    errno.ENOENT: "Create its folder first, or choose another path.",
    errno.ENOSPC: "Free some space, or write to another disk.",
    errno.EISDIR: "Name a file, not a folder.",
    errno.EACCES: "Choose a folder that you can write to, or close the program that has it open.",
}


@dataclass
class _Call:
    """The files of one command, or of one call of a public function."""

    inputs: set[object] = field(default_factory=set)  # as `_identity` gives them
    outputs: list[PathLike] = field(default_factory=list)


_call: ContextVar[_Call | None] = ContextVar("call", default=None)


def open_input(path: PathLike) -> BinaryIO:
    note_input(path)
    return peek_input(path)


def peek_input(path: PathLike) -> BinaryIO:
    """Open a file only to see what it is. That does not make it an input."""
    try:
        return Path(path).open("rb")
    except OSError as error:
        remedy = _READ_REMEDIES.get(error.errno or 0, f"{error.strerror}. Check the path.")
        raise GpnpuError(f"{path}: {remedy}") from None


class Stamp(NamedTuple):
    """What tells a file from any other, and from itself after a change."""

    device: int
    inode: int
    size: int
    modified_ns: int
    changed_ns: int  # unlike `modified_ns`, no program can set it back
    checksum: int  # of samples, for file systems that keep poor times


def stamp_of(path: PathLike) -> Stamp | None:
    """None for a pipe, or for a file that is not there to be read."""
    if not os.path.isfile(path):  # noqa: PTH113 (it never raises)
        return None
    with suppress(OSError), Path(path).open("rb") as file:
        status, checksum = os.fstat(file.fileno()), 0
        if sys.platform == "win32":  # its `st_ctime` is when the file was made, so all is read
            pieces = iter(lambda: file.read(_PIECE_BYTES), b"")
        else:
            places = range(0, status.st_size, max(status.st_size // _SAMPLES, _SAMPLE_BYTES))
            pieces = (os.pread(file.fileno(), _SAMPLE_BYTES, place) for place in places)
        for piece in pieces:
            checksum = zlib.crc32(piece, checksum)
        times = status.st_mtime_ns, status.st_ctime_ns
        return Stamp(status.st_dev, status.st_ino, status.st_size, *times, checksum)
    return None


def read_within(file: BinaryIO, limit: int) -> bytes | None:
    """The whole file, or None if it is longer than `limit`."""
    if os.fstat(file.fileno()).st_size > limit:
        return None
    # In pieces: a pipe has no size to ask for, and one read would reserve the whole limit.
    content = io.BytesIO()
    while content.tell() <= limit and (piece := file.read(_PIECE_BYTES)):
        content.write(piece)
    return content.getvalue() if content.tell() <= limit else None


def read_text(path: PathLike) -> str:
    """A UTF-8 file, with or without a byte order mark, and with any line ending."""
    with open_input(path) as file:
        data = read_within(file, _MAX_TEXT_BYTES)
    if data is None:
        raise GpnpuError(f"{path}: over the limit of 1 GB for a text file. Check the path.")
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    raise GpnpuError(
        f"{path}: not a text file in UTF-8. Check the path and the order of the arguments, or "
        "save it as UTF-8 (Windows PowerShell's > writes UTF-16)."
    )


def read_toml(path: PathLike, newest_version: int) -> dict[str, Any]:
    """The file's top-level keys in lower case, less `version`, which is 1 where it has none."""
    try:
        content = tomllib.loads(text := read_text(path))
    except (ValueError, RecursionError) as error:
        if "\N{NO-BREAK SPACE}" in text:  # pasted from a page, and invisible in an editor
            raise GpnpuError(
                f"{path}: not valid TOML: {error}. It has a no-break space: type a plain one."
            ) from None
        raise GpnpuError(
            f"{path}: not valid TOML: {error}. Write name = value, with straight quotes "
            'around text and units, as in size = "8MB".'
        ) from None
    keys = [key.lower() for key in content]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise GpnpuError(f"{path}: {twice[0]} is given twice, in two letter cases. Keep one.")
    content = dict(zip(keys, content.values(), strict=True))
    version = content.pop("version", 1)
    if str(version) not in map(str, range(1, newest_version + 1)):
        raise GpnpuError(
            f"{path}: {unreadable_version(version, newest_version)}, or correct the version."
        )
    return content


@contextmanager
def atomic_output(path: PathLike) -> Iterator[BinaryIO]:
    """A file that replaces `path` only once it is complete."""
    require_unread(path)
    try:
        if Path(path).exists() and not Path(path).is_file():
            with Path(path).open("wb") as device:  # a pipe or device must not be replaced
                yield device
        else:
            with _replacing(Path(path).resolve()) as file:
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        remedy = _WRITE_REMEDIES.get(error.errno or 0, "Choose a folder that you can write to.")
        raise GpnpuError(f"{path}: cannot write it ({error.strerror}). {remedy}") from None


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    draft = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.part")
    try:
        with draft.open("xb") as file:
            yield file
        if target.exists():
            shutil.copymode(target, draft)
        replace_file(draft, target)
    finally:
        with suppress(OSError):
            draft.unlink()


def write_text(path: PathLike, text: str) -> None:
    with atomic_output(path) as file:
        file.write(text.encode())


def replace_file(draft: Path, target: Path) -> None:
    """Rename over `target`. Windows refuses while a program reads it, so retry for a while."""
    for _ in range(_REPLACE_RETRIES if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            draft.replace(target)
            return
        time.sleep(0.05)
    draft.replace(target)


@contextmanager
def keeping_inputs() -> Iterator[None]:
    """Around a command, or on a function that writes: no file that it reads may be replaced.

    A call inside another belongs to the outer one. Threads that it starts are not watched.
    """
    token = _call.set(_call.get() or _Call())
    try:
        yield
    finally:
        _call.reset(token)


def note_input(file: PathLike | int) -> None:
    """Count a path or a descriptor as read. `open_input` does this by itself."""
    if (call := _call.get()) and os.path.isfile(file):  # noqa: PTH113 (it never raises)
        call.inputs.add(_identity(file))
        for path in call.outputs:
            require_unread(path)


def plan_outputs(*paths: PathLike | None) -> None:
    """Name the outputs before the work, so that a clash stops it as soon as that input opens."""
    planned = [path for path in paths if path is not None]
    seen = set()
    for path in planned:
        require_unread(path)
        if (file := _identity(path)) in seen:
            raise _clash(path, "another output")
        seen.add(file)
    if call := _call.get():
        call.outputs += planned


def require_folder_of(output: PathLike) -> None:
    """Call it before long work, so that a typo does not cost that time."""
    if not Path(output).parent.is_dir():
        raise GpnpuError(f"{output}: its folder does not exist. Create it, or choose another.")


def signed(text: str, comment: str) -> str:
    """The text under a comment line by which `require_ours` can tell whether it was edited."""
    return f"{comment} {SIGNATURE} ({zlib.crc32(text.encode()):08x})\n{text}"


def require_ours(path: PathLike, remedy: str) -> None:
    """For a name that the user did not give: what is there may only be our own earlier output."""
    if not os.path.lexists(path):
        return
    if Path(path).is_file():
        with peek_input(path) as file:
            head = file.read(_SIGNATURE_BYTES)
            if found := _SIGNED.search(head):
                rest = head[found.end() :] + file.read()
                if not found[1] or int(found[1], 16) == zlib.crc32(rest):
                    return
    raise GpnpuError(
        f"{path}: it exists, and is not as gpnpu-perf wrote it, so it would be lost. {remedy}"
    )


def require_unread(path: PathLike) -> None:
    if (call := _call.get()) and _identity(path) in call.inputs:
        raise _clash(path, "an input")


def _clash(path: PathLike, other_use: str) -> GpnpuError:
    return GpnpuError(f"{path}: it is also {other_use}, which would be lost. Choose another name.")


def _identity(file: PathLike | int) -> object:
    """Names cannot tell files apart: there are links, and on macOS Trace.pb is trace.pb."""
    with suppress(OSError, ValueError):
        if (status := os.stat(file)).st_ino:  # noqa: PTH116 (it may be a descriptor)
            return status.st_dev, status.st_ino
    return file if isinstance(file, int) else os.path.normcase(os.path.realpath(file))


def by_numbers(name: str) -> str:
    """A key that sorts host2 before host10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(24), name)
