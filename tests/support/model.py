"""An operator who runs anything beside anything, and a plain model of what must hold meanwhile.

Every input sets a key of its own and the key `last`, so a version's rows tell what went into it.
"""

import json
import random
import re
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path

import polars as pl

from nightkv.builder import BuildOptions, Load, build, forget, publish_frame, undo_forgetting
from nightkv.server import Reader
from nightkv.store import NightkvError, NotFoundError, RefusedError, Store
from nightkv.store.gates.gates import Gates
from nightkv.store.releases import commands
from nightkv.store.releases.copying import copy_store
from nightkv.store.retention.pruning import Retention, prune
from nightkv.store.storage import is_url, services

from . import contents
from .interleaving import Command, Killed, current, interleaved
from .logs import tasks_in_this_process, write_csv

CUSTOMERS = [f"customer-{number:02}x" for number in range(30)]
_CUSTOMER = re.compile(rb"customer-\d\dx")
_GATES = Gates(min_share=0)


@dataclass(eq=False)
class Input:
    name: str
    rows: dict
    is_whole: bool = False
    is_frame: bool = False
    starts: list = field(default_factory=list)  # the records in which its runs began
    place: int | None = None  # if it has taken another's
    tried: int | None = None  # the start of a whole load's run that went live, or was blocked
    is_excused: bool = False  # by an explicit option

    @property
    def first_start(self):
        return self.place or self.starts[0]


