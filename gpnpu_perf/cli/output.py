"""Results go to stdout, and everything else to stderr."""

import errno
import io
import json
import os
import shutil
import sys
from collections.abc import Mapping
from typing import Any, NoReturn, TextIO

from gpnpu_perf.common.errors import GpnpuError
from gpnpu_perf.common.progress import without_progress
from gpnpu_perf.render.table import printable
from gpnpu_perf.render.text import (
    Format,
    HasRows,
    formatted,
    formatted_object,
    formatted_sections,
)

CHECK_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
PIPE_CLOSED = 141  # what a shell reports for a program that SIGPIPE ended
_LEVELS = {"note": "note", "error": "error", "failed": "error"}  # by a message's first word


def exit_on_signal(number: int, _: object) -> NoReturn:
    """Unlike the signal's default, this removes temporary files and stops trace_processor."""
    raise SystemExit(128 + number)


def say(message: str) -> None:
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


class JsonMessages(io.TextIOBase):
    """Stands in for stderr, and writes each message as an object on a line of its own."""

    encoding, errors = "utf-8", "strict"

    def __init__(self, stderr: TextIO) -> None:
        self._stderr, self._begun = stderr, ""

    def write(self, text: str) -> int:
        self._begun += text
        if self._begun.endswith("\n"):
            self._end_message()
        return len(text)

    def close(self) -> None:
        self._end_message()

    def _end_message(self) -> None:
        message, self._begun = self._begun.rstrip("\n"), ""
        if message:
            level = _LEVELS.get(message.partition(":")[0].lower(), "info")
            must_escape = (self._stderr.encoding or "").lower() != "utf-8"
            line = json.dumps({"level": level, "message": message}, ensure_ascii=must_escape)
            print(line, file=self._stderr, flush=True)


def terminal_width() -> int | None:
    """None when the output goes to a file or a pipe, where lines should stay whole."""
    if sys.stdout.isatty() or "COLUMNS" in os.environ:
        return shutil.get_terminal_size().columns
    return None


@without_progress()
def emit(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except OSError as error:
        # Python would try to flush the rest again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if error.errno in (errno.EPIPE, errno.EINVAL):  # a closed pipe is EINVAL on Windows
            raise SystemExit(PIPE_CLOSED) from None
        raise GpnpuError(f"cannot write the output ({error.strerror}). Free some space.") from None


def show_rows(result: HasRows, form: Format) -> None:
    emit(formatted(result, form, terminal_width()))


def show_object(fields: Mapping[str, Any], form: Format) -> None:
    emit(formatted_object(fields, form, terminal_width()))


def show_sections(sections: Mapping[str, HasRows], form: Format) -> None:
    emit(formatted_sections(sections, form, terminal_width()))
