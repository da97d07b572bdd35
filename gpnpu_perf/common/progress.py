"""A progress bar on stderr that appears only on a terminal, and only for long work."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

QUIET_SECONDS = 0.7


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with the amount done so far."""
    began = time.monotonic()
    show: Callable[[float], None] | None = None

    def report(done: float) -> None:
        nonlocal show
        if show is None and time.monotonic() - began > QUIET_SECONDS and sys.stderr.isatty():
            show = stack.enter_context(_bar(description, total))
        if show is not None:
            show(done)

    with ExitStack() as stack:
        yield report


@contextmanager
def _bar(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(description), total=total)
        yield lambda done: bar.update(task, completed=done)
