"""The keys of a version's lists, and of its model. `docs/format.md` gives the model's values."""

from ..limits import MAX_KEY_BYTES

USER, ITEM, POPULAR = b"user/", b"item/", b"popular"  # the first two are followed by an ID
LONGEST_ID = MAX_KEY_BYTES - len(USER)

# The model has tables of its own, so its keys are apart from those above.
HISTORY, VISITOR, VISITORS_OF = b"h/", b"v/", b"w/"  # by a user's or a visitor's ID
PADDED_USER, PADDED_ITEM = b"p/", b"q/"  # there if the stored list has padding
NUMBER, NEW_ITEM = b"i/", b"c/"  # by an item's ID
NEIGHBOURS, TOGETHER, ENTRY = b"n/%d", b"t/%d", b"e/%d"  # by an item's number
GROUP, FACET = b"g/%d", b"f/"  # by a group's number, and by FACET:VALUE
PRIOR, RANKING, LIKENESS, GROUPS = b"prior", b"ranking", b"likeness", b"groups"  # over all items

# A visitor without a user has this in its place, and then any of the two marks.
NO_USER = b"\0"
OWN_LIST = b"l"  # `user/ID` is this visitor's
SHARED = b"s"  # several users have logged in on it


def facet_key(condition: bytes) -> bytes:
    """For FACET:VALUE. Files spell the same number or truth value in several ways."""
    facet, _, value = condition.partition(b":")
    if value.lower() in (b"true", b"false"):
        value = value.lower()
    elif value.endswith(b".0") and value[:-2].lstrip(b"-").isdigit():
        value = value[:-2]
    return b"%b%b:%b" % (FACET, facet, value)
