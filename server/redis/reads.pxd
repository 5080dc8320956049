from .reading cimport Reading
from .replies cimport array, strings

cdef list _chosen(Reading reading, list words)
cdef bytes _object(Reading reading, bytes key)
