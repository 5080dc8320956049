"""Fetches an input from the web.

It is saved as it was sent. If that is compressed, its reader unpacks it and finds any damage.
"""

import time
from contextlib import closing
from http.client import responses
from string import punctuation
from urllib.parse import quote, urlsplit

import pycurl

from ...store.curl import new_curl
from ..errors import InputError

_TRIES = 4
_TIMEOUT = 60  # seconds, to connect or without a byte; and the longest wait that a server may ask


def origin_of(url: str) -> str:
    """Without passwords and signatures, which must stay out of manifests and messages."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def download(url: str, path: str) -> None:
    with closing(_curl_for(url)) as curl:
        for tries_left in reversed(range(_TRIES)):
            try:
                _save(curl, path)
            except pycurl.error as error:
                fault = f"could not be downloaded: {error.args[-1]}"
                continue
            status = curl.getinfo(pycurl.RESPONSE_CODE)
            if status == 200:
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


def _save(curl: pycurl.Curl, path: str) -> None:
    with open(path, "wb") as file:
        curl.setopt(pycurl.WRITEDATA, file)
        curl.perform()
