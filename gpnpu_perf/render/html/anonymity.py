"""Traces without what tells who made them, and where. A page is made to be sent on.

    /home/alice/runs/node7_4242.1700.pt.trace.json   becomes   capture.pt.trace.json
    /home/alice/src/train.py(12): main                         train.py(12): main
    worker alice@node7                                         worker user@host
    /encoder/layers.0/MatMul, /device:TPU:0                    stay, since they name no file

The timeline is changed and not the page, whose picture and shortened names no search would reach.
"""

import getpass
import re
import socket
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from gpnpu_perf.trace.timeline import Array, Core, Role, Timeline
from gpnpu_perf.trace.timeline.grouping import distinct, is_among, meanings_of

_PART = r"""[^\s/\\:;,"'`<>|()\[\]{}]+"""
_FOLDER = rf"(?:{_PART}|[\w-]+(?: [\w()-]+){{1,3}})[/\\]+"
_PATH = re.compile(
    rf"(?:(?<![\w.)\]>}}/\\*~…-])|(?<=\s-[IL]))(?P<root>[A-Za-z]:[/\\]+|\\\\|~\w*/|(?:\.\./)+|/+)"
    rf"(?P<folders>(?:{_FOLDER})*)(?P<last>{_PART})?"
)
# ONNX names a node as one would a file, so a path must start or end as only a file's does.
_SYSTEM_FOLDER = re.compile(
    r"(home\d*|Users|Volumes|Library|private|root|usr|opt|var|tmp|etc|srv|mnt|media|data\d*|u|nfs"
    r"|net|afs|gpfs|lustre|fsx|raid|scratch|work|workspace|projects?|global|app|nix|build)[/\\]"
)
_FILE_ENDING = re.compile(r"\.(?!weight|bias)[a-z][a-z0-9]{0,7}(\.\d+)*\.?$")
_URL = re.compile(rf"\b[a-z][a-z0-9+]{{1,9}}://[^\s/,;)]*(?:(?:/{_PART})*/(?P<file>{_PART}))?")
_ADDRESS = re.compile(r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?![\w.])")

# Profilers name a file after its host, and rocprofv3 its folder.
_NAMED_BY_HOST = re.compile(
    rf"(?<![^\s(,'\"`])[^\s(,'\"`]+?(?P<ending>(\.pt)?\.trace\.json|\.xplane\.pb)"
    rf"|(?<![^\s(,'\"`])[^\s(,'\"`]+[/\\](?=\d+_{_PART}\.(db|csv|json))"
)
_HOST_IN_NAME = re.compile(
    r"([A-Za-z][\w.-]*?)_\d{3,}(?:\.\d+)?\.pt\.trace\.json"
    r"|([A-Za-z][\w.-]*)[/\\]\d+_(?:results|kernel_trace)\."
)
_HOST_IN_TEXT = re.compile(r"""(?i)host_?names?["']?\s*[:=][\s\["']*([\w.-]+(?:", ?"[\w.-]+)*)""")
_HOST_OF_PLANE = re.compile(r"^([\w.-]+) /(?:host|device):", re.MULTILINE)
_USER_IN_TEXT = re.compile(
    r"(?:/home\d*/|[/\\]Users[/\\]+|/torchinductor_|/pytest-of-|"
    r"""["']user_?(?:name)?["']\s*:\s*["'])([\w.-]+)"""
)
_LOGIN = re.compile(r"(?<![\w.-])([a-z][\w.-]*)@([a-z][\w-]*(?:\.[a-z][\w-]*)*)(?=[\s:)]|$)")
# These tell of nobody, and the reports need them.
_ANYONE = "root user host localhost runner worker main trace rank step device memory sync launch"


