"""Wall time and peak memory of whole processes."""

import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

RUNS = 5
BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
# A child's peak starts from its parent's size, so a small process starts it.
_LAUNCHER = """
import os, subprocess, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0)
open(sys.argv[1], "w").write(f"{time.perf_counter() - began} {usage.ru_maxrss}")
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    output: str

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def ours(*arguments):
    return [Path(sys.executable).with_name("gpnpu-perf"), *arguments]


def chosen(*parts):
    """The functions that the command line names, or else all of them."""
    by_name = {part.__name__: part for part in parts}
    if unknown := set(sys.argv[1:]) - by_name.keys():
        sys.exit(f"No part is called {', '.join(unknown)}. Choose from: {', '.join(by_name)}.")
    return [by_name[name] for name in sys.argv[1:] or by_name]


def once(command):
    """The cache starts empty, unless the command is `env XDG_CACHE_HOME=...`."""
    with tempfile.NamedTemporaryFile("r") as figures, tempfile.TemporaryDirectory() as cache:
        launch = [sys.executable, "-S", "-c", _LAUNCHER, figures.name, *map(str, command)]
        environment = os.environ | {"XDG_CACHE_HOME": cache}
        done = subprocess.run(launch, capture_output=True, text=True, env=environment)
        if done.returncode:
            sys.exit(f"{command} failed:\n{done.stderr}")
        seconds, rss = map(float, figures.read().split())
    return Cost(seconds, rss * BYTES_PER_RSS_UNIT / 1e6, done.stdout)


def medians(*commands, runs=RUNS):
    """The commands take turns, so that a change in the machine's load falls on all alike."""
    rounds = [[once(command) for command in commands] for _ in range(runs)]
    return [
        Cost(
            statistics.median(cost.seconds for cost in costs),
            statistics.median(cost.megabytes for cost in costs),
            costs[0].output,
        )
        for costs in zip(*rounds, strict=True)
    ]


class Table:
    """Prints Markdown as the rows come, and remembers whether every target was met."""

    def __init__(self, *columns):
        self.missed = False
        print("|", " | ".join(columns), "|")
        print("|" + "---|" * len(columns))

    def row(self, *cells, met=True):
        self.missed |= not met
        print("|", " | ".join(map(str, cells)), "|" if met else "(missed) |", flush=True)
