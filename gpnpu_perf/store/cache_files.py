"""The cache's folder and its files. Nothing here fails: a file that cannot be used is not there.

A file is its columns in LZ4, an index in JSON, the index's length, and a CRC-32 of all that.
"""

import hashlib
import os
import re
import shutil
import struct
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

import msgspec
import numpy as np
import pyarrow as pa
from isal.isal_zlib import crc32

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.common.files import atomic_output
from gpnpu_perf.common.quantities import parse_size, parsed
from gpnpu_perf.trace.timeline import Array

SIZE_VARIABLE, _DEFAULT_SIZE = "GPNPU_PERF_CACHE_SIZE", "4GB"
_SPARE_DISK_BYTES = 1 << 30  # a command's own output must still fit
_UNUSED_SECONDS, _ABANDONED_SECONDS = 30 * 24 * 3600, 600
_RECOUNT_SECONDS = 2  # other processes add files too
_KEPT_SHARE = 0.9  # of a full cache, so that the next files fit
_OURS = re.compile(r"[0-9a-f]{32}[\w-]*\.trace|(?P<draft>\.[0-9a-f]{32}[\w.-]*\.part)")
_PIECE_BYTES = 1 << 20  # of a column. To compress a whole one would take memory
_CODEC, _POOL = "lz4_raw", pa.system_memory_pool()
_WORD = struct.Struct("<I")

_About = TypeVar("_About")
_Place = tuple[str, int, list[int]]  # a column's type, its rows, and the edges of its pieces


class _Index(msgspec.Struct):
    key: str
    about: msgspec.Raw
    places: dict[str, _Place]


@dataclass(frozen=True)
class Contents(Generic[_About]):
    """A whole file in memory, so it outlives the file. Columns are unpacked on demand."""

    about: _About
    places: dict[str, _Place]
    data: memoryview

    def column(self, name: str) -> Array:
        kind, rows, edges = self.places[name]
        column = np.empty(rows, kind)
        for piece, (start, stop) in zip(_pieces(column), pairwise(edges), strict=True):
            plain = pa.decompress(self.data[start:stop], len(piece), _CODEC, False, _POOL)
            piece[:] = np.frombuffer(plain, np.uint8)
        return column


def _pieces(column: Array) -> list[Array]:
    plain = np.ascontiguousarray(column).view(np.uint8)
    return [plain[at : at + _PIECE_BYTES] for at in range(0, len(plain), _PIECE_BYTES)]


