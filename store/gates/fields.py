"""How a field's values differ from the live version's, in a whole load and in a change set."""

from collections.abc import Iterator

from ..log.objections import Gate, Objection
from ..version.contents import Field, Part

_MOSTLY_FILLED, _MOSTLY_NULL = 0.2, 0.8  # as shares of nulls
_FEW_KEYS = 10  # these may have one length by chance
_ODD_LENGTHS = 0.01  # as many may well have missed the live version's sample


def emptied(new: Field, old: Field) -> str | None:
    if old.nulls < _MOSTLY_FILLED and new.nulls > _MOSTLY_NULL:
        return f"{1 - new.nulls:.0%} filled, and {1 - old.nulls:.0%} in the live version"
    return None


def without_numbers(new: Field, old: Field) -> str | None:
    """As when the columns of a file without a header have changed places."""
    if old.numeric > 0.99 and new.type == "string" and new.numeric < 0.2:
        return f"a number in {new.numeric:.0%} of the keys, and in all in the live version"
    return None


def other_lengths(new: Part, old: Part, where: str = "") -> Iterator[Objection]:
    if old.keys < _FEW_KEYS:
        return
    if change := _resized(new.value, old.value):
        yield Objection(Gate.VECTOR_LENGTH, f"its values{where} are {change}")
    for name, field in old.fields.items():
        if name in new.fields and (change := _resized(new.fields[name], field)):
            yield Objection(Gate.VECTOR_LENGTH, f"the field {name!r}{where} is {change}")


def _resized(new: Field, old: Field) -> str | None:
    if not (new.length and old.length) or old.other_lengths:
        return None
    unit = "bytes" if old.type == "bytes" else "numbers"
    if new.length != old.length:
        return f"{new.length:,} {unit} long, and always {old.length:,} in the live version"
    if new.other_lengths > _ODD_LENGTHS:
        return f"in {new.other_lengths:.0%} not {old.length:,} {unit} long, as in the live version"
    return None
