import glob
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Container, Sequence
from typing import Any

import click

from ...store import Manifest, Store
from ...store.store import is_store
from ..console import NOT_PUBLISHED, say, say_debts, show, show_json, table
from ..parameters import ASSIGNMENT, store_argument, together
from ..usage import Command, as_dict, refuse, typed_options
from . import build_options as shared
lazy from ... import builder
lazy from ...builder import BuildOptions, Job, rebuild
lazy from ...builder.job_file import load_job
lazy from ...builder.jobs import BUILT_IN, built_in
lazy from ...store.log.objections import Gate
lazy from ...store.log.record import summary_of
lazy from ...store.releases.outcome import Outcome
lazy from ...store.version.report import report_lines
lazy from ..progress import showing_progress

_RUNNING = {"--workers", "--memory", "--work-dir", "--engine", "--spark-master"}
_WITH_LIKE = {*_RUNNING, "--like", "--config", "--json", "--no-cache"}
_NOT_WITH_PEEK = {*_RUNNING, "--version", "--compress", "--partitions", "--force", "--min-share"}
_NOT_WITH_PEEK |= {"--min-overlap", "--max-lag", "--require-key", "--check", "--keep"}
_NOT_WITH_PEEK |= {"--onto", "--delete-when", "--keep-unpublished", "--older-than", "--accept"}
_store_and_inputs = together(store_argument, click.argument("inputs", nargs=-1, metavar="INPUT..."))
_every_build = together(shared.reading_options, shared.running_options, shared.release_options)


class _Jobs(click.Group):
    command_class = Command

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        is_file = cmd_name.endswith(".py") or ".py:" in cmd_name
        return super().get_command(ctx, "JOB.py" if is_file else cmd_name)


@click.group(cls=_Jobs, subcommand_metavar="JOB STORE INPUT...")
def build() -> None:
    """Build a new version of a store, and publish it if it passes the gates.

    INPUT is a file, folder, glob or URL, or - for standard input. The exit status is 3 if the
    version was built, but a gate or a hold kept it from going live.
    """


@build.command()
@_store_and_inputs
@shared.top_option
@shared.recommend_options
@_every_build
def recommend(inputs: tuple[str, ...], **given: Any) -> None:
    """Store each user's best items, each item's neighbours, and the most popular.

    Example: nightkv build recommend data/shop logs/
    """
    _run(_built_in("recommend"), {"": list(inputs)} | shared.take_catalogue(given), given)


@build.command()
@_store_and_inputs
@click.option(
    "--key",
    metavar="COL",
    multiple=True,
    help="The key's column, or A,B to join two with a colon.  [default: key]",
)
@click.option(
    "--value",
    metavar="COL",
    multiple=True,
    help="The value's column, or A,B for a JSON object; by default all the others, as JSON.",
)
@click.option("--time", metavar="COL", multiple=True, help="Its latest time is the newest event.")
@click.option(
    "--onto",
    metavar="live|VERSION",
    help="The rows are changes to the live version. Its name says that they follow it directly.",
)
@click.option(
    "--delete-when",
    metavar="COL=VALUE",
    help="With --onto: such rows remove their key. VALUE may be a list, or * for any.",
)
@click.option(
    "--value-type",
    type=click.Choice(["text", "json", "bytes"]),
    help="By default, the column's type tells.",
)
@_every_build
def load(inputs: tuple[str, ...], **given: Any) -> None:
    """Store rows that are already keys and values.

    The keys of an INPUT written as NAME=PATH start with NAME/, and it can have columns of its own,
    as in --key NAME=COL.

    Example: nightkv build load data/prices prices.csv --key sku
    """
    sources = _by_name(inputs)
    for option in ("key", "value", "time"):
        given[option] = _by_input(f"--{option}", given[option], sources)
    _run(_built_in("load"), sources, given | {"key": given["key"] or "key"})


@build.command()
@_store_and_inputs
@click.option("--item", metavar="COL", help="The column to count.")
@click.option(
    "--key", metavar="COL", help="One list for each value of this; by default one list, `top`."
)
@shared.top_option
@_every_build
def top(inputs: tuple[str, ...], **given: Any) -> None:
    """Store the most frequent items, overall or for each key.

    Example: nightkv build top data/pages access.log --item path
    """
    _run(_built_in("top"), {"": list(inputs)}, given)


@build.command("JOB.py")
@_store_and_inputs
@click.option(
    "--param", type=ASSIGNMENT, multiple=True, help="Set a parameter of the job. May repeat."
)
@_every_build
@click.pass_context
def from_file(context: click.Context, /, inputs: tuple[str, ...], param: Any, **given: Any) -> None:
    """Run a job of your own. An INPUT written as NAME=PATH is a named input.

    Example: nightkv build examples/word_count.py data/words README.md
    """

    parameters = as_dict("--param", param)

    def job() -> Job:
        return load_job(str(context.info_name), parameters)

    _run(job, _by_name(inputs), given)


def _by_name(inputs: tuple[str, ...]) -> dict[str, list[str]]:
    sources: dict[str, list[str]] = {}
    for source in inputs:
        name, equals, path = source.partition("=")
        # A folder such as date=2026-01-01/ is no named input.
        is_named = equals and name.isidentifier() and not glob.glob(source)
        sources.setdefault(name if is_named else "", []).append(path if is_named else source)
    return sources


def _by_input(option: str, texts: tuple[str, ...], inputs: Container[str]) -> Any:
    """One column for all inputs, or a dict by input."""
    columns: dict[str, str] = {}
    for text in texts:
        name, equals, column = text.partition("=")
        name, column = (name, column) if equals and name in inputs else ("", text)
        if name in columns:
            raise click.UsageError(f"{option} is given twice: join columns as in {option} A,B")
        columns[name] = column
    return columns if any(columns) else columns.get("")


