# The structures of Arrow's C stream interface, as its specification gives them.

from libc.stdint cimport int64_t, uint32_t

cdef struct ArrowSchema:
    const char *format
    const char *name
    const char *metadata
    int64_t flags, n_children
    void *children
    void *dictionary
    void (*release)(ArrowSchema *) noexcept
    void *private_data

cdef struct ArrowArray:
    int64_t length, null_count, offset, n_buffers, n_children
    void **buffers
    void *children
    void *dictionary
    void (*release)(ArrowArray *) noexcept
    void *private_data

cdef struct ArrowArrayStream:
    int (*get_schema)(ArrowArrayStream *, ArrowSchema *) noexcept
    int (*get_next)(ArrowArrayStream *, ArrowArray *) noexcept

# One string. Up to 12 bytes of it lie in the view itself, from `prefix` on.
cdef struct View:
    uint32_t size, prefix, buffer, offset

cdef struct Views:
    View *views
    unsigned char **buffers


cdef inline (unsigned char *, int64_t) text_at(Views column, int64_t row) noexcept:
    cdef View *view = column.views + row
    if view.size <= 12:
        return <unsigned char *> &view.prefix, view.size
    return column.buffers[view.buffer] + view.offset, view.size
