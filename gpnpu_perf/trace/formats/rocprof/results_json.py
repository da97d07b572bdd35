"""rocprofv3's `--output-format json`: one document with an entry per process."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Annotated

import msgspec
import numpy as np

from gpnpu_perf.trace.formats.gpu.capture import Capture, add_allocations
from gpnpu_perf.trace.formats.rocprof.records import (
    Spans,
    add_calls,
    add_copies,
    add_kernels,
    device_properties,
    parse_address,
)
from gpnpu_perf.trace.formats.tables import Record, decoded_bytes
from gpnpu_perf.trace.timeline import Array

_GPU = 2  # rocprofiler_agent_type_t
_Number = Annotated[int, msgspec.Meta(ge=-1, le=2**63 - 1)]


class _Handle(Record, frozen=True):
    """An agent's. It is only looked up, so unlike an `_Id` it need not fit a column."""

    handle: int = -1


class _Correlation(Record, frozen=True):
    internal: _Number = 0


class _Sizes(Record, frozen=True):
    x: _Number = -1
    y: _Number = -1
    z: _Number = -1


class _Id(Record, frozen=True):
    handle: _Number = -1


class _Timed(Record, frozen=True):
    start_timestamp: _Number
    end_timestamp: _Number
    kind: int = -1
    operation: int = -1
    thread_id: _Number = 0
    correlation_id: _Correlation = _Correlation()
    stream_id: _Id = _Id()


class _DispatchInfo(Record, frozen=True):
    agent_id: _Handle = _Handle()
    queue_id: _Id = _Id()
    kernel_id: int = -1
    workgroup_size: _Sizes = _Sizes()
    grid_size: _Sizes = _Sizes()


class _Dispatch(_Timed, frozen=True):
    dispatch_info: _DispatchInfo = _DispatchInfo()


class _Copy(_Timed, frozen=True):
    src_agent_id: _Handle = _Handle()
    dst_agent_id: _Handle = _Handle()
    bytes: _Number = -1


class _Allocation(_Timed, frozen=True):
    agent_id: _Handle = _Handle()
    address: str | int = 0
    allocation_size: _Number = 0


class _Buffers(Record, frozen=True):
    kernel_dispatch: tuple[_Dispatch, ...] = ()
    memory_copy: tuple[_Copy, ...] = ()
    memory_allocation: tuple[_Allocation, ...] = ()
    hip_api: tuple[_Timed, ...] = ()
    hsa_api: tuple[_Timed, ...] = ()
    rccl_api: tuple[_Timed, ...] = ()
    marker_api: tuple[_Timed, ...] = ()


class _Domain(Record, frozen=True):
    kind: str = ""
    operations: tuple[str, ...] = ()


class _Message(Record, frozen=True):
    key: int
    value: str


class _Strings(Record, frozen=True):
    buffer_records: tuple[_Domain, ...] = ()  # by a record's `kind`
    marker_api: tuple[_Message, ...] = ()  # by a range's correlation id


class _Agent(Record, frozen=True):
    id: _Handle
    type: int
    node_id: int = 0
    name: str = ""
    product_name: str = ""
    cu_count: int = 0
    gfx_target_version: int = 0


class _Symbol(Record, frozen=True):
    kernel_id: int
    kernel_name: str = ""
    formatted_kernel_name: str = ""


class _Metadata(Record, frozen=True):
    pid: _Number = 0
    command: tuple[str, ...] = ()


class _Process(Record, frozen=True):
    metadata: _Metadata = _Metadata()
    agents: tuple[_Agent, ...] = ()
    strings: _Strings = _Strings()
    kernel_symbols: tuple[_Symbol, ...] = ()
    buffer_records: _Buffers = _Buffers()


class _Results(Record, frozen=True):
    processes: tuple[_Process, ...] = msgspec.field(name="rocprofiler-sdk-tool")


def add_results(capture: Capture) -> None:
    results = decoded_bytes(capture.source.read_all(), _Results, "rocprofv3's JSON")
    for process in results.processes:
        _add_process(capture, process)


def _add_process(capture: Capture, process: _Process) -> None:
    pid, buffers = process.metadata.pid, process.buffer_records
    if process.metadata.command:
        capture.process_names[pid] = process.metadata.command[0].rpartition("/")[2]
    agents = sorted((a for a in process.agents if a.type == _GPU), key=attrgetter("node_id"))
    numbers = {agent.id.handle: number for number, agent in enumerate(agents)}
    for number, agent in enumerate(agents):
        capture.devices[number] = device_properties(
            agent.product_name or agent.name, agent.cu_count, agent.gfx_target_version
        )

    def gpus(records: Sequence[_Timed], member: str) -> Array:
        handles = map(attrgetter(f"{member}.handle"), records)
        return _integers(numbers.get(handle, -1) for handle in handles)

    kernels, copies, changes = (
        buffers.kernel_dispatch,
        buffers.memory_copy,
        buffers.memory_allocation,
    )
    names = {s.kernel_id: s.formatted_kernel_name or s.kernel_name for s in process.kernel_symbols}
    ids = (kernel.dispatch_info.kernel_id for kernel in kernels)
    add_kernels(
        capture,
        _spans(kernels, pid),
        name=capture.strings.intern_all(names.get(each) or f"kernel {each}" for each in ids),
        gpu=gpus(kernels, "dispatch_info.agent_id"),
        queue=_column(kernels, "dispatch_info.queue_id.handle"),
        stream=_column(kernels, "stream_id.handle"),
        grid=[_column(kernels, f"dispatch_info.grid_size.{axis}") for axis in "xyz"],
        workgroup=[_column(kernels, f"dispatch_info.workgroup_size.{axis}") for axis in "xyz"],
    )
    add_copies(
        capture,
        _spans(copies, pid),
        source=gpus(copies, "src_agent_id"),
        target=gpus(copies, "dst_agent_id"),
        stream=_column(copies, "stream_id.handle"),
        size=_column(copies, "bytes"),
    )
    add_allocations(
        capture,
        time=_column(changes, "end_timestamp"),
        pid=np.full(len(changes), pid),
        device=gpus(changes, "agent_id"),
        address=_integers(parse_address(str(change.address)) for change in changes),
        size=_column(changes, "allocation_size"),
    )
    messages = {message.key: message.value for message in process.strings.marker_api}
    _add_calls(capture, process, buffers.marker_api, messages)
    _add_calls(capture, process, buffers.rccl_api + buffers.hip_api + buffers.hsa_api, {})


def _add_calls(
    capture: Capture, process: _Process, calls: Sequence[_Timed], messages: dict[int, str]
) -> None:
    domains = dict(enumerate(process.strings.buffer_records))
    operations = {
        (kind, number): name
        for kind, domain in domains.items()
        for number, name in enumerate(domain.operations)
    }
    add_calls(
        capture,
        _spans(calls, process.metadata.pid),
        domain=capture.strings.intern_all(domains.get(c.kind, _Domain()).kind for c in calls),
        name=capture.strings.intern_all(
            messages.get(call.correlation_id.internal)
            or operations.get((call.kind, call.operation))
            for call in calls
        ),
        thread=_column(calls, "thread_id"),
    )


def _spans(records: Sequence[_Timed], pid: int) -> Spans:
    return Spans(
        _column(records, "start_timestamp"),
        _column(records, "end_timestamp"),
        np.full(len(records), pid),
        _column(records, "correlation_id.internal"),
    )


def _column(records: Sequence[_Timed], member: str) -> Array:
    return _integers(map(attrgetter(member), records))


def _integers(values: Iterable[int]) -> Array:
    return np.fromiter(values, np.int64)
