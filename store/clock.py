"""Times as stores record them: ISO 8601 in UTC, to the second."""

from datetime import UTC, datetime

SECONDS = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1}
FUTURE = 86_400  # starts this far ahead: a local time that is read as UTC may be 14 hours early


def stamp(epoch: float | None = None) -> str:
    moment = datetime.now(UTC) if epoch is None else datetime.fromtimestamp(epoch, UTC)
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")


def age(stamped: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(stamped)).total_seconds()


def duration(text: str) -> float:
    """The seconds in a text such as `90d` or `1.5h`."""
    try:
        seconds = float(text[:-1]) * SECONDS[text[-1]]
        if 0 <= seconds < 1e12:
            return seconds
    except ValueError, LookupError:
        pass
    raise ValueError(f"{text!r} is not a duration: write a number and s, m, h, d or w, as in 90d")


def show_duration(seconds: float) -> str:
    for unit, word in (("d", "days"), ("h", "hours"), ("m", "minutes")):
        if abs(seconds) >= 2 * SECONDS[unit]:
            return f"{seconds / SECONDS[unit]:,.0f} {word}"
    return f"{seconds:.0f} seconds"


def ago(stamped: str) -> str:
    seconds = age(stamped)
    if abs(seconds) < 2:
        return "just now"
    return f"{show_duration(abs(seconds))} {'ago' if seconds > 0 else 'from now'}"
