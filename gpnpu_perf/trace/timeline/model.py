"""The columnar model that every reader, the simulator and every writer share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from gpnpu_perf.common.shown import Shown
from gpnpu_perf.common.threads import side_by_side
from gpnpu_perf.trace.timeline.args import Args, Array, NewArgs
from gpnpu_perf.trace.timeline.loops.strings import StringPool

Unit = Literal["cycle", "ps", "ns"]
UNFINISHED = -1  # the end of a slice that never ended
SIMULATOR = "gpnpu-perf"  # the dialect of our own simulated traces
QUADRIC = "quadric"  # and that of Quadric's simulator
THROUGHPUT = "gpnpuThroughput"  # the attribute of a simulated run with its rate and latency
_MUCH_LOST = 0.005  # of a run: the least saving that earns advice


class Role(IntEnum):
    """What a slice means to the reports. Traces store the lower-case names."""

    NONE = 0
    COMPUTE = 1
    OFF_CHIP_READ = 2
    OFF_CHIP_WRITE = 3
    ON_CHIP_READ = 4
    ON_CHIP_WRITE = 5
    COLLECTIVE = 6
    QUEUED = 7
    BLOCKED = 8
    FETCH = 9
    REGION = 10
    LOST = 11  # time in which work that the profiler lost may have run, or the launch of that work


def is_transfer(role: Array) -> Array:
    return np.asarray((role >= int(Role.OFF_CHIP_READ)) & (role <= int(Role.COLLECTIVE)))


@dataclass(frozen=True)
class Process:
    pid: int
    name: str | None = None
    order: int = 0
    labels: str | None = None
    text_pid: str | None = None  # the file's own pid, where that is no number


@dataclass(frozen=True)
class Lane:
    """A thread (it has a `tid`), a counter, or any other track. Slices on it may overlap."""

    name: str | None
    process: int = -1  # index into Timeline.processes
    parent: int = -1  # index into Timeline.lanes
    tid: int | None = None
    order: int = 0
    is_counter: bool = False
    unit: str | None = None

    @property
    def label(self) -> str:
        return self.name or ("Track" if self.tid is None else f"Thread {self.tid}")


@dataclass(frozen=True)
class Core:
    """A device that reports have rows for. Peaks are per tick of the timeline's unit."""

    name: str
    group: str = ""  # the process or top-level lane whose counters are this core's
    read_peak: float | None = None  # off-chip bytes
    write_peak: float | None = None
    shared_peak: bool = False  # reads and writes share one peak, as on HBM
    flops_peak: float | None = None
    on_chip_peak: float | None = None
    bus_peak: float | None = None
    memory_read_peak: float | None = None  # what the memory would give on a wide enough bus
    memory_write_peak: float | None = None
    queue_slots: int | None = None
    hosted: bool = False  # a host launches its work, so time with no activity is the host's
    settings: dict[str, Any] = field(default_factory=dict)  # a GPNPU's machine settings
    shares_memory: bool = False  # with the trace's other cores that do: `memory_*_peak` is for all
    device_name: str | None = None  # the product, such as NVIDIA H100 80GB HBM3
    capacity: int | None = None  # bytes of off-chip memory
    rank: int | None = None  # in its job
    clock_offset: int | None = None  # ticks added to its times, to agree with the other ranks'


@dataclass(frozen=True)
class Facts:
    """What a dialect states about a whole trace. Code above it asks these, never the dialect."""

    is_gpnpu: bool = False  # it holds a GPNPU's program, which can be replayed
    is_simulated: bool = False  # by us, so its machine, lanes and dependencies are exact
    is_profile: bool = False  # by a profiler whose host events, devices and memory we can read
    is_gpu_profile: bool = False  # by one that is only for GPUs, so no lanes file can add work
    #: A compiler made its programs. One spans all devices and orders their streams by itself,
    #: and its ops come with their costs.
    is_compiled: bool = False
    states_host_events: bool = False  # args give their kinds and memory, and activities' host ops
    records_host_waits: bool = True
    waits_remedy: str = ""  # how to have the waits between streams recorded
    has_clock_per_process: bool = False  # otherwise one clock serves the whole file
    is_clock_assumed: bool = False  # it counts cycles, and nothing says how long one is
    is_named_after_host: bool = False  # its folder is, so the name is private


SIMULATED = Facts(is_gpnpu=True, is_simulated=True)


