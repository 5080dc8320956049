"""Finds a job by its name: in a Python file, or as a manifest gives it."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

import cloudpickle
import msgspec

from ..store import Manifest
from .api.job import Job
from .errors import JobError
from .jobs import BUILT_IN, built_in
from .output.recipe import MODULE


def load_job(reference: str, parameters: dict[str, Any]) -> Job:
    """The job in `file.py`, or `file.py:Name`. Text parameters take their default's type."""
    file, _, name = reference.partition(".py:")
    path = Path(f"{file}.py" if name else file).absolute()
    if not path.is_file():
        raise JobError(f"there is no job file {path}")
    spec = importlib.util.spec_from_file_location(MODULE, path)
    assert spec and spec.loader
    module = sys.modules[MODULE] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # last, so that a neighbour can't shadow a library
    known = set(sys.modules)
    # The file and the modules beside it travel inside the tasks, so a cluster needs no copies.
    # For that they must load now, even if they are imported lazily.
    lazy_imports = sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(lambda importer, *_: not _is_beside(importer, path))
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise JobError.reporting(error, str(path)) from error
    finally:
        sys.set_lazy_imports_filter(lazy_imports)
    for loaded in {MODULE, *sys.modules.keys() - known}:
        if _is_beside(loaded, path):
            cloudpickle.register_pickle_by_value(sys.modules[loaded])

    classes = [value for value in vars(module).values() if isinstance(value, type)]
    jobs = {job.__name__: job for job in classes if issubclass(job, Job) and job is not Job}
    own = [job for job in jobs.values() if job.__module__ == MODULE and not job.__subclasses__()]
    if name not in jobs and (name or len(own) != 1):
        raise JobError(
            f"{path} defines these subclasses of Job: {', '.join(jobs) or 'none'}. "
            f"Define just one, or choose with {path.name}:NAME"
        )
    job = jobs[name] if name else own[0]
    return job(**{key: _typed(job, key, value) for key, value in parameters.items()})


def _is_beside(module: str | None, path: Path) -> bool:
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return Path(file or "/").parent == path.parent


def _typed(job: type[Job], name: str, value: Any) -> Any:
    default = getattr(job, name, None)
    if not isinstance(value, str) or default is None or isinstance(default, str):
        return value
    try:
        return msgspec.json.decode(value, type=type(default))
    except (msgspec.MsgspecError, TypeError) as error:
        raise JobError(f"--param {name}={value} does not suit its default, {default!r}") from error


def job_of(past: Manifest) -> Job:
    parameters = past.settings.get("parameters", {})
    if past.job in BUILT_IN:
        return built_in(past.job)(**parameters)
    if ".py:" not in past.job:
        raise JobError(
            f"{past.version} was built from Python by {past.job}: pass that job to rebuild"
        )
    return load_job(past.job, parameters)
