"""The texts between an event's values, kept so that each is parsed once. C types are in the .pxd.

A producer writes few layouts of event, so the joints that have followed a joint foretell the next:

    {"ph": "X", "ts": 5, "args": {"n": 1}}
    -------   --------  ----------------- --

They form a tree, in which number 0 stands before each event. -1 is a joint that is not kept.
"""

import cython
import numpy as np

if cython.compiled:
    from cython.cimports.libc.string import memcmp
else:
    from gpnpu_perf.trace.timeline.loops.buffers import Bytes

_MOST = cython.declare(cython.int, 4096)
_MOST_TRIED = cython.declare(cython.int, 16)
_LONGEST = cython.declare(cython.int, 256)


class Joints:
    def __init__(self):
        self.meaning = memoryview(np.zeros(_MOST, np.int64))
        self.offsets = memoryview(np.zeros(_MOST + 1, np.int32))
        # Per joint: the one that last followed it, and the one to try if it does not fit itself.
        self.follower = memoryview(np.full(_MOST, -1, np.int32))
        self.rival = memoryview(np.full(_MOST, -1, np.int32))
        self.text, self.size = Bytes(), 1

    def pass_next(self, previous, json):
        """Move the cursor past a joint that has followed `previous`. Returns that joint, or -1."""
        joint: cython.int = self.follower[previous] if previous >= 0 else -1
        last_tried: cython.int = -1
        tried: cython.int = 0
        while joint >= 0 and tried < _MOST_TRIED:
            start: cython.Py_ssize_t = self.offsets[joint]
            length: cython.Py_ssize_t = self.offsets[joint + 1] - start
            fits: cython.bint = json.at + length <= json.size
            if cython.compiled:
                fits = fits and not memcmp(json.raw + json.at, self.text.raw + start, length)
            else:
                fits = json.raw.startswith(self.text.raw[start : start + length], json.at)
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
