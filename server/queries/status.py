"""A server's state as JSON, for `/v1`, the probes, the metrics and the page."""

from collections.abc import Callable
from typing import Any

from ...store import clock
from ..swap.view import StoreView, View


def of_server(
    view: View, stores: dict[str, StoreView], may_read: Callable[[str], bool]
) -> dict[str, Any]:
    return {
        "ready": not why_not_ready(view, view.stores),
        "source_error": view.source_trouble(may_read),
        "stores": {name: of_store(store, view) for name, store in stores.items()},
    }


def of_store(store: StoreView, view: View) -> dict[str, Any]:
    """`live` is what this server serves; `released`, what the log says that it should."""
    state, manifest = store.announced["state"], store.live and store.live.manifest
    serving = manifest and manifest.serving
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
        "builds": store.announced["builds"],
        "versions": state["versions"],
        "facets": serving.facets if serving else [],
        "hide_from": serving and serving.hide_from,
        "hide_error": view.why_not_hidden(store.live),
        "last_error": store.error or view.store_errors.get(store.name) or view.source_error,
    }


def why_not_ready(view: View, stores: dict[str, StoreView]) -> str | None:
    """A store that is damaged, or new and still loading, does not count against the others."""
    if not any(store.live for store in stores.values()):
        return "no store has a live version"
    return None if view.is_settled else "the stores are being loaded"
