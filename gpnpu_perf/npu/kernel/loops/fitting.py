"""First fit: the lowest address at which a buffer has room."""

import cython
import numpy as np

i64 = cython.typedef(cython.longlong)
index = cython.typedef(cython.Py_ssize_t)

_PASSES_UNSORTED = cython.declare(index, 6)  # mostly enough, and quicker than a sort


@cython.ccall
def lowest_gap(nbytes: i64, starts: cython.const[i64][:], sizes: cython.const[i64][:]) -> i64:
    """The lowest address from 0 with `nbytes` free, between ranges that may overlap each other."""
    address: i64 = 0
    passes: index = 0
    at: index
    while True:
        if passes == _PASSES_UNSORTED:
            order = np.asarray(starts).argsort()
            starts, sizes = np.asarray(starts)[order].data, np.asarray(sizes)[order].data
        before: i64 = address
        for at in range(len(starts)):
            if starts[at] < address + nbytes:
                address = max(address, starts[at] + sizes[at])
        if address == before:
            return address
        passes += 1


def fit_in_turn(
    buffers: cython.const[i64][:, ::1],
    order: cython.const[i64][::1],
    edges: cython.const[i64][::1],
    stay_below: i64,
    address: i64[::1],
) -> None:
    """For `first_fit`. A buffer is a row of size, birth, death, and the slice of its neighbours."""
    is_placed: cython.uchar[::1] = np.ones(len(address), np.uint8).data
    # The addresses of a block at which a member would touch a buffer that is live with it.
    starts: i64[::1] = np.empty(len(address), np.int64).data
    sizes: i64[::1] = np.empty(len(address), np.int64).data
    block: index
    turn: index
    own: index
    other: index
    for turn in range(len(order)):
        is_placed[order[turn]] = False
    for block in range(len(edges) - 1):
        base: i64 = address[order[edges[block]]]
        room: index = 0
        for turn in range(edges[block], edges[block + 1]):
            own = order[turn]
            base = min(base, address[own])
            room += buffers[own, 4] - buffers[own, 3]
        if room > len(starts):
            starts, sizes = np.empty(room, np.int64).data, np.empty(room, np.int64).data
        count: index = 0
        stays: cython.bint = base >= 0
        for turn in range(edges[block], edges[block + 1]):
            own = order[turn]
            stays = stays and address[own] + buffers[own, 0] <= stay_below
            for other in range(buffers[own, 3], buffers[own, 4]):
                if is_placed[other] and buffers[other, 2] >= buffers[own, 1]:
                    starts[count] = address[other] - (address[own] - base) - buffers[own, 0] + 1
                    sizes[count] = buffers[other, 0] + buffers[own, 0] - 1
                    stays = stays and not starts[count] <= base < starts[count] + sizes[count]
                    count += 1
        shift: i64 = 0 if stays else lowest_gap(1, starts[:count], sizes[:count]) - base
        for turn in range(edges[block], edges[block + 1]):
            address[order[turn]] += shift
            is_placed[order[turn]] = True
