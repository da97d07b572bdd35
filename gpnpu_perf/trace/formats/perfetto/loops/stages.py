"""Perfetto's GPU packets, the render stages, as slices and arrows. C types are in stages.pxd."""

import cython

from gpnpu_perf.trace.formats import HALF_ARROWS
from gpnpu_perf.trace.formats.loops.events import GPU_QUEUE

if cython.compiled:
    from cython.cimports.gpnpu_perf.protos import perfetto_fields as fields
    from cython.cimports.gpnpu_perf.trace.formats.loops import events as codes
    from cython.cimports.gpnpu_perf.trace.formats.loops.events import EventTable
    from cython.cimports.gpnpu_perf.trace.formats.loops.wire import Wire
else:
    from gpnpu_perf.protos import perfetto_fields as fields
    from gpnpu_perf.trace.formats.loops import events as codes
    from gpnpu_perf.trace.formats.loops.events import EventTable
    from gpnpu_perf.trace.formats.loops.wire import Wire
    from gpnpu_perf.trace.timeline.loops.buffers import Int64s

index = cython.typedef(cython.Py_ssize_t)

STAGE, STAGE_CATEGORY = "render_stage", "render_stage_category"  # args
_KERNELS, _ARG_NAMES = 1000, 1001  # extensions of InternedData
_TEXTS_OF_TABLE = {
    fields.InternedData_gpu_specifications: (fields.InternedGpuRenderStageSpecification_name,),
    _KERNELS: (fields.InternedComputeKernel_name, fields.InternedComputeKernel_demangled_name),
    _ARG_NAMES: (fields.InternedString_str,),
}
_KIND_OF_VALUE = {
    fields.ExtraComputeArg_int_value: codes.INT,
    fields.ExtraComputeArg_uint_value: codes.UINT,
    fields.ExtraComputeArg_double_value: codes.REAL,
    fields.ExtraComputeArg_string_value: codes.TEXT,
}
_MOST_DIGITS = cython.declare(cython.int, 18)  # so many always fit in 64 bits


