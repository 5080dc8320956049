import re

from .errors import LimitError

MAX_KEY_BYTES = 4096
MAX_VALUE_BYTES = 64 << 20

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}")


def is_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def check_name(name: str, kind: str) -> str:
    if not is_name(name):
        raise LimitError(
            f"{name!r} can't name a {kind}: use up to 200 letters, digits, '.', '_' and '-', "
            "and start with a letter or digit"
        )
    return name


def key_error(key: bytes) -> LimitError:
    which = f"the key {show_key(key)} has {len(key):,}" if key else "this one is empty"
    return LimitError(f"a key is 1 to {MAX_KEY_BYTES:,} bytes, and {which}")


def value_error(key: bytes, size: int) -> LimitError:
    return LimitError(f"a value is at most 64 MiB, and that of {show_key(key)} has {size:,} bytes")


def show_key(key: bytes) -> str:
    """A key, short and printable, for a message."""
    return repr(key[:80].decode(errors="backslashreplace")) + ("..." if len(key) > 80 else "")
