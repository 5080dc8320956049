"""The API's description. `docs/http.md` is generated from it."""

from typing import Any

from ...store.limits import MAX_KEY_BYTES
from ..lists.kinds import KINDS
from ..queries import limits

type Json = dict[str, Any]
_TEXT: Json = {"type": "string"}
_KEY: Json = {"type": "string", "minLength": 1, "maxLength": MAX_KEY_BYTES}
_ERRORS = {
    400: "An argument is malformed, or a key is past its limit",
    401: "The token is missing or wrong",
    403: "Scans are not allowed",
    404: "There is no such store or key",
    410: "The pinned version is not published, or no longer kept",
    413: "The body, the batch or its values are past their limit",
    414: "The URL is past its limit",
    500: "A block that the answer needs is damaged",
    503: "No version is loaded, or not yet the release in `Nightkv-Min-Release`",
}


def _object(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _list(items: Json, **bounds: int) -> Json:
    return {"type": "array", "items": items, **bounds}


def _maybe(kind: str) -> Json:
    return {"type": [kind, "null"]}


def _parameter(name: str, meaning: str, schema: Json = _TEXT, place: str = "query") -> Json:
    return {
        "name": name,
        "in": place,
        "description": meaning,
        "schema": schema,
        "required": place == "path",
    }


def _operation(
    summary: str, content: Json, *parameters: Json, errors: tuple[int, ...] = ()
) -> Json:
    problem = {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
    responses = {"200": {"description": "Done", "content": content}}
    responses |= {
        str(code): {"description": _ERRORS[code], "content": problem} for code in sorted(errors)
    }
    return {"summary": summary, "parameters": list(parameters), "responses": responses}


def _json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


def _data(summary: str, content: Json, *parameters: Json, errors: tuple[int, ...] = ()) -> Json:
    pin = _parameter("version", "Answer from this published, kept version")
    usual = (400, 401, 404, 410, 414, 500, 503)
    operation = _operation(summary, content, _STORE, *parameters, pin, errors=usual + errors)
    operation["responses"]["200"]["headers"] = {
        "Nightkv-Version": {"required": True, "schema": _TEXT},
        "Nightkv-Release": {"required": True, "schema": {"type": "integer"}},
        "ETag": {"required": True, "schema": _TEXT},
    }
    operation["responses"]["304"] = {"description": "`If-None-Match` names this version's ETag"}
    return operation


def _recommendations(summary: str, *own: Json, batch: bool = False) -> Json:
    entry = _object(item=_TEXT, score={"type": "number"})
    listed: Json = {"source": {"enum": ["personal", "items", "popular"]}, "items": _list(entry)}
    reply = _object(version=_TEXT, **{"lists": _list(_object(**listed))} if batch else listed)
    whole = {"type": "integer", "maximum": limits.LIST_ITEMS}
    usual = (
        _parameter("n", "How many; by default the build's `--top`", whole | {"minimum": 1}),
        _parameter("offset", "How many to pass over", whole | {"minimum": 0}),
        _parameter("exclude", "An item to leave out; may repeat", _list(_TEXT)),
        _parameter("where", "`FACET:VALUE`; may repeat", _list(_TEXT)),
        _parameter("explain", "1 adds `because` to entries", {"type": "integer", "enum": [0, 1]}),
    )
    return _data(summary, _json(reply), *own, *usual, errors=(413,) * batch)


def _list_paths() -> dict[str, Json]:
    paths = {}
    for kind in KINDS.values():
        path = f"/v1/{{store}}/{kind.route}"
        own = []
        if kind.subject:
            path += f"/{{{kind.subject}}}"
            own.append(_parameter(kind.subject, f"The {kind.subject}'s ID", place="path"))
        if kind.items:
            own.append(_parameter("item", kind.items, _list(_TEXT, maxItems=limits.BASKET_ITEMS)))
        paths[path] = {"get": _recommendations(kind.summary, *own)}

    batch = _recommendations("Many users' lists from one version, in order", batch=True)
    body = {"required": True, "content": _json(_object(users=_BATCH))}
    paths["/v1/{store}/recommendations"]["post"] = batch | {"requestBody": body}
    return paths


def _open(summary: str, content: Json, errors: tuple[int, ...] = ()) -> Json:
    return _operation(summary, content, errors=errors) | {"security": []}


_STORE = _parameter("store", "The store's name", place="path")
_FIELDS = _parameter("fields", "`a,b`: only these members of values that are JSON objects")
_VALUES = _json(_object(version=_TEXT, values=_list({})))
_STATUS = _object(
    name=_TEXT,
    live=_maybe("string"),
    released=_maybe("string"),
    release={"type": "integer"},
    keys=_maybe("integer"),
    value_type=_maybe("string"),
    parts={"type": "object"},
    created=_maybe("string"),
    age_seconds=_maybe("integer"),
    newest_event=_maybe("string"),
    newest_event_age_seconds=_maybe("integer"),
    hold=_maybe("object"),
    rollback_target=_maybe("string"),
    rollback_error=_maybe("string"),
    last_build=_maybe("object"),
    owed=_list(_object(paths=_TEXT, time=_TEXT, checksum=_maybe("string"))),
    not_yet_erased=_list(_TEXT),
    builds=_list(_object(version=_TEXT, time=_TEXT, is_dead={"type": "boolean"})),
    versions=_list(_object(name=_TEXT, keys={"type": "integer"}, state=_TEXT)),
    facets=_list(_TEXT),
    hide_from=_maybe("string"),
    hide_error=_maybe("string"),
    last_error=_maybe("string"),
    last_error_kind=_maybe("string"),
)
_BATCH = _list(_KEY, maxItems=limits.BATCH_KEYS)
_LOOKUP = "Many values from one version, in order: `null` for a miss, base64 for `bytes`"
_PLAIN: Json = {"text/plain": {}}

PATHS: dict[str, Json] = {
    "/v1/{store}/keys/{key}": {
        "get": _data(
            "One value, with its content type",
            {"application/json": {}, "text/plain": {}, "application/octet-stream": {}},
            _parameter("key", "The rest of the path, percent-decoded once", _KEY, "path"),
            _FIELDS,
        )
    },
    "/v1/{store}/lookup": {
        "get": _data(
            _LOOKUP, _VALUES, _parameter("key", "A key; may repeat", _BATCH), _FIELDS, errors=(413,)
        ),
        "post": _data(_LOOKUP, _VALUES, _FIELDS, errors=(413,))
        | {"requestBody": {"required": True, "content": _json(_object(keys=_BATCH))}},
    },
    "/v1/{store}/scan": {
        "get": _data(
            "A page of keys in order. A key that is not UTF-8 comes as `key_base64`",
            _json(
                _object(
                    version=_TEXT,
                    items=_list(_object(key=_TEXT, value={}) | {"required": ["value"]}),
                    next=_maybe("string"),
                )
            ),
            _parameter("prefix", "Only keys that start with this"),
            _parameter("start", "The first key, inclusive"),
            _parameter("end", "The last key, exclusive"),
            _parameter(
                "limit",
                "Keys a page; 100 by default",
                {"type": "integer", "minimum": 1, "maximum": limits.SCAN_ITEMS},
            ),
            _parameter("cursor", "The previous page's `next`. It keeps the bounds and the version"),
            errors=(403,),
        )
    },
    **_list_paths(),
    "/v1": {
        "get": _operation(
            "The status of the server and of each store",
            _json(
                _object(
                    ready={"type": "boolean"},
                    source_error=_maybe("string"),
                    stores={"type": "object", "additionalProperties": _STATUS},
                )
            ),
            errors=(401,),
        )
    },
    "/v1/{store}": {
        "get": _operation(
            "One store's status. `live` is what this server serves, `released` what the log names",
            _json(_STATUS),
            _STORE,
            errors=(400, 401, 404),
        )
    },
    "/healthz": {"get": _open("Whether the worker answers", _PLAIN)},
    "/readyz": {
        "get": _open(
            "Whether a store is served, and none that was found at the start is still loading. "
            "With `?strict=1`, also whether none has failed to load",
            _PLAIN,
            (503,),
        )
    },
    "/metrics": {
        "get": _open(
            "Prometheus metrics, summed over the workers. With `--tokens`, it needs one",
            _PLAIN,
            (401,),
        )
    },
}


def description(*, with_token: bool) -> Json:
    problem = _object(type=_TEXT, title=_TEXT, status={"type": "integer"}, detail=_TEXT)
    return {
        "openapi": "3.1.0",
        "info": {"title": "nightkv", "version": "1"},
        "paths": PATHS,
        "security": [{"token": []}] if with_token else [],
        "components": {
            "schemas": {"Problem": problem},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
