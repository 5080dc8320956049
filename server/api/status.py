"""A server's state as JSON, for `/v1`, the probes, the metrics and the page."""

from typing import Any

from ...store import clock
from ..following.view import StoreView, View


def of_server(view: View) -> dict[str, Any]:
    stores = {name: of_store(store, view) for name, store in sorted(view.current().items())}
    return {"ready": not why_not_ready(view), "source_error": view.source_error, "stores": stores}


def of_store(store: StoreView, view: View) -> dict[str, Any]:
    """`live` is what this server serves; `released`, what the log says that it should."""
    state, manifest = store.posting["state"], store.live and store.live.manifest
    newest = manifest and manifest.newest_event
    return {
        "name": store.store.name,
        "live": manifest and manifest.version,
        "released": state["live"],
        "release": store.release,
        "keys": manifest and manifest.keys,
        "value_type": manifest and manifest.value_type,
        "created": manifest and manifest.created,
        "age_seconds": manifest and round(clock.age(manifest.created)),
        "newest_event": newest,
        "newest_event_age_seconds": newest and round(clock.age(newest)),
        "hold": state["hold"],
        "rollback_target": state["rollback_target"],
        "versions": state["versions"],
        "last_error": store.error or view.source_error,
    }


def why_not_ready(view: View) -> str | None:
    """A store whose first build is still running does not count against the others."""
    stores = view.current()
    for name, store in stores.items():
        if store.live is None and (store.error or store.posting["state"]["live"]):
            return f"{name} is not loaded"
    return None if any(store.live for store in stores.values()) else "no store has a live version"
