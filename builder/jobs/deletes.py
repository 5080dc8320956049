"""How a change set says that a key is to go."""

from collections.abc import Collection

from ...store.version.contents import plain

_SYNONYMS = (
    frozenset({"d", "del", "delete", "deleted", "remove", "removed", "-d"}),
    frozenset({"true", "t", "yes", "y", "1"}),
    frozenset({"false", "f", "no", "n", "0"}),
)
_UNMISTAKABLE = frozenset({"delete", "remove"})
# Where a feed has the row as it is now, and as it was. Those that hold just the key come first.
_AFTER = frozenset({"after", "new", "newimage", "record", "fulldocument", "data"})
_BEFORE = ("keys", "document_key", "before", "old", "old_image", "old_record")


def names_of_old_key(key: str) -> tuple[str, ...]:
    """`before.id` for `after.id`, and so on: a delete has no row after it."""
    paths = [[plain(step) for step in name.split(".")] for name in key.split(",")]
    if any(_AFTER.isdisjoint(path[:-1]) for path in paths):
        return ()
    return tuple(",".join(_under(word, path) for path in paths) for word in _BEFORE)


def other_words_for(wanted: Collection[str], found: Collection[str]) -> list[str]:
    """Those of a column's words that are likely to mean what the wanted ones do."""
    likely = {word for words in _SYNONYMS if not words.isdisjoint(wanted) for word in words}
    if set(wanted).isdisjoint(found):
        likely |= _UNMISTAKABLE
    return sorted(likely.intersection(found).difference(wanted))


def _under(word: str, path: list[str]) -> str:
    depth = max(depth for depth, step in enumerate(path[:-1]) if step in _AFTER)
    return ".".join([*path[:depth], word, *path[depth + 1 :]])
