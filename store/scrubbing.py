"""Takes forgotten IDs out of the places in which a manifest may quote a row."""

import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .manifest import Manifest

_GONE = "(forgotten)"
_WORDS = re.compile(r"""[^\s'",:;=/]+""").findall
_QUOTED = re.compile(r"'([^']+)'").findall
_OWN_FIGURES = {"columns", "model", "tuning", "joins", "without effect"}


def without_ids(manifest: Manifest, flags: Callable[[list[bytes]], list[bool]]) -> Manifest:
    """`flags` tells, for each word, whether it is such an ID."""

    def has_one(*words: str) -> bool:
        return any(flags([os.fsencode(word) for word in words]))

    def names_one(text: str) -> bool:
        return has_one(text, text.partition(": ")[2], *_WORDS(text), *_QUOTED(text))

    def clean(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: clean(entry) for name, entry in value.items() if not has_one(name)}
        if isinstance(value, list):
            return list(map(clean, value))
        return _GONE if isinstance(value, str) and names_one(value) else value

    def counts(by_name: dict[str, int]) -> dict[str, int]:
        merged = Counter[str]()
        for name, count in by_name.items():
            merged[clean(name)] += count
        return dict(merged)

    def path(text: str) -> str:
        """Only a folder such as `user=42`, or a name too long to be the ID by chance."""
        words = (
            word
            for word in _WORDS(os.path.splitext(text)[0])
            if len(word) > 8 or f"={word}" in text
        )
        return _GONE if has_one(*words) else text

    report = manifest.report
    return replace(
        manifest,
        report={name: v if name in _OWN_FIGURES else clean(v) for name, v in report.items()},
        counters=counts(manifest.counters),
        skipped_later=counts(manifest.skipped_later),
        inputs=[replace(f, path=path(f.path), skipped=counts(f.skipped)) for f in manifest.inputs],
        sources={n: replace(s, skipped=counts(s.skipped)) for n, s in manifest.sources.items()},
        parts={
            prefix: replace(part, fields={n: f for n, f in part.fields.items() if not has_one(n)})
            for prefix, part in manifest.parts.items()
        },
    )
