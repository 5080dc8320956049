import os

type Stamps = dict[str, tuple[int, ...]]


def stamps_of(folder: str) -> Stamps:
    """For each file, what changes whenever it does. Unlike the mtime, the ctime can't be set."""
    try:
        with os.scandir(folder) as entries:
            files = {entry.name: entry.stat() for entry in entries if entry.name[0] != "."}
    except FileNotFoundError, NotADirectoryError:
        return {}
    return {
        name: (file.st_ino, file.st_size, file.st_ctime_ns)
        for name, file in files.items()
        if file.st_nlink  # one that is caught while it is deleted has a new ctime, but is as it was
    }


def stamp_of(path: str) -> tuple[int, ...] | None:
    """Of one file, or of a folder's list of names."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
