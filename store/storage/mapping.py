"""Maps that hold no descriptor, so that the number of tables is not bound by `ulimit -n`."""

import ctypes
import mmap
import os
import sys

HUGE_PAGE = 2 << 20
_MAP_FIXED = 0x10


def map_file(descriptor: int, size: int, offset: int = 0) -> mmap.mmap:
    """A read-only map. It may be longer than `size`, and nothing past that may be read."""
    if sys.version_info >= (3, 13):
        return mmap.mmap(descriptor, size, prot=mmap.PROT_READ, offset=offset, trackfd=False)
    # An earlier Python keeps a descriptor for each map of a file, so the file is mapped over an
    # anonymous map. Linux aligns that for huge pages only if its length is a multiple of theirs.
    length = size if size < HUGE_PAGE else -(-size // HUGE_PAGE) * HUGE_PAGE
    data = mmap.mmap(-1, length, mmap.MAP_PRIVATE, mmap.PROT_READ)
    address, libc = ctypes.c_void_p(), ctypes.CDLL(None, use_errno=True)
    ctypes.pythonapi.PyObject_AsReadBuffer(
        ctypes.py_object(data), ctypes.byref(address), ctypes.byref(ctypes.c_ssize_t())
    )
    libc.mmap.restype = ctypes.c_void_p
    how = mmap.PROT_READ, mmap.MAP_SHARED | _MAP_FIXED, descriptor, ctypes.c_int64(offset)
    if libc.mmap(address, ctypes.c_size_t(size), *how) != address.value:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return data
