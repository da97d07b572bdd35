"""The commands that run SQL, or list it."""

import shlex
import signal
import sys
from contextlib import closing
from typing import Annotated, Unpack

import typer

from gpnpu_perf.api import queries as api
from gpnpu_perf.api.options import (
    Options,
    Querying,
    session_on,
)
from gpnpu_perf.cli.flags import (
    FormatFlag,
    note_unused,
    pairs,
)
from gpnpu_perf.cli.output import (
    BAD_INPUT,
    emit,
    exit_on_signal,
    show_rows,
    terminal_width,
)
from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.render.text import catalog_text


def _query_names(incomplete: str) -> list[tuple[str, str]]:
    """What the shell offers on Tab."""
    return [
        (q.name, q.purpose) for q in api.saved_queries() if q.name.startswith(incomplete.lower())
    ]


def query_command(
    sql: Annotated[
        str,
        typer.Argument(
            metavar="SQL",
            help="A file, a saved query's name, or SQL text.",
            autocompletion=_query_names,
        ),
    ],
    traces: Annotated[
        list[str] | None,
        typer.Argument(metavar="TRACE...", help="Files, globs, folders, a store or kernels."),
    ] = None,
    params: Annotated[
        list[str] | None,
        typer.Option("--param", metavar="NAME=VALUE", help="A value for $NAME in the SQL."),
    ] = None,
    print_only: Annotated[
        bool, typer.Option("--print", help="Print one text for the Perfetto UI's query page.")
    ] = False,
    form: FormatFlag = "table",
    **options: Unpack[Querying],
) -> None:
    """Run a saved query, or your own SQL, on traces.

    Example: gpnpu-perf query gaps.sql trace.pb --param limit=3
    """
    values = {name: api.typed(value) for name, value in pairs("--param", params).items()}
    if print_only:
        note_unused("--format", form != "table", "--print runs nothing")
        emit(api.query_script(sql, traces or [], values, Options(options)))
    else:
        show_rows(api.query_rows(sql, traces or [], values, Options(options)), form)


def queries_command(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="NAME",
            help="Print this query's SQL, with its header.",
            autocompletion=_query_names,
        ),
    ] = None,
    export: Annotated[
        str | None,
        typer.Option(
            metavar="FOLDER", help="Write the views, macros and reports as a PerfettoSQL package."
        ),
    ] = None,
    form: FormatFlag = "table",
) -> None:
    """List the saved queries and their columns.

    Example: gpnpu-perf queries gaps > my_gaps.sql
    """
    if export is not None and name is not None:
        raise GpnpuError(f"--export writes every query. Leave '{name}' out.")
    if export is None and name is None:
        emit(catalog_text(api.saved_queries(), form, terminal_width()))
        return
    note_unused("--format", form != "table", "a query is written as SQL")
    if name is not None:
        emit(api.saved_query(name.removesuffix(".sql")).sql.rstrip())
        return
    package = api.export_queries(str(export))
    argument = shlex.quote(f"{export}@{package}")
    emit(f"Load it with:   trace_processor --add-sql-package {argument} TRACE")
    emit(f"and then query: INCLUDE PERFETTO MODULE {package}.gaps; SELECT * FROM gpnpu_gaps;")


def shell_command(
    traces: Annotated[
        list[str],
        typer.Argument(metavar="TRACE...", help="Files, globs, folders, a store or kernels."),
    ],
    form: FormatFlag = "table",
    **options: Unpack[Querying],
) -> None:
    """Query traces at a SQL prompt, with history and completion. They are read once.

    Example: gpnpu-perf shell trace.pb
    """
    from gpnpu_perf.cli.prompt import Prompt

    given = Options(options)
    part = given.part()
    with closing(session_on(traces, given)) as session:
        at_terminal = sys.stdin.isatty()
        if at_terminal:  # the prompt outlives an interrupt, and must not outlive this signal
            signal.signal(signal.SIGTERM, exit_on_signal)
        prompt = Prompt(session, form)
        prompt.limit_to(part)
        prompt.run()
    if prompt.failures and not at_terminal:
        raise SystemExit(BAD_INPUT)
