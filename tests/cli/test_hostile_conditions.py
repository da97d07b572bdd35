"""Real processes that meet a closed pipe, a full disk, Ctrl-C, or input past the limits."""

import csv
import gzip
import io
import json
import os
import pty
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest

from tests.support import trace_processor
from tests.support.wire import encode

COMMAND = [sys.executable, "-m", "gpnpu_perf"]
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
EVENT = b'{"ph":"X","name":"a","pid":1,"tid":1,"ts":1,"dur":2,"args":{"a":%b}}'


def run(*arguments, limits=(), **options):
    def apply_limits():
        for kind, most in limits:
            resource.setrlimit(kind, (most, most))

    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    done = subprocess.run([*COMMAND, *map(str, arguments)], preexec_fn=apply_limits, **options)
    assert "Traceback" not in done.stderr
    return done


@pytest.fixture
def spy(tmp_path):
    """The real trace_processor, behind a script that notes its process id."""
    script, note = tmp_path / "spy", tmp_path / "pid"
    script.write_text(f'#!/bin/sh\necho $$ > "{note}"\nexec "{trace_processor.binary()}" "$@"\n')
    script.chmod(0o755)
    return ["--engine", "trace_processor", "--trace-processor", str(script)], note


def assert_ended(note):
    with suppress(FileNotFoundError, ProcessLookupError):
        for _ in range(100):
            if " Z " in Path(f"/proc/{int(note.read_text())}/stat").read_text():
                return
            time.sleep(0.1)
        pytest.fail("trace_processor is still running")
    assert note.exists()


def test_a_closed_pipe(trace_of, spy):
    flags, note = spy
    reader, writer = os.pipe()
    os.close(reader)
    done = run("query", "gaps", trace_of(), *flags, stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")
    assert_ended(note)


def test_results_to_a_full_disk(trace_of, spy):
    flags, note = spy
    with Path("/dev/full").open("w") as full:
        done = run("query", "gaps", trace_of(), *flags, stdout=full)
    assert done.returncode == 2
    assert "No space left" in done.stderr
    assert_ended(note)


def test_a_write_that_fails_half_way_leaves_the_old_file(tmp_path):
    (path := tmp_path / "trace.pb").write_bytes(b"old")
    done = run("sim", "mobilenet_v2", "-o", path, limits=[(resource.RLIMIT_FSIZE, 50_000)])
    assert done.returncode == 2
    assert "trace.pb: cannot write it" in done.stderr
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"trace.pb": b"old"}


def test_a_read_only_folder(tmp_path):
    tmp_path.chmod(0o555)
    # Root may write anywhere, unless it gives up that right.
    as_user = ["setpriv", "--bounding-set", "-dac_override"] * (os.geteuid() == 0)
    line = [*as_user, *COMMAND, "sim", "mobilenet_v2", "-o", tmp_path / "trace.pb"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 2
    assert "Permission denied). Choose a folder that you can write to" in done.stderr
    assert not list(tmp_path.iterdir())


def test_ctrl_c_in_a_query_ends_trace_processor_too(trace_of, spy):
    flags, note = spy
    line = [*COMMAND, "query", ENDLESS, trace_of(), *flags]
    process = subprocess.Popen(line, stderr=subprocess.PIPE, text=True)
    while not note.exists() and process.poll() is None:
        time.sleep(0.05)
    time.sleep(1)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert_ended(note)


@pytest.mark.thorough
def test_a_long_read_shows_progress_on_a_terminal_and_stops_on_ctrl_c(tmp_path):
    os.mkfifo(source := tmp_path / "endless.json")
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    line = [*COMMAND, "convert", source, "-o", tmp_path / "trace.pb"]
    process = subprocess.Popen(line, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    shown, deadline = b"", time.monotonic() + 60
    with source.open("wb", buffering=0) as pipe:
        pipe.write(b"[")
        while b"Reading endless.json" not in shown and time.monotonic() < deadline:
            pipe.write((EVENT % b"1" + b",") * 5000)
            time.sleep(0.05)
            with suppress(BlockingIOError):
                shown += os.read(screen, 1 << 16)
        process.send_signal(signal.SIGINT)
    assert process.wait(timeout=60) == 130
    assert b"Reading endless.json" in shown
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.thorough
def test_a_closed_terminal_leaves_no_temporary_folder(tmp_path, trace_of):
    archive = shutil.make_archive(tmp_path / "run", "zip", trace_of().parent, trace_of().name)
    (temporary := tmp_path / "tmp").mkdir()
    with subprocess.Popen(
        [*COMMAND, "shell", archive],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(temporary)},
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # even under nohup
    ) as process:
        os.write(process.stdin.fileno(), b"SELECT 1;\n")
        assert process.stdout.readline()
        assert list(temporary.iterdir())
        process.send_signal(signal.SIGHUP)
        assert process.wait(timeout=60) == 128 + signal.SIGHUP
    assert not list(temporary.iterdir())


def nested_annotations():
    entry = encode({4: 1})
    for _ in range(1000):
        entry = encode({10: "key", 11: entry})
    return encode({1: encode({8: 1, 10: 1, 11: encode({9: 3, 4: entry})})})


def ten_gigabytes_of_spaces():
    return gzip.compress(b"[" + EVENT % b"1") + gzip.compress(b" " * 10**6) * 10_000


# The start of a file, and the size to which zeros fill it.
PAST_THE_LIMITS = {
    "nested past the limit": lambda: (b"[%b]" % (EVENT % (b"[" * 100_000)), None),
    "nested past the limit of 200": lambda: (nested_annotations(), None),
    "expands past the limit": lambda: (ten_gigabytes_of_spaces(), None),
    "over the limit of 256 MB": lambda: (b'[{"name":"', 1 << 30),
    "over the limit of 64 GB": lambda: (b"[", 65 << 30),
}


@pytest.mark.parametrize("message", PAST_THE_LIMITS)
@pytest.mark.thorough
def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time(message, tmp_path):
    start, size = PAST_THE_LIMITS[message]()
    with (path := tmp_path / "huge").open("wb") as file:
        file.write(start)
        file.truncate(size)
    caps = [(resource.RLIMIT_DATA, 2 << 30), (resource.RLIMIT_CPU, 30)]
    done = run("convert", path, "-o", tmp_path / "trace.pb", limits=caps)
    path.unlink()
    assert done.returncode == 2
    assert message in done.stderr


def test_names_stay_text(cli, tmp_path, engine):
    names = ["=1+1", "[bold red]x[/]", "<b>|'); --", "\x1b[2Jclear"]
    events = [{"ph": "X", "name": n, "ts": i, "dur": 1} for i, n in enumerate(names)]
    (path := tmp_path / "it's.json").write_text(json.dumps(events))

    @cache
    def shown(form):
        sql = "SELECT name FROM slice ORDER BY ts"
        return cli("query", sql, path, "--engine", engine, "--format", form).out

    assert [row["name"] for row in json.loads(shown("json"))] == names
    assert list(csv.reader(io.StringIO(shown("csv"))))[1:3] == [["'=1+1"], [names[1]]]
    assert all(name in shown("table") for name in names[:3])
    assert "\x1b" not in shown("table")
    assert "&lt;b>\\|" in shown("markdown")
