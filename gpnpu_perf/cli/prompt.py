"""The interactive SQL prompt: reading statements and dot commands, and printing their rows."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

from gpnpu_perf.cli.flags import pairs
from gpnpu_perf.cli.output import emit, say, show_rows, terminal_width
from gpnpu_perf.common.errors import GpnpuError, unknown_name
from gpnpu_perf.common.progress import progress
from gpnpu_perf.common.quantities import parse_choice
from gpnpu_perf.render.table import printable
from gpnpu_perf.render.text import Format, Records, catalog_text
from gpnpu_perf.sql import Query, Session
from gpnpu_perf.sql.lang import library, text
from gpnpu_perf.sql.lang.catalog import find_query, parse, saved_names, saved_queries
from gpnpu_perf.sql.lang.tokens import complete_scripts, tokens, word_at
from gpnpu_perf.sql.tables.window import WHOLE, Part

_HISTORY_LINES = 2000
_COMMANDS = {
    ".tables": ("", "List the tables and views"),
    ".schema": ("TABLE", "List a table's columns"),
    ".reports": ("", "List the reports. Run one by its name, as in: gaps limit=3"),
    ".read": ("FILE", "Run the SQL in a file"),
    ".param": ("NAME=VALUE", "Give $NAME a value from now on"),
    ".window": ("[A:B]", "Limit the gpnpu_* views to this time, or lift the limit"),
    ".region": ("[NAME]", "Limit them to a region, or lift the limit"),
    ".step": ("[NAME]", "Limit them to a step, or lift the limit"),
    ".core": ("[NAME]", "Limit them to a core, or lift the limit"),
    ".format": ("FORMAT", "Print rows as table, json, csv or markdown"),
    ".help": ("", "Show this list"),
    ".quit": ("", "Leave. So does Ctrl-D"),
}
_KEYWORDS = (
    *("SELECT", "FROM", "WHERE", "GROUP BY", "ORDER BY", "HAVING", "LIMIT", "JOIN", "USING"),
    *("DISTINCT", "UNION", "WITH", "BETWEEN", "DESC", "CREATE", "INCLUDE", "PERFETTO", "MODULE"),
)
_USUAL_TABLES = " FROM slice, gpnpu_slice"  # for the columns, until the text names its tables


@dataclass
class Prompt:
    session: Session
    form: Format = "table"
    part: Part = WHOLE
    params: dict[str, object] = field(default_factory=dict)
    failures: int = 0
    _pending: str = ""  # the lines so far of a statement that has not ended
    _offers: list[str] = field(default_factory=list)

    def run(self) -> None:
        """Until the input ends. On a terminal, Ctrl-C drops the statement or stops the query."""
        at_terminal = sys.stdin.isatty()
        if at_terminal:
            say("End SQL with ; or type a report's name. Tab completes, and .help lists the rest.")
        with self._line_editing(at_terminal):
            while True:
                try:
                    self._take(input(("   ...> " if self._pending else "gpnpu> ") * at_terminal))
                except EOFError:
                    break
                except KeyboardInterrupt:
                    if not at_terminal:
                        raise
                    self._pending = ""
                    say("")
        if at_terminal:
            say("")
        elif self._pending:  # a script's last statement needs no semicolon
            unfinished = self._pending.strip().partition("\n")[0][:60]
            self._take(";")
            if self._pending:
                self.failures += 1
                say(
                    "error: the script ends inside a quote or a comment, so nothing has run from "
                    f"here on: {printable(unfinished)}\nClose it."
                )

    def limit_to(self, part: Part) -> None:
        if part != WHOLE:
            self.session.run("SELECT core_id FROM gpnpu_machine", None, part)  # is it valid?
        self.part = part

    def _take(self, line: str) -> None:
        first = "".join(line.split()[:1]).lower().rstrip(";")
        if not self._pending and (first.startswith(".") or first in ("quit", "exit")):
            with self._reported():
                self._command(first, "".join(line.split(None, 1)[1:]).strip().rstrip(";"))
        elif not self._pending and first in saved_names():
            with self._reported():
                self._query(find_query(first), _values(line.rstrip("; ").split(None, 1)[1:]))
        else:
            scripts, self._pending = complete_scripts(f"{self._pending}{line}\n")
            for script in scripts:
                with self._reported():
                    self._query(parse("the SQL", script))

    def _command(self, name: str, argument: str) -> None:
        unquoted = argument.strip("'\"")
        if name in (".quit", ".exit", ".q", "quit", "exit"):
            raise EOFError
        if name not in _COMMANDS:
            raise GpnpuError(unknown_name("command", name, _COMMANDS))
        if not argument and _COMMANDS[name][0][:1].isalpha():
            raise GpnpuError(f"write it as: {name} {_COMMANDS[name][0]}")
        if name == ".tables":
            tables = sorted({t for t in self.session.known_names("table") if t[0].isalpha()})
            show_rows(Records([{"table": table} for table in tables]), self.form)
        elif name == ".schema":
            empty = self.session.run(f"SELECT * FROM {text.quoted(unquoted)} LIMIT 0")
            show_rows(Records([{"column": column} for column in empty.columns]), self.form)
        elif name == ".reports":
            emit(catalog_text(saved_queries(), self.form, terminal_width()))
        elif name == ".read":
            self._query(find_query(Path(unquoted)))
        elif name == ".param":
            self.params |= _values([argument])
        elif name in (".window", ".region", ".step"):
            self.limit_to(Part(self.part.core, **{name[1:]: unquoted or None}))
        elif name == ".core":
            self.limit_to(replace(self.part, core=unquoted or None))
        elif name == ".format":
            try:
                self.form = parse_choice(unquoted, get_args(Format))
            except ValueError as wanted:
                raise GpnpuError(f"the format is '{unquoted}', but must be {wanted}.") from None
        else:
            lines = (f"{f'{c} {takes}':<20}{does}" for c, (takes, does) in _COMMANDS.items())
            emit("\n".join(lines))

    def _query(self, query: Query, given: dict[str, object] | None = None) -> None:
        used = text.parameters_in(query.sql)
        params = {name: value for name, value in self.params.items() if name in used}
        # A window limits only our views, and must not stop a query of Perfetto's tables.
        part = self.part if self.session.can_limit(query) else WHOLE
        with progress("Querying"):
            result = self.session.run(query, params | (given or {}), part)
        if result.columns:
            show_rows(result, self.form)

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except GpnpuError as error:
            self.failures += 1
            say(f"error: {error}")

    @contextmanager
    def _line_editing(self, wanted: bool) -> Iterator[None]:
        if not wanted or sys.platform == "win32":  # its console edits and recalls lines by itself
            yield
            return
        import readline

        def complete(word: str, index: int) -> str | None:
            if index == 0:
                line = readline.get_line_buffer()
                before, after = line[: readline.get_begidx()], line[readline.get_endidx() :]
                self._offers = self._completions(self._pending + before, word, after)
            return self._offers[index] if index < len(self._offers) else None

        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        history = state / "gpnpu-perf" / "sql_history"
        is_libedit = "libedit" in (readline.__doc__ or "")  # as on macOS
        readline.parse_and_bind("bind ^I rl_complete" if is_libedit else "tab: complete")
        readline.set_completer_delims(" \t\n,;()=<>+-*/|'\"")
        readline.set_completer(complete)
        readline.set_history_length(_HISTORY_LINES)
        with suppress(OSError):
            readline.read_history_file(history)
        try:
            yield
        finally:
            with suppress(OSError):
                history.parent.mkdir(parents=True, exist_ok=True)
                readline.write_history_file(history)

    def _completions(self, before: str, word: str, after: str) -> list[str]:
        starts = [] if before.strip() else [*_COMMANDS, *saved_names()]
        found = [start for start in starts if start.startswith(word)]
        if word.startswith("."):
            return found
        return sorted({*found, *completions(self.session, before, word, after)})


def completions(session: Session, before: str, word: str, after: str = "") -> list[str]:
    """What a word in half-typed SQL could become. `before` and `after` are the text around it."""
    code = tokens(before)
    previous = word_at(code, len(code) - 1)
    qualifier, dot, start = word.rpartition(".")
    if previous == "module":
        known = [*library.module_names(), *session.known_names("module")]
        return sorted({name for name in known if name.startswith(word)})
    if previous in ("from", "join", "schema"):
        macros = (f"{name}!(" for name in library.macros())
        groups = [[*session.known_names("table"), *macros]]
    else:
        columns = session.known_names("column", f"{before} {after}")
        columns = columns or session.known_names("column", _USUAL_TABLES)
        keywords = [name.lower() if start.islower() else name for name in _KEYWORDS]
        groups = [columns] if dot else [[*columns, *keywords], session.known_names("function")]
    for group in groups:  # the hundreds of functions are offered only where nothing else fits
        fits = (name for name in group if name.lower().startswith(start.lower()))
        if found := sorted({qualifier + dot + name for name in fits if name[0].isalpha()}):
            return found
    return []


def _values(arguments: list[str]) -> dict[str, object]:
    """NAME=VALUE pairs. Quotes keep spaces in a value, as on the command line."""
    try:
        given = [pair for argument in arguments for pair in shlex.split(argument)]
    except ValueError:
        raise GpnpuError("a quote in it is not closed.") from None
    return {name: text.typed(value) for name, value in pairs("a parameter", given).items()}
