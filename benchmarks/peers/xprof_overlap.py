"""XProf's async overlap analysis: `python xprof_overlap.py TRACE.xplane.pb [BACKEND]`.

This is the function behind `xprof analyze_async_overlap`, with its cache bypassed. Its backends
are `xplane`, the default, and `events_db`.
"""

import json
import sys
from pathlib import Path

from xprof.cli.tools.analyze_async_overlap_tool import analyze_async_overlap


def main(trace: str, backend: str = "xplane") -> None:
    path = str(Path(trace).resolve())
    answer = json.loads(analyze_async_overlap(path, backend=backend, bypass_cache=True))
    if answer.get("status") != "OK":
        sys.exit(f"XProf gave no answer: {answer}")
    print(json.dumps({key: answer[key] for key in ("summary", "by_plane")}))


if __name__ == "__main__":
    main(*sys.argv[1:])
