"""A server's state as JSON, for `/v1`, the probes, the metrics and the page."""

from collections.abc import Callable
from typing import Any

from ...store import clock
from ..lists.hiding import HidingView, NotHiddenError
from ..swap.announcements import Fault
from ..swap.store_view import StoreView


def of_server(
    view: HidingView, stores: dict[str, StoreView], may_read: Callable[[str], bool]
) -> dict[str, Any]:
    return {
        "source_error": view.source_trouble(may_read),
        "stores": {name: of_store(store, view, may_read) for name, store in stores.items()},
    }


def of_store(store: StoreView, view: HidingView, may_read: Callable[[str], bool]) -> dict[str, Any]:
    """`live` is what this server serves; `released`, what the log says that it should."""
    state, manifest = store.announced["state"], store.live and store.live.manifest
    serving = manifest and manifest.serving
    hide_from = serving.hide_from if serving else None
    fault = _fault_of(store, view)
    newest = manifest and manifest.newest_event
    return {
        "name": store.name,
        "live": manifest and manifest.version,
        "released": state["live"],
        "release": store.release,
        "keys": manifest and manifest.keys,
        "value_type": manifest and manifest.value_type,
        "parts": manifest.parts_as_json() if manifest else {},
        "created": manifest and manifest.created,
        "age_seconds": manifest and round(clock.age(manifest.created)),
        "newest_event": newest,
        "newest_event_age_seconds": newest and round(clock.age(newest)),
        "hold": state["hold"],
        "rollback_target": state["rollback_target"],
        "rollback_error": store.announced["rollback_error"],
        "last_build": state["last_build"],
        "owed": state["owed"],
        "not_yet_erased": state["not_yet_erased"],
        "builds": store.announced["builds"],
        "versions": state["versions"],
        "facets": serving.facets if serving else [],
        "hide_from": hide_from if hide_from and may_read(hide_from) else None,
        "hide_error": view.hiding_trouble(store.live),
        "last_error": fault and fault["text"],
        "last_error_kind": fault and fault["kind"],
    }


def why_not_ready(
    view: HidingView, is_served: Callable[[str], bool], *, strict: bool
) -> str | None:
    """Unless `strict`, a store that has failed to load does not count against the others."""
    stores = view.current()
    if not view.is_settled:
        return "the stores are being loaded"
    if not any(store.live and is_served(name) for name, store in stores.items()):
        return "no store has a live version"
    if strict and (view.store_errors or any(_has_failed(s, view) for s in stores.values())):
        return "a store has failed to load: the status says which"
    return None


def _has_failed(store: StoreView, view: HidingView) -> bool:
    try:
        if store.live:
            view.hidden_for(store.live)
    except NotHiddenError:
        return True
    return store.fault is not None


def _fault_of(store: StoreView, view: HidingView) -> Fault | None:
    if store.fault:
        return store.fault
    if error := view.store_errors.get(store.name):
        return Fault(kind="log", text=error)
    return Fault(kind="source", text=view.source_error) if view.source_error else None
