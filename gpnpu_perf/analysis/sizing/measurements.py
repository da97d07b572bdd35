"""Reads a CSV file of measured runs."""

import csv
import difflib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from gpnpu_perf.analysis.sizing.grid import DIM
from gpnpu_perf.common.errors import GpnpuError, listed, notify
from gpnpu_perf.common.files import PathLike, read_text
from gpnpu_perf.common.quantities import parse_count, parse_number, parsed
from gpnpu_perf.machine import Machine

Measure = Literal["latency_ms", "cycles", "inferences_per_second"]
# Each column that holds a measurement, with the factor that gives the measure's unit.
_MEASURES: dict[str, tuple[Measure, float]] = {
    "latency_ms": ("latency_ms", 1),
    "latency_us": ("latency_ms", 1e-3),
    "latency_microseconds": ("latency_ms", 1e-3),
    "cycles": ("cycles", 1),
    "inferences_per_second": ("inferences_per_second", 1),
    "multi_thread_fps": ("inferences_per_second", 1),
}
_DESCRIPTIONS = ("model", "board", "cores", "clock_mhz", "quantize")
_SETTINGS = {setting.name for setting in fields(Machine)} - {"name"}
_TEXTS = ("model", "board", "quantize", "calibrated_on")
# A figure whose only mark could be either, as in 1,330 or 1.330ms.
_TWO_READINGS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(?![\d.,])")
_DECIMALS = re.compile(r"[\d.,]*([.,])\d+")  # the last mark is the decimal one, unless it repeats
_MISSPELT = 0.85  # difflib's ratio: clock_ghz and core are above it, and score is not


@dataclass(frozen=True)
class Measurement:
    """One measured figure. A row with a latency and a throughput gives two."""

    line: int
    model: str  # as the file names it
    source: str  # a path, or a built-in kernel's name
    board: str
    measure: Measure
    value: float
    cores: int  # 1 unless the measure is a throughput
    settings: Mapping[str, str]  # of the machine
    options: Mapping[str, Any]  # of the compiler


def read_measurements(path: PathLike) -> list[Measurement]:
    found = []
    boards: dict[str, str] = {}  # the first spelling of each
    lines = read_text(path).split("\n")
    start, delimiter, names = _header(path, lines)
    _check_columns(path, names)
    rows = list(_rows(path, lines, start, delimiter, names))
    mark = _decimal_mark([cells for _, cells in rows], delimiter)
    for line, cells in rows:
        board = cells.get("board", "")
        cells["board"] = boards.setdefault(board.casefold(), board)
        try:
            found += _measurements(line, _with_points(cells, mark), Path(path).parent)
        except GpnpuError as error:
            raise GpnpuError(f"{path}, line {line}: {error}") from None
    if not found:
        raise GpnpuError(f"{path}: no measurements under its header. Add a row for each run.")
    if "" in boards and len(boards) > 1:
        line = next(one.line for one in found if not one.board)
        raise GpnpuError(f"{path}, line {line}: it has no board, as other rows do. Name one.")
    return found


def _check_columns(path: PathLike, names: list[str]) -> None:
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise GpnpuError(f"{path}: it has two columns named '{twice[0]}'. Remove one.")
    unused = [name for name in names if name and not _is_used(name)]
    absent = sorted({*_DESCRIPTIONS, *_SETTINGS} - {*names})
    for name in unused:  # a fit without it would be for another machine
        if meant := difflib.get_close_matches(name, absent, 1, _MISSPELT):
            raise GpnpuError(
                f"{path}: the column '{name}' is unknown. Make it '{meant[0]}', or remove it."
            )
    if unused:
        notify(f"{path}: these columns are not used: {listed(unused)}")


def _is_used(name: str) -> bool:
    return name in (*_DESCRIPTIONS, *_MEASURES, *_SETTINGS) or name.startswith(DIM)


