"""The commands that change which versions are live and kept."""

from typing import IO

import click

from ...store import NightkvError, Store
from ...store.log.record import summary_of
from ...store.releases import commands
from ...store.retention import pruning as retention
from ...store.version.report import some
from ..console import say, say_debts, show, show_json
from ..parameters import STORE, json_option, retention_options, store_argument
from ..usage import command, refuse
lazy from ... import builder
lazy from ...builder.runtime.workspace import make_room, workspace_of
lazy from ...store.erasure.forgetting import Forgetting, MistakableError
lazy from ...store.releases.copying import copy_store

_INPUTS_LISTED = 20
work_dir_option = click.option(
    "--work-dir", metavar="DIR", type=click.Path(exists=True), help="The one that builds are given."
)
reason_option = click.option("--reason", default="", help="Why, for the history.")


@command()
@store_argument
@click.option(
    "--to", metavar="VERSION", help="Go back to this one, and withdraw all that came after."
)
@click.option("--no-hold", is_flag=True, help="Let the next build go live as usual.")
@click.option(
    "--force", is_flag=True, help="With --to: allow any version, and write past a damaged record."
)
@reason_option
@json_option
def rollback(
    store: Store, to: str | None, no_hold: bool, force: bool, reason: str, as_json: bool
) -> None:
    """Withdraw the live version, return to the last good one, and hold the store.

    Example: nightkv rollback data/shop --reason "prices are wrong"
    """
    if to is None:
        refuse(["--force"], "without --to")
    done = commands.rollback(store, to, hold=not no_hold, force=force, reason=reason)
    if done.withdrawn and (lacks := _lacks(store, done.live, done.withdrawn[0])):
        say(f"Unlike {done.withdrawn[0]}, {done.live} does not have {', '.join(lacks)}.")
    if as_json:
        facts = {name: getattr(done, name) for name in ("live", "withdrawn", "held", "passed_over")}
        suspects = [file.path for file in done.suspect_inputs]
        show_json(facts | {"suspect_inputs": suspects, "owed": summary_of(done.owed)})
        return
    for fault in done.passed_over:
        say(f"Passed over: {fault}.")
    show(
        f"{done.live} is live."
        + (f" Withdrawn: {', '.join(done.withdrawn)}." if done.withdrawn else "")
    )
    if files := done.suspect_inputs:
        show(f"These inputs were new in {', '.join(reversed(done.withdrawn))}:")
        for file in files[:_INPUTS_LISTED]:
            show(f"  {file.path} ({file.rows:,} rows)")
        if len(files) > _INPUTS_LISTED:
            show(f"  and {len(files) - _INPUTS_LISTED:,} more, which the manifests list")
    say_debts(done.owed)
    if done.held:
        say(f"No build goes live until `nightkv resume {store.location}`.")


def _lacks(store: Store, live: str, withdrawn: str) -> list[str]:
    """What callers could ask a moment ago, and now can't."""
    try:
        now, before = store.manifest(live).serving, store.manifest(withdrawn).serving
    except NightkvError:
        return []
    if before is None:
        return []
    routes = (
        ["`together`", "`again`", "`where`", "`explain`", "today's clicks"] if now is None else []
    )
    facets = [f"the facet {name}" for name in before.facets if not now or name not in now.facets]
    is_shown = before.hide_from and before.hide_from != (now and now.hide_from)
    return routes + facets + ([f"--hide-from {before.hide_from}"] if is_shown else [])


@command()
@store_argument
@click.argument("version")
@reason_option
def publish(store: Store, version: str, reason: str) -> None:
    """Verify a kept version and make it live, whatever the gates or a hold say.

    The exit status is 3 if it is a change set that would go live out of order.
    """
    changed = commands.publish(store, version, reason)
    show(f"{version} is live." if changed else f"{version} was already live.")
    state = store.state()
    say_debts(state.debts)
    if state.hold:
        say(f"The store stays on hold until `nightkv resume {store.location}`.")


@command()
@store_argument
@reason_option
def hold(store: Store, reason: str) -> None:
    """Keep builds from going live."""
    show(f"{store.name} {'is' if commands.hold(store, reason) else 'was already'} on hold.")


@command()
@store_argument
@reason_option
def resume(store: Store, reason: str) -> None:
    """Lift the hold, so that the next build can go live."""
    lifted = commands.resume(store, reason)
    show(f"{store.name} {'is no longer' if lifted else 'was not'} on hold.")


@command()
@store_argument
@retention_options
@click.option("--dry-run", is_flag=True, help="Only list what would go.")
@work_dir_option
def prune(
    store: Store,
    keep: int,
    keep_unpublished: int,
    older_than: float | None,
    dry_run: bool,
    work_dir: str | None,
) -> None:
    """Delete old versions, and what dead builds left.

    The live version, its rollback target and builds in progress always stay.
    """
    if not dry_run and make_room(workspace_of(store, work_dir)):
        show("Cleared the ledger, as the disk is nearly full.")
    policy = retention.Retention(keep, keep_unpublished, older_than)
    names = (
        retention.prunable(store, store.state(), policy)
        if dry_run
        else retention.prune(store, policy)
    )
    show(
        "\n".join(f"{'Would prune' if dry_run else 'Pruned'} {name}." for name in names)
        or "Nothing to prune."
    )


@command()
@store_argument
@click.argument("ids", nargs=-1, metavar="ID...")
@click.option(
    "--from",
    "listed",
    type=click.File(encoding="utf-8-sig", errors="surrogateescape"),
    help="More IDs, one a line; - is standard input.",
)
@click.option("--visitor", is_flag=True, help="The IDs are visitors', and not users'.")
@click.option("--force", is_flag=True, help="List an ID that is not there, though one like it is.")
@click.option("--undo", is_flag=True, help="Let later builds use these IDs again.")
@work_dir_option
def forget(
    store: Store,
    ids: tuple[str, ...],
    listed: IO[str] | None,
    visitor: bool,
    force: bool,
    undo: bool,
    work_dir: str | None,
) -> None:
    """Erase users from a recommend store, or keys from any other, and keep them out for good.

    Example: nightkv forget data/shop 17850
    """
    lines = [line.strip() for line in listed or ()]
    if any("\0" in line for line in lines):
        raise click.BadParameter("the file is not UTF-8 text", param_hint="--from")
    if not (wanted := [each for each in (*ids, *lines) if each]):
        raise click.UsageError("give at least one ID")
    if undo:
        refuse(["--work-dir", "--force"], "with --undo")
        count = builder.undo_forgetting(store, wanted, visitors=visitor)
        show(f"Later builds may use {some(count, 'ID')} again.")
        return
    try:
        _show_erased(builder.forget(store, wanted, work_dir, visitors=visitor, force=force))
    except MistakableError as error:
        if error.done.ids:
            _show_erased(error.done)
        raise


def _show_erased(done: Forgetting) -> None:
    for old, new in done.replaced.items():
        show(f"{new} replaces {old}.")
    for name, fault in done.damaged.items():
        show(f"Deleted {name}, which could not be searched: {fault}.")
    show(
        f"Erased {some(len(done.found), 'ID')}; {done.ids - len(done.found):,} not found in any "
        "version. Later builds leave all of them out."
    )


@command()
@click.argument("source", type=STORE)
@click.argument("target", type=STORE)
def copy(source: Store, target: Store) -> None:
    """Copy a store with its history, to or from a bucket.

    Example: nightkv copy data/shop s3://bucket/data/shop
    """
    show(f"{target.location} is a copy up to record {copy_store(source, target)}.")
