"""Keeps rows out of stored manifests, so that `forget` has no prose to search."""

from dataclasses import replace

from ..version.contents import EMPTY, FORGOTTEN, MALFORMED, REPEATED_HEADER
from ..version.manifest import Manifest

# A build's own output shows these members of its report, and nothing else does.
_QUOTING = ("malformed", "skew", "hints", "unknown events")
_BUILT_IN_JOBS = ("recommend", "top", "load", "nightkv.builder.frames.DataFrame")
_FIGURES = ("columns", "model", "tuning", "variety", "joins", "read_tasks", "read_tasks_reused")
_OWN_REASONS = (EMPTY, FORGOTTEN, MALFORMED, REPEATED_HEADER)
_UNKNOWN_EVENT = "unknown event, "  # format 2 counted each under its name


def without_quotes(manifest: Manifest) -> Manifest:
    report = {name: value for name, value in manifest.report.items() if name not in _QUOTING}
    counters = manifest.counters
    if manifest.has_lists:
        counters = {n: count for n, count in counters.items() if not n.startswith(_UNKNOWN_EVENT)}
    manifest = replace(manifest, report=report, counters=counters)
    # A user's job may put any text in its report. That matters once the store has forgotten an ID.
    if manifest.clean_of and manifest.job not in _BUILT_IN_JOBS:
        return _without_the_jobs_words(manifest)
    return manifest


def _without_the_jobs_words(manifest: Manifest) -> Manifest:
    return replace(
        manifest,
        report={name: value for name, value in manifest.report.items() if name in _FIGURES},
        counters={},
        skipped_later=_unnamed(manifest.skipped_later),
        inputs=[replace(file, skipped=_unnamed(file.skipped)) for file in manifest.inputs],
        sources={n: replace(s, skipped=_unnamed(s.skipped)) for n, s in manifest.sources.items()},
    )


def _unnamed(skipped: dict[str, int]) -> dict[str, int]:
    counts = {reason: rows for reason, rows in skipped.items() if reason in _OWN_REASONS}
    if others := sum(skipped.values()) - sum(counts.values()):
        counts["by the job"] = others
    return counts
