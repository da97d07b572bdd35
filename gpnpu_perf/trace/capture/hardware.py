"""Which device each core is, and its peaks: from a flag, else the capture, else a table.

A dialect puts what its capture states on a `Core`, and passes it through one of these:

| The chip is | Function | Flags that count |
|---|---|---|
| A GPU, TPU or other known device | `of_device` | `--ext-read-bw` and `--ext-write-bw` |
| Unknown, as with a lanes file | `of_unknown_chip` | Those, or any that describes a GPNPU |
| A GPNPU | `gpnpu_machine` | All |

For a known device, `with_published` then fills in what is missing, and takes `--peak-flops`.
"""

import re
import tomllib
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import numpy as np

from gpnpu_perf.common.quantities import parse_flops, parsed
from gpnpu_perf.machine import Machine, load_machine
from gpnpu_perf.machine.model import setting_name
from gpnpu_perf.trace.formats.xspace import PLANE_STATS
from gpnpu_perf.trace.graph.gpnpu import ISS_TOLERANCE
from gpnpu_perf.trace.options import ReadOptions
from gpnpu_perf.trace.timeline import Core, Role, Timeline

_PEAK_OF_SETTING = {"ext_read_bw": "read_peak", "ext_write_bw": "write_peak"}
_NARROW_BUS_BYTES = 16
_REMEDY = "Give --target, or --ddr-axi-width, --ext-read-bw and --ext-write-bw"


def of_device(captured: Core, options: ReadOptions, ticks_per_second: int) -> Core:
    """A bandwidth flag replaces the capture's peak. One flag alone serves reads and writes."""
    rates = list(_flagged_rates(options, ticks_per_second).values())
    if not rates:
        return captured
    read, write = rates[0], rates[-1]
    return replace(captured, read_peak=read, write_peak=write, shared_peak=read == write)


def with_published(core: Core, options: ReadOptions, ticks_per_second: int) -> Core:
    """The bandwidth from the table. Its FLOPs depend on the dtype: see `flops_per_second`."""
    if options.peak_flops is not None:
        rate = parsed(parse_flops, options.peak_flops, "--peak-flops")
        core = replace(core, flops_peak=rate / ticks_per_second)
    if core.read_peak is not None or not (device := published(core.device_name, core.capacity)):
        return core
    rate_per_tick = device.bandwidth * 1e9 / ticks_per_second
    return replace(core, read_peak=rate_per_tick, write_peak=rate_per_tick, shared_peak=True)


def flops_per_second(core: Core, dtype: str | None, ticks_per_second: int) -> int | None:
    if core.flops_peak is not None:
        return min(round(core.flops_peak * ticks_per_second), 1 << 62)
    device = published(core.device_name, core.capacity)
    return round(device.flops[dtype] * 1e12) if device and dtype in device.flops else None


def of_unknown_chip(stated: Core, options: ReadOptions, ticks_per_second: int) -> Core:
    """Bandwidth flags replace the stated peaks. Any other machine flag makes the chip a GPNPU."""
    if options.target is not None or _flagged(options) - {"clock", *_PEAK_OF_SETTING}:
        return with_machine(stated, _flagged_machine(options), ticks_per_second)
    if stated.shared_peak:
        return of_device(stated, options, ticks_per_second)
    return replace(stated, **_flagged_rates(options, ticks_per_second))  # type: ignore[arg-type]


def with_machine(core: Core, machine: Machine, ticks_per_second: int) -> Core:
    """The core with a GPNPU's peaks and settings."""
    cycles_per_tick = machine.clock / ticks_per_second
    peaks = {
        name: value * cycles_per_tick if name.endswith("_peak") else value
        for name, value in machine.peaks().items()
    }
    return replace(core, **peaks, shared_peak=False, settings=machine.settings())


@dataclass(frozen=True)
class MachineChoice:
    machine: Machine | None  # None where the trace refutes what we would assume
    notes: tuple[str, ...]


def gpnpu_machine(options: ReadOptions, clock: int, read: float, write: float) -> MachineChoice:
    """The machine behind a GPNPU trace that does not name one.

    `read` and `write` are the fastest off-chip rates in the trace, in bytes a cycle. They tell
    the two bus widths apart, and refute a machine that is slower than they are.
    """
    machine = _flagged_machine(options).with_settings(clock=clock)
    fastest, notes = max(read, write), []
    if options.target is None and "ddr_axi_width" not in _flagged(options):
        width = 256 if fastest > _NARROW_BUS_BYTES else 128
        machine = machine.with_settings(ddr_axi_width=width)
        evidence = (
            f"its fastest large transfer moves {fastest:.2f} B/cycle"
            if fastest
            else "that is Quadric's default and no transfer is large enough to tell"
        )
        notes.append(
            f"assumed {machine.name} with a {width}-bit bus, which reads "
            f"{float(machine.read_rate):.2f} B/cycle, since {evidence}. {_REMEDY} for another"
        )
    for rate, peak in ((read, machine.read_rate), (write, machine.write_rate)):
        if rate > peak * ISS_TOLERANCE:
            note = (
                f"a transfer in it moves {rate:.2f} B/cycle, which a machine with a peak of "
                f"{float(peak):.2f} cannot, so the peaks are left unknown. {_REMEDY} for the real "
                "machine"
            )
            return MachineChoice(None, (note,))
    return MachineChoice(machine, tuple(notes))


def flagged_clock(options: ReadOptions) -> int | None:
    """The clock of the machine that the flags name, or that a flag sets."""
    is_given = options.target is not None or "clock" in _flagged(options)
    return _flagged_machine(options).clock if is_given else None


def states_off_chip_peak(options: ReadOptions) -> bool:
    return options.target is not None or bool(
        _flagged(options) & {"ddr_axi_width", *_PEAK_OF_SETTING}
    )


