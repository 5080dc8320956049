"""What the recommender adds to a build's report, in words."""

from collections import Counter
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ....store.version.report import some
from ... import Flow

type Brief = tuple[NDArray[np.uint8], dict[int, int], int, int, int]
_FEES = "(?i)^(post|dot|ship|deliver|freight|carriage|fee|bank ?charge|gift.?wrap|discount)"


class Variety:
    """How often one task's lists have each item."""

    def __init__(self, items: int) -> None:
        self._counts, self._lists, self._padding = np.zeros(items, np.int64), 0, 0

    def add(self, items: NDArray[Any], padding: NDArray[Any]) -> None:
        np.add.at(self._counts, items, 1)
        self._lists, self._padding = self._lists + len(padding), self._padding + int(padding.sum())

    def brief(self) -> Brief:
        counts = self._counts
        commonest = {
            int(item): int(counts[item]) for item in np.argsort(-counts, stable=True)[:200]
        }
        return np.packbits(counts > 0), commonest, self._lists, int(counts.sum()), self._padding


def say_variety(flow: Flow, names: pl.Series, briefs: list[Brief]) -> None:
    flags, commonest, lists, entries, padding = zip(*briefs, strict=True)
    if not sum(entries):
        return
    shown = int(np.bitwise_count(np.bitwise_or.reduce(flags)).sum())
    counts = sum(map(Counter, commonest), Counter[int]()).most_common(200)
    shares = {names[item]: count / sum(lists) for item, count in counts if count}
    item, share = next(iter(shares.items()))
    facts = {"coverage": shown / max(1, flow.items or 0), "commonest": share}
    facts["padding"] = sum(padding) / sum(entries)
    flow.report["variety"] = {name: round(value, 4) for name, value in facts.items()}
    flow.say(
        "variety",
        f"users' lists have {facts['coverage']:.0%} of the items; {item!r} is in {share:.0%} of "
        f"them; {facts['padding']:.0%} of entries are padding"
        + (". See --variety" if share > 0.3 else ""),
    )
    common = pl.Series([name for name in shares if shares[name] > 0.01], dtype=pl.String)
    for fee in common.filter(common.str.contains(_FEES + "(age|ping|y|s)?$")):
        flow.say(
            "note",
            f"{fee!r} is in {shares[fee]:.0%} of the lists. If it is a fee, see --block-items",
        )


def say_catalogue(flow: Flow) -> None:
    listed = flow.report["catalogue"]
    such_as = f", such as {', '.join(map(repr, listed['such as']))}" if listed["such as"] else ""
    flow.say(
        "catalogue",
        f"{some(listed['items'], 'item')}, and {some(listed['repeated'], 'repeated row')}; "
        f"it lacks {listed['lacking']:,} of the {listed['logged']:,} logged items{such_as}",
    )


def say_training(flow: Flow, exclude: str, are_purchases: bool) -> None:
    purchases, repeats = (flow.counters.pop(name, 0) for name in ("purchases", "repeat purchases"))
    if purchases:
        is_notable = repeats > purchases / 4 and exclude != "none"
        advice = "; if they should be recommended again, use --exclude none" if is_notable else ""
        share = f"{repeats / purchases:.1%} of {purchases:,}"
        what = "purchases" if are_purchases else "rows"
        flow.say("repeats", f"{share} {what} were repeats{advice}")
    match flow.report.get("tuning"):
        case {"skipped": reason}:
            flow.say("tuning", f"skipped: {reason}")
        case {"recall": recall, "recall_at": top, "users": users, "baselines": baselines}:
            beside = ", ".join(f"{name} {value:.3f}" for name, value in baselines.items())
            best = max(baselines, key=baselines.get)
            verdict = f". The simple list `{best}` did better" if baselines[best] > recall else ""
            held = f"{users:,} users' {flow.report['tuning']['held_out']}"
            flow.say("tuning", f"recall@{top} {recall:.3f} on {held}; {beside}{verdict}")
    settings = (
        f"{name}={round(value / 86_400, 2):g}d" if "half_life" in name else f"{name}={value:g}"
        for name, value in flow.report["model"].items()
        if value is not None and (flow.report["model"]["tastes"] or "taste" not in name)
    )
    flow.say("model", ", ".join(settings))
