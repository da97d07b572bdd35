"""The entry point: finds the command, and turns errors into messages and exit statuses."""

import gc
import importlib
import io
import logging
import os
import signal
import sys
from contextlib import redirect_stderr, suppress
from itertools import pairwise
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from gpnpu_perf.cli.output import BAD_INPUT, INTERRUPTED, JsonMessages, emit, exit_on_signal, say
from gpnpu_perf.cli.parsing import Command, Group
from gpnpu_perf.common.errors import GpnpuError, log
from gpnpu_perf.common.files import keeping_inputs
from gpnpu_perf.common.memory import reuse_memory

#: By the job that `--help` lists it under, each command and the module that has its function.
_COMMANDS = {
    "Simulate a kernel or model": dict.fromkeys(
        ["sim", "check", "compile", "calibrate"], "kernels"
    ),
    "Find where the time goes": {"analyze": "analysis", "diff": "analysis"}
    | dict.fromkeys(["query", "queries", "shell"], "queries"),
    "Look at a trace, and share it": dict.fromkeys(["open", "plot", "report"], "analysis")
    | dict.fromkeys(["convert", "lanes", "ingest"], "traces"),
    "Decide what to change": {"advise": "analysis", "whatif": "analysis", "optimize": "kernels"},
    "Work with many traces": {"store": "traces", "sweep": "kernels"},
}


def command_names() -> list[str]:
    return sorted(name for commands in _COMMANDS.values() for name in commands)


def build_app(names: list[str]) -> typer.Typer:
    from gpnpu_perf.cli.flags import with_shared_flags  # NumPy must load after `main` sets it up

    app = typer.Typer(
        cls=Group,
        rich_markup_mode=None,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_top_level)
    for job, commands in _COMMANDS.items():
        for name in (name for name in commands if name in names):
            module = importlib.import_module(f"gpnpu_perf.cli.{commands[name]}")
            if isinstance(command := getattr(module, f"{name}_command"), typer.Typer):
                app.add_typer(command, name=name, rich_help_panel=job)
            else:
                app.command(name, cls=Command, rich_help_panel=job)(with_shared_flags(command))
    return app


def main() -> NoReturn:
    # No command does linear algebra, and starting BLAS's threads costs more than some commands.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    reuse_memory()
    signal.signal(signal.SIGTERM, _interrupt)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # no nohup
        signal.signal(signal.SIGHUP, exit_on_signal)
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # saved results must not depend on the locale
    # Searching modules for garbage, while importing and at exit, would take a fifth of a query.
    gc.set_threshold(200_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def run(arguments: list[str]) -> int:
    """Run one command line, and return its exit status."""
    if not _asks_for_json(arguments):
        return _run(arguments)
    with JsonMessages(sys.stderr) as messages, redirect_stderr(messages):
        return _run(arguments)


def _asks_for_json(arguments: list[str]) -> bool:
    """Read before the line is parsed, since parsing has errors of its own."""
    words = (word for argument in arguments for word in argument.split("=", 1))
    forms = [value.strip().lower() for flag, value in pairwise(words) if flag == "--format"]
    return forms[-1:] == ["json"]


def _run(arguments: list[str]) -> int:
    notices = _Notices()
    log.addHandler(notices)
    try:
        # Importing only the command that runs keeps each one's start short.
        names = [name for name in command_names() if [name] == arguments[:1]] or command_names()
        with keeping_inputs():
            build_app(names)(arguments, prog_name="gpnpu-perf")
    except SystemExit as done:
        return done.code if isinstance(done.code, int) else int(done.code is not None)
    except GpnpuError as error:
        say(f"error: {error}")
        return BAD_INPUT
    except MemoryError:
        say("error: out of memory. Free some, or work on a shorter run.")
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        log.removeHandler(notices)
    return 0


class _Notices(logging.Handler):
    """Shows each notice once."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        # A caveat can arrive twice: from the reader with its file's name in front, and bare.
        if message not in self._shown:
            self._shown |= {message, message.partition(": ")[2]}
            with suppress(OSError):
                say(f"note: {message}")


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("gpnpu-perf", version("gpnpu-perf"))
        raise typer.Exit


def _show_skill(wanted: bool) -> None:
    if wanted:
        emit((Path(__file__).parents[1] / "SKILL.md").read_text("utf-8").rstrip())
        raise typer.Exit


def _top_level(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
    skill: Annotated[
        bool,
        typer.Option(
            "--skill",
            callback=_show_skill,
            is_eager=True,
            help="Print SKILL.md, for coding agents.",
        ),
    ] = False,
) -> None:
    """How far is a run from the hardware's limit, where does it wait, and what should change?

    Start with: gpnpu-perf sim mobilenet_v2 -o trace.pb && gpnpu-perf analyze trace.pb
    """
