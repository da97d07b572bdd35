"""Perfetto's track descriptors as processes and lanes."""

import numpy as np

from gpnpu_perf.formats.lane_tree import LaneTree
from gpnpu_perf.formats.loops.events import CODES, EventTable
from gpnpu_perf.formats.messages import Message
from gpnpu_perf.timeline import Lane

_UNITS = {1: "ns", 2: "count", 3: "bytes"}
_BUILT_IN_COUNTERS = {1: "thread_time", 2: "thread_instruction_count"}
_MAX_TREE_DEPTH = 100


class Tracks:
    def __init__(self) -> None:
        self.tree = LaneTree()
        self.pid_of: dict[int, int] = {}
        self._descriptors: dict[int, Message] = {}
        self._counters: dict[int, Message] = {}
        self._lanes: dict[int, int] = {}

    def add_descriptor(self, descriptor: Message) -> None:
        uuid = descriptor.integer(1)
        if 4 in descriptor:
            thread = descriptor.message(4)
            self.pid_of[uuid] = thread.integer(1)
            self._lanes[uuid] = self.add_thread(thread, _name_of(descriptor))
        elif 3 in descriptor:
            process = descriptor.message(3)
            self.pid_of[uuid] = process.integer(1)
            self.add_process(process, _name_of(descriptor))
        elif descriptor.integer(5) in self.pid_of:
            self.pid_of[uuid] = self.pid_of[descriptor.integer(5)]
        if 8 in descriptor:
            self._counters[uuid] = descriptor.message(8)
        if uuid not in self._descriptors or _name_of(descriptor):
            self._descriptors[uuid] = descriptor

    def add_thread(self, thread: Message, name: str | None = None) -> int:
        pid, tid, order = thread.integer(1) % 2**32, thread.integer(2), thread.integer(3) or None
        return self.tree.thread(pid, tid, name=thread.text(5) or name, order=order)

    def add_process(self, process: Message, name: str | None = None) -> None:
        pid, order = process.integer(1) % 2**32, process.integer(3) or None
        self.tree.process(pid, name=process.text(6) or name, order=order, labels=process.text(8))

    def lane_of(self, uuid: int, depth: int = 0) -> int:
        if uuid not in self._lanes:
            self._lanes[uuid] = self.tree.lane(("uuid", uuid), self._new_lane(uuid, depth))
        return self._lanes[uuid]

    def scale_counters(self, events: EventTable) -> None:
        """Apply each counter's multiplier, and add up the incremental ones, in place."""
        samples = np.flatnonzero(events.phase.array() == CODES.counter)
        samples = samples[np.argsort(events.track.array()[samples], kind="stable")]
        tracks, first = np.unique(events.track.array()[samples], return_index=True)
        values, keys = events.detail.array().view(np.float64), events.tracks.keys()
        for track, rows in zip(tracks.tolist(), np.split(samples, first[1:]), strict=False):
            uuid = int(keys[track, 1])
            self.tree.change(self.lane_of(uuid), is_counter=True)
            counter = self._counters.get(uuid) or Message(b"")
            with np.errstate(all="ignore"):
                values[rows] *= counter.integer(4) or 1
                if counter.integer(5):
                    rows = rows[np.argsort(events.name.array()[rows], kind="stable")]
                    restarts = np.flatnonzero(np.diff(events.name.array()[rows])) + 1
                    for run in np.split(rows, restarts):
                        values[run] = np.cumsum(values[run])

    def _new_lane(self, uuid: int, depth: int) -> Lane:
        descriptor = self._descriptors.get(uuid)
        if descriptor is None:
            return Lane(None if uuid else "Default Track")
        name, process, parent = _name_of(descriptor), -1, -1
        above = self._descriptors.get(descriptor.integer(5)) if descriptor.integer(5) else None
        if 3 in descriptor:
            process = self.tree.process(self.pid_of[uuid] % 2**32)
        elif above is not None and 3 in above and 4 not in above:
            process = self.tree.process(self.pid_of[descriptor.integer(5)] % 2**32)
        elif above is not None and depth < _MAX_TREE_DEPTH:  # the limit also breaks cycles
            parent = self.lane_of(descriptor.integer(5), depth + 1)
            process = self.tree.lanes[parent].process
        counter = self._counters.get(uuid) or Message(b"")
        return Lane(
            name or _BUILT_IN_COUNTERS.get(counter.integer(1)),
            process,
            parent,
            order=descriptor.integer(12),
            is_counter=uuid in self._counters,
            unit=counter.text(6) or _UNITS.get(counter.integer(3)),
        )


def _name_of(descriptor: Message) -> str | None:
    return descriptor.text(2) or descriptor.text(10) or descriptor.text(13)