@dataclass(frozen=True)
class Slices:
    """A row per slice, in any order. A slice has a core exactly when it has a role."""

    lane: Array  # int32
    start: Array  # int64 ticks from the trace's start
    end: Array  # int64, or UNFINISHED
    name: Array  # int32 string id
    category: Array  # int32 string id
    role: Array  # int8
    core: Array  # int32 index into Timeline.cores, or -1

    @staticmethod
    def of(
        lane: ArrayLike,
        start: ArrayLike,
        end: ArrayLike,
        name: ArrayLike,
        category: ArrayLike = -1,
        role: ArrayLike = Role.NONE,
        core: ArrayLike = -1,
    ) -> "Slices":
        """From arrays, or single values that hold for all."""

        def column(values: ArrayLike, dtype: type) -> Array:
            array: Array = np.asarray(values, dtype)
            return np.ascontiguousarray(array) if array.ndim else np.full(np.shape(start), array)

        return Slices(
            column(lane, np.int32),
            column(start, np.int64),
            column(end, np.int64),
            column(name, np.int32),
            column(category, np.int32),
            column(role, np.int8),
            column(core, np.int32),
        )

    def __len__(self) -> int:
        return len(self.start)

    def take(self, indices: Array) -> "Slices":
        columns = [getattr(self, column.name) for column in fields(self)]
        return Slices(*side_by_side(lambda column: column[indices], columns, np.size(indices)))

    def take_and_append(self, indices: Array, parts: Sequence["Slices"]) -> "Slices":
        """`take` and then `concatenate`, with no copy between them."""
        count = len(indices) + sum(map(len, parts))

        def joined(name: str) -> Array:
            column = np.empty(count, getattr(self, name).dtype)
            getattr(self, name).take(indices, out=column[: len(indices)], mode="wrap")  # unbuffered
            np.concatenate([getattr(part, name) for part in parts], out=column[len(indices) :])
            return column

        return Slices(*side_by_side(joined, [column.name for column in fields(self)], count))

    @staticmethod
    def concatenate(parts: Sequence["Slices"]) -> "Slices":
        columns = [[getattr(part, column.name) for part in parts] for column in fields(Slices)]
        return Slices(*side_by_side(np.concatenate, columns, sum(map(len, parts))))


@dataclass(frozen=True)
class Flows:
    """Arrows between slices, by index. The source is -1 where the trace does not say."""

    source: Array = field(default_factory=lambda: np.empty(0, np.int64))
    sink: Array = field(default_factory=lambda: np.empty(0, np.int64))


@dataclass(frozen=True)
class Counters:
    """Samples. Their times are ns from the trace's start, since no format stores them finer."""

    lane: Array = field(default_factory=lambda: np.empty(0, np.int32))
    ns: Array = field(default_factory=lambda: np.empty(0, np.int64))
    value: Array = field(default_factory=lambda: np.empty(0, np.float64))


