"""How a change set says that a key is to go."""

from collections.abc import Collection

from ...store.contents import plain

_DELETE = frozenset({"d", "del", "delete", "deleted", "remove", "removed", "-d"})
_SYNONYMS = (
    _DELETE,
    frozenset({"true", "t", "yes", "y", "1"}),
    frozenset({"false", "f", "no", "n", "0"}),
)
# Where a feed has the row as it was. Those that hold just the key come first.
_BEFORE = ("keys", "document_key", "before", "old", "old_image", "old_record", "previous")


def names_of_old_key(key: str) -> tuple[str, ...]:
    """`before.id` for `after.id`, and so on: a delete has no row after it."""
    paths = [[plain(step) for step in name.strip().split(".")] for name in key.split(",")]
    return tuple(
        ",".join(".".join([*path[:depth], word, *path[depth + 1 :]]) for path in paths)
        for word in _BEFORE
        for depth in range(min(map(len, paths)) - 1)
    )


def other_words_for(wanted: str, found: Collection[str]) -> list[str]:
    """Those of a column's words that are likely to mean what `wanted` does."""
    likely = {word for words in _SYNONYMS if wanted in words for word in words}
    if wanted not in found:
        likely |= _DELETE
    return sorted(likely.intersection(found) - {wanted})
