"""What the user says about a trace that does not explain itself."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from gpnpu_perf.common.files import PathLike
from gpnpu_perf.machine.model import setting_name
from gpnpu_perf.trace.timeline import Timeline

if TYPE_CHECKING:
    from gpnpu_perf.machine import Machine

_BANDWIDTHS = ("ext_read_bw", "ext_write_bw")


@dataclass(frozen=True)
class ReadOptions:
    lanes: PathLike | None = None  # a lanes file
    target: "Machine | PathLike | None" = None  # a machine, preset or file
    settings: dict[str, object] = field(default_factory=dict)  # machine settings
    peak_flops: str | None = None  # a rate such as 989TFLOPS, in place of the published peaks
    assigns_roles: bool = True  # a draft of a lanes file looks at the slices as they are
    no_cache: bool = field(default=False, compare=False)  # it changes no answer


def unused_flags_notices(timeline: Timeline, options: ReadOptions) -> tuple[str, ...]:
    """`timeline` has its roles. Only a GPNPU has settings, and other chips take the bandwidths."""
    given = ["target"] * (options.target is not None) + [*map(setting_name, options.settings)]
    if options.lanes is not None or timeline.unit == "cycle":  # the clock gives a cycle's length
        given = [name for name in given if name != "clock"]
    if options.peak_flops is not None and not any(core.hosted for core in timeline.cores):
        others = unused_flags_notices(timeline, replace(options, peak_flops=None))
        return ("--peak-flops has no effect, since it is for a GPU's or TPU's capture", *others)
    if not timeline.cores:
        unused, reason = given, "no slice in it has a role. Add --lanes FILE.toml"
    elif any(core.settings for core in timeline.cores) or timeline.level:
        return ()
    else:
        unused = [name for name in given if name not in _BANDWIDTHS]
        reason = "its chip is not a GPNPU. --ext-read-bw and --ext-write-bw set any chip's peaks"
    if not unused:
        return ()
    verb = "has" if len(unused) == 1 else "have"
    return (f"the machine's {', '.join(unused)} {verb} no effect, since {reason}",)
