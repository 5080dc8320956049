"""A build's report in words, the same on a terminal and on the status page."""

from collections.abc import Iterator
from typing import Any

from .. import clock
from ..sizes import show_size
from .manifest import Manifest

type Line = tuple[str, str]  # a label, and what to say of it
_FIELDS_SHOWN = 12


def report_lines(manifest: Manifest) -> list[Line]:
    report, counters = dict(manifest.report), manifest.counters
    said = [(label, text) for label, text in report.pop("lines", ())]
    report = {name: value for name, value in report.items() if name not in dict(said)}
    lines = [*_reading(manifest, report), *said]
    if (skew := report.pop("skew", None)) and skew["share"] >= 0.01:
        where = f"about {skew['share']:.0%} of the rows after {skew['stage']!r}"
        lines.append(("worst skew", f"the key {skew['key']!r} has {where}"))
    for on, (matched, rows) in report.pop("joins", {}).items():
        lines.append(("join", f"on {on}: {matched:,} of {rows:,} left rows had a match"))
    lines += [("counter", f"{name}: {count:,}") for name, count in counters.items() if count]
    for name, count in report.pop("unknown events", {}).items():
        lines.append(("counter", f"unknown event, counted as a view: {name}: {count:,}"))
    report.pop("doubts", None)  # format 2 kept a change set's objections here
    lines += [(name, str(value)) for name, value in report.items()]
    tables = some(len(manifest.tables), "table")
    stored = f"{some(manifest.keys, 'key')}, {manifest.value_type}, {show_size(manifest.size)}"
    return [*lines, ("stored", f"{stored} in {tables}"), *part_lines(manifest)]


def part_lines(manifest: Manifest) -> list[Line]:
    lines = []
    for prefix, part in manifest.parts.items():
        fields = [f"{name} ({field})" for name, field in part.fields.items()]
        more = f" and {len(fields) - _FIELDS_SHOWN:,} more" if len(fields) > _FIELDS_SHOWN else ""
        shape = ", ".join(fields[:_FIELDS_SHOWN]) + more or str(part.value)
        name = prefix or ("other keys" if len(manifest.parts) > 1 else "all keys")
        lines.append(("part", f"{name}: {some(part.keys, 'key')}; {shape}"))
    return lines


def _reading(manifest: Manifest, report: dict[str, Any]) -> Iterator[Line]:
    tasks, reused = report.pop("read_tasks", 0), report.pop("read_tasks_reused", 0)
    size = show_size(sum(source.size for source in manifest.sources.values()))
    known = f"; {reused:,} of {tasks:,} parts were known from the ledger" if reused else ""
    files = some(sum(source.files for source in manifest.sources.values()), "file")
    yield "read", f"{some(manifest.rows_read, 'row')} from {files}, {size}{known}"
    yield "used", some(manifest.rows_used, "row")
    for reason, rows in manifest.rows_skipped.items():
        yield "skipped", f"{rows:,}: {reason}"
    for label in ("malformed", "passed over"):
        yield from ((label, text) for text in report.pop(label, ()))
    for setting in report.pop("without effect", ()):
        yield "no effect", f"{setting} matched nothing in this input"
    if columns := report.pop("columns", None):
        yield (
            "columns",
            ", ".join(f"{role} = {' / '.join(names)}" for role, names in columns.items()),
        )
    for table in (table for source in manifest.sources.values() for table in source.tables):
        yield "Delta table", table
    for hint in report.pop("hints", ()):
        yield "note", hint
    if manifest.newest_event:
        yield "newest event", f"{manifest.newest_event}, {clock.ago(manifest.newest_event)}"


def some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
