cimport cython
from gpnpu_perf.timeline.loops.buffers cimport Bytes

@cython.final
cdef class Wire:
    cdef bytes data
    cdef readonly int number, wire_type
    cdef readonly long long value
    cdef readonly Py_ssize_t start
    cpdef Py_ssize_t field(self, Py_ssize_t at, Py_ssize_t stop) except -1
    cdef Py_ssize_t long_field(self, Py_ssize_t at, Py_ssize_t stop) except -1
    cpdef Py_ssize_t varint(self, Py_ssize_t at, Py_ssize_t stop) except -1
    cdef Py_ssize_t fixed(self, Py_ssize_t at, Py_ssize_t stop, int size) except -1

cdef long long signed64(unsigned long long bits) noexcept
cdef int varint_size(long long value) noexcept
cdef int put_varint(Bytes out, long long value) except -1
cdef int put_number(Bytes out, int number, long long value) except -1
cdef int put_fixed64(Bytes out, int number, long long value) except -1
cdef int put_length(Bytes out, int number, Py_ssize_t length) except -1
cdef Py_ssize_t open_message(Bytes out, int number) except -1
cdef int close_message(Bytes out, Py_ssize_t start) except -1
cdef int put_message(Bytes out, int number, Bytes message) except -1
cdef int put_content(Bytes out, Bytes message) except -1
