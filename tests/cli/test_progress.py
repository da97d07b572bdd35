"""Progress shows on a terminal alone, and is gone before anything else is written there."""

import io
import re
import sys
import threading
import time

import pytest

from gpnpu_perf.api import queries
from gpnpu_perf.cli.app import run
from gpnpu_perf.common import progress as module
from gpnpu_perf.common.progress import progress, without_progress


class Terminal(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True

    def wait_for(self, pattern):
        deadline = time.monotonic() + 30
        while not re.search(pattern, self.lines()[-1]):
            assert time.monotonic() < deadline, self.lines()
            time.sleep(0.005)

    def lines(self):
        """What is on the screen, given the few codes that erase a line or move up."""
        lines, row = [""], 0
        for piece in re.split(r"(\n|\r|\x1b\[[\d;?]*\w)", self.getvalue()):
            if piece == "\n":
                row += 1
                lines += [""] * (row == len(lines))
            elif piece == "\x1b[1A":
                row -= 1
            elif piece == "\x1b[2K":
                lines[row] = ""
            elif not piece.startswith(("\x1b", "\r")):
                lines[row] += piece
        return "\n".join(lines).rstrip("\n").split("\n")


@pytest.fixture
def terminal(monkeypatch):
    """Call it in the test, since pytest puts its own streams back after the fixtures."""
    for name in ("QUIET_SECONDS", "_BRIEF_SECONDS", "_FRAME_SECONDS"):
        monkeypatch.setattr(module, name, 0.005)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")

    def attach():
        monkeypatch.setattr(sys, "stderr", screen := Terminal())
        monkeypatch.setattr(sys, "stdout", screen)
        return screen

    return attach


def test_the_most_telling_stage_has_the_one_line(terminal):
    screen = terminal()
    with progress("Working"):
        screen.wait_for("^Working")
        with progress("Reading traces", 4) as report, progress("Reading [b]\x1b" + "long" * 40):
            screen.wait_for(r"^Reading \[b\]\?long\w*\.\.\.")
            assert len(screen.lines()) == 1
            assert len(screen.lines()[0]) < 80
            report(1)
            screen.wait_for("^Reading traces.* 25%")
            print("note: kept", file=sys.stderr)
    assert screen.lines() == ["note: kept"]


def test_it_makes_way_and_comes_back(terminal):
    screen = terminal()
    with progress("Working"):
        screen.wait_for("^Working")
        with without_progress(), progress("Hidden"):
            time.sleep(0.05)
            print("a script's line")
        screen.wait_for("^Working")
    assert screen.lines() == ["a script's line"]
    assert "Hidden" not in screen.getvalue()


def test_an_error_ends_the_stage_of_a_generator(terminal):
    def files():
        with progress("Reading traces"):
            yield

    screen, pending = terminal(), files()
    with pytest.raises(KeyError), progress("Working"):
        next(pending)
        screen.wait_for("^Reading traces")
        raise KeyError
    assert screen.lines() == [""]


def test_a_pipe_gets_nothing(terminal, capfd):
    threads = threading.active_count()
    with progress("Working"):
        time.sleep(0.05)
        assert threading.active_count() <= threads
    assert capfd.readouterr() == ("", "")


def test_any_slow_command_shows_it_and_leaves_only_its_results(terminal, trace_of, monkeypatch):
    line, rows = ["query", "SELECT 6 * 7 AS n", str(trace_of())], queries.query_rows
    screen = terminal()
    monkeypatch.setattr(
        queries, "query_rows", lambda *given: (screen.wait_for("^Working"), rows(*given))[1]
    )
    assert run(line) == 0
    assert [text.strip() for text in screen.lines()] == ["n", "--", "42"]
