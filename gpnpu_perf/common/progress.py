"""One line of progress on stderr, only on a terminal and only for long work. It leaves no trace.

Stages nest, and any thread may open one. A thread of its own draws them, so a stage shows even if
it never reports.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

QUIET_SECONDS = 1.0
_FRAME_SECONDS, _PATIENCE_SECONDS = 0.1, 5
_BRIEF_SECONDS = 0.3  # to name a shorter stage would flicker
_MOST_LETTERS = 40  # which leaves room for the bar in 80 columns


class _Stage:
    def __init__(self, description: str | None, total: float | None) -> None:
        self.description, self.total = description, total  # with no description, it hides all
        self.done, self.began, self.thread = 0.0, time.monotonic(), threading.get_ident()

    def report(self, done: float) -> None:
        self.done = done

    @property
    def is_under_way(self) -> bool:
        return 0 < self.done < (self.total or 0)


_stages: list[_Stage] = []
_drawing: list[tuple[threading.Thread, threading.Event]] = []  # at most one
_lock = threading.RLock()


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with the amount done so far."""
    with _opened(stage := _Stage(description, total)):
        yield stage.report


@contextmanager
def without_progress() -> Iterator[None]:
    """For while something else has the terminal, such as results or a user's script."""
    with _opened(_Stage(None, None)):
        yield


@contextmanager
def _opened(stage: _Stage) -> Iterator[None]:
    _stages.append(stage)
    try:
        _start_or_stop()
        yield
    except (Exception, KeyboardInterrupt):
        # A generator's stage would stay open for as long as the traceback lives.
        for other in _stages[:]:
            if other.thread == stage.thread and other.began > stage.began:
                _close(other)
        raise
    finally:
        _close(stage)


def _close(stage: _Stage) -> None:
    with suppress(ValueError):
        _stages.remove(stage)
    _start_or_stop()


def _start_or_stop() -> None:
    with _lock:
        is_wanted = bool(_stages) and all(stage.description for stage in _stages[:])
        if is_wanted and not _drawing and _has_terminal():
            stop = threading.Event()
            (thread := threading.Thread(target=_draw, args=(stop,), daemon=True)).start()
            _drawing.append((thread, stop))
        elif _drawing and not is_wanted:
            thread, stop = _drawing.pop()
            stop.set()
            if thread is not threading.current_thread():  # which may collect a generator
                thread.join(_PATIENCE_SECONDS)


def _has_terminal() -> bool:
    """A worker process leaves it to its parent."""
    processes = sys.modules.get("multiprocessing.process")
    is_worker = processes is not None and processes.parent_process() is not None
    return sys.stderr is not None and sys.stderr.isatty() and not is_worker


def _draw(stop: threading.Event) -> None:
    if stop.wait(QUIET_SECONDS):
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    began, console = time.monotonic() - QUIET_SECONDS, Console(stderr=True, soft_wrap=True)
    if stop.is_set() or not console.is_interactive:
        return
    name, seconds = TextColumn("{task.description}", markup=False), "{task.fields[seconds]} s"
    columns = name, BarColumn(24), TaskProgressColumn(), seconds
    line = Progress(
        *columns, console=console, auto_refresh=False, transient=True, redirect_stdout=False
    )
    with suppress(OSError), line:
        while not stop.is_set():
            if stage := _most_telling():
                for task in line.task_ids:  # a task cannot lose its total
                    line.remove_task(task)
                total = stage.total if stage.is_under_way else None
                elapsed = int(time.monotonic() - began)
                line.add_task(_label(stage), True, total, int(stage.done), seconds=elapsed)
            stop.wait(_FRAME_SECONDS)


def _most_telling() -> _Stage | None:
    """The outermost stage that knows how far it is, or else the innermost."""
    now = time.monotonic()
    lasting = [s for s in _stages[:] if s.description and now - s.began > _BRIEF_SECONDS]
    measured = (stage for stage in lasting if stage.is_under_way)
    return next(measured, lasting[-1] if lasting else None)


def _label(stage: _Stage) -> str:
    text = "".join(letter if letter.isprintable() else "?" for letter in str(stage.description))
    half = _MOST_LETTERS // 2
    return text if len(text) <= _MOST_LETTERS else f"{text[: half - 1]}...{text[2 - half :]}"
