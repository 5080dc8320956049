"""Small seeded logs, and builds that are quick enough to run by the hundred."""

import csv
import random
import re
from pathlib import Path
from unittest.mock import patch

from nightkv.builder import InputOptions, builds, dry_runs
from nightkv.builder.engines.local import LocalEngine
from nightkv.builder.runtime.engine import Engine

START, DAY = 1_767_225_600, 86_400  # 2026-01-01


def shop_events(users=300, clusters=6, items=120, days=30, seed=1):
    """Rows of user, item, event and time. A user keeps to the items of one cluster."""
    chance = random.Random(seed)
    rows = [
        (
            f"u{user}",
            f"i{int(items // clusters * chance.random() ** 2) * clusters + user % clusters}",
            chance.choices(["view", "cart", "purchase"], [8, 2, 1])[0],
            START + chance.randrange(days * DAY),
        )
        for user in range(users)
        for _ in range(chance.randint(2, 12))
    ]
    return sorted(rows, key=lambda row: row[3])


def write_csv(path, rows, header=("user_id", "item_id", "event", "timestamp"), **dialect):
    path.parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("w", newline="") as file:
        csv.writer(file, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return path


def run(job, inputs, **options):
    """What a job would store, from real files but in this process. `.flow` has the accounts."""
    with dry_runs.in_this_process(job, inputs, InputOptions(**options)) as flow:
        result, inputs = dry_runs.stored_by(job, flow), flow.runner.inputs
        result.flow, result.files, result.report = flow, inputs.infos(), inputs.report()
        return result


class _InProcess(LocalEngine):
    """The local engine's ledger, without its processes."""

    __init__, __exit__, run = Engine.__init__, Engine.__exit__, Engine.run


def tasks_in_this_process():
    """Starting workers takes longer than a small build does."""
    return patch.object(builds, "start_engine", lambda _, scratch: _InProcess(scratch, 2 << 30))


def night(job, store, inputs, options=None):
    """A whole build, with its tasks in this process."""
    with tasks_in_this_process():
        return builds.build(job, store, inputs, options)


def items_of(entries):
    return [entry["item"] for entry in entries]


def follow(error, option):
    """The value that a message first advises for an option."""
    return re.search(rf"{option} ([\w.,=]+?)[,.]?(?:\s|$)", str(error))[1]
