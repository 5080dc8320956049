"""A build from start to end: enter the log, run the job, write the tables, publish, prune."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..store import DamagedError, Manifest, NightkvError, NotFoundError, RefusedError, Store
from ..store.erasure.forgotten import Forgotten
from ..store.errors import is_out_of_room
from ..store.gates.change_sets import Base
from ..store.gates.gates import JobGates
from ..store.log.deliveries import checksum_of, paths_of
from ..store.log.objections import Gate
from ..store.releases.draft import Draft, Onto
from ..store.releases.outcome import Outcome
from ..store.retention.pruning import prune
from .api.job import Job
from .engines import start_engine
from .errors import InputError
from .options import BuildOptions, PathLike, Sources, by_name
from .runtime.progress import Progress
from .runtime.workspace import clear_ledger, scratch_in, workspace_of
lazy from .api.flow import Flow, new_flow
lazy from .inputs.download import origin_of
lazy from .job_file import job_of
lazy from .output import recipe
lazy from .output.version import write_version
lazy from .runtime.ledger import Ledger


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
    return run_build(job, store, by_name(inputs), options or BuildOptions(), progress)


def run_build(
    job: Job | Callable[[], Job],
    store: Store | PathLike,
    sources: dict[str, list[str]],
    options: BuildOptions,
    progress: Progress | None = None,
    checksum: str | Callable[[], str] | None = None,
) -> Outcome:
    """`checksum` tells what the rows hold, if they come from no file."""
    store = store if isinstance(store, Store) else Store(store)
    draft = Draft(store, options.version, onto=_onto(store, sources, options, checksum))

    def base_for(flow: Flow) -> Base:
        if checksum:
            return draft.base_for(checksum if isinstance(checksum, str) else checksum())
        return draft.base_for(checksum_of(flow.runner.inputs.checksums(flow.runner.each_source)))

    while True:
        with draft:
            try:
                changes = base_for if options.onto else None
                built, own_gates = _write(
                    job, store, draft, sources, options, progress, _live(store), changes
                )
                outcome = draft.finish(
                    built, options.gates, own_gates, publish=options.publish, force=options.force
                )
                break
            except NightkvError, OSError:
                if not draft.is_behind:
                    raise
                if _has_pipe(sources):
                    raise RefusedError("`nightkv forget` ended this build: run it again") from None
        _wait_until_deleted(store, draft.version)  # and start again, without the forgotten rows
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
        built, _ = _write(
            job or job_of(past),
            store,
            draft,
            recipe.sources_of(past),
            options,
            progress,
            past,
            (lambda _: Base(store.folder(onto), store.manifest(onto))) if onto else None,
        )
    if built.inputs_not_in(past):
        raise InputError(f"{built.inputs_not_in(past)[0].path} has changed since {like} was built")
    return built.fingerprint == past.fingerprint, built


def _onto(
    store: Store, sources: dict[str, list[str]], options: BuildOptions, checksum: object
) -> Onto | None:
    if not options.onto:
        return None
    live = store.live()  # before the build would make a store
    with suppress(NotFoundError, DamagedError):
        base = store.manifest(live)
        if not base.takes_changes:
            raise RefusedError(f"--onto changes loaded keys, and {live} was built by `{base.job}`")
    paths = [
        f"{name}={_as_recorded(path)}" if name else _as_recorded(path)
        for name, listed in sources.items()
        for path in listed
    ]
    described, has_paths = (
        paths_of(paths) or recipe.DATA_FRAME,
        bool(paths) and not _has_pipe(sources),
    )
    if options.version and not has_paths:  # then that is what tells its retry from the next night
        described, has_paths = f"{described} as {options.version}", True
    return Onto(
        options.onto,
        described,
        has_paths,
        accepts_repeat=options.force or Gate.REPEAT in options.gates.accept,
        checksum=checksum if isinstance(checksum, str) else None,
    )


def _as_recorded(path: str) -> str:
    if path.startswith(("http://", "https://")):
        return origin_of(path)
    return path if path == "-" or "://" in path else os.path.abspath(path)


def _has_pipe(sources: dict[str, list[str]]) -> bool:
    paths = (path for listed in sources.values() for path in listed)
    return any(path == "-" or ("://" not in path and Path(path).is_fifo()) for path in paths)


def _wait_until_deleted(store: Store, version: str) -> None:
    """By a `forget` on another machine, which could not wait for this build."""
    while (claim := store.state().deleting.get(version)) and not claim.is_dead:
        time.sleep(0.1)


def _live(store: Store) -> Manifest | None:
    with suppress(NightkvError):
        return store.manifest(store.live())
    return None


def _files_of(store: Store, manifest: Manifest | None) -> set[str]:
    """Their checksums."""
    with suppress(NightkvError):
        if manifest:
            return {file.checksum for file in store.whole_manifest(manifest.version).inputs}
    return set()


def _write(
    job: Job | Callable[[], Job],
    store: Store,
    draft: Draft,
    sources: dict[str, list[str]],
    options: BuildOptions,
    progress: Progress | None,
    previous: Manifest | None,
    base_for: Callable[[Flow], Base] | None,
) -> tuple[Manifest, JobGates | None]:
    forgotten = Forgotten.load(store, draft.forgotten)
    workspace = workspace_of(store, options.work_dir)
    try:
        with (
            scratch_in(workspace, forgotten.number) as scratch,
            start_engine(options, scratch) as engine,
        ):
            draft.check_mine()  # any later `forget` will find the scratch folder
            job = job if isinstance(job, Job) else job()
            ledger = None
            if job.cache and options.cache and engine.keeps_files:
                only_files = _files_of(store, previous) if job.copies_input else None
                ledger = Ledger(workspace, type(job), only_files)
            flow = new_flow(
                job, engine, sources, options, progress, ledger=ledger, forgotten=forgotten
            )
            base = base_for(flow) if base_for else None
            flow.previous = base.manifest if base else previous
            return write_version(job, flow, draft, options, base), flow.gates
    except OSError as error:
        if is_out_of_room(error):  # what this night remembered must not fail the next
            clear_ledger(workspace)
            error.filename = error.filename or str(workspace)
        raise
