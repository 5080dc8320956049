cdef bytes _text(bytes member)
