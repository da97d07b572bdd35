"""Quantities and choices as people type them, and flags that do nothing."""

import json
import os
import re
import subprocess
import sys
from fractions import Fraction

import pytest

import gpnpu_perf as gp
from gpnpu_perf.cli.app import command_names
from gpnpu_perf.common import quantities as q

MICROSECOND = q.Time(Fraction(1, 10**6), in_seconds=True)


@pytest.mark.parametrize(
    ("parse", "spellings", "value"),
    [
        (q.parse_time, "1us 1US 1\u00b5s 1\u03bcs 1\u00a0us 1,000ns 1e3NS .001mS", MICROSECOND),
        (q.parse_time, "2M 2000k 2000K 2,000,000 2_000_000Cycles 2e6", q.Time(2_000_000, False)),
        (q.parse_size, "8MB 8mib 8M 8,192kb", 8 << 20),
        (q.parse_bandwidth, "32GBps 32gbps 32GB/s 32,000MBPS", 32 * 10**9),
        (q.parse_flops, "1.5PFLOPS 1500tops 1,500TFlop/s", 15 * 10**14),
        (q.parse_number, "1,234.5 1234.50 1.2345E3", 1234.5),
        (q.parse_percentage, "-1.5% -1.50\u00a0%", -1.5),
    ],
)
def test_spellings_of_one_value(parse, spellings, value):
    assert {parse(text) for text in spellings.split(" ")} == {value}


@pytest.mark.parametrize(
    ("parse", "spellings"),
    [
        (q.parse_time, "1,5us 0,500ms 1,50 1.000,5 12,34,567 2m 1min -1 us 1e999"),
        (q.parse_number, "0,5 0,500 00,500 1,5000 nan inf 1k _1"),
        (q.parse_size, "1,5MB 0,500MB 0.5"),
        (q.parse_bandwidth, "32 32Gbps 32Gb/s"),
        (q.parse_percentage, "0.01 % 1,5% --1%"),
    ],
)
def test_what_is_ambiguous_is_refused(parse, spellings):
    for text in spellings.split(" "):
        with pytest.raises(ValueError, match=r"^an? "):
            parse(text)


def test_choices_and_counts_of_flags(cli, trace_of):
    assert cli("query", "floor", trace_of(), "--format", "JSON", "--engine", "DuckDB").json
    refused = cli("query", "floor", trace_of(), "--format", "xml")
    assert refused.status == 2
    assert "--format is 'xml', but must be one of table, json" in refused.err
    assert "--limit is '1,5'" in cli("advise", trace_of(), "--limit", "1,5").err
    assert len(cli("query", "gaps", trace_of(), "--param", "limit = 1", "--format=json").json) == 1


def test_a_machine_files_keys_have_any_case(tmp_path):
    (file := tmp_path / "chip.toml").write_text('Version = 1\nBASE = "qc-ultra-128"\n')
    assert gp.load_machine(file).ddr_axi_width == 128
    file.write_text('ocm_size = "4MB"\nOCM_SIZE = "2MB"\n')
    with pytest.raises(gp.GpnpuError, match="ocm_size is given twice"):
        gp.load_machine(file)
    file.write_text('ocm_size\u00a0= "4MB"\n', "utf-8")
    with pytest.raises(gp.GpnpuError, match="no-break space"):
        gp.load_machine(file)


@pytest.fixture
def folder(tmp_path, monkeypatch, pytestconfig):
    kernel = {"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "tid": 7, "ts": 5, "dur": 2}
    gpu = [kernel | {"args": {"device": 0, "stream": 7, "correlation": 1}}]
    (tmp_path / "gpu.json").write_text(json.dumps({"schemaVersion": 1, "traceEvents": gpu}))
    (tmp_path / "plain.json").write_text(json.dumps([kernel | {"cat": "other"}]))
    (tmp_path / "k.py").write_text((pytestconfig.rootpath / "examples" / "dense.py").read_text())
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("line", "unused"),
    [
        ("sim k.py", "--timeline-level full"),
        ("sim k.py", "--timeline-max-bytes 1MB"),
        ("sim k.py", "--allow-unknown-ops"),
        ("sim k.py --set ocm_size=8MB", "--ocm-size 4MB"),
        ("check k.py", "--ext-read-bw 8GBps"),
        ("check k.py --against k.py", "--quantize int8"),
        ("queries gaps", "--format json"),
        ("query gaps --print", "--format csv"),
        ("query floor gpu.json --ext-read-bw 8GBps", "--ocm-size 4MB"),
        ("analyze gpu.json", "--target qc-ultra"),
        ("convert plain.json -o out.pb", "--ext-read-bw 8GBps"),
        ("analyze gpu.json", "--cores 2"),
        ("analyze gpu.json", "--trace-processor x"),
        ("analyze k.py", "--peak-flops 1TFLOPS"),
        ("diff gpu.json gpu.json", "--min-share 2%"),
        ("query gaps --print", "--engine duckdb"),
        ("query gaps --print", "--ext-read-bw 8GBps"),
        ("sweep k.py --vary ddr_axi_width=128", "--tag a=1"),
    ],
)
@pytest.mark.thorough
def test_a_flag_with_no_effect_says_so(cli, folder, line, unused):
    without, given = cli(*line.split()), cli(*line.split(), *unused.split())
    opening = "Next:" if "--trace-processor" in unused else "Next, with the same flags:"
    assert (given.status, given.out) == (0, without.out.replace("Next:", opening))
    assert (without.err.count("no effect"), given.err.count("no effect")) == (0, 1)


def test_a_note_that_many_traces_share_shows_once(cli, folder, tmp_path):
    (tmp_path / "ranks").mkdir()
    for rank in range(4):
        (tmp_path / "ranks" / f"{rank}.json").write_text((tmp_path / "gpu.json").read_text())
    for line in ("query floor ranks", "store add runs ranks"):
        [note] = cli(*line.split(), "--ocm-size", "4MB").err.splitlines()
        assert note.endswith("(and likewise in 3 more traces)")


def test_an_input_under_another_name_is_not_overwritten(cli, folder):
    os.link("gpu.json", "alias.json")  # as GPU.json is on macOS and Windows
    assert "also an input" in cli("convert", "gpu.json", "-o", "alias.json").err


def test_help_shows_what_to_type_and_an_example(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert "Find where the time goes:\n  analyze" in cli("--help").out
    for name in [*command_names(), "store add", "store list", "store remove"]:
        text = cli(*name.split(), "--help").out.replace("{board}", "")  # typed as it stands
        assert not re.search(r"<\w+.*>|[{}]| VALUE |\bNone\b", text), name
        assert re.search(rf"Example:\n  .*gpnpu-perf {name} ", text), name
    assert "--format table|json|csv|markdown" in cli("query", "-h").out


@pytest.mark.parametrize(("typed", "offered"), [("query ga", "gaps"), ("sim x --format j", "json")])
def test_the_shell_completes(typed, offered):
    words = ["gpnpu-perf", *typed.split()]
    request = {"COMP_WORDS": " ".join(words), "COMP_CWORD": str(len(words) - 1)}
    env = os.environ | request | {"_GPNPU_PERF_COMPLETE": "complete_bash"}
    done = subprocess.run([sys.executable, "-m", "gpnpu_perf"], env=env, capture_output=True)
    assert done.stdout.decode().split() == [offered]


def test_a_saved_query_typed_as_a_command_gets_the_command(cli):
    assert "gpnpu-perf query idle TRACE" in cli("idle", "trace.pb").err
    assert "No such command" in cli("idly", "trace.pb").err
