"""A build from start to end: enter the log, run the job, write the tables, publish, prune."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from ..store import Manifest, NightkvError, Store
from ..store.releases.draft import Draft, Outcome
from ..store.releases.retention import prune
from .engines import start_engine
from .errors import InputError
from .job import Job
from .options import BuildOptions
from .progress import Progress
from .workspace import scratch_in, workspace_of

PathLike = str | os.PathLike[str]
Sources = PathLike | Sequence[PathLike] | Mapping[str, PathLike | Sequence[PathLike]]


def build(
    job: Job | Callable[[], Job],
    store: Store | PathLike,
    inputs: Sources,
    options: BuildOptions | None = None,
    progress: Progress | None = None,
) -> Outcome:
    """Run `job` on `inputs`, and publish the result unless something stands in the way.

    `inputs` is a file, folder, glob or URL; a list of those; or a dict of such lists by name.
    """
    store = store if isinstance(store, Store) else Store(store)
    options = options or BuildOptions()
    with Draft(store, options.version) as draft:
        built = _write(job, store, draft, by_name(inputs), options, progress)
        outcome = draft.finish(built, options.gates, publish=options.publish, force=options.force)
    # The build stands, whatever becomes of this. The next prune finishes what it leaves.
    with suppress(OSError, NightkvError):
        prune(store, options.retention)
    return outcome


def rebuild(
    store: Store | PathLike,
    like: str,
    options: BuildOptions | None = None,
    progress: Progress | None = None,
    job: Job | None = None,
) -> tuple[bool, Manifest]:
    """Build a past version again from its recorded inputs and settings. Say whether it matches.

    Nothing is kept or published. A job that was defined in a program must be passed in.
    """
    from . import recipe

    store = store if isinstance(store, Store) else Store(store)
    past = store.manifest(like)
    recipe.check_inputs(past)
    options = replace(recipe.options_of(past, options or BuildOptions()), cache=False)
    with Draft(store) as draft:
        built = _write(
            job or recipe.job_of(past), store, draft, recipe.sources_of(past), options, progress
        )
    if built.inputs_not_in(past):
        raise InputError(f"{built.inputs_not_in(past)[0].path} has changed since {like} was built")
    return built.fingerprint == past.fingerprint, built


def by_name(inputs: Sources) -> dict[str, list[str]]:
    named = inputs if isinstance(inputs, Mapping) else {"": inputs}
    return {
        name: [os.fspath(s) for s in ([given] if isinstance(given, str | os.PathLike) else given)]
        for name, given in named.items()
    }


def _write(
    job: Job | Callable[[], Job],
    store: Store,
    draft: Draft,
    sources: dict[str, list[str]],
    options: BuildOptions,
    progress: Progress | None,
) -> Manifest:
    workspace = workspace_of(store, options.work_dir)
    with scratch_in(workspace) as scratch, start_engine(options, scratch) as engine:
        from .version import write_version  # only now: the workers are loading Polars meanwhile

        job = job if isinstance(job, Job) else job()
        return write_version(job, engine, sources, draft, workspace, options, progress)
