"""An image goes through the array a tile at a time, in a loop, and back to DDR."""

from gpnpu_perf import KernelBuilder

TILES, TILE_BYTES = 16, 32 * 1024

k = KernelBuilder("tiled_filter")
image = k.input("image", TILES * TILE_BYTES)
filtered = k.output("filtered", TILES * TILE_BYTES)
taps = k.read(k.load(k.constant("taps", 1024, padding=124)))
result = k.tensor("result", TILE_BYTES, "lrm")
with k.region("filter"), k.loop(TILES) as index:
    pixels = k.read(k.load(index.tile(image)))
    k.compute("filter", reads=[pixels, taps], writes=[result], mac=1_500, alu=300)
    k.store(k.write(result), index.tile(filtered))
kernel = k.build()
