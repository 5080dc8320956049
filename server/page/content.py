"""The first screen, from what the follower has announced, and one store in detail."""

import shlex
from collections.abc import Mapping
from typing import Any

from ...store import clock
from ...store.sizes import show_size
from ...store.storage import is_url
from ...store.version.report import report_lines
from ..lists.hiding import HidingView
from ..status import status
from ..status.troubles import troubles_of
from ..swap.store_view import StoreView
from ..worker.callers import Caller
from ..worker.state import Worker
from . import history
from .comparing import compared
from .question import Question, kinds_for

FILTERS = {
    "ago": clock.ago,
    "number": "{:,}".format,
    "size": show_size,
    "share": "{:.0%}".format,
    "recall": "{:.3f}".format,
    "quoted": shlex.quote,
}


def content(worker: Worker, caller: Caller, arguments: Mapping[str, str]) -> dict[str, Any]:
    view, stores, rows = worker.view, caller.stores_in(worker.view), {}
    for name, store in stores.items():
        facts, location = status.of_store(store, view, caller.may_read), f"{view.source}/{name}"
        troubles = troubles_of(facts, location, worker.options.stale_after)
        is_grave = any(trouble.is_grave for trouble in troubles)
        level = "bad" if is_grave else "doubt" if troubles else "good"
        rows[name] = facts | {"location": location, "troubles": troubles, "level": level}
    name = arguments.get("store") or (next(iter(stores)) if len(stores) == 1 else "")
    unfetched = (
        f"{n}: {e}" for n, e in view.store_errors.items() if n not in stores and caller.may_read(n)
    )
    return {
        "now": clock.stamp(),
        "source_errors": [*filter(None, [view.source_error]), *unfetched],
        "is_bucket": is_url(view.source),
        "token_error": worker.callers.error,
        "stores": sorted(rows.values(), key=lambda row: row["level"]),
        "unknown": name and name not in stores,
        "store": rows[name] | _details(stores[name], view, arguments) if name in stores else None,
    }


def _details(store: StoreView, view: HidingView, arguments: Mapping[str, str]) -> dict[str, Any]:
    records, manifest = history.recent(store.store), store.live and store.live.manifest
    question = Question.of(arguments)
    return {
        "timeline": history.timeline(records),
        "nights": history.nights(records),
        "report": [line for line in report_lines(manifest) if line[0] != "part"]
        if manifest
        else [],
        "kinds": kinds_for(store.live),
        "question": question,
        "sides": compared(store, view, question) if question.is_asked else [],
    }
