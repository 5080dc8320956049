"""The object stores that a URL can name, and requests to them through obstore."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any

from ..errors import NightkvError, StorageError

_CLASSES = {"s3": "S3Store", "gs": "GCSStore", "az": "AzureStore"}
SPELLINGS = {"s3a": "s3"} | {scheme: scheme for scheme in _CLASSES}
_ENDPOINTS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT", "AZURE_STORAGE_ENDPOINT", "GOOGLE_BASE_URL")
# Those that mean the same on another machine. The paths of files and a machine's role do not.
_PORTABLE = (
    *_ENDPOINTS,
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_SKIP_SIGNATURE"),
    *("AWS_REGION", "AWS_DEFAULT_REGION", "GOOGLE_SERVICE_ACCOUNT_KEY", "GOOGLE_SKIP_SIGNATURE"),
    *("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_SAS_KEY"),
    *("AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_ACCESS_KEY"),
)
_READ_TIMEOUT = "30s"
_NO_SUCH_OBJECT = ("NoSuchKey", "BlobNotFound")  # as the services themselves say it
_COMPILED = "obstore._obstore"
_compiled: list[str] = []  # that module's file, once this process or its parent has used it


class Changed(NightkvError):
    """The condition of a request did not hold."""


def portable_settings() -> dict[str, str]:
    return {name: os.environ[name] for name in _PORTABLE if name in os.environ}


def allows_http() -> bool:
    return any(os.environ.get(name, "").startswith("http://") for name in _ENDPOINTS)


def split(url: str) -> tuple[str, str]:
    """The bucket's URL, and the key within it."""
    scheme, _, path = url.partition("://")
    bucket, _, key = path.partition("/")
    return f"{scheme}://{bucket}", key


@contextmanager
def request(url: str, *, is_upload: bool = False) -> Iterator[tuple[Any, str]]:
    """A client and a key. Only the service's own word makes a `FileNotFoundError`.

    A gateway that has lost its way answers 404 too, and nothing may be given up for that.
    """
    bucket, key = split(url)
    library = _library(os.getpid())
    errors = library.exceptions
    try:
        yield _client(library, bucket, is_upload, frozendict(portable_settings())), key
    except errors.AlreadyExistsError, errors.PreconditionError:
        raise Changed(f"{url} changed during the build") from None
    except (errors.BaseError, OSError, ValueError) as error:
        if isinstance(error, FileNotFoundError) and any(w in str(error) for w in _NO_SUCH_OBJECT):
            raise
        raise StorageError(f"{url}: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    summary, _, details = str(error).partition("\n\n")
    if "empty path segment" in summary:
        return f"{summary}. A key with // can't be read: rename or delete that object"
    return " ".join(summary.split())[:600] + (" (timed out)" if "TimedOut" in details else "")


@cache
def _client(library: Any, bucket: str, is_upload: bool, settings: frozendict[str, str]) -> Any:
    """The client reads the settings itself. They are here so that a change makes a new one."""
    scheme, _, name = bucket.partition("://")
    # A limit on reading also runs while a request is sent, and one on the whole would cut off a
    # large download. So an upload's parts have the one, and all else has the other.
    limits = {"timeout": "30m"} if is_upload else {"timeout": "6h", "read_timeout": _READ_TIMEOUT}
    return getattr(library.store, _CLASSES[scheme])(
        name,
        client_options={"allow_http": allows_http(), **limits},
        retry_config={"max_retries": 5, "retry_timeout": timedelta(seconds=60)},
    )


@cache
def _library(pid: int) -> Any:
    """obstore's threads don't survive a fork, and it can't start more. So a child loads a copy."""
    if _compiled:
        for name in [name for name in sys.modules if name.partition(".")[0] == "obstore"]:
            del sys.modules[name]
        with tempfile.NamedTemporaryFile(suffix=".so") as copy:
            shutil.copyfile(_compiled[0], copy.name)
            spec: Any = spec_from_file_location(_COMPILED, copy.name)
            spec.loader.exec_module(sys.modules.setdefault(spec.name, module_from_spec(spec)))
    try:
        library = import_module("obstore")
    except ImportError:
        raise NightkvError("a bucket needs obstore: run `pip install '.[s3]'` in a clone") from None
    library.exceptions = import_module("obstore.exceptions")  # type: ignore[attr-defined]
    _compiled.append(str(sys.modules[_COMPILED].__file__))
    return library
