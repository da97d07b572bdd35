import textwrap
from typing import Annotated

import typer

from gpnpu_perf.cli.options import FormatFlag
from gpnpu_perf.cli.output import emit, show_rows, terminal_width
from gpnpu_perf.render.text import Records
from gpnpu_perf.sql.catalog import saved_queries, saved_query

PANEL = "Analyse"


def command(
    name: Annotated[
        str | None, typer.Argument(help="Print this query's SQL, with its header.")
    ] = None,
    form: FormatFlag = "table",
) -> None:
    """List the saved queries and their columns.

    Example: gpnpu-perf queries gaps > my_gaps.sql
    """
    if name is not None:
        emit(saved_query(name.removesuffix(".sql")).sql.rstrip())
        return
    records = [
        {
            "name": query.name,
            "purpose": query.purpose,
            "parameters": [f"{each.name}={each.default}" for each in query.parameters],
            "columns": ["core", "unit", *(column.name for column in query.columns)],
        }
        for query in saved_queries()
    ]
    if form != "table":
        show_rows(Records(records), form)
        return
    wrapper = textwrap.TextWrapper(terminal_width() or 80, "  ", "  ")
    for record in records:
        emit("  ".join([str(record["name"]), *record["parameters"]]))
        emit(wrapper.fill(str(record["purpose"])))
        emit(wrapper.fill("Columns: " + ", ".join(record["columns"])))
