import textwrap
from typing import Annotated, Any

import typer

from gpnpu_perf.api.kernels import check
from gpnpu_perf.cli.options import FormatFlag, KernelArgument, KernelFlags, with_flag_sets
from gpnpu_perf.cli.output import CHECK_FAILED, emit, show_rows, terminal_width
from gpnpu_perf.kernel.check import CheckResult, Difference, Hazard
from gpnpu_perf.render.table import printable
from gpnpu_perf.render.text import Records

PANEL = "Simulate"
MOST_SHOWN = 5


@with_flag_sets
def command(
    kernel: KernelArgument,
    flags: KernelFlags,
    against: Annotated[
        str | None, typer.Option(metavar="KERNEL", help="Prove the same output as this kernel.")
    ] = None,
    form: FormatFlag = "table",
) -> None:
    """Find hazards under any timing, and prove two kernels equal. Exits with 1 on a finding.

    Example: gpnpu-perf check mobilenet_v2:D --against mobilenet_v2
    """
    other = None if against is None else flags.load(against, options_if_model=True)
    loaded = flags.load(kernel, options_if_model=against is not None)
    result = check(loaded, flags.machine(), against=other)
    if form != "table":
        show_rows(Records([_record(each) for each in _all(result)]), form)
    elif result.ok:
        proof = f", and the same output as {against} for every input" if against else ""
        emit(printable(f"ok: {kernel} has no hazards{proof}"))
    else:
        emit(_findings(result))
    if not result.ok:
        raise typer.Exit(CHECK_FAILED)


def _all(result: CheckResult) -> list[Hazard | Difference]:
    return [*result.hazards, *result.differences]


def _findings(result: CheckResult) -> str:
    """The first few of each kind, so that a rare one is not buried."""
    by_kind: dict[str, list[str]] = {}
    for finding in _all(result):
        by_kind.setdefault(finding.kind, []).append(f"{finding.kind}: {finding}")
    lines = []
    for kind, texts in by_kind.items():
        lines += texts[:MOST_SHOWN]
        if len(texts) > MOST_SHOWN:
            lines.append(f"{kind}: {len(texts) - MOST_SHOWN:,} more. --format json lists them all.")
    width = terminal_width() or 10_000
    return "\n".join(
        textwrap.fill(printable(line), width, subsequent_indent="  ") for line in lines
    )


def _record(finding: Hazard | Difference) -> dict[str, Any]:
    record: dict[str, Any] = {"kind": finding.kind, "message": finding.message}
    record |= {"fix": getattr(finding, "fix", None), "count": finding.count}
    for title, site in (("instruction", finding.step), ("other", finding.other)):
        record[title] = site.name if site else None
        record[f"{title}_source"] = site.source if site else None
        record[f"{title}_step"] = site.position if site else None
    touched = getattr(finding, "bytes", None)
    return record | {
        key: getattr(touched, key, None) for key in ("tensor", "space", "address", "nbytes")
    }
