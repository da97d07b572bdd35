"""A batch of trace_processors that is sure to end, whenever its work is interrupted."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from perfetto.batch_trace_processor import api, platform
from perfetto.trace_processor import TraceProcessorConfig
from perfetto.trace_uri_resolver.resolver import TraceUriResolver

_LOADERS = 8  # more than the cores, since each start is mostly a sleep of one second


@contextmanager
def batch_of(files: Sequence[Path], binary: str) -> Iterator[Any]:
    """A BatchTraceProcessor. Each processor's `metadata["place"]` is its file's index.

    The processes have sessions of their own, so neither Ctrl-C nor our exit would end them.
    """
    with ExitStack() as stack:
        queries = stack.enter_context(ThreadPoolExecutor(_LOADERS))
        loads = _Loads()
        stack.callback(loads.close_all)

        class Delegate(platform.PlatformDelegate):  # type: ignore[misc]
            def create_load_executor(self, trace_count: int) -> ThreadPoolExecutor:
                return loads

            def create_query_executor(self, trace_count: int) -> ThreadPoolExecutor:
                return queries

        class Files(TraceUriResolver):  # type: ignore[misc]
            def resolve(self) -> list[Any]:
                return [
                    TraceUriResolver.Result(loads.pieces(path), {"place": str(place)})
                    for place, path in enumerate(files)
                ]

        config = api.BatchTraceProcessorConfig(TraceProcessorConfig(bin_path=binary))
        usual, api.PLATFORM_DELEGATE = api.PLATFORM_DELEGATE, Delegate
        try:
            batch = api.BatchTraceProcessor(Files(), config)
        finally:
            api.PLATFORM_DELEGATE = usual
        yield batch


class _Loads(ThreadPoolExecutor):
    """Remembers what it starts, which a batch that fails to load forgets."""

    def __init__(self) -> None:
        super().__init__(_LOADERS)
        self._started: list[Future[Any]] = []
        self._closing = False

    def submit(self, work: Callable[..., Any], /, *args: Any, **keywords: Any) -> Future[Any]:
        self._started.append(super().submit(work, *args, **keywords))
        return self._started[-1]

    def pieces(self, path: Path) -> Iterator[bytes]:
        """A processor ends itself on this one kind of error."""
        try:
            with path.open("rb") as file:
                while piece := file.read(1 << 20):
                    if self._closing:
                        raise api.TraceProcessorException("stopped")
                    yield piece
        except OSError as error:
            raise api.TraceProcessorException(str(error)) from None

    def close_all(self) -> None:
        self._closing = True
        try:
            self.shutdown(cancel_futures=True)
        finally:
            for load in self._started:
                load.add_done_callback(_close)


def _close(load: Future[Any]) -> None:
    if not load.cancelled() and load.exception() is None:
        processor, _ = load.result()
        processor.close()
