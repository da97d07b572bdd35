"""Finding values: in sorted rows, or in a table over their range."""

import cython
import numpy as np

i64 = cython.typedef(cython.longlong)
index = cython.typedef(cython.Py_ssize_t)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_up_to(key: i64, value: i64, last_key: i64, last_value: i64) -> cython.bint:
    return key < last_key or (key == last_key and value <= last_value)


def count_up_to(
    keys: cython.const[i64][::1],
    values: cython.const[i64][::1],
    key: cython.const[i64][::1],
    value: cython.const[i64][::1],
) -> np.ndarray:
    """For each pair of `key` and `value`, how many rows sort before it or equal it.

    Pairs mostly come in order, so each search widens from the last result, and then bisects.
    """
    result = np.empty(len(key), np.int64)
    count: i64[::1] = memoryview(result)
    low: index = 0
    row: index
    with cython.nogil:
        for row in range(len(key)):
            high: index = low
            step: index = 1
            while high < len(keys) and _is_up_to(keys[high], values[high], key[row], value[row]):
                low, high, step = high + 1, min(high + step, len(keys)), 4 * step
            while low and not _is_up_to(keys[low - 1], values[low - 1], key[row], value[row]):
                low, high, step = max(low - step, 0), low - 1, 4 * step
            while low < high:
                half: index = (low + high) >> 1
                if _is_up_to(keys[half], values[half], key[row], value[row]):
                    low = half + 1
                else:
                    high = half
            count[row] = low
    return result


def number_in_range(values: cython.const[i64][::1], low: i64, high: i64) -> tuple:
    """Each value's rank among the distinct ones, and each rank's last place."""
    numbers, examples = np.empty(len(values), np.int64), np.empty(len(values), np.int64)
    number: i64[::1] = memoryview(numbers)
    example: i64[::1] = memoryview(examples)
    rank: cython.int[::1] = memoryview(np.zeros(high - low + 1, np.int32))
    size: cython.int = 0
    at: index
    with cython.nogil:
        for at in range(len(values)):
            rank[values[at] - low] = 1
        for at in range(len(rank)):
            rank[at], size = size, size + rank[at]
        for at in range(len(values)):
            number[at] = rank[values[at] - low]
            example[number[at]] = at
    return numbers, examples[:size].copy()
