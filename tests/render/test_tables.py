"""Reports on a narrow terminal."""

import random
import re
from contextlib import closing

from gpnpu_perf import read_trace
from gpnpu_perf.render.table import as_table, setting_text
from gpnpu_perf.render.text import formatted
from gpnpu_perf.sql import Session


def test_reports_stay_one_table_at_80_columns(trace_of):
    names = "gaps overlap regions stalls transfers queue ddr_idle payload bandwidth fetch"
    with closing(Session([read_trace(trace_of())])) as session:
        for name in names.split():
            result = session.run(name)
            narrow, whole = (formatted(result, "table", width) for width in (80, None))
            assert max(map(len, narrow.splitlines())) <= 80, name
            assert len(re.findall(r"^-+ ", narrow, re.MULTILINE)) == 1, name
            figures = set(re.findall(r"\d{1,3}(?:,\d{3})+", whole))
            assert figures <= set(re.findall(r"[\d,]*\d", narrow)), name


def test_any_table_fits_and_loses_no_letter():
    rng = random.Random(3)
    for _ in range(150):
        kinds = [rng.random() < 0.5 for _ in range(rng.randint(2, 9))]
        names = ["_".join(["title"] * rng.randint(1, 3)) for _ in kinds]
        rows = [
            [
                rng.randrange(10**9)
                if numeric
                else "".join(rng.choices("XYZ ._", k=rng.randrange(70)))
                for numeric in kinds
            ]
            for _ in range(rng.randint(1, 4))
        ]
        width = rng.choice([50, 80, 120])
        text = as_table(names, rows, {}, width)
        assert max(map(len, text.splitlines())) <= width
        assert text.count("X") >= str(rows).count("X")


def test_notes_stand_once_below_their_table():
    rows = [["ns", 1, "why"], ["ns", 2, None], ["ns", 3, "why"]]
    lines = as_table(["unit", "length", "note"], rows, {"length": "time"}, 80).splitlines()
    assert [line.split() for line in lines[3:]] == [
        ["1", "[1]"],
        ["2"],
        ["3", "[1]"],
        ["[1]", "why"],
    ]


def test_only_a_machines_setting_gets_a_unit():
    names = "ocm_size", "kernel.tile_size", "dim.batch_size"
    assert [setting_text(name, 2048) for name in names] == ["2KB", "2048", "2048"]
