"""The options that the builds and `evaluate` share, and their way into the library's own."""

import codecs
import re
from dataclasses import fields
from typing import Any

import click

from ...store import clock
from ...store.log.objections import Gate
from ..config import config_option
from ..parameters import (
    ASSIGNMENT,
    DURATION,
    NAMES,
    POSITIVE,
    SHARE,
    SIZE,
    Parsed,
    json_option,
    retention_options,
    together,
)
from ..usage import as_dict, refuse
lazy from ...builder import BuildOptions, InputOptions
lazy from ...store.gates.gates import Gates
lazy from ...store.retention.pruning import Retention

option = click.option
_FORMATS = ("csv", "tsv", "jsonl", "parquet", "lines", "access-log", "lmdb", "store")
_ESCAPES = click.Choice(["backslash", "quoted", "none"])
_MARKS = click.Choice([".", ","])


def _is_for_builds(key: str) -> bool:
    """`evaluate` takes the nightly build's file as it is."""
    from .build import recommend  # which imports this module

    names = {name.lstrip("-") for param in recommend.params for name in param.opts}
    return click.get_current_context().command.name == "evaluate" and key.replace("_", "-") in names


def _separator(text: str) -> str:
    if not text or set(text) & set('"\r\n'):
        raise ValueError("a separator is one or more characters, and no quote or line break")
    if re.fullmatch(r"\\(t|x[0-9a-fA-F]{2}|[0-7]{3}|u[0-9a-fA-F]{4})", text):
        return codecs.decode(text, "unicode_escape")
    return "\t" if text == "tab" else text


def _encoding(name: str) -> str:
    "".encode(name)  # which refuses an unknown one
    return codecs.lookup(name).name


def _weight(text: str) -> tuple[str, float]:
    name, _, weight = text.rpartition("=")
    if not name or not 0 <= float(weight) <= 1000:
        raise ValueError(f"{text!r} is not of the form NAME=W, with W from 0 to 1000")
    return name, float(weight)


def _pin(text: str) -> tuple[str, float | None]:
    name, value = ASSIGNMENT.convert(text, None, None)
    name = name.replace("-", "_")
    if value == "none":
        return name, None
    return name, clock.duration(value) if name.endswith("life") else float(value)


