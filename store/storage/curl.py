"""libcurl, set up alike for the client and for downloads."""

import os

import pycurl


def new_curl(ca_file: str | None = None) -> pycurl.Curl:
    """A handle for HTTP and HTTPS alone, that uses no proxy. Any thread may have one."""
    curl = pycurl.Curl()
    curl.setopt(pycurl.NOSIGNAL, True)
    curl.setopt(pycurl.PROXY, "")
    curl.setopt(pycurl.PROTOCOLS, pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS)
    # Programs on OpenSSL honour these two variables, but libcurl leaves them to its caller.
    if file := ca_file or os.environ.get("SSL_CERT_FILE"):
        curl.setopt(pycurl.CAINFO, os.fsencode(file))
    if not ca_file and (folder := os.environ.get("SSL_CERT_DIR")):
        curl.setopt(pycurl.CAPATH, os.fsencode(folder))
    return curl