def _flagged(options: ReadOptions) -> set[str]:
    return set(map(setting_name, options.settings))


def _flagged_machine(options: ReadOptions) -> Machine:
    return load_machine(options.target, **options.settings)


def _flagged_rates(options: ReadOptions, ticks_per_second: int) -> dict[str, float]:
    """Bytes a tick for each bandwidth flag, reads first, under the names of Core's fields."""
    if not options.settings:
        return {}
    machine, flagged = _flagged_machine(options), _flagged(options)
    return {
        peak: getattr(machine, setting) / ticks_per_second
        for setting, peak in _PEAK_OF_SETTING.items()
        if setting in flagged
    }


# The table of GPUs' published peaks.


_NO_PRODUCT = re.compile(r"|gfx\w+|AMD Radeon Graphics|.*MI250X ?/ ?MI250")
_PARTITION = re.compile(r"MIG|partition")


class Device(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    bandwidth: float  # GB/s
    flops: dict[str, float]  # TFLOP/s, by dtype
    sources: list[str]
    most_gb: float | None = None
    units: int = 0


class Architecture(msgspec.Struct, forbid_unknown_fields=True):
    version: tuple[int, int]
    units: int
    product: str
    most_gb: float | None = None


class Table(msgspec.Struct, forbid_unknown_fields=True):
    sources: dict[str, str]
    devices: list[Device]
    architectures: list[Architecture]


@cache
def table() -> Table:
    text = Path(__file__).with_name("published_peaks.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), Table)


def product_name(name: str, capacity: int, units: int, version: tuple[int, int]) -> str:
    """The name under which `published` finds a device. A figure that the capture lacks is 0."""
    if _NO_PRODUCT.fullmatch(name):
        for card in table().architectures:
            if (card.version, card.units) == (version, units) and _holds(card, capacity / 1e9):
                return card.product
    device = published(name, capacity)
    if device and 0 < units < device.units:
        return f"{name} (partition: {units} of {device.units} units)"
    return name


def published(name: str | None, capacity: int | None) -> Device | None:
    """The entry for a device. A part of a GPU has none: its share of the bandwidth is not fixed."""
    if not name or _PARTITION.search(name):
        return None
    stated = re.search(r"(\d{1,3}) ?GB", name)
    gigabytes = capacity / 1e9 if capacity else int(stated[1]) if stated else float("inf")
    named = (device for device in table().devices if re.search(device.name, name, re.IGNORECASE))
    return next((device for device in named if _holds(device, gigabytes)), None)


def _holds(card: Device | Architecture, gigabytes: float) -> bool:
    return gigabytes <= (card.most_gb or gigabytes)


# Which device each core of a capture is: its name, its memory and any bandwidth it states.


_Bytes = Annotated[int, msgspec.Meta(ge=0, le=1 << 60)]
_T = TypeVar("_T")


class _Properties(msgspec.Struct):
    """An entry of Kineto's `deviceProperties`, which the other GPU readers write too."""

    id: int = -1
    name: str = ""
    capacity: _Bytes = msgspec.field(default=0, name="totalGlobalMem")
    bandwidth: _Bytes = msgspec.field(default=0, name="memoryBandwidth")  # a second
    units: int = msgspec.field(default=0, name="numSms")
    major: int = msgspec.field(default=0, name="computeMajor")
    minor: int = msgspec.field(default=0, name="computeMinor")


class _Plane(msgspec.Struct):
    name: str = msgspec.field(default="", name="device_type_string")
    gpu_name: str = msgspec.field(default="", name="gpu_device_name")
    capacity: _Bytes = msgspec.field(default=0, name="memory_size")


def identified_cores(timeline: Timeline) -> list[Core]:
    planes = _attribute(timeline, PLANE_STATS, dict[str, _Plane])
    listed = _attribute(timeline, "deviceProperties", list[_Properties])
    # The list may number the devices otherwise than their work does, which is no matter if they
    # are all alike.
    are_alike = len({(gpu.name, gpu.units) for gpu in listed}) == 1
    by_number = {gpu.id: gpu for gpu in listed}
    numbers = [None] * len(timeline.cores) if are_alike or not listed else device_numbers(timeline)
    cores = []
    for core, number in zip(timeline.cores, numbers, strict=True):
        plane = planes.get(core.group, _Plane())
        gpu = listed[0] if are_alike else by_number.get(-1 if number is None else number)
        gpu = gpu or _Properties(name=plane.gpu_name, capacity=plane.capacity)
        name = product_name(gpu.name, gpu.capacity, gpu.units, (gpu.major, gpu.minor))
        named = replace(core, device_name=name or plane.name or None, capacity=gpu.capacity or None)
        if gpu.bandwidth and core.read_peak is None:
            rate = gpu.bandwidth / timeline.ticks_per_second
            named = replace(named, read_peak=rate, write_peak=rate, shared_peak=True)
        cores.append(named)
    return cores


def device_numbers(timeline: Timeline) -> list[int | None]:
    """For each core, the arg `device` of its activities."""
    slices, example = timeline.slices, np.full(len(timeline.cores), -1)
    rows = np.flatnonzero((slices.core >= 0) & (slices.role != Role.REGION))
    example[slices.core[rows]] = rows
    number, known = timeline.args.column("device", example).numbers(timeline.strings)
    return [n if is_known else None for n, is_known in zip(number.tolist(), known, strict=True)]


def _attribute(timeline: Timeline, key: str, schema: type[_T]) -> _T:
    """Empty if it is absent, or another producer's attribute of that name."""
    try:
        return msgspec.json.decode(timeline.attributes.get(key, ""), type=schema)
    except (msgspec.DecodeError, RecursionError):
        return schema()
