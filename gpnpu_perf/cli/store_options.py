"""The flags of the commands that write to a store."""

from dataclasses import dataclass
from typing import Annotated

import typer


@dataclass
class WriteFlags:
    tag: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Becomes a column of `traces`. May be repeated."),
    ] = None
    jobs: Annotated[
        int | None,
        typer.Option("-j", "--jobs", metavar="COUNT", help="Local processes. Default: one a core."),
    ] = None
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run on Dask. The workers must share the files."),
    ] = None
