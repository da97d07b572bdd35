"""One core's schedule as slices and arrows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from gpnpu_perf.npu.kernel import Kernel
from gpnpu_perf.npu.kernel import program as p
from gpnpu_perf.npu.kernel.ranges import RangeMap
from gpnpu_perf.npu.kernel.rows import rows_text
from gpnpu_perf.npu.sim.execution import Execution, On
from gpnpu_perf.trace.graph.gpnpu import CAUSES, CONTENDED, ON_MACS
from gpnpu_perf.trace.graph.in_order import WaitKind
from gpnpu_perf.trace.timeline import Array, Column, Flows, Role, Slices, StringPool

_ENGINES = {
    p.Load: (On.ELS_LOAD, Role.OFF_CHIP_READ),
    p.Store: (On.ELS_STORE, Role.OFF_CHIP_WRITE),
    p.Read: (On.PLS_LOAD, Role.ON_CHIP_READ),
    p.Write: (On.PLS_STORE, Role.ON_CHIP_WRITE),
}
_TEXTS = (
    "instruction",
    "source",
    "layer",
    "note",
    "tensor",
    "mode",
    "reads",
    "writes",
    "results",
    "padding",
    "operators",
    "purpose",
    "rows",
)
_NUMBERS = ("pc", "code_bytes", "padding_bytes", "gathers")
_NOTHING = (None,) * len(_TEXTS) + (-1,) * len(_NUMBERS)


@dataclass
class Part:
    slices: Slices
    instruction: Array  # whose own args each slice shows, or -1
    columns: dict[str, Column] = field(default_factory=dict)


class CoreSlices:
    """Every core gets the same parts in the same order. Slices are numbered through the parts."""

    def __init__(self, run: Execution, core: int, strings: StringPool, level: str) -> None:
        self.run, self.stream, self.times = run, run.stream, run.times
        self.core, self.strings = core, strings
        names = (getattr(step, "name", None) for step in self.stream.instructions)
        self.names = self.strings.intern_all(names)[self.stream.order]
        self.parts: list[Part] = []
        self.slice_count = 0
        # Arrows enter a step's first slice and leave its last.
        self.first_slice = np.full(len(self.names), -1)
        self.last_slice = np.full(len(self.names), -1)
        # Each executed DMA gets an id of its own. The extra entry makes step -1 mean no flow.
        has_flow = self.stream.per_step(lambda one: getattr(one, "flow", 0)) > 0
        self.flow_ids = np.append(np.cumsum(self.stream.is_a(p.Transfer)) * has_flow, 0)
        self._add_regions()
        self._add_array_work()
        self._add_transfers()
        self._add_queues()
        self.stalls = self._add_stalls()
        self._add_waits()
        if level == "full":
            self._add_instructions()

    def _add_regions(self) -> None:
        enter, leave = self.stream.regions
        reached = self.times.reached
        part = self._add(On.REGIONS, Role.REGION, reached[enter], reached[leave], self.names[enter])
        part.columns |= {"step": Column.of_integers(enter), "end_step": Column.of_integers(leave)}

    def _add_array_work(self) -> None:
        start, end = self.times.start, self.times.end
        middle = start + self.run.mac_cycles
        macs = self.stream.per_step(lambda one: getattr(one, "macs", 0))
        on_mac = np.flatnonzero(middle > start)
        on_alu = self.stream.steps_of(p.Compute, p.AllToAll)
        on_alu = on_alu[(end > middle)[on_alu] | (middle == start)[on_alu]]
        for lane, steps, low, high in (
            (On.MAC, on_mac, start, middle),
            (On.ALU, on_alu, middle, end),
        ):
            opens_step = self.first_slice[steps] < 0
            part = self._add_steps(lane, Role.COMPUTE, steps, low, high)
            part.columns["macs"] = Column.of_integers(macs[steps], opens_step & (macs[steps] > 0))
            if lane == On.MAC:
                part.columns[ON_MACS] = Column.of_integers(np.ones(len(steps)))

    def _add_transfers(self) -> None:
        times, source, target = self.times, self._addresses("reads"), self._addresses("writes")
        ready, sharing = times.holdups.ready, times.sharing
        if sharing is not None:
            ready = np.maximum(ready, sharing.handed_over)
        for kind, (lane, role) in _ENGINES.items():
            steps = self.stream.steps_of(kind)
            nbytes, cycles = self.stream.nbytes[steps], times.end[steps] - times.start[steps]
            part = self._add_steps(lane, role, steps, times.start, times.end)
            part.columns |= {
                "issue_cycle": Column.of_integers(times.issue[steps]),
                "ready_cycle": Column.of_integers(ready[steps]),
                "bytes": Column.of_integers(nbytes),
                "bandwidth_B_per_cycle": Column.of_reals(np.round(nbytes / cycles, 3)),
                "flow_id": Column.of_integers(self.flow_ids[steps]),
                "source_address": Column.of_integers(source[steps]),
                "target_address": Column.of_integers(target[steps]),
            }
            if sharing is not None:
                lost = sharing.contended[steps]
                part.columns[CONTENDED] = Column.of_integers(lost, lost > 0)

    def _add_queues(self) -> None:
        """A descriptor holds its ELS slot until it retires. QLS shows reads that had to wait."""
        times = self.times
        descriptors = self.stream.steps_of(p.Load, p.Store)
        held_up = np.flatnonzero(self.stream.is_a(p.Read) & (times.start > times.issue))
        for lane, steps, end in (
            (On.ELS_QUEUE, descriptors, times.end),
            (On.QLS, held_up, times.start),
        ):
            names = self._texts(self.names[steps], "{} (queued)", self.strings.get)
            part = self._add(lane, Role.QUEUED, times.issue[steps], end[steps], names)
            part.columns["step"] = Column.of_integers(steps)

    def _add_stalls(self) -> Part:
        stalls, steps, strings = self.times.stalls, self.times.stall_steps, self.strings
        fetching = stalls.kind == WaitKind.FETCH
        holder = np.where(fetching, 0, stalls.holder)
        lines = self._texts(stalls.holder[fetching], "instruction line {}", int)
        waiting_on = self.names[holder]
        waiting_on[fetching] = lines
        causes = strings.intern_all(CAUSES)[self.run.causes]
        kinds = strings.intern_all(kind.name.lower() for kind in WaitKind)[stalls.kind]
        blocked = self._add(On.BLOCKED, Role.BLOCKED, stalls.start, stalls.end, causes)
        blocked.columns |= {
            "cause": Column.of_texts(causes),
            "waiting_on": Column.of_texts(waiting_on),
            "dependency": Column.of_integers(self.flow_ids[holder], ~fetching),
            "wanted": Column.of_texts(self.names[stalls.wanted]),
            "wait_kind": Column.of_texts(kinds),
            "step": Column.of_integers(steps),
        }
        fills = self._add(On.IFU, Role.FETCH, stalls.start[fetching], stalls.end[fetching], lines)
        fills.columns |= {
            "pc": Column.of_integers(stalls.holder[fetching] * self.run.machine.icache_line_size),
            "wanted": Column.of_texts(self.names[steps[fetching]]),
            "step": Column.of_integers(steps[fetching]),
        }
        return blocked

    def name_stalls(self) -> None:
        """As in 'load input (off_chip_transfer)', once it is known which core each waits on."""
        text, count = self.strings.get, len(self.strings)
        awaited, cause = (self.stalls.columns[key].texts() for key in ("waiting_on", "cause"))
        names = self._texts(
            awaited.astype(np.int64) * count + cause,
            "{}",
            lambda pair: f"{text(pair // count)} ({text(pair % count)})",
        )
        self.stalls.slices = replace(self.stalls.slices, name=names.astype(np.int32))

    def _add_waits(self) -> None:
        """Mark where each wait ends, even one that cost nothing: a replay needs them all."""
        steps = self.stream.steps_of(p.Wait, p.Barrier, p.Fetch)
        times, is_wait = self.times, self.stream.is_a(p.Wait)[steps]
        part = self._add_steps(On.WAITS, Role.BLOCKED, steps, times.start, times.end)
        awaited = times.program.data.last_source(times.end)[steps]
        named = np.flatnonzero(is_wait & (awaited >= 0))
        part.slices.name[named] = self._texts(
            self.names[awaited[named]], "{} (wait)", self.strings.get
        )

    def _add_instructions(self) -> None:
        steps, reached = self.stream.steps_of(p.Step), self.times.reached
        part = self._add(
            On.INSTRUCTIONS, Role.NONE, reached[steps], reached[steps + 1], self.names[steps]
        )
        part.instruction = self.stream.order[steps]
        part.columns["step"] = Column.of_integers(steps)

    def flows(self) -> Flows:
        data = self.times.program.data
        named = np.stack([data.source, data.sink], axis=1)
        edges = np.concatenate([named, self._streams_joined(), self._results_written()])
        pairs = self.last_slice[edges[:, 0]] * self.slice_count + self.first_slice[edges[:, 1]]
        pairs.sort(kind="stable")
        distinct = pairs[np.diff(pairs, prepend=-1) > 0]
        return Flows(*np.divmod(distinct, max(self.slice_count, 1)))

    def _addresses(self, side: str) -> Array:
        """Per step, where a transfer's reads or writes begin."""
        stream, address_of = self.stream, self.run.kernel.address_of
        views = [
            getattr(step, side)[0] if isinstance(step, p.Transfer) else None
            for step in stream.instructions
        ]
        written = np.array([address_of(view) if view else 0 for view in views], np.int64)
        moved = (stream.strides_of(views)[stream.order] * stream.iterations).sum(axis=1)
        return np.asarray(written[stream.order] + moved)

    def _streams_joined(self) -> Array:
        """(transfer, barrier) for each transfer that is issued without waiting."""
        streams = np.flatnonzero(self.stream.per_step(p.is_no_wait))
        barriers = self.stream.steps_of(p.Barrier)
        following = np.searchsorted(barriers, streams)
        joined = following < len(barriers)
        return np.stack([streams[joined], barriers[following[joined]]], axis=1)

    def _results_written(self) -> Array:
        """(compute step, write step) for each result that a write takes out of LRM."""
        producers: dict[str, RangeMap[int]] = {}
        pairs = []
        for index, one in enumerate(self.stream.instructions):
            if isinstance(one, p.Write):
                for view in one.reads:
                    made = producers.get(view.tensor, RangeMap())
                    pieces = made.overlapping(*p.span_of(view))
                    pairs += [(producer, index) for _, _, producer in pieces if producer >= 0]
            elif isinstance(one, p.Compute | p.AllToAll | p.Read):
                producer = -1 if isinstance(one, p.Read) else index
                for view in one.writes:
                    made = producers.setdefault(view.tensor, RangeMap())
                    made.assign(*p.span_of(view), producer)
        order, count = self.stream.order, len(self.stream.order)
        runs = np.sort(order * count + np.arange(count))  # by instruction, then by step
        producer_of, write_of = np.array(pairs, np.int64).reshape(-1, 2).T
        first, stop = np.searchsorted(runs, [write_of * count, (write_of + 1) * count])
        pair = np.repeat(np.arange(len(pairs)), stop - first)
        writes = runs[first[pair] + np.arange(len(pair)) - np.searchsorted(pair, pair)] % count
        latest = runs[np.searchsorted(runs, producer_of[pair] * count + writes) - 1] % count
        return np.stack([latest, writes], axis=1)

    def _add(self, lane: On, role: Role, start: Array, end: Array, name: ArrayLike) -> Part:
        own_lane, core = self.core * len(On) + lane, self.core if role else -1
        slices = Slices.of(own_lane, start, end, name, role=role, core=core)
        self.parts.append(Part(slices, np.full(len(slices), -1)))
        self.slice_count += len(slices)
        return self.parts[-1]

    def _add_steps(self, lane: On, role: Role, steps: Array, start: Array, end: Array) -> Part:
        """Slices that stand for the steps themselves. `start` and `end` are per step."""
        indices = self.slice_count + np.arange(len(steps))
        first = self.first_slice[steps]
        self.first_slice[steps] = np.where(first < 0, indices, first)
        self.last_slice[steps] = indices
        part = self._add(lane, role, start[steps], end[steps], self.names[steps])
        part.instruction = self.stream.order[steps]
        part.columns |= {
            "step": Column.of_integers(steps),
            "dependency": Column.of_integers(self.flow_ids[self.times.holdups.dependency[steps]]),
        }
        return part

    def _texts(self, keys: Array, template: str, word_of: Callable[[int], object]) -> Array:
        distinct, inverse = np.unique(keys, return_inverse=True)
        texts = (template.format(word_of(key)) for key in distinct.tolist())
        return self.strings.intern_all(texts)[inverse]


