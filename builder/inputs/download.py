"""Fetches an input from the web."""

import os
import time
import zlib
from collections.abc import Iterator
from contextlib import closing
from http.client import responses
from string import punctuation
from typing import BinaryIO
from urllib.parse import quote, urlsplit

import pycurl

from ...store.storage.curl import new_curl
from ..errors import InputError

_TRIES = 4
_FOR_GOOD = (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_TOO_MANY_REDIRECTS)
_PACKED = (b"gzip", b"x-gzip", b"deflate")  # a bucket sends what it stores, whatever was asked for
_PIECE = 16 << 10  # which unpacks to 17 MB at most
_TIMEOUT = 60  # seconds, to connect or without a byte; and the longest wait that a server may ask


def origin_of(url: str) -> str:
    """Without passwords and signatures, which must stay out of manifests and messages."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def download(url: str, path: str) -> None:
    with closing(_curl_for(url)) as curl:
        for tries_left in reversed(range(_TRIES)):
            try:
                encoding = _save(curl, path)
            except pycurl.error as error:
                fault = f"could not be downloaded: {error.args[-1]}"
                if error.args[0] in _FOR_GOOD:
                    break
                continue
            status = curl.getinfo(pycurl.RESPONSE_CODE)
            if status == 200:
                if encoding in _PACKED:
                    _unpack(path, url)
                return
            fault = f"answered {status} {responses.get(status, '')}"
            wait = curl.getinfo(pycurl.RETRY_AFTER)
            if not (tries_left and 0 < wait <= _TIMEOUT):
                break
            time.sleep(wait)
    raise InputError(f"{origin_of(url)} {fault}")


def _curl_for(url: str) -> pycurl.Curl:
    curl = new_curl()
    curl.setopt(pycurl.URL, quote(url, safe=punctuation))  # libcurl takes no spaces
    curl.setopt(pycurl.USERAGENT, "nightkv")
    curl.setopt(pycurl.HTTPHEADER, ["Accept-Encoding: identity"])
    curl.setopt(pycurl.FOLLOWLOCATION, True)
    curl.setopt(pycurl.CONNECTTIMEOUT, _TIMEOUT)
    curl.setopt(pycurl.LOW_SPEED_LIMIT, 1)
    curl.setopt(pycurl.LOW_SPEED_TIME, _TIMEOUT)
    curl.setopt(pycurl.BUFFERSIZE, 1 << 20)
    # Python acts on Ctrl-C only while its own code runs, and a silent server would let none run.
    curl.setopt(pycurl.NOPROGRESS, False)
    curl.setopt(pycurl.XFERINFOFUNCTION, lambda *_: None)
    return curl


def _save(curl: pycurl.Curl, path: str) -> bytes:
    """Save the reply as it is sent, and return its Content-Encoding."""
    headers: dict[bytes, bytes] = {}

    def on_header(line: bytes) -> None:
        if line.startswith(b"HTTP/"):  # the reply before this one was a redirect
            headers.clear()
        name, _, value = line.lower().partition(b":")
        headers[name] = value.strip()

    with open(path, "wb") as file:
        curl.setopt(pycurl.WRITEDATA, file)
        curl.setopt(pycurl.HEADERFUNCTION, on_header)
        curl.perform()
    return headers.get(b"content-encoding", b"")


def _unpack(path: str, url: str) -> None:
    """libcurl could do this, but takes a stream that is cut short for a whole one."""
    with open(path, "rb") as packed:
        os.unlink(path)
        with open(path, "wb") as file:
            try:
                file.writelines(_inflated(packed))
            except zlib.error as error:
                raise InputError(f"{origin_of(url)} is damaged: {error}") from None


def _inflated(packed: BinaryIO) -> Iterator[bytes]:
    """One stream after another, each with the header of gzip or of zlib."""
    data = packed.read(_PIECE)
    while data:
        stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
        while not stream.eof:
            if not data:
                raise zlib.error("it is cut short")
            yield stream.decompress(data)
            data = stream.unused_data or packed.read(_PIECE)
