"""Reading Chrome's Trace Event JSON."""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.trace.formats.assemble import assemble, metadata_events
from gpnpu_perf.trace.formats.chrome import opening_text
from gpnpu_perf.trace.formats.chrome.loops import scan
from gpnpu_perf.trace.formats.chrome.segments import scan_all
from gpnpu_perf.trace.formats.lane_tree import Id, LaneTree
from gpnpu_perf.trace.formats.loops.events import CODES, EventTable
from gpnpu_perf.trace.formats.source import Source
from gpnpu_perf.trace.timeline import Timeline

_BARE_EVENT = re.compile(r'\s*\{[^\n\[]{0,2000}"ph"\s*:')
_MAX_ATTRIBUTE_BYTES = 1 << 20
_UNREAD_MEMBERS = ("systemTraceEvents", "samples", "stackFrames", "powerTraceAsString")


def read(source: Source) -> Timeline:
    opening = opening_text(source.head)
    bare_events = _BARE_EVENT.match(opening) is not None and '"traceEvents"' not in opening
    scanner = scan.ChromeScanner(source.size, bare_events)
    rest, sub_ns = scan_all(scanner, source, _as_utf8(source))
    rest = rest.strip(b", \t\r\n\0\x1a")
    if not scanner.found_events:
        raise GpnpuError(_why_no_events(scanner.attributes, bool(rest)))
    if rest and scanner.state != scan.SEEKING:
        source.lose("the file ends in the middle of an event")
    elif scanner.state != scan.DONE and scanner.in_object:
        source.lose("the file ends before its JSON does")
    elif scanner.state == scan.EVENTS and not bare_events:
        source.counts["unterminated arrays closed"] += 1
    if scanner.base_us:
        source.counts[f"clocks moved back {scanner.base_us} µs, to fit 64 bits of ns"] += 1

    events, tree = scanner.events, LaneTree()
    keys = events.tracks.keys().tolist()
    for track, name, args in metadata_events(events):
        _apply_metadata(tree, *_ids(events, keys[track]), name, args)
    lane_of_track = np.zeros(len(keys), np.int32)
    in_use = _tracks_in_order(events)
    for track in in_use:
        lane_of_track[track] = tree.of_track(
            keys[track][0], *_ids(events, keys[track]), events.strings
        )
    # Kineto's stream 0 is a tid of 0, and must not join the stream that has its device's number.
    source.differences["threads with tid 0 are not taken for the main thread"] += sum(
        kind == CODES.thread and pid != 0 and tid == 0
        for kind, pid, tid in map(keys.__getitem__, in_use)
    )
    timeline = assemble(source, events, tree, lane_of_track, sub_ns)
    return replace(timeline, attributes=_attributes(scanner.attributes, source), arg_prefix="args")


def _tracks_in_order(events: EventTable) -> list[int]:
    """Those in use. Async ones come last, by first use: their numbers depend on the segments."""
    named = set(events.stack_tracks.array().tolist())
    others = [track for track in events.tracks_in_use() if track not in named]
    if not named:
        return others
    uses = events.track.array()[events.phase.array() <= CODES.complete]
    tracks, first = np.unique(uses[np.isin(uses, list(named))], return_index=True)
    return [*others, *tracks[np.argsort(first)].tolist()]


def _as_utf8(source: Source) -> Iterator[bytes]:
    encoding = json.detect_encoding(source.head)
    if encoding.startswith("utf-8"):
        source.counts["byte order marks ignored"] += source.head.startswith(codecs.BOM_UTF8)
        yield next(source.pieces).removeprefix(codecs.BOM_UTF8)
        yield from source.pieces
    else:
        source.counts[f"files converted from {encoding[:6].upper()}"] += 1
        for text in codecs.iterdecode(source.pieces, encoding, errors="replace"):
            yield text.encode()


def _why_no_events(attributes: dict[str, str], is_cut: bool) -> str:
    if attributes.get("format") == '"gpnpu-kernel"':
        return "this is a kernel, not a trace. Simulate it first with `gpnpu-perf sim`."
    if is_cut:
        return "the file ends before its first event. Copy or capture it again."
    return 'JSON with no "traceEvents" array, so not a Chrome trace. Check the path.'


def _ids(events: EventTable, key: list[int]) -> tuple[Id, Id]:
    def decoded(number: int) -> Id:
        is_text = number < scan.TEXT_ID // 2
        return events.strings.get(number - scan.TEXT_ID) if is_text else number

    return decoded(key[1]), decoded(key[2]) if key[0] == CODES.thread else key[2]


def _apply_metadata(tree: LaneTree, pid: Id, tid: Id, name: str, args: dict[str, Any]) -> None:
    text = str(args["name"]) if "name" in args else None
    index = str(args.get("sort_index")).removesuffix(".0")
    order = (
        max(-(2**31), min(int(index), 2**31 - 1)) if re.fullmatch(r"-?\d{1,30}", index) else None
    )
    if name in ("thread_name", "thread_sort_index"):
        tree.thread(pid, tid, name=text, order=order)
    elif name in ("process_name", "process_sort_index"):
        tree.process(pid, name=text, order=order)
    elif name == "process_labels" and "labels" in args:
        tree.process(pid, labels=str(args["labels"]))


def _attributes(members: dict[str, str], source: Source) -> dict[str, str]:
    kept = {}
    for key, text in members.items():
        if len(text) <= 2 or (key not in _UNREAD_MEMBERS and len(text) <= _MAX_ATTRIBUTE_BYTES):
            kept[key] = text
        else:
            source.counts[f"top-level '{key}' sections not read"] += 1
    return kept