def instruction_args(
    kernel: Kernel, instructions: Sequence[p.Instruction], strings: StringPool
) -> dict[str, Column]:
    """The args that are the same on every execution of an instruction."""
    rows = [_row(kernel, step) if isinstance(step, p.Step) else _NOTHING for step in instructions]
    columns = {}
    for key, values in zip(_TEXTS + _NUMBERS, zip(*rows, _NOTHING, strict=True), strict=True):
        if key in _TEXTS:
            columns[key] = Column.of_texts(strings.intern_all(values))
        else:
            columns[key] = Column.of_integers(values, [value >= 0 for value in values])
    return columns


def _row(kernel: Kernel, step: p.Step) -> tuple[str | int | None, ...]:
    tensor = purpose = reads = writes = results = None
    padding, padding_bytes = _padding(kernel, step), -1
    if isinstance(step, p.Transfer):
        subject = (step.writes if isinstance(step, p.Store) else step.reads)[0].tensor
        tensor = p.base_name(subject)
        if isinstance(step, p.Load | p.Store):
            purpose = kernel.tensor_named[subject].purpose
        padding_bytes = sum(size for _, size in padding)
    else:
        reads, writes = _ranges(kernel, step.reads), _ranges(kernel, step.writes)
        results = ", ".join([p.base_name(view.tensor) for view in step.writes]) or None
    texts = (p.mnemonic(step), step.source or None, step.layer or None, step.note or None)
    mode = getattr(step, "mode", None)
    operators = getattr(step, "operators", None) or None
    padded = " ".join([f"{at}+{size}" for at, size in padding]) if padding else None
    numbers = (step.pc, step.code_bytes or -1, padding_bytes, int(getattr(step, "gathers", -1)))
    rows = rows_text(step.rows) if isinstance(step, p.ArrayStep) and step.rows else None
    return (
        *texts,
        tensor,
        mode,
        reads,
        writes,
        results,
        padded,
        operators,
        purpose,
        rows,
        *numbers,
    )


def _padding(kernel: Kernel, step: p.Step) -> list[tuple[int, int]]:
    """The (address, bytes) of the padding in what a step reads."""
    found = []
    for view in step.reads:
        tensor = kernel.tensor_named[view.tensor]
        if tensor.padding:
            first = kernel.address_of(view)
            found += [(first + at, n) for at, n in tensor.padding_in(view.offset, view.nbytes)]
    return found


def _ranges(kernel: Kernel, views: Sequence[p.View]) -> str | None:
    """LRM ranges, as 'address+bytes address+bytes'."""
    return " ".join([f"{kernel.address_of(view)}+{view.nbytes}" for view in views]) or None
