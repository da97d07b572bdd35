"""An analysis's queries share their work, and get the answers that they would get alone."""

import threading
from collections import Counter
from contextlib import closing

import pytest

import gpnpu_perf as gp
from gpnpu_perf.analysis.sessions import analysing, session_over
from gpnpu_perf.sql import Session
from gpnpu_perf.sql.duck import sharing
from gpnpu_perf.sql.duck.engine import DuckDbEngine
from gpnpu_perf.sql.lang.catalog import saved_query
from gpnpu_perf.sql.tables.window import Part
from tests.support.kineto import KinetoCapture

REPORTS = ("breakdown", "floor", "stalls", "steps")


@pytest.fixture(scope="module")
def steps_with_set_up(tmp_path_factory):
    capture = KinetoCapture()
    for step, start in enumerate((0, 1000, 2000)):
        mark = ("user_annotation", f"ProfilerStep#{step}", start, 900, capture.host, 1, {})
        capture.event(*mark)
        capture.work("gemm", start + 10, 20 + step, launch=start + 1)
        capture.work("add", start + 700, 10, launch=start + 690)
    capture.event("cuda_runtime", "cuModuleLoadData", 40, 500, capture.host, 1, {})
    return gp.read_trace(capture.write(tmp_path_factory.mktemp("sharing") / "steps.json"))


def test_shared_work_is_done_once_and_changes_no_answer(steps_with_set_up, monkeypatch):
    parts = (Part(), Part(step="typical"))
    requests = {f"{n} {part}": (saved_query(n), None, part) for part in parts for n in REPORTS}
    with closing(Session([steps_with_set_up])) as session:
        alone = session.run_all(requests)
    runs, run = Counter(), DuckDbEngine.run

    def counted(engine, sql, window, *rest):
        runs.update([(sql, window)])
        return run(engine, sql, window, *rest)

    monkeypatch.setattr(DuckDbEngine, "run", counted)
    with analysing(Session([steps_with_set_up])) as session:
        together = session.run_all(requests)
    assert {n: r.rows() for n, r in together.items()} == {n: r.rows() for n, r in alone.items()}
    assert together["floor "].rows() != together["floor step typical"].rows()
    assert set(runs.values()) == {1}
    assert set(map(sharing._select_of, sharing._SHARED)) <= {sql for sql, _ in runs}


def test_the_parts_of_an_analysis_use_one_session_for_a_timeline(steps_with_set_up, trace_of):
    with session_over(steps_with_set_up) as outer:
        with session_over(steps_with_set_up) as inner, session_over(gp.read_trace(trace_of())) as b:
            assert inner is outer and b is not outer
        assert outer.run("SELECT count(*) FROM gpnpu_step").rows() == [(3,)]
    with pytest.raises(gp.GpnpuError, match="closed"):
        outer.run("SELECT 1")


def test_an_interrupt_stops_the_other_threads_queries(steps_with_set_up):
    began = threading.Event()

    def endless():
        began.set()
        for count in range(10**9):
            session.run(f"SELECT sum(range) + {count} FROM range(10000000)")

    def interrupted():
        began.wait(1)
        raise KeyboardInterrupt

    with session_over(steps_with_set_up) as session, pytest.raises(KeyboardInterrupt):
        session.both(interrupted, endless)
