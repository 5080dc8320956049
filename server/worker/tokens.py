"""Token files. One process reads them, so that all workers agree and a new one can always start."""

import logging
import re
import threading
import tomllib
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from ...store import NightkvError
from ..options import ServerOptions
from ..swap.in_process import keep_tidy
from ..swap.shared import SharedDocument

log = logging.getLogger("nightkv")


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    token: str | list[str]  # two, while one replaces the other
    stores: str | list[str]


def digest_of(token: bytes) -> str:
    """Tokens are compared by this, so that the time taken betrays nothing of them."""
    return sha256(token).hexdigest()


def read_token(text: str, source: str) -> str:
    # A secret that failed to arrive must not open the door.
    if not re.fullmatch("[ -~]+", token := text.strip()):
        raise NightkvError(f"the token in {source} is empty or not ASCII")
    return token


class TokenFiles:
    """`shared` has each caller's name and stores, by the digest of its token."""

    def __init__(self, options: ServerOptions) -> None:
        self._options, self._error = options, ""
        self.shared = SharedDocument()
        self._announce(self._callers())
        if options.token_file or options.tokens:
            keep_tidy(self, threading.Event(), every=0.25)

    def tidy(self) -> None:
        try:
            if (callers := self._callers()) != self._announced:
                self._announce(callers)
                log.info("the tokens have changed")
            self._error = ""
        except (NightkvError, OSError) as error:  # it may be half written
            if str(error) != self._error:
                log.error("%s, so the last good tokens hold", error)
            self._error = str(error)

    def _announce(self, callers: dict[str, Any]) -> None:
        self._announced = callers
        with self.shared.editing() as document:
            document["callers"] = callers

    def _callers(self) -> dict[str, Any]:
        options = self._options
        found: list[tuple[str, str, str, str | list[str]]] = []
        if options.token_file:
            found.append((_text_of(options.token_file), options.token_file, "", ["*"]))
        elif options.token is not None:
            found.append((options.token, "the settings", "", ["*"]))
        for name, entry in _entries(options.tokens).items() if options.tokens else ():
            tokens = [entry.token] if isinstance(entry.token, str) else entry.token
            found += [(t, f"[{name}] of {options.tokens}", name, entry.stores) for t in tokens]
        callers: dict[str, Any] = {}
        for text, source, name, stores in found:
            digest = digest_of(read_token(text, source).encode())
            if callers.setdefault(digest, [name, stores])[0] != name:
                raise NightkvError(f"the token in {source} is another caller's too")
        return callers


def _entries(file: str) -> dict[str, _Entry]:
    form = 'give each caller a table, as in [web], token = "...", stores = ["shop*"]'
    entries, name = {}, ""
    try:
        for name, table in tomllib.loads(_text_of(file)).items():
            entries[name] = msgspec.convert(table, _Entry)
    except ValueError as error:
        where = f"[{name}] of {file}" if name else file
        raise NightkvError(f"{where} can't be read ({error}): {form}") from None
    if not entries:
        raise NightkvError(f"{file} names no caller: {form}")
    return entries


def _text_of(file: str) -> str:
    return Path(file).read_text("utf-8-sig", "replace")