def _rows(
    path: PathLike, lines: list[str], start: int, delimiter: str, names: list[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line, and its cells that are used and not empty."""
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            line, texts = start + 1 + reader.line_num, [cell.strip() for cell in row]
            if not any(texts) or texts[0].startswith("#"):
                continue
            if any(texts[len(names) :]):
                raise GpnpuError(
                    f"{path}, line {line}: it has more cells than the header. Put quotes around "
                    "a cell with a comma, and write decimals with a point."
                )
            cells = zip(names, texts, strict=False)
            yield line, {name: text for name, text in cells if text and _is_used(name)}
    except csv.Error as error:
        raise GpnpuError(f"{path}: not valid CSV ({error}). Save it again.") from None


def _header(path: PathLike, lines: list[str]) -> tuple[int, str, list[str]]:
    """The header's index, the delimiter and the columns. A title may stand above the header."""
    for index, line in enumerate(lines):
        for delimiter in ",;\t":
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            except csv.Error:  # a cell of over 128 KB, so this line is no header
                continue
            names = list(map(_column_name, cells))
            if "model" in names and not _MEASURES.keys().isdisjoint(names):
                return index, delimiter, names
    raise GpnpuError(
        f"{path}: no header with the column model and one of {', '.join(_MEASURES)}. "
        "Start the file with a line such as: model,latency_ms"
    )


def _column_name(cell: str) -> str:
    name = cell.strip().strip('"').strip()
    if name.lower().startswith(DIM):  # a size's own name keeps its case
        return DIM + name[len(DIM) :]
    return "_".join(re.sub(r"[-()\[\]]", " ", name.lower()).split())


def _decimal_mark(rows: list[dict[str, str]], delimiter: str) -> str | None:
    """The one that figures such as 5,46 show. Semicolons come from where it is the comma."""
    figures = (text for cells in rows for name, text in cells.items() if name not in _TEXTS)
    plain = (_DECIMALS.match(text) for text in figures if not _TWO_READINGS.match(text))
    marks = {found[1] for found in plain if found and found[0].count(found[1]) == 1}
    return marks.pop() if len(marks) == 1 else "," if delimiter == ";" else None


def _with_points(cells: dict[str, str], mark: str | None) -> dict[str, str]:
    """The cells, with a point for each decimal comma. A figure with two readings is refused."""
    figures = {name: text for name, text in cells.items() if name not in _TEXTS}
    for name, text in figures.items():
        found, is_count = _TWO_READINGS.match(text), name == "cycles" or name.startswith(DIM)
        if mark == ",":
            is_unclear = found and (found[1] == "." or is_count)
        else:
            is_unclear = found and (found[1] == "." if is_count else found[1] == "," and not mark)
        if is_unclear:
            raise GpnpuError(
                f"{name} is '{text}', whose mark could be for decimals or thousands. Write "
                "thousands with no mark, and give such decimals a fourth digit."
            )
    if mark != ",":
        return cells
    return cells | {name: text.replace(",", ".") for name, text in figures.items()}


def _measurements(line: int, cells: dict[str, str], folder: Path) -> list[Measurement]:
    def positive(name: str, parse: Callable[[object], Any]) -> Any:
        if not (number := parsed(parse, cells[name], name)):
            raise GpnpuError(f"{name} is 0, but must be more than 0.")
        return number

    figures = {
        measure: positive(name, parse_number) * factor
        for name, (measure, factor) in _MEASURES.items()
        if name in cells
    }
    if "model" not in cells or not figures:
        raise GpnpuError("a row needs a model and a measurement. Fill them in, or remove the row.")
    model, cores = cells["model"], positive("cores", parse_count) if "cores" in cells else 1
    source = str(folder / model) if Path(model).suffix else model
    settings = {n: text for n, text in cells.items() if n in _SETTINGS}
    if "clock_mhz" in cells:
        settings["clock"] = f"{positive('clock_mhz', parse_number)}MHz"
    dims = {n[len(DIM) :]: parsed(parse_count, cells[n], n) for n in cells if n.startswith(DIM)}
    options = {"quantize": cells.get("quantize"), "dims": dims}
    return [
        Measurement(
            line,
            model,
            source,
            cells["board"],
            measure,
            value,
            cores if measure == "inferences_per_second" else 1,
            settings,
            options,
        )
        for measure, value in figures.items()
    ]
