"""Results go to stdout, and everything else to stderr."""

import os
import shutil
import sys
from collections.abc import Mapping
from typing import Any

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.render.table import as_table, printable
from gpnpu_perf.render.text import Format, HasRows, Records, as_json, formatted, records_of

CHECK_FAILED = 1
PIPE_CLOSED = 141  # what a shell reports for a program that SIGPIPE ended


def say(message: str) -> None:
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def terminal_width() -> int | None:
    """None when the output goes to a file or a pipe, where lines should stay whole."""
    if sys.stdout.isatty() or "COLUMNS" in os.environ:
        return shutil.get_terminal_size().columns
    return None


def emit(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except OSError as error:
        # Python would try to flush the rest again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise SystemExit(PIPE_CLOSED) from None
        raise GpnpuError(f"cannot write the output ({error.strerror}). Free some space.") from None


def show_rows(result: HasRows, form: Format) -> None:
    emit(formatted(result, form, terminal_width()))


def show_object(fields: Mapping[str, Any], form: Format) -> None:
    """One object in JSON, a line per field for people, and one row otherwise."""
    if form == "json":
        emit(as_json(dict(fields), indent=2))
    elif form == "table":
        rows = [[name, value] for name, value in fields.items() if value not in (None, [], ())]
        emit(as_table(["", ""], rows, {}, terminal_width()).split("\n", 2)[2])
    else:
        show_rows(Records([fields]), form)


def show_sections(sections: Mapping[str, HasRows], form: Format) -> None:
    """Several reports: an object of arrays in JSON, and otherwise each under its name."""
    if form == "json":
        emit(as_json({name: records_of(rows) for name, rows in sections.items()}, indent=2))
        return
    heading = {"table": "{}", "csv": "# {}", "markdown": "## {}\n"}[form]
    width = terminal_width()
    emit(
        "\n\n".join(
            f"{heading.format(n)}\n{formatted(r, form, width)}" for n, r in sections.items()
        )
    )
