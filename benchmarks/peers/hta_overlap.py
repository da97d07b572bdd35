"""HolisticTraceAnalysis's breakdown of a Kineto trace: `python hta_overlap.py TRACE.json.gz`.

Its temporal breakdown and its overlap of collectives together hold what `overlap` reports.
Rounding is off and the last step is kept, so that both tools cover the same time.
"""

import json
import os
import sys
from pathlib import Path

from hta.trace_analysis import TraceAnalysis


def main(trace: str) -> None:
    os.environ["HTA_DISABLE_NS_ROUNDING"] = "1"
    path = Path(trace).resolve()
    analysis = TraceAnalysis({0: str(path)}, str(path.parent), include_last_profiler_step=True)
    (times,) = analysis.get_temporal_breakdown(visualize=False).to_dict("records")
    (overlap,) = analysis.get_comm_comp_overlap(visualize=False).to_dict("records")
    print(json.dumps(times | overlap))


if __name__ == "__main__":
    main(*sys.argv[1:])
