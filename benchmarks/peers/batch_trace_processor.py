"""Perfetto's batch API alone: BINARY LOADERS SCRIPTS_AS_JSON TRACE... With 0 loaders, its default.

Each script's time is the start, the load and that script, as if it were the only one.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
from perfetto.batch_trace_processor import api, platform
from perfetto.trace_processor import TraceProcessorConfig

binary, loaders, scripts, *files = sys.argv[1:]


class Delegate(platform.PlatformDelegate):
    def create_load_executor(self, trace_count):
        return ThreadPoolExecutor(int(loaders)) if int(loaders) else None


def megabytes(process):
    """Shared pages count once, where the system can tell."""
    memory = process.memory_full_info()
    return getattr(memory, "pss", memory.uss) / 1e6


api.PLATFORM_DELEGATE = Delegate
config = api.BatchTraceProcessorConfig(TraceProcessorConfig(bin_path=binary))
with api.BatchTraceProcessor(files, config) as batch:
    me, seconds, rows = psutil.Process(), {}, {}
    loaded = time.time() - me.create_time()
    for name, script in json.loads(scripts).items():
        began = time.perf_counter()
        rows[name] = len(batch.query_and_flatten(script))
        seconds[name] = loaded + time.perf_counter() - began
    memory = sum(map(megabytes, [me, *me.children()]))
print(json.dumps({"seconds": seconds, "rows": rows, "megabytes": memory}))