def _built_in(name: str) -> Callable[..., Job]:
    def job(**parameters: Any) -> Job:
        return built_in(name)(**parameters)

    return job


def _run(
    make_job: Callable[..., Job], sources: dict[str, list[str]], given: dict[str, Any]
) -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin as they start
    store, as_json, like, stage, sample = map(
        given.pop, ("store", "as_json", "like", "peek", "sample")
    )
    options, started = shared.take_build_options(given), time.monotonic()
    has_inputs = any(
        paths for name, paths in sources.items() if name != "catalogue" or "" not in sources
    )
    if has_inputs == bool(like):
        raise click.UsageError("--like takes no INPUT" if like else "Missing argument 'INPUT...'.")
    for ending in (signal.SIGTERM, signal.SIGHUP):  # so that it clears up as on Ctrl-C
        if signal.getsignal(ending) != signal.SIG_IGN:  # as under nohup
            signal.signal(ending, signal.default_int_handler)
    if not stage:
        refuse(["--sample"], "without --peek")
    if like:
        refuse(set(typed_options()) - _WITH_LIKE, "with --like, which takes the recorded settings")
        _rebuild(store, like, options, as_json)
    elif stage:
        refuse(_NOT_WITH_PEEK, "with --peek, which builds nothing")
        _show_stage(builder.peek(make_job(**given), sources, options.reading, sample), stage)
    else:
        with showing_progress() as progress:
            outcome = builder.build(lambda: make_job(**given), store, sources, options, progress)
        _report(store, outcome, time.monotonic() - started, as_json)


def _report(store: Store, outcome: Outcome, seconds: float, as_json: bool) -> None:
    built = outcome.manifest
    hide_from = built.serving and built.serving.hide_from
    if hide_from and not is_store(beside := f"{store.location.rpartition('/')[0]}/{hide_from}"):
        say(f"There is no store {beside} yet. Until there is, servers give none of these lists.")
    if as_json:
        facts = {
            "status": outcome.status,
            "version": outcome.version,
            "objections": outcome.objections,
            "gates": [objection.gate for objection in outcome.blocked_by],
            "accepted": list(map(str, outcome.accepted)),
            "owed": summary_of(outcome.owed),
            "seconds": round(seconds, 2),
        }
        show_json(facts | _as_json(built))
    else:
        _show_report(built)
    if outcome.accepted:
        say(f"Accepted, as you asked:\n{_bullets(outcome.accepted)}")
    for note in outcome.notes:
        say(note)
    (say if as_json or outcome.status == "blocked" else show)(_verdict(store, outcome, seconds))
    if outcome.status == "blocked":
        sys.exit(NOT_PUBLISHED)
    if outcome.status != "kept":
        say_debts(outcome.owed)


def _verdict(store: Store, outcome: Outcome, seconds: float) -> str:
    name, objections = outcome.version, _bullets(outcome.blocked_by)
    remedy = f"To make it live, run `nightkv publish {store.location} {name}`."
    if outcome.status == "published":
        return f"{name} is live. It took {seconds:.1f} s."
    if outcome.status == "unchanged":
        return f"The tables equal those of {name}, so there is no new version."
    if outcome.status == "kept":
        return f"{name} is kept, and not published. {remedy}"
    gates = dict.fromkeys(each.gate for each in outcome.blocked_by if each.gate in Gate)
    options = " ".join(f"--accept {gate}" for gate in gates)
    accept = f"\nIf that is as it should be, build again with {options}." if gates else ""
    if outcome.is_unchanged:
        return f"The tables equal those of {name}, and fail a gate:\n{objections}{accept}"
    if not outcome.is_kept:
        return f"The changes were not applied:\n{objections}"
    return f"{name} was built, but not published:\n{objections}{accept}\n{remedy}"


def _bullets(objections: Sequence[object]) -> str:
    return "\n".join("  - " + str(objection).replace("\n", "\n    ") for objection in objections)


def _rebuild(store: Store, like: str, options: BuildOptions, as_json: bool) -> None:
    asked, recorded = (
        str(click.get_current_context().info_name),
        store.manifest(store.name_of(like)).job,
    )
    if asked != recorded and (asked in BUILT_IN or recorded in BUILT_IN):
        raise click.UsageError(f"{like} was built by {recorded}, and not by {asked}")
    with showing_progress() as progress:
        matches, built = rebuild(store, like, options, progress)
    if as_json:
        show_json({"like": like, "matches": matches} | _as_json(built))
    else:
        _show_report(built)
        show(f"The tables {'match' if matches else 'differ from'} those of {like}.")
    sys.exit(not matches)


def _show_stage(stages: list[Any], number: int) -> None:
    for each, stage in enumerate(stages, 1):
        say(f"stage {each}, {stage.name}: {len(stage.rows):,} rows")
    if number > len(stages):
        raise click.UsageError(f"--peek takes a stage from 1 to {len(stages)}")
    for row in stages[number - 1].rows:
        show(json.dumps(row, default=repr, ensure_ascii=False, skipkeys=True))


def _show_report(built: Manifest) -> None:
    show(table(report_lines(built)))


def _as_json(built: Manifest) -> dict[str, Any]:
    return {
        "keys": built.keys,
        "bytes": built.size,
        "rows": {"read": built.rows_read, "used": built.rows_used, "skipped": built.rows_skipped},
        "parts": built.parts_as_json(),
        "newest_event": built.newest_event,
        "counters": built.counters,
        "report": built.report,
    }
