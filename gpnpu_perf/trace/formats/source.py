"""A trace file as a stream of bytes, whatever compression it has under whatever name."""

import io
import json
import os
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, BinaryIO

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.common.files import Stamp, open_input, stamp_of
from gpnpu_perf.common.progress import progress

PIECE_BYTES = 1 << 20
_MAX_RECORD_BYTES = 256 << 20
_MAX_TRACE_BYTES = 64 << 30
_MAX_EXPANSION = 500  # real traces expand 5 to 50 times
_HEAD_BYTES = 1 << 16
_FREE_EXPANSION_BYTES = 64 << 20
_MAX_COMPRESSIONS = 3
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"

Feed = Callable[[bytes, bool], int]


class Source:
    """Raises GpnpuError without the file's name; `read_trace` adds that."""

    def __init__(
        self, file: BinaryIO, name: str, path: Path | None = None, is_quiet: bool = False
    ) -> None:
        self.name, self._file, self._is_quiet = name, file, is_quiet
        #: Where the file is. For one in an archive, that is a temporary folder.
        self.path = path
        self.size = os.fstat(file.fileno()).st_size
        #: What shows that part of the trace is missing. It travels with the trace.
        self.losses: list[str] = []
        #: What was skipped or repaired, and how often.
        self.counts: Counter[str] = Counter()
        #: What trace_processor reads otherwise, and how often.
        self.differences: Counter[str] = Counter()
        self.trace_processor_loses_slices = False
        #: It has more than track events, which only trace_processor reads.
        self.has_other_packets = False
        #: Each file that was looked for beside it, by name, as it was then.
        self.siblings: dict[str, Stamp | None] = {}
        self._consumed = self._expanded = 0
        self._opened_size = 0  # of the file, once a library reads it past `pieces`
        # With no circle of references, a file that was only peeked into frees its buffers at once.
        weak = weakref.proxy(self)
        self.head, self.pieces = _peek(Source._read(weak, file))
        self.compressions: list[str] = []
        while self.head.startswith((_GZIP, _ZSTD)) and len(self.compressions) < _MAX_COMPRESSIONS:
            is_zstd = self.head.startswith(_ZSTD)
            self.compressions.append("zstd" if is_zstd else "gzip")
            self.head, self.pieces = _peek(Source.expand(weak, self.pieces, is_zstd))

    def expand(self, pieces: Iterator[bytes], is_zstd: bool) -> Iterator[bytes]:
        """Decompress gzip, zlib or zstd, as far as the data is sound."""
        try:
            for piece in _from_zstd(pieces) if is_zstd else _from_deflate(pieces):
                self._expanded += len(piece)
                self.require_within_limits(self._expanded)
                yield piece
        except (OSError, EOFError):
            self.lose("its compressed data is cut short or damaged")

    def require_within_limits(self, expanded: int) -> None:
        """Refuse a file that has grown to `expanded` bytes, if that is more than a trace would."""
        allowed = _FREE_EXPANSION_BYTES + _MAX_EXPANSION * max(self._consumed, self._opened_size)
        if expanded > min(allowed, _MAX_TRACE_BYTES):
            raise GpnpuError(
                f"it expands past the limit of {_MAX_EXPANSION} times its size, or 64 GB. "
                "If it really is a trace, decompress it first."
            )

    def lose(self, cause: str) -> None:
        loss = f"the trace is incomplete: {cause}. Copy or capture it again for the rest"
        if not self.losses:
            self.losses.append(loss)

    def feed_to(self, feed: Feed, pieces: Iterator[bytes] | None = None) -> bytes:
        """Pass the data to a scanner, and return what it left.

        `feed(data, is_last)` returns how much it used, or a negative number to stop.
        """
        held: list[bytes] = []
        size = stuck_at = 0
        with progress(f"Reading {self.name}", self.size or None) as report:
            for piece in chain(pieces or self.pieces, [None]):
                held.append(piece or b"")
                size += len(held[-1])
                # Waiting for twice the data keeps one huge record from being rescanned n times.
                if piece is not None and size < min(2 * stuck_at, _MAX_RECORD_BYTES + 1):
                    continue
                data = b"".join(filter(None, held))  # a single piece is not copied
                used = feed(data, piece is None)
                if used < 0:
                    return data[-1 - used :]
                held = [data[used:]]
                size = stuck_at = len(held[0])
                if size > _MAX_RECORD_BYTES:
                    raise GpnpuError(
                        "one event or packet in it is over the limit of 256 MB, so it is "
                        "probably damaged. Capture it again."
                    )
                if not self._is_quiet:
                    report(self._consumed)
        return held[0]

    def read_all(self) -> bytes:
        whole = io.BytesIO()
        whole.writelines(self.pieces)
        return whole.getvalue()

    @contextmanager
    def as_file(self) -> Iterator[Path]:
        """The content as a plain file, for a library that wants a path. It may be a copy."""
        if self.path is not None and self.path.is_file() and not self.compressions:
            self._opened_size = self.size
            yield self.path
            return
        from tempfile import TemporaryDirectory

        with TemporaryDirectory(prefix="gpnpu-perf-") as folder:
            copy = Path(folder, "trace")
            try:
                with copy.open("wb") as file:
                    file.writelines(self.pieces)
            except OSError as error:
                raise GpnpuError(
                    f"cannot unpack it to a temporary file ({error.strerror}). "
                    "Set TMPDIR to a folder with room."
                ) from None
            yield copy

    @contextmanager
    def sibling(self, name: str) -> Iterator["Source | None"]:
        """The file of this name in the same folder or archive, if there is one."""
        path = self.path and self.path.with_name(name)
        self.siblings[name] = stamp_of(path) if path else None
        if path is None or not path.is_file():
            yield None
            return
        with open_input(path) as file:
            yield Source(file, name, path)

    def _read(self, file: BinaryIO) -> Iterator[bytes]:
        if self.size > _MAX_TRACE_BYTES:
            raise GpnpuError("it is over the limit of 64 GB. Capture a shorter run.")
        try:
            # Small pieces at first, so that a file that expands too far is caught early.
            while piece := file.read(min(max(self._consumed, _HEAD_BYTES), PIECE_BYTES)):
                self._consumed += len(piece)
                yield piece
        except OSError as error:
            raise GpnpuError(f"cannot read it ({error.strerror}). Check the disk.") from None


