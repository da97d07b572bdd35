"""AWS Neuron's device profiles: `neuron-profile`'s JSON, and Neuron Explorer's Parquet tables."""

import re
from collections.abc import Collection

from gpnpu_perf.trace.formats.registry import Format
from gpnpu_perf.trace.formats.source import head_text

PARQUET = b"PAR1"
#: The table that stands for its folder.
MAIN_TABLE = "Instruction.parquet"

# The JSON's tables come in any order, so it is known by the members that their rows have.
_TABLES = re.compile(r'\s*\{\s*"\w+"\s*:\s*(\[|null)')
_MEMBER = re.compile(
    r'"(subgraph|sg_name)"\s*:\s*"sg\d|"(ntff_version|ntff_filename|pcore_idx|evt_wait_time'
    r'|fully_qualified_subgraph|neuroncore_cycle_count|trigger_engine)"\s*:|"TensorMatrix"'
)
_CHROME_MEMBER = re.compile(r'"(ph|traceEvents)"\s*:')


def _recognises(head: bytes) -> bool:
    """Also any other Parquet file, whose schema is at its end."""
    if head.startswith(PARQUET):
        return True
    text = head_text(head)
    return bool(_TABLES.match(text) and not _CHROME_MEMBER.search(text) and _MEMBER.search(text))


def _other_tables(name: str, beside: Collection[str]) -> list[str]:
    return [other for other in beside if other.endswith(".parquet")] if name == MAIN_TABLE else []


FORMAT = Format(__name__, "a Neuron profile", _recognises, companions=_other_tables)
