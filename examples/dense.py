"""A dense layer. Its first tile waits for the whole weight matrix, which `split_copy` cures."""

from gpnpu_perf import KernelBuilder, simulate

k = KernelBuilder("dense")
weights = k.load(k.constant("weights", nbytes=1_310_720))  # DDR to OCM, asynchronous
with k.region("layer 1"):
    for tile in weights.split(4):
        k.compute("matmul", reads=[k.read(tile)], mac=2_000)  # OCM to LRM, then the array
kernel = k.build()

if __name__ == "__main__":
    print(simulate(kernel).cycles)