def holds_for(seed, root, folder, steps):
    """`root` is where the stores lie, and `folder` is for inputs and work."""
    operator = Operator(random.Random(seed), root, folder)
    with tasks_in_this_process(), interleaved(operator.on_created):
        try:
            operator.finish(operator.load(operator.new_input(is_whole=True)))
            for _ in range(2):
                operator.do_anything(steps // 2)
                operator.check_replies()
                operator.follow_the_advice()
                operator.run_ordinary_nights()
            operator.undo_all()
        except AssertionError as failure:
            failure.add_note("\n".join(operator.diary[-60:]))
            raise
        finally:
            for command in operator.running:
                command.kill()
    return operator


class Operator:
    def __init__(self, chance, root, folder):
        self.chance, self.folder = chance, folder
        self.store, self.copy = Store(f"{root}/shop"), Store(f"{root}/copy")
        self.work_dir = str(folder / "work")
        self.running, self.diary = [], []
        self.inputs, self.numbers = [], count()
        self.by_start = {}
        self.named = set()  # in any `forget`
        self.erased = set()  # by one that exited 0, and in no `--undo` since it began
        self.record = {"live": None, "versions": {}}
        self.rows = {}  # of the live version
        self.has_been_live = {}  # each such version's rows, by its first name
        self.fault = None
        self._customers_in = {}

    # What an operator may do.

    def do_anything(self, steps):
        for _ in range(steps):
            if len(self.running) < self.chance.choice([1, 2, 2, 3]):
                self.start_anything()
            if not self.running:
                continue
            command = self.chance.choice([*self.running, *self.running[-1:] * 2])
            if self.chance.random() < 0.07:
                self.kill(command)
            else:
                self.advance(command, self.chance.choice([1, 3, 7, 15, 30, 60, 200]))
        while self.running:
            self.advance(self.chance.choice(self.running), self.chance.choice([5, 30]))

    def start_anything(self):
        chance, store = self.chance, self.store
        version = chance.choice(sorted(self.record["versions"]))
        flaw = chance.choice([None] * 5 + ["staged", "blocked", "fails", "named"])
        people = chance.sample(CUSTOMERS, 2)
        explicit = [{"onto": self.record["live"]}, {"onto": version}, {"accept": ["owed"]}]
        chance.choice(
            [
                lambda: self.load(self.new_input(is_whole=True), flaw),
                *[lambda: self.load(self.new_input(), flaw)] * 3,
                *[lambda: self.load(chance.choice(self.inputs[-3:]), flaw)] * 3,
                lambda: self.load(self.new_input(), flaw, **chance.choice(explicit)),
                lambda: self.start(f"publish {version}", commands.publish, store, version),
                lambda: self.start("rollback", partial(commands.rollback, hold=False), store),
                lambda: self.start("prune", prune, store, Retention(2, chance.randrange(2))),
                *[lambda: self.forget(people)] * 3,
                lambda: self.undo(sorted(self.named)[::3] or people),
                self.start_copy,
            ]
        )()

    def new_input(self, *, is_whole=False):
        name = f"{'whole' if is_whole else 'changes'}-{next(self.numbers)}"
        people = CUSTOMERS if is_whole else self.chance.sample(CUSTOMERS, 8)
        rows = dict.fromkeys([name, "last", *people], name)
        if not is_whole:
            rows[people[0]] = None
        self.inputs.append(Input(name, rows, is_whole, self.chance.random() < 0.25))
        return self.inputs[-1]

    def load(self, given, flaw=None, *, onto="live", accept=()):
        options = BuildOptions(
            version=given.name if flaw == "named" else None,
            onto=None if given.is_whole else onto,
            work_dir=self.work_dir,
            publish=flaw != "staged",
            gates=replace(_GATES, required_keys=["absent"] * (flaw == "blocked"), accept=accept),
            retention=Retention(3, 1),
        )
        key = "absent" if flaw == "fails" else "key"
        if given.is_frame:
            frame = pl.DataFrame(list(given.rows.items()), ["key", "value"], orient="row")
            run = partial(publish_frame, frame, self.store, key, "value", options=options)
        else:
            path = self.folder / f"inputs/{given.name}.jsonl"
            path.parent.mkdir(exist_ok=True)
            if not path.exists():
                lines = (json.dumps({"key": k, "value": v}) for k, v in given.rows.items())
                path.write_text("\n".join(lines))
            job = Load(key=key, value="value", value_type="text")
            run = partial(build, job, self.store, path, options)
        command = self.start(f"load {given.name} {flaw or ''} {onto} {accept}", run)
        command.input = given
        command.is_explicit = onto != "live" or "owed" in accept
        command.may_raise = NightkvError | OSError  # as when its base is pruned
        return command

    def forget(self, people):
        self.named.update(people)
        command = self.start(f"forget {people}", forget, self.store, people, self.work_dir)
        undoing = (getattr(each, "undoes", ()) for each in self.running)
        command.erases = set(people).difference(*undoing)
        command.may_raise = ()
        return command

    def undo(self, people):
        self.erased -= set(people)
        for command in self.running:
            command.erases -= set(people)
            if command.erases_from_copy:
                command.erases_from_copy -= set(people)
        command = self.start(f"undo {people}", undo_forgetting, self.store, people)
        command.undoes = people
        command.may_raise = ()
        return command

    def start_copy(self):
        if any(command.name == "copy" for command in self.running):
            return
        command = self.start("copy", copy_store, self.store, self.copy)
        command.erases_from_copy = set(self.erased)
        command.may_raise = ()

    def follow_the_advice(self):
        """Whatever has happened, what the messages say gets the store going again."""
        tonight = self.new_input()
        for _ in range(3 * len(self.inputs)):
            if (outcome := self.load_accepting(tonight)).status != "blocked":
                break
            debt = outcome.owed[0]
            assert str(debt) in outcome.objections[0]
            owed = self.by_start[debt.id]
            advice = self.chance.choice(["again"] * 6 + ["mend", "give up"])
            if advice == "again" and debt.paths.startswith(("/", "(")):
                self.load_accepting(owed)
            elif advice == "mend":
                self.load_accepting(self.new_input(), onto=self.store.live())
            else:
                self.load_accepting(tonight, accept=["owed"])
        assert tonight.name in self.rows
        for debt in self.store.state().debts:  # a failed rerun of one that was live already
            self.load_accepting(self.by_start[debt.id])
        assert not self.store.state().debts

    def load_accepting(self, given, onto="live", accept=()):
        outcome = self.finish(self.load(given, onto=onto, accept=accept))
        if [objection.gate for objection in outcome.blocked_by] == ["withdrawn"]:
            return self.finish(self.load(given, onto=onto, accept=[*accept, "withdrawn"]))
        return outcome

    def run_ordinary_nights(self):
        """A scheduler that tries again after a kill, and now and then after a success."""
        for _ in range(3):
            given = self.new_input(is_whole=self.chance.random() < 0.15)
            if not given.is_whole and self.chance.random() < 0.3:
                self.inputs.pop()
                path = write_csv(self.folder / "empty.csv", [], ("key", "value"))
                options = BuildOptions(onto="live", work_dir=self.work_dir)
                assert build(Load(value="value"), self.store, path, options).status == "unchanged"
                continue
            for _ in range(self.chance.randrange(3)):
                command = self.load(given)
                self.advance(command, self.chance.randrange(150))
                if not command.has_ended:
                    self.kill(command)
            assert self.finish(self.load(given)).status in ("published", "unchanged")
            assert self.rows["last"] == given.name

    def undo_all(self):
        self.finish(self.undo(CUSTOMERS))
        self.finish(self.load(whole := self.new_input(is_whole=True)))
        assert self.rows == whole.rows

    # Running commands.

    def start(self, name, function, *arguments):
        command = Command(name, partial(function, *arguments))
        command.input, command.erases, command.erases_from_copy = None, set(), None
        command.may_raise = RefusedError | NotFoundError
        command.began = None
        command.is_explicit = False
        self.running.append(command)
        self.diary.append(f"{command.pid} starts: {name}")
        return command

    def advance(self, command, operations):
        command.advance(operations)
        self.after_a_step(command)

    def kill(self, command):
        command.kill()
        self.after_a_step(command)

    def finish(self, command):
        self.advance(command, 100_000)
        assert command.has_ended and not command.error, repr(command.error)
        return command.result

    def after_a_step(self, command):
        if command.has_ended:
            self.running.remove(command)
            ending = getattr(command.result, "objections", "") or repr(command.error)
            self.diary.append(f"{command.pid} ends: {ending}")
        if self.fault:
            raise self.fault
        if command.error and not isinstance(command.error, (Killed, command.may_raise)):
            raise AssertionError(f"{command.name} failed") from command.error
        if command.has_ended and not command.error:
            self.erased |= command.erases
            if command.erases_from_copy is not None:
                self.check_files(self.copy, command.erases_from_copy)
        self.check_files(self.store, self.erased, self.work_dir)

    # What must hold.

    def check_files(self, store, erased, *more):
        """No erased ID is in any file, and every kept version has its files."""
        files = set()
        for location in (store.location, *more):
            for file, customers in self.customers_by_file(location):
                assert not customers & erased, f"{file} has {customers & erased}"
                files.add(file)
        for name in store.state().versions if store.log.highest() else ():
            folder = store.folder(name)
            assert {folder.locate(table.file) for table in store.manifest(name).tables} <= files

    def check_replies(self):
        with Reader(self.store.location, cache=str(self.folder / "reader")) as reader:
            assert not any(reader.get_many(self.erased))
            assert reader.value("last") == self.rows["last"]

    def customers_by_file(self, location):
        if is_url(location):
            with services.request(location) as (client, key):
                bucket = services.split(location)[0]
                for entry in client.list(key).collect():
                    file = f"{bucket}/{entry['path']}"
                    if file not in self._customers_in:
                        self._customers_in[file] = _customers(client.get(entry["path"]).bytes())
                    yield file, self._customers_in[file]
            return
        for folder, _, names in Path(location).walk():
            for file in (f"{folder}/{name}" for name in names):
                if file not in self._customers_in or folder.name != "releases":
                    self._customers_in[file] = _customers(Path(file).read_bytes())
                yield file, self._customers_in[file]

    def on_created(self, location, data):
        if location.startswith(f"{self.store.location}/releases/"):
            try:
                self.on_record(json.loads(data), current())
            except AssertionError as fault:
                self.fault = self.fault or fault

    def on_record(self, record, command):
        number, action, given = record["number"], record["action"], command.input
        self.diary.append(
            f"{command.pid}   {number} {action} {record['subject']} {record['reason'][:90]}"
        )
        if given and action == "begin" and record["reason"] != "forget":
            self.on_begin(record, command)
        if given and given.is_whole and action == "block":
            given.tried = given.tried or command.began
        if command.is_explicit:
            self.excuse(record, command)
        before, self.record = self.record, record
        if record["live"] != before["live"]:
            rows, self.rows = self.rows, contents(self.store, record["live"])
            self.check_release(rows, record["live"].partition(".f")[0])

    def on_begin(self, record, command):
        if command.began:  # and `forget` has made it start again
            return
        command.began = record["number"]
        command.input.starts.append(record["number"])
        self.by_start[record["number"]] = command.input

    def excuse(self, record, command):
        """What an explicit option gave up or replaced, and the whole loads that led up to that."""
        left = {debt["id"] for debt in record["deliveries"]}
        for debt in (each for each in self.record["deliveries"] if each["id"] not in left):
            lost = self.by_start[debt["id"]]
            if lost is not command.input:
                lost.is_excused = True
                for whole in (each for each in self.inputs if each.is_whole and each.tried):
                    whole.is_excused |= whole.tried < debt["place"]
        for own in (each for each in record["deliveries"] if each["id"] == command.began):
            command.input.place = own["place"] if own["place"] < own["id"] else None

    def check_release(self, before, name):
        rows = self.rows
        if name in self.has_been_live:
            assert self.but_named(rows) == self.but_named(self.has_been_live[name])
            return
        self.has_been_live[name] = rows
        last = next(each for each in self.inputs if each.name == rows["last"])
        last.tried = last.tried or max(last.starts)
        expected = last.rows if last.is_whole else before | last.rows
        assert self.but_named(rows) == self.but_named(expected), "an ID is lost, or has come back"
        if last.is_whole:
            return
        whole = next(each for each in self.inputs if each.is_whole and each.name in rows)
        since = max(whole.starts)
        for other in (each for each in self.inputs if each.starts and not each.is_excused):
            start = other.tried if other.is_whole else other.first_start
            if start and since < start < last.first_start:
                assert other.name in rows, f"{last.name} is live without {other.name}"
        # After a mend, the nights that follow it are loaded again.
        is_replay = any(
            e.place and e.place < last.first_start and e.name in rows for e in self.inputs
        )
        is_replay |= any(  # or a whole load has come in between, and it has started anew
            each.is_whole and last.starts[0] < max(each.starts, default=0) for each in self.inputs
        )
        assert is_replay or last.name not in before, f"{last.name} has put old values back"

    def but_named(self, rows):
        return {key: value for key, value in rows.items() if value and key not in self.named}


def _customers(data):
    return {name.decode() for name in _CUSTOMER.findall(bytes(data))}
