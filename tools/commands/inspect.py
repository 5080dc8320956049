"""The commands that only read a store."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

import click

from ...store import NightkvError, NotFoundError, Store
from ...store.log.record import REPAIR
from ...store.sizes import show_size
from ...store.storage.numbered import file_name
from ...store.version.report import part_lines
from ..console import say, say_debts, show, show_json, table
from ..parameters import POSITIVE, json_option, store_argument
from ..usage import command
lazy from ...store.table.json_values import dump_lines

version_option = click.option("--version", help="Read this version, not the live one.")


@command()
@store_argument
@click.argument("key")
@version_option
def get(store: Store, key: str, version: str | None) -> None:
    """Write one value's bytes.

    Example: nightkv get data/shop user/42
    """
    snapshot = store.snapshot(version)
    value = snapshot.get(os.fsencode(key))
    if value is None:
        raise NotFoundError(f"version {snapshot.version} has no key {key!r}")
    sys.stdout.buffer.write(value + (b"\n" if sys.stdout.isatty() else b""))
    sys.stdout.flush()


@command()
@store_argument
@click.option("--prefix", default="", help="Only keys that start with this.")
@version_option
def dump(store: Store, prefix: str, version: str | None) -> None:
    """Write each key and value as a line of JSON, in key order.

    Example: nightkv dump data/shop --prefix item/
    """
    snapshot = store.snapshot(version)
    with open(sys.stdout.fileno(), "wb", closefd=False) as output:
        scan = snapshot.scan(os.fsencode(prefix))
        while lines := dump_lines(scan, snapshot.value_type, 1 << 16):
            output.write(lines)


@command()
@store_argument
@json_option
def versions(store: Store, as_json: bool) -> None:
    """List the kept versions, newest first."""
    store.check_exists()
    state = store.log.current()
    summary = state.summary()
    manifests = {}
    for version in summary["versions"]:
        version["parts"] = {}
        with suppress(NightkvError):  # `verify` is what tells of damage
            manifest = manifests[version["name"]] = store.manifest(version["name"])
            version["parts"] = manifest.parts_as_json()
    if as_json:
        show_json(summary)
        return
    rows = [
        (
            v["name"],
            v["state"],
            f"{v['keys']:,}",
            show_size(v["bytes"]),
            v["created"],
            v["newest_event"] or "-",
        )
        for v in summary["versions"]
    ]
    show(
        table([("VERSION", "STATE", "KEYS", "SIZE", "BUILT", "NEWEST EVENT"), *rows], right=(2, 3))
    )
    if (live := manifests.get(summary["live"])) and live.parts:
        show(
            f"\nThe parts of {live.version}:\n" + table(("", text) for _, text in part_lines(live))
        )
    for version in summary["versions"]:
        if version["former_names"]:
            say(f"{version['name']} is {version['former_names'][0]} without forgotten IDs.")
        if version["state"] == "unpublished" and version["objections"]:
            say(f"{version['name']} was not published: {'; '.join(version['objections'])}.")
    for name in summary["building"]:
        say(f"{name} is being built, or its build died.")
    say_debts(state.debts)
    if state.behind:
        say(f"A `nightkv forget` has not finished with {', '.join(state.behind)}.")
    if hold := summary["hold"]:
        say(f"On hold since {hold['time']}, by {hold['who']}: {hold['reason'] or 'no reason'}.")


@command()
@store_argument
@click.option("--limit", type=POSITIVE, help="Only this many records.")
@json_option
def history(store: Store, limit: int | None, as_json: bool) -> None:
    """Show who did what, when and why, newest first."""
    steps = [release.step() for release in islice(store.log.history(), limit)]
    if not steps:
        store.check_exists()
    if as_json:
        show_json(steps)
        return
    columns = ("number", "time", "who", "action", "subject", "reason")
    show(
        table(
            [
                [name.upper() for name in columns],
                *([step[name] for name in columns] for step in steps),
            ]
        )
    )


@command()
@store_argument
@click.option("--version", help="Check only this version.")
@json_option
def verify(store: Store, version: str | None, as_json: bool) -> None:
    """Check every byte of the kept versions and of the release log."""
    if version:
        version = store.manifest(store.name_of(version)).version
    damaged = []
    tell = say if as_json else show
    faults, names = ([], [version]) if version else _verify_log(store, tell)
    for name in names:
        try:
            manifest = store.verify(name).with_inputs(store.folder(name))
            tell(f"{name}: sound, {manifest.keys:,} keys, {show_size(manifest.size)}")
        except NightkvError as error:
            tell(f"{name}: damaged")
            faults.append(str(error))
            damaged.append(name)
    if as_json:
        click.get_current_context().meta["json"] = False  # this is the whole result
        failure = {"error": "\n".join(faults)} if faults else {}
        show_json({"sound": [n for n in names if n not in damaged], "damaged": damaged} | failure)
    if faults:
        raise NightkvError("\n".join(faults))


def _verify_log(store: Store, tell: Callable[[str], None]) -> tuple[list[str], list[str]]:
    """The log's faults, and the kept versions. Damage that a rollback wrote past is settled."""
    records = list(store.log.history())
    sound = [release for release in records if release.action != "damaged"]
    state = sound[0] if sound else store.state()
    faults, settled = [], False
    for release in records:
        if release.action != "damaged":
            settled = release.action == REPAIR
        elif not settled:
            faults.append(release.reason)
    missing = set(range(1, records[0].number)) - {release.number for release in records}
    faults += [f"{store.log.folder.locate(file_name(n))} is missing" for n in sorted(missing)[:10]]
    tell(f"release log: {len(sound):,} of {records[0].number:,} records are sound")
    return faults, list(state.versions)
