cimport cython
from gpnpu_perf.trace.timeline.loops.buffers cimport Bytes
from gpnpu_perf.trace.timeline.loops.strings cimport StringPool

@cython.final
cdef class JsonCursor:
    cdef bytes data
    cdef const unsigned char* raw
    cdef Py_ssize_t at, size, start, stop
    cdef bint lenient, plain, canonical
    cdef public bint repaired
    cdef int kind
    cdef long long integer, word
    cdef double real
    cdef Bytes scratch
    cdef Py_ssize_t slow_steps
    cdef int restart(self, bytes data) except -1
    cdef bint copy_whole(self, bytes text, Bytes out) except -1
    cdef int peek(self) except -1 nogil
    cdef inline Py_ssize_t after_space(self, Py_ssize_t at) noexcept nogil
    cdef inline Py_ssize_t next_member(self, bint first) noexcept nogil
    cdef int expect(self, int wanted) except -1 nogil
    cdef bint more(self, int closer, bint first) except -1 nogil
    cdef bint member(self, bint first) except -1 nogil
    cdef int key(self) except -1 nogil
    cdef int rest_of_key(self, Py_ssize_t at) except -1 nogil
    cdef bint natural(self) except -1 nogil
    cdef int string(self, bint in_array) except -1 nogil
    cdef int lenient_string(self, bint in_array) except -1 with gil
    cdef int intern_escaped(self, StringPool strings) except -1 with gil
    cdef int copy_rare_scalar(self, Bytes out) except -1 with gil
    cdef int copy_escaped(self, Bytes out) except -1 with gil
    cdef bint closes_string(self, Py_ssize_t at, bint in_array) except -1
    cdef bytes unescaped(self)
    cdef int intern(self, StringPool strings) except -1 nogil
    cdef bint put_unescaped(self, Bytes out) except -1 nogil
    cdef Py_ssize_t put_escape(self, Bytes out, Py_ssize_t at) except -1 nogil
    cdef int hex_digit(self, unsigned char byte) noexcept nogil
    cdef int token(self) except -1 nogil
    cdef int scalar(self) except -1 nogil
    cdef bint bare_word(self) except -1 nogil
    cdef int long_scalar(self) except -1 nogil
    cdef int rare_scalar(self) except -1 with gil
    cdef Py_ssize_t likely_end(self, Py_ssize_t longest) noexcept nogil
    cdef int copy_value(self, Bytes out, int depth, bint in_array) except -1 nogil
    cdef int copy_string(self, Bytes out) except -1 nogil

cdef int put_escaped(Bytes out, unsigned char byte) except -1
cdef int put_quoted(Bytes out, StringPool strings, int index) except -1
cdef int put_integer(Bytes out, long long value) except -1
cdef int put_scalar(Bytes out, StringPool strings, int kind, long long value, double real) except -1