@dataclass(frozen=True, repr=False, eq=False)
class Timeline(Shown):
    """One trace in memory. Get one from `read_trace` or `simulate`."""

    strings: StringPool
    lanes: tuple[Lane, ...]
    slices: Slices
    args: Args
    processes: tuple[Process, ...] = ()
    flows: Flows = field(default_factory=Flows)
    counters: Counters = field(default_factory=Counters)
    cores: tuple[Core, ...] = ()
    unit: Unit = "ns"
    ticks_per_second: int = 10**9
    origin_ns: int = 0  # the trace's start on its own clock
    name: str = "trace"
    dialect: str = ""  # who gave the roles
    facts: Facts = Facts()
    level: str = ""  # coarse, standard or full, for a GPNPU
    cut_at: int | None = None  # where a size cap ended the trace
    incomplete: bool = False  # its file is cut, or the profiler lost some of the work
    notes: tuple[str, ...] = ()  # caveats about the content; they travel with the trace
    notices: tuple[str, ...] = ()  # what the reading of this file skipped or repaired
    attributes: dict[str, str] = field(default_factory=dict)  # the producer's metadata, as JSON
    arg_prefix: str = "debug"  # what trace_processor would put before its args' keys
    #: The file, if trace_processor and the Perfetto UI see all of this timeline in it as it is.
    loadable_file: Path | None = None
    #: How many slices its protobuf file has, if trace_processor would drop some of them. Else 0.
    slices_at_risk: int = 0
    #: Picoseconds that rounding to ns took from each start and end, if the file had any.
    sub_ns: tuple[Array, Array] | None = None
    #: Per slice, the one that the file nests it in, or else below 0. Times alone cannot tell
    #: that for a slice of no length at another's edge, or for async slices that share a lane.
    parents: Array | None = None
    #: The model that was just compiled and run to make it. No file holds this.
    model: object = None
    #: The large job for which it stands with a few other ranks. No file holds this either.
    whole_job: object = None

    def to_ns(self, ticks: Array) -> Array:
        """Nanoseconds from the trace's start, rounded half up."""
        return rescale(ticks, Fraction(10**9, self.ticks_per_second))

    def ends_in_ns(self) -> Array:
        end = self.slices.end
        return np.where(end == UNFINISHED, UNFINISHED, self.to_ns(end))

    def group_of(self, lane: int) -> str:
        """The name of a lane's process, or else of the lane at the top of its tree."""
        while self.lanes[lane].process < 0 and self.lanes[lane].parent >= 0:
            lane = self.lanes[lane].parent
        top = self.lanes[lane]
        return (self.processes[top.process].name if top.process >= 0 else top.name) or ""

    def lacks_much_work(self) -> bool:
        """Whether kernels that the profiler lost may fill enough of a run to mislead a replay."""
        slices = self.slices
        is_lost = slices.role == np.int8(Role.LOST)
        for core in set(slices.core[is_lost].tolist()):
            in_run = (slices.core == core) & (slices.role != np.int8(Role.REGION))
            lost = (slices.end - slices.start)[in_run & is_lost].sum()
            if lost >= _MUCH_LOST * (slices.end[in_run].max() - slices.start[in_run].min()):
                return True
        return False

    def with_args(self, columns: NewArgs) -> "Timeline":
        return replace(self, args=self.args.with_columns(columns))

    def with_deferred_args(self, keys: Sequence[str], make: Callable[[], NewArgs]) -> "Timeline":
        """Add args that `make` works out only if a query or a writer reads one of them."""
        return replace(self, args=self.args.with_deferred(keys, make))

    def with_roles(self, role: Array, core: Array, cores: Sequence[Core]) -> "Timeline":
        """Assign roles. Unfinished slices get none, and cores with no activity are dropped."""
        role = role.astype(np.int8) * (core >= 0)
        unfinished = (role != 0) & (self.slices.end == UNFINISHED)
        role[unfinished] = Role.NONE
        active = (role != 0) & (role != np.int8(Role.REGION))
        used = np.zeros(len(cores), bool)
        used[core[active]] = True
        core = np.where(role != 0, core.astype(np.int32, copy=False), -1)
        if not used.all():
            renumbered = np.append(np.where(used, np.cumsum(used) - 1, -1), -1).astype(np.int32)
            core = renumbered.take(core)
            role[core < 0] = Role.NONE
        notes = self.notes
        if count := int(unfinished.sum()):
            notes += (f"slices that never end are left out of the reports: {count:,}",)
        return replace(
            self,
            slices=replace(self.slices, role=role, core=core),
            cores=tuple(c for c, keep in zip(cores, used, strict=True) if keep),
            notes=notes,
            loadable_file=None,
        )

    def with_slices(self, slices: Slices, args: Args | None = None) -> "Timeline":
        """Append slices. Their indices start at the present count."""
        added = args or Args(self.strings, len(slices))
        return replace(
            self,
            slices=Slices.concatenate([self.slices, slices]),
            args=Args.concatenate([self.args, added]),
            sub_ns=None,
            parents=None,
        )

    def with_flows(self, source: Array, sink: Array) -> "Timeline":
        flows = Flows(np.append(self.flows.source, source), np.append(self.flows.sink, sink))
        return replace(self, flows=flows)

    def take(self, indices: Array) -> "Timeline":
        """Only these slices, and the arrows between them."""
        moved = np.full(len(self.slices) + 1, -1)
        moved[indices] = np.arange(len(indices))
        source, sink = moved[self.flows.source], moved[self.flows.sink]
        kept = (source >= 0) & (sink >= 0)
        return replace(
            self,
            slices=self.slices.take(indices),
            args=self.args.take(indices),
            flows=Flows(source[kept], sink[kept]),
            sub_ns=None,
            parents=None,
        )

    def picoseconds(self, rows: Array | slice = slice(None)) -> tuple[Array, Array]:
        """Starts and ends of a timeline in ns, with the digits that its file had below 1 ns."""
        start, end = self.slices.start[rows] * 1000, self.slices.end[rows] * 1000
        if self.sub_ns is not None:
            start += self.sub_ns[0][rows]
            end += self.sub_ns[1][rows]
        np.maximum(end, np.maximum(start, 0, out=start), out=end)
        end[self.slices.end[rows] == UNFINISHED] = UNFINISHED
        return start, end

    def in_picoseconds(self) -> "Timeline":
        start, end = self.picoseconds()
        slices = replace(self.slices, start=start, end=end)
        return replace(self, slices=slices, unit="ps", ticks_per_second=10**12, sub_ns=None)


def rescale(times: Array, ratio: Fraction) -> Array:
    """`times` × `ratio`, rounded half up.

    The ratio's numerator times its denominator must fit 64 bits. Between cycles and ns, it does
    for any clock up to 9 GHz.
    """
    if ratio == 1:
        return times
    whole, rest = np.divmod(times, ratio.denominator)
    scaled = (rest * ratio.numerator + ratio.denominator // 2) // ratio.denominator
    return np.asarray(whole * ratio.numerator + scaled)


@dataclass(frozen=True)
class Clock:
    """One unit of time for traces that are shown or compared together."""

    unit: str
    ticks_per_second: int

    @staticmethod
    def shared_by(timelines: Sequence[Timeline]) -> "Clock":
        """Their own, if they agree. Cycles of different clocks compare only as real time."""
        clocks = {Clock(timeline.unit, timeline.ticks_per_second) for timeline in timelines}
        return clocks.pop() if len(clocks) == 1 else Clock("ps", 10**12)

    def per_tick_of(self, timeline: Timeline) -> Fraction:
        return Fraction(self.ticks_per_second, timeline.ticks_per_second)
