"""The commands that write traces, or keep them in a store."""

import sys
from collections import Counter
from dataclasses import asdict
from typing import Annotated, BinaryIO, Unpack

import typer

from gpnpu_perf.api import traces as api
from gpnpu_perf.api.options import (
    Adding,
    Inputs,
    NoCache,
    Options,
    Settings,
    Target,
)
from gpnpu_perf.cli.flags import (
    FormatFlag,
    RunArgument,
    output_flag,
    size_of,
    with_shared_flags,
)
from gpnpu_perf.cli.output import (
    emit,
    say,
    show_object,
    show_rows,
)
from gpnpu_perf.cli.parsing import Command, Group
from gpnpu_perf.common.errors import GpnpuError, notify
from gpnpu_perf.render.table import printable
from gpnpu_perf.render.text import Records
from gpnpu_perf.render.totals import trace_totals


def convert_command(
    traces: RunArgument,
    output: Annotated[
        list[str], output_flag(".pb or .json, with .gz to compress. May be repeated.")
    ],
    form: FormatFlag = "table",
    **options: Unpack[Inputs],
) -> None:
    """Write any trace as Perfetto protobuf or Chrome JSON, with its roles.

    Several ranks, hosts or cores become one trace on one clock, with a process for each rank.

    Example: gpnpu-perf convert capture.xplane.pb -o trace.pb
    """
    timeline = api.convert(traces, output=output, **options)
    show_object(trace_totals(timeline) | {"written": output}, form)


def lanes_command(
    trace: Annotated[str, typer.Argument(metavar="TRACE", help="A trace of any format.")],
    output: Annotated[str | None, output_flag("A .toml file. Default: print it.")] = None,
    no_cache: NoCache = False,
) -> None:
    """Draft a lanes file, which gives roles to the trace of an unknown producer.

    Each guess has a comment. Check them, then pass the file to any command with --lanes. For how
    busy each lane is, run the report: query lanes.

    Example: gpnpu-perf lanes chip.json -o chip.toml
    """
    text = api.draft_lanes(trace, output=output, no_cache=no_cache)
    if output is None:
        emit(text.rstrip())
    else:
        say(f"Wrote {output}. Check its guesses, then add --lanes {output} to any command.")


def ingest_command(
    output: Annotated[str, output_flag(".pb or .json, with .gz to compress.")],
    fifo: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="A FIFO to read, made if absent. Default: stdin."),
    ] = None,
    max_bytes: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Cut the trace to fit, and mark it as cut.")
    ] = None,
    form: FormatFlag = "table",
    machine: Target = None,
    **options: Unpack[Settings],
) -> None:
    """Turn a live stream of events, one JSON object a line, into a trace.

    Ctrl-C ends the stream and keeps what has arrived.

    Example: python examples/producer.py | gpnpu-perf ingest -o trace.pb
    """
    cap = size_of("--max-bytes", max_bytes)
    stream = fifo or _standard_input()
    if fifo and sys.stderr.isatty():
        say(f"Reading {fifo} until its producer closes it, or Ctrl-C.")
    result = api.ingest(stream, output, max_bytes=cap, machine=machine, **options)
    summary = asdict(result) | {"cores": list(result.cores), "written": [output]}
    del summary["notes"]
    show_object(summary, form)


def _standard_input() -> BinaryIO:
    if sys.stdin is None or sys.stdin.isatty():
        raise GpnpuError("no stream was given. Pipe a producer into `ingest`, or give --fifo PATH.")
    return sys.stdin.buffer


store_command = typer.Typer(
    cls=Group,
    no_args_is_help=True,
    help="""Keep many traces, parsed once, in a folder of Parquet.

    Example: gpnpu-perf store add runs traces/ && gpnpu-perf query floor runs
    """,
)
StoreArgument = Annotated[str, typer.Argument(metavar="STORE", help="The store's folder.")]


@store_command.command("add", cls=Command)
@with_shared_flags
def add(
    store: StoreArgument,
    traces: Annotated[
        list[str], typer.Argument(metavar="TRACE...", help="Files, globs, folders or stores.")
    ],
    form: FormatFlag = "table",
    **options: Unpack[Adding],
) -> None:
    """Add traces, and make the store if there is none.

    A file that is there already keeps its tags, roles and peaks, except those that you give anew.

    Example: gpnpu-perf store add runs 'nightly/*.pb' --tag commit=4f2a91c
    """
    result = api.added_rows(store, traces, Options(options))
    rows = result.records()
    for row in rows:
        if row["status"] == "failed":
            say(f"error: {row['note']}")
        elif row["note"]:
            notify(f"{row['trace']}: {row['note']}")
    counts = Counter(row["status"] for row in rows)
    if form == "table":
        emit(printable(f"{store}: " + ", ".join(f"{n:,} {status}" for status, n in counts.items())))
    else:
        show_rows(result, form)
    if counts["failed"]:
        raise GpnpuError(f"{counts['failed']:,} of {len(rows):,} could not be added.")


@store_command.command("list", cls=Command)
@with_shared_flags
def list_traces(store: StoreArgument, form: FormatFlag = "table") -> None:
    """List the traces with their tags. JSON and CSV have every column of `traces`.

    Example: gpnpu-perf store list runs
    """
    show_rows(api.stored_rows(store, brief=form in ("table", "markdown")), form)


@store_command.command("remove", cls=Command)
@with_shared_flags
def remove(
    store: StoreArgument,
    traces: Annotated[
        list[str],
        typer.Argument(metavar="TRACE...", help="Names, tags as KEY=VALUE, or patterns with *."),
    ],
    form: FormatFlag = "table",
) -> None:
    """Remove traces from the store. Their own files stay.

    Example: gpnpu-perf store remove runs commit=4f2a91c
    """
    names = api.remove_from_store(store, *traces)
    if form == "table":
        emit(printable(f"{store}: {len(names):,} removed"))
    else:
        show_rows(Records([{"trace": name, "status": "removed"} for name in names]), form)
