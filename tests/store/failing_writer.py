"""Runs `store add` on copies of a store, and kills it or fills its disk at another point each time.

Arguments: STORE, then those of `store add`. It forks so that the imports are paid for once.
"""

import itertools
import os
import resource
import shutil
import signal
import sys

import gpnpu_perf.inputs.store
import gpnpu_perf.sql.duck.engine  # noqa: F401
from gpnpu_perf.cli.app import run
from gpnpu_perf.store.writer import tables_on_disk


def kill_at(call, count):
    calls, real = itertools.count(1), getattr(os, call)

    def counted(*arguments, **keywords):
        if next(calls) == count:
            os.kill(os.getpid(), signal.SIGKILL)
        return real(*arguments, **keywords)

    setattr(os, call, counted)


def fill_disk_at(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def attempt(name, sabotage, *arguments):
    copy = shutil.copytree(sys.argv[1], f"{sys.argv[1]}-{name}-{'-'.join(map(str, arguments))}")
    if (child := os.fork()) == 0:
        sabotage(*arguments)
        os._exit(run(["store", "add", copy, *sys.argv[2:], "--format", "json"]))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), copy, flush=True)


if __name__ == "__main__":
    # The renames are: index and listing, the segments' files, and index and listing again.
    files = len(tables_on_disk())
    for count in (2, 3, files + 3, 2 * files + 3, 2 * files + 4):
        attempt("killed", kill_at, "replace", count)
    attempt("killed", kill_at, "fsync", 8)
    attempt("killed", kill_at, "unlink", 5)
    for size in (100, 14_000, 20_000):
        attempt("full", fill_disk_at, size)
