"""Chrome's Trace Event JSON, which Kineto, JAX and most other profilers write."""

import re

from gpnpu_perf.trace.formats.registry import Format
from gpnpu_perf.trace.formats.source import head_text

# An array of objects, or an object. The file may be cut anywhere in that opening.
_OPENING = re.compile(r'\s*(\[\s*(\{\s*(["}]|\Z)|[\],]|\Z)|\{\s*(["}]|\Z))')


def opening_text(head: bytes) -> str:
    return head_text(head[:8192])


def _recognises(head: bytes) -> bool:
    return _OPENING.match(opening_text(head)) is not None


FORMAT = Format(__name__, "Chrome JSON", _recognises, (".json",))
