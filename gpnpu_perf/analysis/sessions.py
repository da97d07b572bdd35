"""One SQL session for all the parts of an analysis, so that nothing is worked out twice."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar

from gpnpu_perf.sql import Session
from gpnpu_perf.trace.timeline import Timeline

_OPEN = ContextVar[tuple[Session, ...]]("open sessions", default=())


@contextmanager
def analysing(session: Session) -> Iterator[Session]:
    """Its queries share their work, and it is closed afterwards."""
    with closing(session):
        session.share_work()
        before = _OPEN.set((*_OPEN.get(), session))
        try:
            yield session
        finally:
            _OPEN.reset(before)


@contextmanager
def session_over(timeline: Timeline) -> Iterator[Session]:
    """The one that the caller has open on this timeline, or else a new one."""
    for session in _OPEN.get():
        if not session.several and any(each is timeline for each in session.traces.loose):
            yield session
            return
    with analysing(Session([timeline])) as session:
        yield session