class Anonymiser:
    """Learns the users and hosts of these traces, and of this computer, and takes them out."""

    def __init__(self, timelines: Sequence[Timeline]) -> None:
        users, hosts = set(), {socket.gethostname()}
        with suppress(OSError, KeyError):  # a container's user may have no name
            users.add(getpass.getuser())
        for timeline in timelines:
            labels = "\n".join(_labels_of(timeline))
            users.update(_USER_IN_TEXT.findall(labels))
            for row in _rows_with_users(timeline):
                users.update(_USER_IN_TEXT.findall(timeline.strings.get(row)))
            for user, host in _LOGIN.findall(labels):
                users.add(user)
                hosts.add(host)
            hosts.update(map("".join, _HOST_IN_NAME.findall(labels)))
            hosts.update(_HOST_OF_PLANE.findall(labels))
            hosts.update(re.findall(r"[\w.-]+", " ".join(_HOST_IN_TEXT.findall(labels))))
        hosts |= {host.partition(".")[0] for host in hosts}
        self._stand_ins = {host.lower(): "host" for host in hosts}
        self._stand_ins |= {user.lower(): "user" for user in users}
        # gemm_1024.pt.trace.json, or a computer called gpu, must not rename kernels and cores.
        needed = set(re.findall("[a-z]+", " ".join(_vocabulary(timelines)).lower()))
        words = (w for w in self._stand_ins if len(w) > 1 and not w.isdigit() and w not in needed)
        choices = "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)"
        # A user called max leaves aten::max alone.
        self._names = re.compile(rf"(?<![^\W_])(?<!::)(?:{choices})(?![^\W_])", re.I | re.A)

    def text(self, text: str) -> str:
        if "." in text or "/" in text or "\\" in text:
            text = _ADDRESS.sub("host", _URL.sub(_without_server, text))
            text = _NAMED_BY_HOST.sub(_without_host, _PATH.sub(_without_folders, text))
        return self._names.sub(lambda found: self._stand_ins[found[0].lower()], text)

    def timeline(self, timeline: Timeline) -> Timeline:
        strings, slices = timeline.strings, timeline.slices

        @cache
        def id_of(text: str) -> int:
            return strings.intern(self.text(text))

        def changed(ids: Array) -> Array:
            return np.where(ids >= 0, meanings_of(timeline, ids, id_of, np.int32), -1)

        # A relative path can hold names too, so the folder goes wherever a note repeats it.
        folder, _, name = timeline.name.replace("\\", "/").rstrip("/").rpartition("/")
        if "<" in folder:  # a kernel's own name, and no path
            folder, name = "", timeline.name
        prefix = timeline.name[: len(folder) + 1] if folder.strip("./") else ""
        notes, notices = (
            tuple(self.text(text.replace(prefix, "")) for text in texts)
            for texts in (timeline.notes, timeline.notices)
        )
        # rocprofv3's folder has the host's name, and /scratch/alice a user's.
        is_folder = "." not in name and (
            timeline.facts.is_named_after_host or folder.count("/") == 1
        )
        return replace(
            timeline,
            name="capture" if is_folder else self.text(name) or "trace",
            slices=replace(slices, name=changed(slices.name), category=changed(slices.category)),
            args=timeline.args.with_texts(changed),
            lanes=self._within(timeline.lanes),
            processes=self._within(timeline.processes),
            cores=_told_apart(self._within(timeline.cores)),
            notes=notes,
            notices=notices,
            loadable_file=None,
        )

    def _within(self, value: Any) -> Any:
        """Every text in a value that is made of tuples, dicts and dataclasses."""
        if isinstance(value, tuple):
            return tuple(map(self._within, value))
        if isinstance(value, dict):
            return {key: self._within(inner) for key, inner in value.items()}
        if is_dataclass(value) and not isinstance(value, type):
            inner = {field.name: getattr(value, field.name) for field in fields(value)}
            return replace(value, **self._within(inner))
        return self.text(value) if isinstance(value, str) else value


def _labels_of(timeline: Timeline) -> Iterator[str]:
    yield from (timeline.name, *timeline.notes, *timeline.notices)
    yield from (f'"{key}": {value}' for key, value in timeline.attributes.items())
    yield from (f"{process.name}\n{process.labels}" for process in timeline.processes)
    yield from (lane.label for lane in timeline.lanes)


def _vocabulary(timelines: Sequence[Timeline]) -> Iterator[str]:
    """The names that a page is about: those of the devices' work, and our own."""
    yield from (_ANYONE, "cpu gpu tpu npu core", *(role.name for role in Role))
    for timeline in timelines:
        is_work = ~is_among(timeline.slices.role, (Role.NONE, Role.REGION))
        names = map(timeline.strings.get, distinct(timeline.slices.name[is_work]).tolist())
        yield from (_PATH.sub(_without_folders, name) for name in names)


def _rows_with_users(timeline: Timeline) -> list[int]:
    """The strings that may name a user. One search of the pool's bytes finds them."""
    offsets, text = timeline.strings.buffers()
    places = [
        found.start() for found in re.finditer(rb"[/\\](home|Users|torchind)", text.tobytes())
    ]
    rows: list[int] = np.unique(np.searchsorted(offsets, places, "right") - 1).tolist()
    return rows


def _told_apart(cores: tuple[Core, ...]) -> tuple[Core, ...]:
    """Cores whose names differed only in their hosts get numbers."""
    uses = Counter(core.name for core in cores)
    numbered = (replace(core, name=f"{core.name} #{at}") for at, core in enumerate(cores))
    return tuple(
        new if uses[old.name] > 1 else old for old, new in zip(cores, numbered, strict=True)
    )


def _without_folders(path: re.Match[str]) -> str:
    root, folders, last = path["root"], path["folders"], path["last"] or ""
    is_file = bool(_FILE_ENDING.search(last))
    if root[0] == "/" and not is_file and not _SYSTEM_FOLDER.match(folders):
        return path[0]
    is_someones = not is_file and len(re.findall(r"[/\\]+", folders)) < 2  # as /scratch/alice is
    return "…" if is_someones or not last else last


def _without_server(url: re.Match[str]) -> str:
    return url["file"] or "…"


def _without_host(name: re.Match[str]) -> str:
    return f"capture{name['ending']}" if name["ending"] else ""