reading_options = together(
    option(
        "--format",
        type=click.Choice(_FORMATS),
        help="By default, each file's name or content tells.",
    ),
    option(
        "--separator",
        type=Parsed("text", _separator),
        help="Comma, semicolon, tab, pipe and \\x01 need not be named.",
    ),
    option(
        "--quotes",
        type=click.Choice(["csv", "none"]),
        help="With none, a quote is a character like any other.",
    ),
    option(
        "--escapes",
        type=_ESCAPES,
        help="Where a backslash escapes: everywhere, as in a database's dump; in quotes; nowhere.",
    ),
    option("--columns", type=NAMES, help="The columns' names, for files without a header."),
    option("--encoding", type=Parsed("name", _encoding), help="If not UTF-8: cp1252, say."),
    option("--unnest", metavar="FIELD", help="Make a row of each entry of this list."),
    option(
        "--item-pattern", metavar="REGEX", help="Its group takes the item from an access log's URL."
    ),
    option(
        "--time-format",
        metavar="FORMAT",
        help="For unusual times: as for strftime, or epoch, or serial.",
    ),
    option("--date-order", type=click.Choice(["dmy", "mdy"]), help="How to read 03/04/2026."),
    option("--decimal-mark", type=_MARKS, help="How to read 1,234."),
    option(
        "--placeholders",
        type=NAMES,
        help="Words that mean no value; '' for none. Without it, `load` has none, and IDs have "
        "NULL,null,\\N,\\\\N,undefined,(not set).",
    ),
    option(
        "--max-malformed",
        type=SHARE,
        default="1%",
        show_default=True,
        help="Of any one file's rows.",
    ),
)
running_options = together(
    option("--workers", type=POSITIVE, help="Processes; by default one a core, as memory allows."),
    option(
        "--memory", type=SIZE, default="2GB", show_default=True, help="For all processes together."
    ),
    option(
        "--work-dir",
        metavar="DIR",
        help="For scratch files and the ledger; by default in the store.",
    ),
    option(
        "--engine",
        type=click.Choice(["local", "spark"]),
        default="local",
        show_default=True,
        help="What runs the tasks.",
    ),
    option("--spark-master", metavar="URL", help="The cluster; implies --engine spark."),
    config_option(_is_for_builds),
    json_option,
)
release_options = together(
    option("--version", metavar="NAME", help="The new version's name; by default the time."),
    option("--compress", type=click.Choice(["zstd"]), help="Compress the values one by one."),
    option(
        "--partitions",
        type=click.IntRange(1, 65536),
        default=256,
        show_default=True,
        help="The most tasks after a shuffle.",
    ),
    option("--no-cache", is_flag=True, help="Read every file anew, and leave the ledger alone."),
    option("--no-publish", is_flag=True, help="Run the gates, but don't make the version live."),
    option(
        "--accept",
        type=click.Choice([gate.value for gate in Gate]),
        metavar="GATE",
        multiple=True,
        help="Let this build pass the gate of that name. May repeat.",
    ),
    option("--force", is_flag=True, help="Pass every gate, and print what objected. A hold holds."),
    option(
        "--min-share",
        type=SHARE,
        default="70%",
        show_default=True,
        help="Gate: of the live version's keys, used rows and items. 0 also ends --min-overlap.",
    ),
    option(
        "--min-overlap",
        type=SHARE,
        default="10%",
        show_default=True,
        help="Gate: how many of the live version's keys must remain. 0 turns it off.",
    ),
    option("--max-lag", type=DURATION, help="Gate: the newest event's greatest age, as in 36h."),
    option(
        "--require-key",
        metavar="KEY",
        multiple=True,
        help="Gate: a key that must exist. May repeat.",
    ),
    option(
        "--check",
        metavar="COMMAND",
        help="Gate: a command that must succeed. It gets NIGHTKV_STORE and NIGHTKV_VERSION.",
    ),
    retention_options,
    option(
        "--like",
        metavar="VERSION",
        help="Rebuild that version from its recorded inputs and settings, and only compare.",
    ),
    option(
        "--peek",
        metavar="STAGE",
        type=POSITIVE,
        help="Build nothing; show this stage's output on a sample.",
    ),
    option(
        "--sample", type=POSITIVE, default=1000, show_default=True, help="Input rows for --peek."
    ),
)
top_option = option(
    "--top",
    type=click.IntRange(1, 10_000),
    default=10,
    show_default=True,
    help="The length of each list.",
)
recommend_options = together(
    option("--user", metavar="COL", help="The usual names need no option, here and below."),
    option("--item", metavar="COL", help="The item's column."),
    option("--time", metavar="COL", help="The time's column; DATE,CLOCK for two; or none."),
    option("--event", metavar="COL", help="The column that says view, cart or purchase; or none."),
    option("--weight", metavar="COL", help="A quantity or amount that strengthens an event."),
    option("--rating", metavar="COL", help="The rating's column, or none."),
    option(
        "--min-rating",
        type=float,
        help="A lower one is no sign of liking; by default, one up to 40% of the highest.",
    ),
    option("--order", metavar="COL", help="What was bought together shares this; or none."),
    option("--visitor", metavar="COL", help="Stands in where the user is empty."),
    option(
        "--event-weight",
        "event_weights",
        type=Parsed("name=w", _weight),
        multiple=True,
        help="A view is 1, a cart 3, a purchase 5. May repeat.",
    ),
    option(
        "--since",
        metavar="90d|DATE",
        help="Skip older events. A duration counts back from --as-of.",
    ),
    option(
        "--as-of", metavar="TIME", help="Skip later events; by default the newest event's time."
    ),
    option(
        "--exclude",
        type=click.Choice(["seen", "bought", "none"]),
        default="seen",
        show_default=True,
        help="Which of a user's own items to leave out.",
    ),
    option("--block-items", type=NAMES, multiple=True, help="Items to ignore, such as postage."),
    option("--catalogue", metavar="FILE", help="Recommend only the items in this file."),
    option("--catalogue-item", metavar="COL", help="Its item column."),
    option("--catalogue-columns", type=NAMES, help="Its columns to copy into each entry."),
    option("--catalogue-header", type=NAMES, help="Its columns' names, if it has no header."),
    option(
        "--catalogue-encoding", type=Parsed("name", _encoding), help="Its encoding, if not UTF-8."
    ),
    option("--catalogue-separator", type=Parsed("text", _separator), help="As --separator."),
    option("--catalogue-quotes", type=click.Choice(["csv", "none"]), help="As --quotes."),
    option("--catalogue-escapes", type=_ESCAPES, help="As --escapes."),
    option("--catalogue-decimal-mark", type=_MARKS, help="As --decimal-mark."),
    option("--facets", type=NAMES, help="Catalogue columns to filter by."),
    option("--group", metavar="COL", help="The catalogue column that variants share."),
    option("--boost", metavar="COL", help="A catalogue number that multiplies an item's scores."),
    option("--hide-from", metavar="STORE", help="That store's keys are items never to show."),
    option(
        "--variety",
        type=click.FloatRange(0, 1),
        default=0.0,
        help="From 0 to 1: gives up recall for lists that differ more.",
    ),
    option(
        "--neighbours", type=click.IntRange(1, 10_000), help="Kept for each item.  [default: 200]"
    ),
    option("--no-tune", is_flag=True, help="Use the usual settings as they are."),
    option(
        "--pin",
        "pinned",
        type=Parsed("name=value", _pin),
        multiple=True,
        help="Fix a setting, as in half_life=14d. May repeat.",
    ),
)


