cimport cython
from gpnpu_perf.trace.formats.loops.json_text cimport JsonCursor
from gpnpu_perf.trace.timeline.loops.buffers cimport Bytes

@cython.final
cdef class Joints:
    cdef long long[::1] meaning
    cdef int[::1] offsets, follower, rival
    cdef Bytes text
    cdef int size
    cdef int pass_next(self, int previous, JsonCursor json) except -2 nogil
    cdef int learn(self, int previous, JsonCursor json, Py_ssize_t start, long long meaning) except -2 nogil
