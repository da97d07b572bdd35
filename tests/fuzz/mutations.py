"""Seeded damage to valid inputs."""

import random

_PIECES = [b"\xff" * 9 + b"\x01", b"-1", b"1e999", b"9" * 20, b'"', b"\\", b"\0", b"[", b"{}", b"0"]


def mutations(seeds, count):
    rng = random.Random(0)
    for _ in range(count):
        data = bytearray(rng.choice(seeds))
        for _ in range(rng.choice([1, 1, 2, 5])):
            at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
            size = rng.choice([0, 1, 1, 1, 8])
            pieces = [rng.randbytes(size), rng.choice(_PIECES), data[other : other + 30], b""]
            data[at : at + size] = rng.choices(pieces, [5, 2, 1, 1])[0]
        yield bytes(data[: rng.randrange(len(data) + 1)] if rng.random() < 0.1 else data)
