"""The texts between an event's values, kept so that each is parsed once. C types are in the .pxd.

A producer writes few layouts of event, so the joints that have followed a joint foretell the next:

    {"ph": "X", "ts": 5, "args": {"n": 1}}
    -------   --------  ----------------- --

They form a tree, in which number 0 stands before each event. -1 is a joint that is not kept.
"""

import cython
import numpy as np

if cython.compiled:
    from cython.cimports.libc.string import memcpy
else:
    from gpnpu_perf.trace.timeline.loops.buffers import Bytes

_MOST = cython.declare(cython.int, 4096)
_MOST_TRIED = cython.declare(cython.int, 16)
_LONGEST = cython.declare(cython.int, 256)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _word(data: cython.p_const_uchar) -> cython.ulonglong:
    word: cython.ulonglong = 0
    memcpy(cython.address(word), data, 8)
    return word


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _are_equal(
    one: cython.p_const_uchar, other: cython.p_const_uchar, length: cython.Py_ssize_t
) -> cython.bint:
    """For so few bytes, a call of memcmp costs more. It reads up to 7 past their ends."""
    masks: cython.p_const_uchar = b"\xff\xff\xff\xff\xff\xff\xff\xff\0\0\0\0\0\0\0"
    differences: cython.ulonglong = 0
    while length > 8:
        differences |= _word(one) ^ _word(other)
        one, other, length = one + 8, other + 8, length - 8
    return not differences | (_word(one) ^ _word(other)) & _word(masks + 8 - length)


class Joints:
    def __init__(self):
        self.meaning = memoryview(np.zeros(_MOST, np.int64))
        self.offsets = memoryview(np.zeros(_MOST + 1, np.int32))
        # Per joint: the one that last followed it, and the one to try if it does not fit itself.
        self.follower = memoryview(np.full(_MOST, -1, np.int32))
        self.rival = memoryview(np.full(_MOST, -1, np.int32))
        self.text, self.size = Bytes(), 1
        self.text.reserve(_MOST * _LONGEST + 8)

    def pass_next(self, previous, json):
        """Move the cursor past a joint that has followed `previous`. Returns that joint, or -1."""
        joint: cython.int = self.follower[previous] if previous >= 0 else -1
        last_tried: cython.int = -1
        tried: cython.int = 0
        while joint >= 0 and tried < _MOST_TRIED:
            start: cython.Py_ssize_t = self.offsets[joint]
            length: cython.Py_ssize_t = self.offsets[joint + 1] - start
            fits: cython.bint = json.at + length + 8 <= json.size
            if cython.compiled:
                fits = fits and _are_equal(json.raw + json.at, self.text.raw + start, length)
            else:
                text = self.text.raw[start : start + length]
                fits = fits and json.raw.startswith(text, json.at)
            if fits:
                json.at += length
                if tried:
                    self.rival[last_tried] = self.rival[joint]
                    self.rival[joint], self.follower[previous] = self.follower[previous], joint
                return joint
            last_tried, joint = joint, self.rival[joint]
            tried += 1
        return -1

    def learn(self, previous, json, start, meaning):
        """Keep the text from `start` to the cursor. Returns the new joint, or -1."""
        if previous < 0 or json.at - start > _LONGEST:
            return -1
        if self.size == _MOST:  # start afresh, with the layouts of this part of the file
            self.size, self.text.size, self.follower[0] = 1, 0, -1
            return -1
        joint: cython.int = self.size
        self.size += 1
        self.text.extend(json.raw, start, json.at)
        self.offsets[joint + 1], self.meaning[joint] = self.text.size, meaning
        self.follower[joint], self.rival[joint] = -1, self.follower[previous]
        self.follower[previous] = joint
        return joint
