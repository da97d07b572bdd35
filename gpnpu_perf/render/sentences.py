"""Facts about a run in words, for the screen and the page. A sentence with no facts is empty."""

from collections.abc import Sequence

from gpnpu_perf.analysis.job import Stragglers, run_of
from gpnpu_perf.analysis.replay.finding import Finding
from gpnpu_perf.analysis.summary import Record, Summary, device_stretch
from gpnpu_perf.common.errors import listed
from gpnpu_perf.render.table import display_unit, setting_text, time_text
from gpnpu_perf.sql.tables.schema import SHARED
from gpnpu_perf.trace.timeline import Core, Timeline

IDLE_CAUSES = {
    "launched_late": "launched late",
    "already_queued": "already queued",
    "no_launch": "no launch recorded",
    "compiling": "compiling",
    "module_loading": "module loading",
    "autotuning": "autotuning",
    "graph_capture": "graph capture",
    "profiler": "in the profiler",
}
_LONG_WAIT = 0.25  # of a rank's run
_PARTS = {
    "off_chip_transfer": "off-chip transfer",
    "on_chip_transfer": "on-chip transfer",
    "host": "waiting for the host",
    "already_queued": "between queued kernels",
    "set_up": "set-up",
    "lost": "lost kernels",
}


def time_shares(row: Record, whole: int) -> str:
    """For a row of `overlap` or `steps`."""
    if row["compute"] is None:
        return "the trace does not tell compute from waiting"
    compute, exposed, idle = (
        f"{row[p] / (whole or 1):.0%}" for p in ("compute", "exposed", "idle")
    )
    lost = f", {row['unknown'] / whole:.0%} unknown (lost kernels)" if row.get("unknown") else ""
    return f"{compute} compute, {exposed} exposed transfer, {idle} idle{lost}"


def floor_words(limit: Record) -> str:
    """For a row of `floor` that has a higher floor."""
    least, unit = limit["higher_floor"], limit["unit"]
    name, ticks = display_unit(unit, limit["total"])
    # The run's unit, unless that would hide the floor's digits.
    time = f"{least / ticks:,.2f} {name}" if 1 < ticks <= least else time_text(least, unit)
    if time.endswith(" ps"):
        time = f"{least / 1000:g} ns"
    whose = "the cores' joint" if limit["core"] == SHARED else "its"
    return f"{limit['higher_ratio']:,.2f} times {whose} {limit['limited_by']} floor of {time}"


def part_words(part: str) -> str:
    return _PARTS.get(part, part.replace("_", " "))


def straggler_sentence(summary: Summary, findings: Sequence[Finding] | None) -> str:
    """Its cost is what `advise` would gain. The others' waits overlap, so their sum is no cost."""
    if (rank := summary.straggler()) is None:
        return ""
    found = Stragglers.among(summary.ranks)
    times, collectives = (
        sum(each["times_last"] or 0 for each in ranks)
        for ranks in (found.ranks or [rank], summary.ranks)
    )
    last = f"last of {len(summary.ranks):,} at {times:,} of {collectives:,} collectives."
    if not found.ranks:
        return f"No one rank holds the job up. The worst, rank {rank['rank']}, is {last}"
    if len(found.ranks) > 1:
        names = listed(map(str, sorted(each["rank"] for each in found.ranks)))
        return f"Ranks {names} are the stragglers: one of them is {last}"
    text = f"Rank {rank['rank']} is the straggler: {last}"
    for finding in findings or ():
        if finding.kind == "straggler":
            text += f" It costs the job {finding.share:.1%}."
    if found.excess_of:
        does = "computes" if found.excess_of == "compute" else "is idle"
        text += f" It {does} {time_text(found.excess, rank['unit'])} longer than the median rank."
    # A breakdown counts this time under collectives, where it looks like a slow network.
    waiter = max(summary.ranks, key=lambda each: each["waiting_for_others"] or 0)
    if (waiting := waiter["waiting_for_others"] or 0) >= _LONG_WAIT * run_of(waiter):
        time = time_text(waiting, waiter["unit"])
        text += f" Rank {waiter['rank']} spends {time} of its collectives waiting for later ranks."
    return text


def step_words(summary: Summary) -> str:
    step, count = summary.typical_step() or {}, len(summary.whole_steps())
    phase = f"{step['phase']} " if step["phase"] else ""
    if step["flag"]:
        return f"A {step['flag'].replace('_', '-')} {phase}step"
    return f"Typical {phase}step of {count:,}" if count > 1 else f"One {phase}step"


def step_sentence(summary: Summary) -> str:
    if (step := summary.typical_step()) is None:
        return ""
    length = device_stretch(step)
    return f"{step_words(summary)}: {time_text(length, step['unit'])}, {time_shares(step, length)}."


def memory_sentence(summary: Summary) -> str:
    for row in summary.having("memory", "peak_bytes"):
        capacity = f" of {_size(row['capacity'])}" if row["capacity"] else ""
        return f"Peak memory: {_size(row['peak_bytes'])}{capacity}."
    return ""


def _size(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.2f} MiB"


_SETTINGS = {
    "clock": "Clock",
    "pes": "PEs",
    "macs_per_pe": "MACs per PE",
    "ocm_size": "OCM",
    "ddr_axi_width": "Bus width in bits",
    "els_slots": "DMA queue slots",
}


def device_facts(timeline: Timeline, core: Core) -> dict[str, str | None]:
    """A fact that the trace does not give is None."""

    def rate(per_tick: float | None, size: float, unit: str) -> str | None:
        if not per_tick:
            return None
        return f"{per_tick * timeline.ticks_per_second / size:,.1f} {unit}"

    settings = core.settings
    facts = {
        "Machine": settings.get("name"),
        "Model": core.device_name,
        "Core" if len(timeline.cores) == 1 else "Cores": listed(c.name for c in timeline.cores),
    }
    facts |= {
        label: setting_text(n, settings[n]) for n, label in _SETTINGS.items() if n in settings
    }
    facts["Memory"] = f"{core.capacity / 2**30:,.1f} GiB" if core.capacity else None
    if core.shared_peak:
        facts["Peak memory bandwidth"] = rate(core.read_peak, 1e9, "GB/s")
    else:
        facts["Peak off-chip reads"] = rate(core.read_peak, 1e9, "GB/s")
        facts["Peak off-chip writes"] = rate(core.write_peak, 1e9, "GB/s")
    return facts | {"Peak compute": rate(core.flops_peak, 1e12, "TFLOP/s")}
