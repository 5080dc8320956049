"""Random sequences of commands and crashes, against a model made of one list and one flag."""

import os
import shutil
import signal
import tempfile
import warnings
from itertools import count

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from nightkv.store import Manifest, RefusedError, Store, clock
from nightkv.store.gates.gates import Gates
from nightkv.store.releases import commands
from nightkv.store.releases.draft import Draft
from nightkv.store.retention.pruning import Retention, prune
from support import contents, put, tables_of


def survives(action, steps):
    """Run `action` in a child that gets `kill -9` at its nth change to the disk."""
    with warnings.catch_warnings(action="ignore"):  # the child uses no thread and no lock
        child = os.fork()
    if child:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status == 0
    try:
        taken = count()

        def fatal(call):
            return lambda *a: os.kill(os.getpid(), 9) if next(taken) == steps else call(*a)

        os.fsync, os.link, os.unlink, os.rmdir = map(
            fatal, (os.fsync, os.link, os.unlink, os.rmdir)
        )
        action()
        os._exit(0)
    finally:
        os._exit(1)


def builder_of(store, name):
    """A build that copies a table made beforehand, as Polars can't run after a fork."""
    template = Store(f"{store.location}-{name}")
    (table,) = put(template, {"k": name}, name).manifest.tables
    data = tables_of(template, name)[0].read_bytes()

    def build():
        with Draft(store, name) as draft:
            draft.folder.create(table.file, data)
            return draft.finish(Manifest(draft.version, clock.stamp(), "text", [table]), Gates())

    return build


def test_a_kill_at_every_step_of_a_build(root):
    for steps in count():
        store = Store(root / f"s{steps}")
        put(store, {"k": "old"}, "old")
        build = builder_of(store, "new")
        finished = survives(build, steps)
        assert contents(store) == {"k": store.live()}
        rerun = {"k": "new" if store.live() == "new" else "from newer input"}
        assert put(store, rerun, "new").status in ("published", "unchanged")
        assert contents(store) == rerun
        if finished:
            break
    assert steps > 12


class Releases(RuleBasedStateMachine):
    @initialize()
    def first_night(self):
        self.root = tempfile.mkdtemp()
        self.store = Store(f"{self.root}/shop")
        self.names = (f"v{n:03}" for n in count(1))
        put(self.store, {"k": "v000"}, "v000")
        self.good, self.others, self.held = ["v000"], set(), False

    def teardown(self):
        shutil.rmtree(self.root)

    def built(self, name):
        self.others.add(name) if self.held else self.good.append(name)

    def pruned(self):
        self.good, self.others = self.good[-3:], set(sorted(self.others)[-1:])

    @rule()
    def build(self):
        name = next(self.names)
        put(self.store, {"k": name}, name)
        self.built(name)

    @rule(steps=st.integers(0, 20))
    def crash_in_a_build(self, steps):
        name = next(self.names)
        survives(builder_of(self.store, name), steps)
        if name in self.store.state().versions:
            self.built(name)

    @rule(steps=st.integers(0, 15))
    def crash_in_a_prune(self, steps):
        before = self.store.state().number
        survives(lambda: prune(self.store, Retention(3, 1)), steps)
        if self.store.state().number > before:
            self.pruned()

    @rule()
    def prune(self):
        prune(self.store, Retention(3, 1))
        self.pruned()
        assert set((self.store.storage / "versions").names()) == {*self.good, *self.others}

    @rule(choice=st.integers(0, 20))
    def publish(self, choice):
        names = sorted({*self.good, *self.others})
        name = names[choice % len(names)]
        commands.publish(self.store, name)
        self.good = [*(other for other in self.good if other != name), name]
        self.others.discard(name)

    @rule(hold=st.booleans())
    def rollback(self, hold):
        if len(self.good) == 1:
            with pytest.raises(RefusedError):
                commands.rollback(self.store, hold=hold)
        else:
            commands.rollback(self.store, hold=hold)
            self.others.add(self.good.pop())
            self.held |= hold

    @rule(held=st.booleans())
    def hold_or_resume(self, held):
        (commands.hold if held else commands.resume)(self.store)
        self.held = held

    @invariant()
    def agrees_with_the_model(self):
        state = self.store.state()
        assert (state.published[::-1], bool(state.hold)) == (self.good, self.held)
        assert set(state.versions) == {*self.good, *self.others}
        for name in state.versions:
            assert contents(self.store, name) == {"k": name}


TestReleases = Releases.TestCase
TestReleases.settings = settings(max_examples=25, stateful_step_count=25)
