"""XLA's profiler, from an XSpace or from the JSON that JAX writes beside it."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from gpnpu_perf.trace.capture import hardware
from gpnpu_perf.trace.capture.devices import core_of_slices, distinct_names, with_notes
from gpnpu_perf.trace.dialects.producers import produced_by
from gpnpu_perf.trace.dialects.xla.names import PATTERNS
from gpnpu_perf.trace.formats.xspace import PLANE_STATS
from gpnpu_perf.trace.options import ReadOptions
from gpnpu_perf.trace.timeline import Core, Timeline

_LONGEST_NS = 10**15  # past this, picoseconds outgrow 64 bits
_JSON_CAP = 1_000_000
_CLOSING_EVENT = "empty events ignored: 1"  # XLA ends every JSON file with {}


def recognises(timeline: Timeline) -> bool:
    names = [process.name or "" for process in timeline.processes]
    return any(PATTERNS.device_plane.search(name) or PATTERNS.host_plane in name for name in names)


def assign(timeline: Timeline, options: ReadOptions) -> Timeline:
    # Every other producer's trace is tried against this dialect, and needs none of these.
    from gpnpu_perf.trace.dialects.xla import clock, lines, statements, tpu

    if timeline.unit == "ns":
        notices = tuple(notice for notice in timeline.notices if notice != _CLOSING_EVENT)
        timeline = _from_json(replace(timeline, notices=notices))
    timeline = produced_by(timeline, "xla")
    devices = {
        index: found
        for index, process in enumerate(timeline.processes)
        if (found := PATTERNS.device_plane.search(process.name or ""))
    }
    stats = _plane_stats(timeline)
    planes = [timeline.processes[index].name or "" for index in devices]
    names = distinct_names([found["name"] for found in devices.values()])  # of several hosts
    cores = [
        _core(name, plane, stats.get(plane, {}), timeline.ticks_per_second)
        for name, plane in zip(names, planes, strict=True)
    ]
    core = core_of_slices(timeline, list(devices))
    timeline = replace(timeline, slices=replace(timeline.slices, core=core), cores=tuple(cores))
    types = [found["type"] for found in devices.values()]
    tpus = [n for n, device in enumerate(types) if device == "TPU"]
    timeline = lines.extracted(clock.on_host_clock(timeline, tpus))
    if (timeline.slices.core >= 0).any():
        timeline = tpu.with_roles(timeline, tpus)
        gpus = [n for n, device in enumerate(types) if device == "GPU"]
        timeline = lines.with_gpu_roles(timeline, gpus)
    else:
        timeline = lines.with_cpu_roles(timeline)
    cores = [
        hardware.of_device(device, options, timeline.ticks_per_second) for device in timeline.cores
    ]
    timeline = timeline.with_roles(timeline.slices.role, timeline.slices.core, cores)
    if not timeline.cores:
        return timeline
    return statements.with_host_side(statements.with_device_side(timeline))


def _from_json(timeline: Timeline) -> Timeline:
    """The JSON export in picoseconds, as the XSpace beside it is."""
    if 0.99 * _JSON_CAP <= len(timeline.slices) <= 1.01 * _JSON_CAP:
        note = (
            "JAX's JSON stops at about a million events, and this one has that many. "
            "Use the .xplane.pb beside it for the whole run"
        )
        timeline = with_notes(timeline, note)
    last = np.maximum(timeline.slices.start, timeline.slices.end).max(initial=0)
    return timeline.in_picoseconds() if last < _LONGEST_NS else timeline


def _plane_stats(timeline: Timeline) -> dict[str, dict[str, Any]]:
    try:
        text = timeline.attributes.get(PLANE_STATS, "{}")
        return msgspec.json.decode(text, type=dict[str, dict[str, Any]])
    except msgspec.DecodeError:  # another producer's attribute of that name
        return {}


def _core(name: str, plane: str, stats: dict[str, Any], ticks_per_second: int) -> Core:
    """A core with the peaks that its plane states."""

    def per_tick(stat: str, scale: float) -> float | None:
        value = stats.get(stat)
        is_sound = isinstance(value, int | float) and 1 <= value * scale < 1e30
        return stats[stat] * scale / ticks_per_second if is_sound else None

    memory = per_tick("peak_hbm_bw_gigabytes_per_second", 1e9) or per_tick("memory_bandwidth", 1)
    return Core(
        name,
        plane,
        read_peak=memory,
        write_peak=memory,
        shared_peak=True,
        flops_peak=per_tick("peak_teraflops_per_second", 1e12),
        hosted=True,
    )