compare_option = option(
    "--compare",
    type=Parsed("name=value", _pin),
    multiple=True,
    help="Also measure a model with this changed, as in blend=0. Repeat it to change several.",
)


def take_build_options(given: dict[str, Any]) -> BuildOptions:
    """Take the options that are the build's out of `given`. What remains is the job's."""
    take = given.pop
    if given["spark_master"] and given["engine"] == "local":
        refuse(["--engine"], "with --spark-master")
    if given["spark_master"] or given["engine"] == "spark":
        refuse(["--workers"], "on Spark")
    reading = {
        field.name: take(field.name) for field in fields(InputOptions) if field.name in given
    }
    reading["max_malformed"] /= 100
    reading = {
        n: tuple(v) if isinstance(v, list) else v for n, v in reading.items() if v is not None
    }
    running = {name: take(name) for name in ("workers", "memory", "work_dir", "engine")}
    running |= {"reading": InputOptions(**reading), "spark": take("spark_master")}
    if "version" not in given:
        return BuildOptions(**running)
    if not given["min_share"] and given["min_overlap"]:
        refuse(["--min-overlap"], "with --min-share 0")
    return BuildOptions(
        **running,
        version=take("version"),
        onto=take("onto", None),
        compress=bool(take("compress")),
        partitions=take("partitions"),
        cache=not take("no_cache"),
        publish=not take("no_publish"),
        force=take("force"),
        gates=Gates(
            take("min_share") / 100,
            take("max_lag"),
            take("require_key"),
            take("check"),
            take("min_overlap") / 100,
            take("accept"),
        ),
        retention=Retention(take("keep"), take("keep_unpublished"), take("older_than")),
    )


def take_catalogue(given: dict[str, Any]) -> dict[str, list[str]]:
    """Turn `recommend`'s options into its parameters, and return the catalogue as a named input."""
    given["tune"] = not given.pop("no_tune")
    given["block_items"] = [item for items in given["block_items"] for item in items] or None
    for name, spelled in (("event_weights", "--event-weight"), ("pinned", "--pin")):
        given[name] = as_dict(spelled, given[name]) or None
    catalogue = given.pop("catalogue")
    return {"catalogue": [catalogue]} if catalogue else {}
