cimport cython
from gpnpu_perf.trace.formats.perfetto.loops.annotations cimport Annotations
from gpnpu_perf.trace.timeline.loops.buffers cimport Int64s

@cython.final
cdef class Stages:
    cdef Annotations annotations
    cdef readonly dict queues, listed_queues
    cdef dict interned, event_of, keys
    cdef list listed_stages, waits
    cdef Int64s launched, awaited
    cdef long long event_id, duration
    cdef int track, name
    cdef int read_interned(self, Py_ssize_t at, Py_ssize_t stop) except -1 with gil
    cdef int read_launched(self, Py_ssize_t at, Py_ssize_t stop) except -1 with gil
    cdef bint read(self, Py_ssize_t at, Py_ssize_t stop) except -1
    cdef int added(self, int event) except -1
    cdef dict message(self, Py_ssize_t at, Py_ssize_t stop, tuple texts)
    cdef list numbers(self, Py_ssize_t stop)
    cdef dict look_up(self, int table, long long iid)
    cdef bint place(self, dict given) except -1
    cdef int describe(self, dict given) except -1
    cdef int read_specifications(self, Py_ssize_t at, Py_ssize_t stop) except -1
    cdef int read_extra_data(self, Py_ssize_t at, Py_ssize_t stop) except -1
    cdef int read_launch(self, Py_ssize_t at, Py_ssize_t stop) except -1
    cdef int read_launch_arg(self, Py_ssize_t at, Py_ssize_t stop) except -1
    cdef int add_arg(self, str key, int kind, long long value) except -1
    cdef int add_arrow(self, int source, int sink) except -1
