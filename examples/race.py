"""Wrong on purpose: the read does not wait for its load. `gpnpu-perf check` finds it."""

from gpnpu_perf import KernelBuilder

k = KernelBuilder("race")
weights = k.load(k.constant("weights", 65_536))
tile = k.read(weights, after=[])
k.compute("matmul", reads=[tile], mac=2_000)
kernel = k.build()
