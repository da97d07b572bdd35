"""What the page holds, with no browser: its verdict, its findings' places and its trace."""

import base64
import html
import json
import re

import pytest

import gpnpu_perf as gp
from gpnpu_perf.analysis.report import report_on
from gpnpu_perf.render.html import excerpt
from gpnpu_perf.sql.tables.window import WHOLE

PAUSES = [900, 300, 500, 700, 400]  # µs of the host in each step. The third has the median
KERNELS = 40  # in each step


def event(cat, name, pid, ts, dur, **args):
    return {
        "ph": "X",
        "cat": cat,
        "name": name,
        "pid": pid,
        "tid": 7,
        "ts": ts,
        "dur": dur,
        "args": args,
    }


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    events, now = [], 0
    for step, pause in enumerate(PAUSES):
        length = pause + 20 * KERNELS
        events.append(event("user_annotation", f"ProfilerStep#{step}", 9, now, length))
        for n in range(KERNELS):
            ts, ids = now + pause + 20 * n, {"correlation": step * KERNELS + n + 1}
            events += [
                event("cpu_op", "aten::mm", 9, ts, 10),
                event("cuda_runtime", "cudaLaunchKernel", 9, ts + 1, 5, **ids),
                event("kernel", f"gemm_of_step_{step}", 0, ts + 9, 4, device=0, stream=7, **ids),
            ]
        now += length
    path = tmp_path_factory.mktemp("page") / "loop.json"
    path.write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))
    return path


@pytest.fixture(scope="module")
def report(capture):
    return report_on(gp.read_trace(capture), WHOLE)


def carried(text, folder):
    (path := folder / "carried.pb.gz").write_bytes(
        base64.b64decode(re.search('64,([^"]*)', text)[1])
    )
    return path


@pytest.mark.thorough
def test_the_verdict_is_that_of_analyze(capture, cli):
    verdict = html.unescape(re.search('class="lead">([^<]*)', gp.report(capture))[1])
    assert verdict.split() == cli("analyze", capture).out.partition("\n\n")[0].split()


def test_the_findings_are_marked_in_the_typical_step(report):
    assert report.findings
    assert list(report.places) == list(range(1, len(report.findings) + 1))
    for place in report.places.values():
        assert place.start < report.span.end
        assert place.end > report.span.start


def test_the_page_carries_the_typical_step_with_its_launches(report, tmp_path):
    trace = gp.read_trace(carried(excerpt.handover(report, "https://ui.example"), tmp_path))
    names = [trace.strings.get(name) for name in trace.slices.name]
    kernels = [name for name in names if name.startswith("gemm")]
    assert (
        kernels
        == [report.overview.step["step"].replace("ProfilerStep#", "gemm_of_step_")] * KERNELS
    )
    arrows = [
        (names[a], names[b]) for a, b in zip(trace.flows.source, trace.flows.sink, strict=True)
    ]
    assert arrows == [("cudaLaunchKernel", kernels[0])] * KERNELS


def test_a_step_that_is_too_large_is_cut_and_the_page_says_so(report, tmp_path, monkeypatch):
    whole = carried(excerpt.handover(report, "https://ui.example"), tmp_path).stat().st_size
    monkeypatch.setattr(excerpt, "MOST_BYTES", whole * 2 // 3)
    path = carried(text := excerpt.handover(report, "https://ui.example"), tmp_path)
    assert whole // 3 < path.stat().st_size <= excerpt.MOST_BYTES
    assert "Only the first" in text
    assert gp.read_trace(path).incomplete


def test_the_page_of_a_huge_kernel_says_where_its_advice_is(trace_of, monkeypatch, caplog):
    monkeypatch.setattr("gpnpu_perf.analysis.report._MOST_SLICES_ADVISED", 100)
    monkeypatch.setattr("gpnpu_perf.analysis.overview._QUICK_ON_A_GPNPU", 100)
    page = gp.report(trace_of())
    assert "so it is left out" in str(page) and "Late issue" not in str(page)
    assert "`gpnpu-perf advise` gives it" in caplog.text
