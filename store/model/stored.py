"""Cuts a stored list of JSON without parsing it."""

from collections.abc import Set

from ..table import raw

_OPENING = b'{"item":"'


def cut(
    stored: bytes, start: int, end: int, excluded: Set[bytes], hidden: Set[bytes]
) -> tuple[bytes, int, int] | None:
    """The entries from `start` to `end` of those that stay, how many stayed, and how many went.

    None unless each entry is written as the builder does, and has an ID that needs no escape.
    """
    data, size = raw.address(stored), len(stored)
    if size < 2 or data[0] != 91:  # [
        return None
    parts, at, run, stayed, went = [], 1, 0, 0, 0  # `run` starts a stretch of wanted entries
    is_sifted = bool(excluded or hidden)
    while stayed < end and at < size - 1:
        if at + 9 > size or raw.compare(data, at, 9, _OPENING):
            return None
        closing = _end_of_object(data, at, size)
        if closing >= size or (data[closing] != 44 and closing != size - 1):  # ,
            return None
        is_wanted = True
        if is_sifted:
            quote = at + 9
            while data[quote] != 34:  # "
                if data[quote] == 92:  # a backslash
                    return None
                quote += 1
            item = raw.copied(data, at + 9, quote)
            is_wanted = item not in excluded and item not in hidden
        if is_wanted:
            run = run or (at if stayed >= start else 0)
            stayed += 1
        else:
            if run:
                parts.append(raw.copied(data, run, at - 1))
            run, went = 0, went + 1
        at = closing + 1
    if run:
        parts.append(raw.copied(data, run, at - 1))
    return b"".join((b"[", b",".join(parts), b"]")), stayed, went


def _end_of_object(data: bytes, at: int, size: int) -> int:
    """Just past its brace."""
    depth = 0
    while at < size:
        byte = data[at]
        at += 1
        if byte == 34:
            while at < size and data[at] != 34:
                at += 2 if data[at] == 92 else 1
            at += 1
        elif byte == 123:
            depth += 1
        elif byte == 125:
            depth -= 1
            if depth == 0:
                break
    return at