def head_text(head: bytes) -> str:
    """The start of a file, in whichever of JSON's encodings it has."""
    return head.decode(json.detect_encoding(head), errors="ignore")


def _peek(pieces: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = b""
    for piece in pieces:
        head += piece
        if len(head) >= _HEAD_BYTES:
            break
    return head, chain([head], pieces)


def _from_deflate(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """ISA-L inflates about three times as fast as zlib."""
    from isal import isal_zlib

    try:
        yield from _inflated(pieces, partial(isal_zlib.decompressobj, isal_zlib.MAX_WBITS | 32))
    except isal_zlib.error as error:  # type: ignore[misc]  # its stub calls the class an instance
        raise OSError(error) from None


def _inflated(pieces: Iterator[bytes], new_stream: Callable[[], Any]) -> Iterator[bytes]:
    stream = None
    for data in pieces:
        while data:
            if stream is None:
                data = data.lstrip(b"\0")  # archivers pad members
                stream = new_stream() if data else None
                continue
            yield stream.decompress(data, PIECE_BYTES)
            data = stream.unused_data if stream.eof else stream.unconsumed_tail
            if stream.eof:
                stream = None
    if stream is not None:
        yield stream.flush()
        if not stream.eof:
            raise EOFError


class _PiecesFile(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._piece = pieces, io.BytesIO()

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        while not (data := self._piece.read(size)):
            if (piece := next(self._pieces, None)) is None:
                break
            self._piece = io.BytesIO(piece)
        return data


def _from_zstd(pieces: Iterator[bytes]) -> Iterator[bytes]:
    import pyarrow as pa

    stream = pa.CompressedInputStream(pa.PythonFile(_PiecesFile(pieces), "r"), "zstd")
    while piece := stream.read(1 << 16):  # small, since a read that fails returns nothing
        yield piece


# Zip and tar archives, unpacked within the limits that hold for a trace.


_MAX_MEMBERS = 100_000
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")  # a first member, or the end of an empty archive
_TAR, _TAR_AT = (b"ustar\0", b"ustar "), 257

_Members = Iterator[tuple[str, IO[bytes]]]


def is_archive(head: bytes) -> bool:
    # A tar header pads its name with zeros, which no text has.
    return head.startswith(_ZIP) or (head.startswith(_TAR, _TAR_AT) and b"\0" in head[:_TAR_AT])


def unpack(source: Source, folder: Path) -> None:
    """Write the archive's plain files under `folder`. Links and devices are left out.

    Raises GpnpuError without the archive's name. `source.losses` says if only a part was there.
    """
    members = _in_zip(source) if source.head.startswith(_ZIP) else _in_tar(source)
    written = 0
    for count, (name, content) in enumerate(members):
        if count == _MAX_MEMBERS:
            raise GpnpuError(f"it is over the limit of {_MAX_MEMBERS:,} files. Unpack it first.")
        try:
            with _new_file(folder, name) as file:
                for piece in _pieces(source, content):
                    source.require_within_limits(written := written + file.write(piece))
        except OSError as error:
            raise GpnpuError(
                f"cannot unpack '{name[:100]}' to a temporary folder ({error.strerror}). "
                "Set TMPDIR to a folder with room, or unpack it yourself."
            ) from None


def _new_file(folder: Path, name: str) -> IO[bytes]:
    # With no root, drive or "..", a name cannot lead out of the folder.
    parts = name.replace("\\", "/").replace(":", "_").split("/")
    path = folder.joinpath(*(part for part in parts if part not in ("", ".", "..")))
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("wb")


def _pieces(source: Source, content: IO[bytes]) -> Iterator[bytes]:
    """As much of a member as is sound."""
    try:
        while piece := content.read(PIECE_BYTES // 16):  # a read that fails returns nothing
            yield piece
    except (GpnpuError, MemoryError):
        raise
    except Exception:  # each of zip's compression methods has errors of its own
        source.lose("the archive is cut short or damaged")


def _in_zip(source: Source) -> _Members:
    import zipfile

    try:
        with source.as_file() as path, zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                if member.flag_bits & 1:
                    raise GpnpuError("this is a zip archive with a password. Unzip it first.")
                if member.filename and not member.is_dir():
                    with archive.open(member) as content:
                        yield member.filename, content
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError, EOFError) as error:
        raise GpnpuError(
            f"this is a zip archive that cannot be read ({error}). Unzip it, or copy it again."
        ) from None


def _in_tar(source: Source) -> _Members:
    import tarfile

    try:
        with tarfile.open(fileobj=_PiecesFile(source.pieces), mode="r|") as archive:
            for member in archive:
                if member.isreg() and (content := archive.extractfile(member)):
                    yield member.name, content
            # tarfile stops in silence at a cut header. A whole archive ends in a block of zeros.
            if archive.fileobj.tell() < archive.offset + tarfile.BLOCKSIZE:
                raise tarfile.ReadError
    except (tarfile.TarError, ValueError, OverflowError, RecursionError):
        source.lose("the archive is cut short or damaged")