@dataclass(frozen=True)
class Folder:
    path: Path
    most_bytes: int

    @staticmethod
    def of_user() -> "Folder | None":
        """None if the cache is turned off, or cannot be the user's alone."""
        most = parsed(parse_size, os.environ.get(SIZE_VARIABLE) or _DEFAULT_SIZE, SIZE_VARIABLE)
        if not most:
            return None
        with suppress(OSError, RuntimeError):  # the latter if there is no home
            (path := _caches() / "gpnpu-perf").mkdir(0o700, parents=True, exist_ok=True)
            if sys.platform == "win32":
                return Folder(path, most)
            if path.stat().st_uid == os.geteuid():
                path.chmod(0o700)
                return None if path.stat().st_mode & 0o077 else Folder(path, most)
        return None

    def read(self, name: str, key: str, kind: type[_About]) -> Contents[_About] | None:
        """None unless the file is whole, and was written with this key."""
        path = self.path / f"{name}.trace"
        with suppress(OSError, ValueError, struct.error, msgspec.DecodeError):
            data = np.fromfile(path, np.uint8).data
            if _WORD.unpack(data[-4:]) != (crc32(data[:-4]),):
                return None
            (length,) = _WORD.unpack(data[-8:-4])
            index = msgspec.json.decode(data[-8 - length : -8], type=_Index)
            if index.key == key:
                with suppress(OSError):
                    os.utime(path)  # its last use
                self._keep_within_size(0)
                return Contents(msgspec.json.decode(index.about, type=kind), index.places, data)
        return None

    def write(self, name: str, key: str, about: object, columns: Mapping[str, Array]) -> bool:
        """Returns whether it was kept. It takes the place of the file of that name."""
        size = 0
        with suppress(OSError, GpnpuError, MemoryError, ValueError, msgspec.MsgspecError):
            text = msgspec.json.encode(about)
            again = msgspec.json.decode(text, type=type(about))
            if again != about or msgspec.json.encode(again) != text:  # JSON has no infinity, say
                return False
            index = _Index(key, msgspec.Raw(text), {})
            size = self._write(self.path / f"{name}.trace", index, columns)
        self._keep_within_size(size)
        return size > 0

    def _keep_within_size(self, added: int) -> None:
        room, until = _room.get(self, (0, 0.0))
        _room[self] = room - added, until
        if room < added or time.monotonic() > until:
            with suppress(OSError):
                _room[self] = self._evict(), time.monotonic() + _RECOUNT_SECONDS

    def _write(self, path: Path, index: _Index, columns: Mapping[str, Array]) -> int:
        room = min(
            self.most_bytes * _KEPT_SHARE, shutil.disk_usage(self.path).free - _SPARE_DISK_BYTES
        )
        held, checksum, size = bytearray(), 0, 0

        def add(piece: bytes, is_last: bool = False) -> int:
            nonlocal checksum, size
            if (size := size + len(piece)) > room:
                raise OSError
            held.extend(piece)
            if is_last or len(held) >= _PIECE_BYTES:  # each call passes the GIL to and fro
                checksum = crc32(held, checksum)
                file.write(held)
                held.clear()
            return size

        with atomic_output(path) as file:
            Path(file.name).chmod(0o600)
            for name, column in columns.items():
                pieces = (pa.compress(piece, _CODEC, False, _POOL) for piece in _pieces(column))
                index.places[name] = column.dtype.str, len(column), [size, *map(add, pieces)]
            add(text := msgspec.json.encode(index))
            add(_WORD.pack(len(text)), is_last=True)
            return size + file.write(_WORD.pack(checksum))

    def _evict(self) -> int:
        """The files that were used last stay, as far as they fit. Returns the room that is left."""
        files = []
        for entry in os.scandir(self.path):
            with suppress(OSError):  # another process may be evicting too
                if ours := _OURS.fullmatch(entry.name):
                    status = entry.stat()
                    files.append((status.st_mtime, status.st_size, entry.path, bool(ours["draft"])))
        is_full = sum(size for _, size, _, _ in files) > self.most_bytes
        total, most = 0, self.most_bytes * (_KEPT_SHARE if is_full else 1)
        for used, size, path, is_draft in sorted(files, reverse=True):
            is_old = time.time() - used > (_ABANDONED_SECONDS if is_draft else _UNUSED_SECONDS)
            if is_old or (total + size > most and not is_draft):
                with suppress(OSError):
                    Path(path).unlink()
            else:
                total += size
        return self.most_bytes - total


#: To list a folder for each of a job's ranks would be slow. So this has its room, and until when.
_room: dict[Folder, tuple[int, float]] = {}


def digest(*values: object) -> str:
    """For a name or a key."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


def _caches() -> Path:
    if (given := Path(os.environ.get("XDG_CACHE_HOME", ""))).is_absolute():
        return given
    usual = {"darwin": "Library/Caches", "win32": "AppData/Local"}.get(sys.platform, ".cache")
    return Path.home() / usual


_LAST = ""
_writers: WeakValueDictionary[str, threading.Thread] = WeakValueDictionary()  # each entry's last
_starting = threading.Lock()


def in_background(entry: str, write: Callable[[], object]) -> None:
    """After the writes that were asked for before it. Python waits for them all as it exits."""

    def in_turn(earlier: threading.Thread | None) -> None:
        if earlier:
            earlier.join()
        write()

    with _starting, suppress(RuntimeError):  # no thread starts while Python exits
        thread = threading.Thread(target=in_turn, args=(_writers.get(_LAST),), daemon=False)
        thread.start()
        _writers[entry] = _writers[_LAST] = thread


def finish_writing(entry: str = _LAST) -> None:
    """That entry, or all."""
    if thread := _writers.get(entry):
        thread.join()
