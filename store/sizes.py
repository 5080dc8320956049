"""Numbers of bytes, as people write them."""

import re


def parse_size(size: str | int) -> int:
    """The bytes in `2GB` or `512MiB`. As for disks, GB is 10^9 and GiB is 2^30."""
    if isinstance(size, int):
        return size
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])(I?)B?", size.strip().upper())
    if not match:
        raise ValueError(f"{size!r} is not a size: write a number and a unit, as in 2GB or 800MB")
    base = 1024 if match[3] else 1000
    return int(float(match[1]) * base ** ("KMGT".index(match[2]) + 1))


def show_size(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:.0f} B"
