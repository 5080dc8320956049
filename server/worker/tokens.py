"""Token files. One process reads them, so that all workers agree and a new one can always start."""

import logging
import re
import threading
import time
import tomllib
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ...store import NightkvError
from ..options import ServerOptions
from ..swap.in_process import keep_tidy
from ..swap.shared import SharedDocument

log = logging.getLogger("nightkv")
_GRACE_SECONDS = 4  # an editor may empty a file, or move it away, before it writes the new one
_FORM = 'give each caller a table, as in [web], token = "...", stores = ["shop*"]'
# Every caller can read these, so they name no file and no other caller.
_MALFORMED = "a file of tokens is malformed, so its last good content holds"
_NOBODY = "a file of tokens is gone or names nobody, so it lets nobody in"


class _Grant(NamedTuple):
    token: str
    name: str
    stores: str | list[str]


class _Trouble(NamedTuple):
    cause: str  # for the log
    public: str


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    token: str | list[str] = ""  # two, while one replaces the other. To take it out is to revoke it
    stores: str | list[str] | None = None


def digest_of(token: bytes) -> str:
    """Tokens are compared by this, so that the time taken betrays nothing of them."""
    return sha256(token).hexdigest()


def read_token(text: str, source: str) -> str:
    # A secret that failed to arrive must not open the door.
    if not (token := text.strip()):
        raise _NobodyError(f"the token in {source} is empty")
    if not re.fullmatch("[ -~]+", token):
        raise NightkvError(f"the token in {source} is not ASCII")
    return token


class _NobodyError(NightkvError):
    """A file names no caller."""


class TokenFiles:
    """`shared` has each caller's name and stores, by the digest of its token."""

    def __init__(self, options: ServerOptions) -> None:
        self.shared = SharedDocument()
        self._announced: dict[str, Any] = {}
        self._logged = ""
        self._sources: list[_Source] = []
        if options.token_file:
            self._sources.append(_Source(partial(_one_token, options.token_file)))
        elif options.token is not None:
            fixed = _Grant(read_token(options.token, "the settings"), "", ["*"])
            self._sources.append(_Source(lambda: [fixed]))
        if options.tokens:
            self._sources.append(_Source(partial(_named_tokens, options.tokens)))
        self._announce(None)
        if options.token_file or options.tokens:
            keep_tidy(self, threading.Event(), every=0.25)

    def tidy(self) -> None:
        errors = [error for source in self._sources if (error := source.refresh())]
        try:
            self._announce(errors[0].public if errors else None)
        except NightkvError as error:
            errors.append(_Trouble(str(error), _MALFORMED))
            self._publish(self._announced | {"error": _MALFORMED})
        told = "; ".join(f"{error.cause}: {error.public}" for error in errors)
        if told and told != self._logged:
            log.error("%s", told)
        self._logged = told

    def _announce(self, error: str | None) -> None:
        callers: dict[str, Any] = {}
        for token, name, stores in (grant for source in self._sources for grant in source.grants):
            other = callers.setdefault(digest_of(token.encode()), [name, stores])[0]
            if other != name:
                raise NightkvError(f"the token of [{name}] is another caller's too")
        if self._announced and callers != self._announced["callers"]:
            log.info("the tokens have changed")
        self._publish({"callers": callers, "error": error})

    def _publish(self, announced: dict[str, Any]) -> None:
        if announced != self._announced:
            self._announced = announced
            with self.shared.editing() as document:
                document.update(announced)


class _Source:
    """One file's tokens. At the start, any fault of it is an error."""

    def __init__(self, read: Callable[[], list[_Grant]]) -> None:
        self._read = read
        self.grants = read()
        self._named_somebody_at = time.monotonic()

    def refresh(self) -> _Trouble | None:
        try:
            self.grants, trouble = self._read(), None
        except (_NobodyError, OSError) as error:
            if time.monotonic() < self._named_somebody_at + _GRACE_SECONDS:
                return None
            self.grants = []
            return _Trouble(str(error), _NOBODY)
        except NightkvError as error:
            trouble = _Trouble(str(error), _MALFORMED if self.grants else _NOBODY)
        self._named_somebody_at = time.monotonic()
        return trouble


def _one_token(file: str) -> list[_Grant]:
    return [_Grant(read_token(_text_of(file), file), "", ["*"])]


def _named_tokens(file: str) -> list[_Grant]:
    grants = []
    for name, entry in _entries(file).items():
        tokens = [entry.token] if isinstance(entry.token, str) else entry.token
        for text in filter(str.strip, tokens):
            if entry.stores is None:
                raise NightkvError(f"[{name}] of {file} names no stores: {_FORM}")
            grants.append(_Grant(read_token(text, f"[{name}] of {file}"), name, entry.stores))
    if not grants:
        raise _NobodyError(f"{file} names no caller with a token: {_FORM}")
    return grants


def _entries(file: str) -> dict[str, _Entry]:
    entries, name = {}, ""
    try:
        for name, table in tomllib.loads(_text_of(file)).items():
            entries[name] = msgspec.convert(table, _Entry)
    except ValueError as error:
        where = f"[{name}] of {file}" if name else file
        raise NightkvError(f"{where} can't be read ({error}): {_FORM}") from None
    return entries


def _text_of(file: str) -> str:
    return Path(file).read_text("utf-8-sig", "replace")
