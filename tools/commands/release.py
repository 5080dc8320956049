"""The commands that change which versions are live and kept."""

import click

from ...store import Store
from ...store.releases import commands, retention
from ..console import say, show
from ..parameters import STORE, retention_options, store_argument

_INPUTS_LISTED = 20
reason_option = click.option("--reason", default="", help="Why, for the history.")


@click.command()
@store_argument
@click.option(
    "--to", metavar="VERSION", help="Go back to this one, and withdraw all that came after."
)
@click.option("--no-hold", is_flag=True, help="Let the next build go live as usual.")
@click.option(
    "--force", is_flag=True, help="With --to: allow any version, and write past a damaged record."
)
@reason_option
def rollback(store: Store, to: str | None, no_hold: bool, force: bool, reason: str) -> None:
    """Withdraw the live version, return to the last good one, and hold the store.

    Example: nightkv rollback data/shop --reason "prices are wrong"
    """
    done = commands.rollback(store, to, hold=not no_hold, force=force, reason=reason)
    for fault in done.passed_over:
        say(f"Passed over: {fault}.")
    show(
        f"{done.live} is live."
        + (f" Withdrawn: {', '.join(done.withdrawn)}." if done.withdrawn else "")
    )
    if suspects := done.suspect_inputs:
        show(f"These inputs were new in {done.withdrawn[0]}:")
        for file in suspects[:_INPUTS_LISTED]:
            show(f"  {file.path} ({file.rows:,} rows)")
        if len(suspects) > _INPUTS_LISTED:
            show(f"  and {len(suspects) - _INPUTS_LISTED:,} more, which its manifest lists")
    if done.held:
        say(f"No build goes live until `nightkv resume {store.location}`.")


@click.command()
@store_argument
@click.argument("version")
@reason_option
def publish(store: Store, version: str, reason: str) -> None:
    """Verify a kept version and make it live, whatever the gates or a hold say."""
    changed = commands.publish(store, version, reason)
    show(f"{version} is live." if changed else f"{version} was already live.")
    if store.state().hold:
        say(f"The store stays on hold until `nightkv resume {store.location}`.")


@click.command()
@store_argument
@reason_option
def hold(store: Store, reason: str) -> None:
    """Keep builds from going live."""
    show(f"{store.name} {'is' if commands.hold(store, reason) else 'was already'} on hold.")


@click.command()
@store_argument
@reason_option
def resume(store: Store, reason: str) -> None:
    """Lift the hold, so that the next build can go live."""
    lifted = commands.resume(store, reason)
    show(f"{store.name} {'is no longer' if lifted else 'was not'} on hold.")


@click.command()
@store_argument
@retention_options
@click.option("--dry-run", is_flag=True, help="Only list what would go.")
def prune(
    store: Store, keep: int, keep_unpublished: int, older_than: float | None, dry_run: bool
) -> None:
    """Delete old versions, and what dead builds left.

    The live version, its rollback target and builds in progress always stay.
    """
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
    if not dry_run:
        from ...builder.workspace import clear_dead_scratch, workspace_of

        clear_dead_scratch(workspace_of(store, None))


@click.command()
@click.argument("source", type=STORE)
@click.argument("target", type=STORE)
def copy(source: Store, target: Store) -> None:
    """Copy a store with its history, to or from a bucket.

    Example: nightkv copy data/shop s3://bucket/data/shop
    """
    from ...store.copying import copy_store

    show(f"{target.location} is a copy up to record {copy_store(source, target)}.")
