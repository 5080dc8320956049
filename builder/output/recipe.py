"""How a version was made: written into its manifest, and read back to make it again."""

import json
import sys
from dataclasses import asdict, replace
from typing import Any

import msgspec

from ...store import Manifest
from ...store.version.contents import InputInfo
from ..api.job import Job
from ..errors import InputError
from ..inputs.files import FoundPath
from ..options import BuildOptions, InputOptions

MODULE = "nightkv_job"  # the name under which a job's file is loaded
DATA_FRAME = "(a data frame)"


def describe(job: Job, options: BuildOptions) -> tuple[str, dict[str, Any]]:
    """The job's name, and all the settings that its tables depend on."""
    kind = type(job)
    name = f"{kind.__module__}.{kind.__qualname__}"
    if kind.__module__ == MODULE:
        name = f"{sys.modules[MODULE].__file__}:{kind.__name__}"
    elif kind.__module__.startswith("nightkv.builder.jobs."):
        name = kind.__name__.lower()
    settings = {
        "parameters": job.parameters(),
        "reading": {
            key: value for key, value in asdict(options.reading).items() if value is not None
        },
        "compress": options.compress,
        "partitions": options.partitions,
    }
    return name, as_plain_json(settings)


def as_plain_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=_spelled), parse_constant=lambda _: None)


def _spelled(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def options_of(past: Manifest, options: BuildOptions) -> BuildOptions:
    settings = past.settings
    reading = msgspec.convert(settings["reading"], InputOptions)
    if past.job == "load" and past.built_in_format < 3:  # it ignored its placeholders
        reading = replace(reading, placeholders=None)
    return replace(
        options, reading=reading, compress=settings["compress"], partitions=settings["partitions"]
    )


def sources_of(past: Manifest) -> dict[str, list[str]]:
    sources: dict[str, list[str]] = {}
    for file in past.inputs:
        sources.setdefault(file.name, []).append(file.table or _path_of(file))
    return sources


def _path_of(file: InputInfo) -> str:
    if file.depth is None:
        return file.path
    path = FoundPath(file.path)
    path.depth = file.depth
    return path


def check_inputs(past: Manifest) -> None:
    for recorded in past.inputs:
        if recorded.path in ("-", DATA_FRAME):
            raise InputError(f"{past.version} came from a pipe or a data frame, which is gone")
