cimport cython
from gpnpu_perf.trace.formats.loops.events cimport EventTable
from gpnpu_perf.trace.formats.loops.json_text cimport JsonCursor
from gpnpu_perf.trace.formats.loops.wire cimport Wire
from gpnpu_perf.trace.timeline.loops.buffers cimport Bytes, Int32s, KeyTable
from gpnpu_perf.trace.timeline.loops.strings cimport StringPool

@cython.final
cdef class Annotations:
    cdef EventTable events
    cdef Wire wire
    cdef int generation
    cdef KeyTable interned
    cdef Int32s interned_text
    cdef long long[::1] recent
    cdef Bytes scratch, entries
    cdef JsonCursor json
    cdef StringPool written_json
    cdef Int32s parsed_json
    cdef int key, kind
    cdef long long value
    cdef int read_interned(self, Py_ssize_t at, Py_ssize_t stop) except -1 nogil
    cdef inline int text_of(self, int table, long long iid) except -2 nogil
    cdef int look_up(self, int table, long long iid) except -2 nogil
    cdef int inline_text(self, Py_ssize_t stop) except -1 nogil
    cdef int add(self, Py_ssize_t at, Py_ssize_t stop) except -1 nogil
    cdef Py_ssize_t add_usual(self, Py_ssize_t at, Py_ssize_t stop) except -1 nogil
    cdef int read(self, Py_ssize_t at, Py_ssize_t stop, int depth) except -1 nogil
    cdef int read_json(self, Py_ssize_t at, Py_ssize_t stop) except -1 nogil
    cdef int parse_json(self, Py_ssize_t at, Py_ssize_t stop) except -1 with gil
    cdef int forget_json(self) except -1 with gil
    cdef int read_entries(self, Py_ssize_t at, Py_ssize_t stop, int number) except -1 with gil
    cdef int put_entries(self, Py_ssize_t at, Py_ssize_t stop, int number, int depth) except -1
    cdef int read_nested_value(self, Py_ssize_t at, Py_ssize_t stop, int depth) except -1 with gil
    cdef int put_value(self, Bytes out) except -1
    cdef bytes as_json(self)
    cdef int set_json(self, bytes text) except -1
