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
    buffers: cython.const[i64][:, ::1], order: cython.const[i64][::1], address: i64[::1]
) -> None:
    """For `first_fit`. A buffer is a row of size, birth, death, and the slice of its neighbours."""
    is_placed: cython.uchar[::1] = np.ones(len(address), np.uint8).data
    starts: i64[::1] = np.empty(len(address), np.int64).data
    sizes: i64[::1] = np.empty(len(address), np.int64).data
    turn: index
    other: index
    for turn in range(len(order)):
        is_placed[order[turn]] = False
    for turn in range(len(order)):
        own: index = order[turn]
        count: index = 0
        for other in range(buffers[own, 3], buffers[own, 4]):
            if is_placed[other] and buffers[other, 2] >= buffers[own, 1]:
                starts[count], sizes[count] = address[other], buffers[other, 0]
                count += 1
        address[own] = lowest_gap(buffers[own, 0], starts[:count], sizes[:count])
        is_placed[own] = True
