"""What several test files share: small stores, real commands and real servers."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest

from nightkv.store import Manifest, Store, clock
from nightkv.store.gates.gates import Gates
from nightkv.store.releases.draft import Draft
from nightkv.store.table.writer import hash_keys, write_table

PROJECT = Path(__file__).parents[2]
NIGHTKV = str(Path(sys.executable).with_name("nightkv"))


def as_bytes(text):
    return text.encode() if isinstance(text, str) else text


def batch_of(pairs):
    rows = sorted((as_bytes(key), as_bytes(value)) for key, value in pairs.items())
    frame = pl.DataFrame(rows, schema={"key": pl.Binary, "value": pl.Binary}, orient="row")
    return frame.with_columns(hash_keys(frame["key"]))


def write_version(draft, pairs, *, shards=1, compress=False, value_type="text", **facts):
    batch = batch_of(pairs)
    shard_of = pl.col("hash") // (1 << 48) * shards // (1 << 16)
    tables = [
        write_table(
            draft.folder, shard, [batch.filter(shard_of == shard)], value_type, compress=compress
        )
        for shard in range(shards)
    ]
    return Manifest(draft.version, clock.stamp(), value_type, tables, **facts)


def put(store, pairs, version=None, *, force=True, publish=True, gates=None, **options):
    """Make a version straight from a dict, with no builder involved."""
    store = store if isinstance(store, Store) else Store(store)
    with Draft(store, version) as draft:
        manifest = write_version(draft, pairs, **options)
        return draft.finish(manifest, gates or Gates(), force=force, publish=publish)


def contents(store, version=None):
    """A version as a dict of text keys and decoded values."""
    store = store if isinstance(store, Store) else Store(store)
    with store.snapshot(version) as snapshot:
        decode = {"json": json.loads, "text": bytes.decode, "bytes": bytes}[snapshot.value_type]
        return {key.decode(): decode(value) for key, value in snapshot.scan()}


def tables_of(store, version):
    return sorted(Path(store.folder(version).location).glob("*.sst"))


def overwrite(path, data):
    """Damage a read-only file in place."""
    path.chmod(0o644)
    with path.open("r+b") as file:
        file.write(data)
        file.truncate()


def flipped(data, at, bit=1):
    return data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :]


def flip(path, at=0):
    overwrite(path, flipped(path.read_bytes(), at))


def wait_for(condition, timeout=30):
    started = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - started
        assert waited < timeout, "the condition never held"
        time.sleep(min(0.002 + waited / 10, 0.02))  # asking takes time from what is waited for
    return result


def nightkv(*arguments, status=0, env=None, text=True, **options):
    finished = subprocess.run(
        [NIGHTKV, *map(str, arguments)],
        capture_output=True,
        text=text,
        env=os.environ | (env or {}),
        timeout=300,
        **options,
    )
    assert finished.returncode == status, finished.stderr
    return finished


def program(name):
    """A program's path. Without it a test is skipped, but never in CI."""
    path = shutil.which(name)
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def traces(text, *folders):
    """The files that have this text."""
    files = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return [file for file in files if text.encode() in file.read_bytes()]
