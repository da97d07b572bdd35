"""A toy accelerator that prints its events: python examples/producer.py [TILES]

Its DMA loads one tile while its array computes on the one before.
"""

import json
import sys

TILE_BYTES, BYTES_PER_CYCLE, MAC_CYCLES = 4096, 16, 180


def emit(kind, **fields):
    print(json.dumps({kind: fields}))


emit("header", unit="cycle", clock=1_000_000_000, peaks={"read": BYTES_PER_CYCLE})
loaded = computed = 0
for tile in range(1, int(sys.argv[1]) + 1 if len(sys.argv) > 1 else 9):
    start, loaded = loaded, loaded + TILE_BYTES // BYTES_PER_CYCLE
    load = {"lane": "DMA", "role": "off_chip_read", "bytes": TILE_BYTES, "id": tile}
    emit("slice", name=f"load tile {tile}", start=start, end=loaded, **load)
    start = max(loaded, computed)
    computed = start + MAC_CYCLES
    emit("slice", lane="MAC", role="compute", start=start, end=computed, after=[tile])
emit("slice", lane="Regions", name="layer 1", role="region", start=0, end=computed)
