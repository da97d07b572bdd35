"""Qualcomm's analysis summary (QHAS) of a run on Hexagon, which holds the whole timeline."""

import re

from gpnpu_perf.trace.formats.registry import Format
from gpnpu_perf.trace.formats.source import head_text

_MEMBER = re.compile(
    r'"(type_code|artifact_type)"\s*:\s*"QHAS"|"(htp_overall_summary|htp_op_instances)"\s*:'
)


def _recognises(head: bytes) -> bool:
    text = head_text(head[:8192])
    return text.lstrip().startswith("{") and _MEMBER.search(text) is not None


FORMAT = Format(__name__, "a QHAS summary", _recognises)
