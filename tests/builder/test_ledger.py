"""Whatever changes between builds, the ledger gives the tables that `--no-cache` would."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

from nightkv.builder import BuildOptions, InputOptions, Load, Recommend, Top
from nightkv.builder.job_file import load_job
from support import NIGHTKV, nightkv
from support.logs import night, shop_events, write_csv

HELPER = "SUFFIX = {suffix!r}\ndef tagged(text):\n    return text + SUFFIX\n"
JOBS = [
    # A subclass of a built-in job, whose map depends on a module and on a file.
    """
import polars as pl, ledger_helper
from pathlib import Path
from nightkv.builder import Top
class J(Top):
    def run(self, flow):
        tag = lambda: ledger_helper.tagged(Path({note!r}).read_text())
        rows = flow.read().map(lambda r: r.select(key="user_id", value=pl.lit(tag() + {word!r})))
        return rows
""",
    """
from ledger_helper import tagged
from nightkv.builder import Job
WORDS = {{"a", "b", {word!r}}}
class J(Job):
    cache = True
    top = 1
    def map(self, record):
        yield tagged(record["item_id"]), len("".join(WORDS)) * self.top
    def reduce(self, key, values):
        yield key, sum(values)
""",
    # What it reads first goes into the function that reads the rest.
    """
import polars as pl
from nightkv.builder import Job
class J(Job):
    cache = True
    top = 1
    def run(self, flow):
        prices = flow.read("catalogue")
        highest = prices.collect()["price"].max()
        value = pl.col("cost") + highest + {word!r}
        rows = flow.read().join(prices, "item_id", strategy="broadcast")
        return rows.map(lambda r: r.select(key="item_id", value=value))
""",
]


@pytest.mark.parametrize("seed", range(6))
def test_random_nights_equal_those_without_the_ledger(tmp_path, root, seed, monkeypatch):
    chance, events = random.Random(seed), shop_events(users=60, items=30)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", list(sys.path))
    choices = {
        "days": [(0, 1), (0, 1, 2), (1, 2)],
        "edited": [0, 1],
        "cost": [1, 2],
        "price": [3, 4],
        "top": [2, 3],
        "column": ["user_id", "event"],
        "copied": [["price"], ["price", "cost"]],
        "weights": [None, {"view": 4}],
        "word": ["c", "dd"],
        "suffix": ["", "!"],
        "note": ["x", "y"],
        "quotes": [None, "none"],
    }
    now, reused = {name: options[0] for name, options in choices.items()}, 0

    def job():
        if seed == 0:
            return Top(key=now["column"], top=now["top"])
        if seed == 1:
            return Load(key="item_id", value="price" if now["top"] == 2 else "cost")
        if seed == 2:
            copied, weights = now["copied"], now["weights"]
            return Recommend(
                tune=False, top=now["top"], catalogue_columns=copied, event_weights=weights
            )
        sys.modules.pop("ledger_helper", None)
        (tmp_path / "ledger_helper.py").write_text(HELPER.format(**now))
        (note := tmp_path / "note").write_text(now["note"])
        (tmp_path / "job.py").write_text(JOBS[seed - 3].format(**now | {"note": str(note)}))
        return load_job(f"{tmp_path}/job.py:J", {"top": now["top"]})

    for name in chance.sample([*choices] * 2, 2 * len(choices)):
        now[name] = chance.choice([other for other in choices[name] if other != now[name]])
        logs = [
            write_csv(tmp_path / f"{d}.csv", events[d + 3 * now["edited"] * d :: 3])
            for d in now["days"]
        ]
        listed = [(f"i{n}", now["price"], f'"{now["cost"]}') for n in range(30)]
        catalogue = write_csv(tmp_path / "catalogue.csv", listed, ("item_id", "price", "cost"))
        inputs = (
            catalogue
            if seed == 1
            else {"": logs, "catalogue": catalogue}
            if seed % 3 == 2
            else logs
        )
        reading = InputOptions(quotes=now["quotes"])
        cached, cold = (
            night(
                job(), root / "shop", inputs, BuildOptions(reading=reading, cache=cache, force=True)
            )
            for cache in (True, False)
        )
        assert cached.manifest.tables == cold.manifest.tables, name
        assert cached.manifest.inputs == cold.manifest.inputs
        reused += cached.manifest.report["read_tasks_reused"]
    assert (reused > 10) == (seed != 3)


def test_an_option_that_bears_only_on_later_stages_keeps_the_ledger(tmp_path, store):
    log = write_csv(tmp_path / "log.csv", shop_events())
    nightkv("build", "top", store.location, log)
    assert "1 of 1 parts" in nightkv("build", "top", store.location, log, "--top", 3).stdout


def test_nothing_of_a_dropped_entry_stays(tmp_path, store):
    rows = [("heavy-user", "i", "view", 0)] * 500 + shop_events()
    logs = [write_csv(tmp_path / f"{n}.csv", rows[n:]) for n in range(3)]
    night(Top(key="user_id"), store, logs)
    night(Top(key="user_id"), store, write_csv(logs[0], rows[500:]))
    files = Path(store.location, ".work/ledger").iterdir()
    assert not any(b"heavy-user" in file.read_bytes() for file in files)


def test_it_needs_little_address_space(tmp_path, store):
    log = write_csv(tmp_path / "log.csv", shop_events())
    subprocess.run(
        ["prlimit", "--as=16000000000", NIGHTKV, "build", "top", store.location, log], check=True
    )


def test_load_remembers_only_files_that_come_again(tmp_path, store):
    def load(*numbers):
        files = [tmp_path / f"{number}.csv" for number in numbers]
        outcome = night(Load(), store, files, BuildOptions(force=True))
        ledger = Path(store.location, ".work/ledger")
        size = sum(file.stat().st_size for file in ledger.glob("*-*"))
        return outcome.manifest.report["read_tasks_reused"], round(size / 400_000)

    for number in range(4):
        rows = [(f"{number}-{key}", "v" * 1_000) for key in range(400)]
        write_csv(tmp_path / f"{number}.csv", rows, ("key", "value"))
    assert [load(0, 1), load(0, 2), load(0, 3)] == [(0, 0), (0, 1), (1, 1)]
