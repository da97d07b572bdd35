"""What AMD's rocprofv3 writes as JSON or CSV. Its rocpd database comes in through `sqlite`."""

import re
from collections.abc import Collection

from gpnpu_perf.trace.formats.registry import Format
from gpnpu_perf.trace.formats.source import head_text

#: A run's CSV files, by the ends of their names. The first that is there stands for the run.
CSV_KINDS = (
    "kernel_trace",
    "memory_copy_trace",
    "regions_trace",  # all calls, from `rocpd convert`
    "hip_api_trace",
    "hsa_api_trace",
    "marker_api_trace",
    "rccl_api_trace",
    "memory_allocation_trace",
    "agent_info",
)
CSV_NAME = re.compile(rf"(?P<prefix>.*?)(?P<kind>{'|'.join(CSV_KINDS)})\.csv(\.gz|\.zst)?")
_RESULTS_NAME = re.compile(r"(?P<prefix>.*)results\.(?P<ending>db|json)(\.gz|\.zst)?")
_CSV_OUTPUT = (
    rf"(({'|'.join(CSV_KINDS)}).csv|(kernel|memory|hip|hsa|marker|rccl|domain)\w*_stats\.csv)"
)
_JSON_OPENING = re.compile(r'\s*\{\s*"rocprofiler-sdk-tool"')
_EDITED_HEADER = re.compile(
    r"[^{[\0-\10]*correlation.id\W+start.timestamp\W+end.timestamp", re.IGNORECASE
)
_CSV_SIGNATURES = (
    {"Kind", "Correlation_Id", "Start_Timestamp", "End_Timestamp"},
    {"Domain", "Function", "Start_Timestamp", "End_Timestamp"},
    {"Logical_Node_Id", "Agent_Type"},
)


def is_json(head: bytes) -> bool:
    return _JSON_OPENING.match(_text_of(head)) is not None


def csv_header(head: bytes) -> tuple[str, list[str]]:
    """The delimiter and the column names, or no names if this is not one of rocprofv3's files."""
    line = re.split(r"[\r\n]", _text_of(head).lstrip("\r\n"), maxsplit=1)[0]
    delimiter = max(",;\t", key=line.count)
    names = line.replace('"', "").split(delimiter)
    is_known = any(signature.issubset(names) for signature in _CSV_SIGNATURES)
    return delimiter, names if is_known else []


def _text_of(head: bytes) -> str:
    return head_text(head[:4096])


def _recognises(head: bytes) -> bool:
    """Also a CSV whose header was edited or moved down, so that its error can say so."""
    return is_json(head) or bool(csv_header(head)[1] or _EDITED_HEADER.match(_text_of(head)))


def other_outputs(name: str, beside: Collection[str]) -> list[str]:
    """The files of the same run that a database, a JSON file or the first CSV file stands for."""
    if found := _RESULTS_NAME.fullmatch(name):
        repeats = "pftrace|json" if found["ending"] == "db" else "pftrace"
    elif found := CSV_NAME.fullmatch(name):
        repeats, earlier = "pftrace", CSV_KINDS[: CSV_KINDS.index(found["kind"])]
        if any(o.startswith(f"{found['prefix']}{kind}.csv") for kind in earlier for o in beside):
            return []
    else:
        return []
    of_this_run = rf"{re.escape(found['prefix'])}({_CSV_OUTPUT}|results\.({repeats}))(\.gz|\.zst)?"
    return [other for other in beside if re.fullmatch(of_this_run, other)]


FORMAT = Format(__name__, "rocprofv3 JSON or CSV", _recognises, companions=other_outputs)
