"""Where parallel work runs: in local processes, or on a Dask cluster."""

import math
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from types import ModuleType
from typing import Any, TypeVar

from gpnpu_perf.common import progress
from gpnpu_perf.common.errors import GpnpuError, import_extra, notify
from gpnpu_perf.common.threads import usable_cores

Job = TypeVar("Job")
Done = TypeVar("Done")

_CONNECT_SECONDS = 10
_MOST_ON_WINDOWS = 61  # a larger pool raises ValueError there
# A worker frees and fills the same memory for each trace. glibc and Arrow's mimalloc would hand it
# back to the system each time, and faulting it in again is a sixth of the work.
_KEEP_FREED_MEMORY = {
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MIMALLOC_PURGE_DELAY": "10000",
}
_KEPT = "The traces added so far are in the store"


class Workers:
    """Local processes."""

    def __init__(self, count: int | None) -> None:
        if count is not None and count < 1:
            raise GpnpuError(f"--jobs is {count}, but must be 1 or more.")
        self.count = count or usable_cores()

    def map(self, work: Callable[[Job], Done], jobs: Sequence[Job]) -> Generator[Done, None, None]:
        """Results as they come. Closing the iterator stops the rest."""
        if min(self.count, len(jobs)) <= 1:
            yield from map(work, jobs)
            return
        context = multiprocessing.get_context("spawn")
        most = _MOST_ON_WINDOWS if sys.platform == "win32" else self.count
        pool = ProcessPoolExecutor(min(self.count, len(jobs), most), context, _prepare_worker)
        others, ours = set(multiprocessing.active_children()), set()
        try:
            with _starting_workers():
                futures = [pool.submit(work, job) for job in jobs]
                ours = set(multiprocessing.active_children()) - others
            for future in as_completed(futures):
                yield future.result()
        except BrokenExecutor:
            raise GpnpuError(
                f"a worker process died, perhaps for lack of memory. {_KEPT}. "
                "Run the command again, with --jobs 1."
            ) from None
        finally:
            for process in ours:
                process.kill()
            pool.shutdown(cancel_futures=True)


class _DaskWorkers(Workers):
    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        if not client.nthreads():
            notify(f"{address} has no workers yet. Waiting for one")
            client.wait_for_workers(1)
        super().__init__(sum(client.nthreads().values()) or 1)

    def map(self, work: Callable[[Job], Done], jobs: Sequence[Job]) -> Generator[Done, None, None]:
        import distributed

        futures = self._client.map(work, jobs, pure=False)
        try:
            for future in distributed.as_completed(futures, loop=self._client.loop):
                yield future.result()
        except GpnpuError:
            raise
        except Exception as error:
            if (
                isinstance(error, OSError)
                and error.errno
                and not isinstance(error, ConnectionError)
            ):
                raise  # the store's disk
            raise GpnpuError(
                f"{self._address}: the cluster failed ({type(error).__name__}: {error}). {_KEPT}. "
                "Check that the scheduler and its workers run, with this release of gpnpu-perf "
                "and enough memory, and run the command again."
            ) from None


@contextmanager
def workers_at(scheduler: str | None, count: int | None) -> Iterator[Workers]:
    if scheduler is None:
        yield Workers(count)
        return
    if count is not None:
        raise GpnpuError("--jobs counts local processes, and --scheduler uses none. Give one.")
    distributed = import_extra("distributed", "dask", "--scheduler")
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise GpnpuError(
            f"{scheduler}: cannot reach a Dask scheduler there ({error}). Give the address that "
            "`dask scheduler` prints, as in tcp://HOST:8786."
        ) from None
    try:
        yield _DaskWorkers(client, scheduler)
    finally:
        client.close()


@contextmanager
def _starting_workers() -> Iterator[None]:
    """Workers must not run the user's script again, nor answer a Ctrl-C meant for their parent."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    if sys.platform != "win32":
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # children inherit it
    added = {name: value for name, value in _KEEP_FREED_MEMORY.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        for name in added:
            os.environ.pop(name, None)
        if sys.platform != "win32":
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _prepare_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    progress.QUIET_SECONDS = math.inf
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