class Stages:
    """`read` adds a stage's args, and leaves the rest in `track`, `name` and `duration`."""

    def __init__(self, annotations):
        self.annotations = annotations
        self.queues = {}  # by GPU, id and interned name (or -1): a number, which is its track's key
        self.listed_queues, self.listed_stages = {}, []  # the names from inline specifications
        self.interned, self.event_of, self.keys, self.waits = {}, {}, {}, []
        # Pairs of an event and the id of a stage that it launched, or that it waited for.
        self.launched, self.awaited = Int64s(), Int64s()
        self.event_id = self.duration = self.track = self.name = 0

    def read_interned(self, at, stop):
        wire: Wire = self.annotations.wire
        while at < stop:
            at = wire.field(at, stop)
            table: cython.int = wire.number
            if table in _TEXTS_OF_TABLE:
                entry: dict = self.message(wire.start, at, _TEXTS_OF_TABLE[table])
                iid = entry.get(fields.InternedString_iid, 0)
                self.interned[self.annotations.generation, table, iid] = entry
        return 0

    def read_launched(self, at, stop):
        """A GpuCorrelation, in the track event that is added next."""
        wire: Wire = self.annotations.wire
        while at < stop:
            at = wire.field(at, stop)
            for event_id in self.numbers(at) if wire.number == 1 else ():
                self.launched.push(self.annotations.events.phase.size)
                self.launched.push(event_id)
        return 0

    def read(self, at, stop):
        """Returns whether the packet is a slice."""
        wire: Wire = self.annotations.wire
        given: dict = {}
        self.waits = []
        while at < stop:
            at = wire.field(at, stop)
            number: cython.int = wire.number
            given[number] = wire.value
            if number == fields.GpuRenderStageEvent_extra_data:
                self.read_extra_data(wire.start, at)
            elif number == fields.GpuRenderStageEvent_launch:
                self.read_launch(wire.start, at)
            elif number == fields.GpuRenderStageEvent_event_wait_ids:
                self.waits += self.numbers(at)
            elif number == fields.GpuRenderStageEvent_name:
                given[number] = self.annotations.inline_text(at)
            elif number == fields.GpuRenderStageEvent_specifications:
                self.read_specifications(wire.start, at)
        if fields.GpuRenderStageEvent_event_id not in given or not self.place(given):
            return False
        self.event_id = given[fields.GpuRenderStageEvent_event_id]
        self.duration = given.get(fields.GpuRenderStageEvent_duration, 0)
        self.describe(given)
        return True

    def added(self, event):
        self.event_of[self.event_id] = event
        for event_id in self.waits:
            self.awaited.push(event)
            self.awaited.push(event_id)
        return 0

    def place(self, given):
        queue, name = given.get(fields.GpuRenderStageEvent_hw_queue_id, 0), -1
        if fields.GpuRenderStageEvent_hw_queue_iid in given:
            queue = given[fields.GpuRenderStageEvent_hw_queue_iid]
            entry: dict = self.look_up(fields.InternedData_gpu_specifications, queue)
            if not entry:
                self.annotations.events.skip("GPU events on a queue that is not described skipped")
                return False
            name = entry.get(fields.InternedGpuRenderStageSpecification_name, -1)
        key = given.get(fields.GpuRenderStageEvent_gpu_id, 0), queue, name
        number: cython.int = self.queues.setdefault(key, len(self.queues))
        self.track = self.annotations.events.tracks.index(GPU_QUEUE, number, 0)
        return True

    def describe(self, given):
        """An event with no name of its own has its stage's."""
        stage = given.get(fields.GpuRenderStageEvent_stage_id, 0)
        if fields.GpuRenderStageEvent_stage_iid in given:
            entry: dict = self.look_up(
                fields.InternedData_gpu_specifications, given[fields.GpuRenderStageEvent_stage_iid]
            )
            self.name = entry.get(fields.InternedGpuRenderStageSpecification_name, -1)
            category = entry.get(fields.InternedGpuRenderStageSpecification_category, 0)
            self.add_arg(STAGE_CATEGORY, codes.INT, category)
        elif 0 <= stage < len(self.listed_stages):
            self.name = self.listed_stages[stage]
        else:
            self.name = self.annotations.events.strings.intern(f"render stage({stage})")
        self.add_arg(STAGE, codes.TEXT, self.name)
        self.name = given.get(fields.GpuRenderStageEvent_name, self.name)
        if fields.GpuRenderStageEvent_name_iid in given:
            self.name = self.annotations.text_of(
                fields.InternedData_event_names, given[fields.GpuRenderStageEvent_name_iid]
            )
        kernel: dict = self.look_up(_KERNELS, given.get(fields.GpuRenderStageEvent_kernel_iid, 0))
        self.add_arg("kernel_name", codes.TEXT, kernel.get(fields.InternedComputeKernel_name, -1))
        demangled = kernel.get(fields.InternedComputeKernel_demangled_name, -1)
        return self.add_arg("kernel_demangled_name", codes.TEXT, demangled)

    def read_specifications(self, at, stop):
        wire: Wire = self.annotations.wire
        queues: list = []
        while at < stop:
            at = wire.field(at, stop)
            number: cython.int = wire.number
            if number in (fields.Specifications_hw_queue, fields.Specifications_stage):
                entry: dict = self.message(wire.start, at, (fields.Description_name,))
                name = entry.get(fields.Description_name, -1)
                if number == fields.Specifications_hw_queue:
                    queues.append(name)
                elif name >= 0:
                    self.listed_stages.append(name)
        self.listed_queues.update(enumerate(queues))
        return 0

    def read_extra_data(self, at, stop):
        """The format has only texts, so one that spells a whole number is that number."""
        wire: Wire = self.annotations.wire
        key: cython.int = -1
        first: index = 0
        last: index = 0
        while at < stop:
            at = wire.field(at, stop)
            if wire.number == fields.ExtraData_name:
                key = self.annotations.inline_text(at)
            elif wire.number == fields.ExtraData_value:
                first, last = wire.start, at
        if key < 0:
            return self.annotations.events.skip("args with no name or no readable value skipped")
        kind: cython.int = codes.TEXT
        value: cython.longlong = 0
        if last - first == 1 or (1 < last - first <= _MOST_DIGITS and wire.raw[first] != 48):
            kind = codes.INT
            for at in range(first, last):
                if not 48 <= wire.raw[at] <= 57:
                    kind = codes.TEXT
                    break
                value = 10 * value + wire.raw[at] - 48
        if kind == codes.TEXT:
            value = self.annotations.events.strings.intern_raw(wire.raw, first, last)
        return self.annotations.events.add_arg(key, kind, value)

    def read_launch(self, at, stop):
        wire: Wire = self.annotations.wire
        while at < stop:
            at = wire.field(at, stop)
            is_grid: cython.bint = wire.number == fields.ComputeKernelLaunch_grid_size
            if wire.number == fields.ComputeKernelLaunch_args:
                self.read_launch_arg(wire.start, at)
            elif is_grid or wire.number == fields.ComputeKernelLaunch_workgroup_size:
                size: dict = self.message(wire.start, at, ())
                sizes = [size.get(n, 1) for n in (fields.Dim3_x, fields.Dim3_y, fields.Dim3_z)]
                text = self.annotations.events.strings.intern(str(sizes))
                self.add_arg("grid" if is_grid else "block", codes.JSON, text)
        return 0

    def read_launch_arg(self, at, stop):
        texts = fields.ExtraComputeArg_name, fields.ExtraComputeArg_string_value
        arg: dict = self.message(at, stop, texts)
        entry: dict = self.look_up(_ARG_NAMES, arg.get(fields.ExtraComputeArg_name_iid, 0))
        key = entry.get(fields.InternedString_str, arg.get(fields.ExtraComputeArg_name, -1))
        if fields.ExtraComputeArg_string_value_iid in arg:
            iid = arg[fields.ExtraComputeArg_string_value_iid]
            text = self.annotations.text_of(fields.InternedData_debug_annotation_string_values, iid)
            arg = {fields.ExtraComputeArg_string_value: text} if text >= 0 else {}
        for number, value in arg.items():
            if key >= 0 and number in _KIND_OF_VALUE:
                return self.annotations.events.add_arg(key, _KIND_OF_VALUE[number], value)
        return self.annotations.events.skip("args with no name or no readable value skipped")

    def add_arg(self, key, kind, value):
        if kind == codes.TEXT and value < 0:
            return 0
        if key not in self.keys:
            self.keys[key] = self.annotations.events.strings.intern(key)
        return self.annotations.events.add_arg(self.keys[key], kind, value)

    def message(self, at, stop, texts):
        """A flat message's values by field. Those of the fields `texts` are string ids."""
        wire: Wire = self.annotations.wire
        values: dict = {}
        while at < stop:
            at = wire.field(at, stop)
            is_text: cython.bint = wire.number in texts
            values[wire.number] = self.annotations.inline_text(at) if is_text else wire.value
        return values

    def numbers(self, stop):
        """The values of a repeated field, packed or not."""
        wire: Wire = self.annotations.wire
        values: list = [] if wire.wire_type == 2 else [wire.value]
        at: index = wire.start
        while at < stop:
            at = wire.varint(at, stop)
            values.append(wire.value)
        return values

    def look_up(self, table, iid):
        return self.interned.get((self.annotations.generation, table, iid), {})

    def add_arrows(self) -> None:
        """Call this once all events are read and on one clock."""
        at: index
        for at in range(0, self.launched.size, 2):
            stage = self.event_of.get(self.launched.items[at + 1], -1)
            self.add_arrow(self.launched.items[at], stage)
        for at in range(0, self.awaited.size, 2):
            stage = self.event_of.get(self.awaited.items[at + 1], -1)
            self.add_arrow(stage, self.awaited.items[at])

    def add_arrow(self, source, sink):
        events: EventTable = self.annotations.events
        if not (0 <= source < events.phase.size and sink >= 0):
            return events.skip(HALF_ARROWS)
        if events.phase.items[source] > codes.COMPLETE:  # its own event was skipped
            return events.skip(HALF_ARROWS)
        time: cython.longlong = max(events.time.items[source], events.time.items[sink])
        flow: cython.int = events.flows.index(events.phase.size, -3, -3)
        events.add(codes.LINK_START, time, flow, events.track.items[source], source, -1)
        return events.add(codes.LINK_END, time, flow, events.track.items[sink], sink, -1)
