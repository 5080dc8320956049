"""A build from start to end: enter the log, run the job, write the tables, publish, prune."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..store import Manifest, NightkvError, RefusedError, Store
from ..store.errors import is_out_of_room
from ..store.forgotten import Forgotten
from ..store.releases.change_sets import Base, live_base
from ..store.releases.draft import Draft, Outcome
from ..store.releases.retention import prune
from .api.job import Job
from .engines import start_engine
from .errors import InputError
from .options import BuildOptions, PathLike, Sources, by_name
from .runtime.progress import Progress
from .runtime.workspace import clear_ledger, scratch_in, workspace_of
lazy from .job_file import job_of
lazy from .output import recipe
lazy from .output.version import write_version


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
    sources, outcome = by_name(inputs), None
    if options.onto:
        store.live()  # before the build would make a store
    while outcome is None:
        outcome = _attempt(job, store, sources, options, progress)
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
    store = store if isinstance(store, Store) else Store(store)
    past = store.whole_manifest(store.name_of(like))
    if past.forgotten_from:
        raise RefusedError(f"{like} can't be built again: `nightkv forget` has changed it since")
    recipe.check_inputs(past)
    options = replace(recipe.options_of(past, options or BuildOptions()), cache=False)
    onto = past.onto and store.name_of(past.onto)
    with Draft(store, nightly=False) as draft:
        built = _write(
            job or job_of(past),
            store,
            draft,
            recipe.sources_of(past),
            options,
            progress,
            Forgotten.of(store),
            past,
            Base(store.folder(onto), store.manifest(onto)) if onto else None,
        )
    if built.inputs_not_in(past):
        raise InputError(f"{built.inputs_not_in(past)[0].path} has changed since {like} was built")
    return built.fingerprint == past.fingerprint, built


def _attempt(
    job: Job | Callable[[], Job],
    store: Store,
    sources: dict[str, list[str]],
    options: BuildOptions,
    progress: Progress | None,
) -> Outcome | None:
    """None if `forget` ended it, so that it must start again without the forgotten rows."""
    with Draft(store, options.version) as draft:
        forgotten = Forgotten.of(store)
        try:
            base = live_base(store, force=options.force) if options.onto else None
            built = _write(
                job, store, draft, sources, options, progress, forgotten, _live(store), base
            )
            return draft.finish(built, options.gates, publish=options.publish, force=options.force)
        except NightkvError, OSError:
            if not draft.is_ousted_by_forget:
                raise
            paths = (path for listed in sources.values() for path in listed)
            if any(path == "-" or ("://" not in path and Path(path).is_fifo()) for path in paths):
                raise RefusedError("`nightkv forget` ended this build: run it again") from None
    while (claim := store.state().deleting.get(draft.version)) and not claim.is_dead:
        time.sleep(0.1)
    return None


def _live(store: Store) -> Manifest | None:
    with suppress(NightkvError):
        return store.manifest(store.live())
    return None


def _write(
    job: Job | Callable[[], Job],
    store: Store,
    draft: Draft,
    sources: dict[str, list[str]],
    options: BuildOptions,
    progress: Progress | None,
    forgotten: Forgotten,
    previous: Manifest | None,
    base: Base | None,
) -> Manifest:
    if base and base.manifest.settings.get("compress"):
        options = replace(options, compress=True)
    workspace = workspace_of(store, options.work_dir)
    try:
        with scratch_in(workspace, forgotten) as scratch, start_engine(options, scratch) as engine:
            draft.check_mine()  # any later `forget` will find the scratch folder
            job = job if isinstance(job, Job) else job()
            return write_version(
                job, engine, sources, draft, workspace, options, progress, forgotten, previous, base
            )
    except OSError as error:
        if is_out_of_room(error):  # what this night remembered must not fail the next
            clear_ledger(workspace)
            error.filename = error.filename or str(workspace)
        raise
