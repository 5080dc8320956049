"""Makes JSON Lines of an array, of indented objects, or of objects with nothing between them."""

import codecs
import json
import re
from collections.abc import Callable, Iterator

from ...errors import InputError
from ...rows.memory import CHUNK
from ..text import MAX_RECORD, Chunk

_skip = re.compile(r"[\s,]*").match
_find_end = json.JSONDecoder(parse_int=len, parse_float=len).raw_decode  # its values are not used


def as_lines(read: Callable[[int], bytes]) -> Iterator[Chunk]:
    """An object a line. Nothing shows where a broken one ends, so that fails the file."""
    decode = codecs.getincrementaldecoder("utf-8")().decode
    text, number, in_array, has_more = "", 1, False, True
    while has_more:
        block = read(max(CHUNK, len(text)))
        has_more = bool(block)
        text, at, lines = text + decode(block, not has_more), 0, list[str]()
        while (at := _skip(text, at).end()) < len(text):  # type: ignore[union-attr]
            if text[at] == "[]"[in_array]:
                at, in_array = at + 1, not in_array
                continue
            try:
                end = _find_end(text, at)[1]
            except json.JSONDecodeError as error:
                if has_more and len(text) - at < MAX_RECORD:
                    break
                where = f"record {number + len(lines):,}"
                raise InputError(f"its JSON is cut or broken in {where}: {error.msg}") from None
            lines.append(text[at:end].replace("\n", " "))
            at = end
        if lines:
            yield Chunk("\n".join([*lines, ""]).encode(), number)
        text, number = text[at:], number + len(lines)
    if in_array:
        raise InputError("its JSON array is cut: it has no closing bracket")
