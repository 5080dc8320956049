"""One store's open snapshots in one process, under one release."""

import time
from contextlib import suppress

from ...store import NightkvError, Snapshot, Store
from ...store.log.record import was_named
from .announcements import Announcement, Fault
from .stamps import stamps_of

_PIN_SECONDS = 0.5  # a pinned version stays open this long, for the next page of a scan
_LOOK_NANOSECONDS = 500_000  # for each file, between looks; that costs a busy worker under 1%


class Opened:
    """A snapshot trusts a block that it has once checked, so it must not outlive a change."""

    def __init__(self, store: Store, version: str) -> None:
        version = store.name_of(version)  # `forget` may be ahead of the follower
        self._folder = store.folder(version)
        self._stamps = stamps_of(self._folder.location)
        self.snapshot = Snapshot(self._folder, store.manifest(version))
        self.look_at = 0

    def has_changed(self) -> bool:
        self.look_at = time.perf_counter_ns() + _LOOK_NANOSECONDS * len(self._stamps)
        with suppress(OSError):
            # What is mapped of a deleted file stays as it was.
            return not stamps_of(self._folder.location).items() <= self._stamps.items()
        return False


class StoreView:
    """One store, as the follower announced it. A request that holds it sees one release."""

    def __init__(self, store: Store, announced: Announcement, before: StoreView | None) -> None:
        self.store, self.name, self.announced = store, store.name, announced
        self.release = announced["release"]
        self.fault = announced["fault"]
        self.opened: Opened | None = None
        self.failed = False
        self._pins: dict[str, tuple[Opened, float]] = {}  # each with when it was last used
        usable = before and before.announced["origin"] == announced["origin"] and before.opened
        # Nothing stays open over a swap: a version that returns is opened as it was verified.
        if (
            usable
            and before
            and not before.failed
            and before.announced["version"] == announced["version"]
            and before.announced["fingerprint"] == announced["fingerprint"]
        ):
            self.opened = usable
        elif announced["version"]:
            try:
                self.opened = Opened(store, announced["version"])
            except (NightkvError, OSError) as error:
                self.fault, self.failed = Fault(kind="check", text=str(error)), True
                if usable and before:
                    self.opened, self.release = usable, before.release
        self.live = self.opened.snapshot if self.opened else None

    @property
    def error(self) -> str | None:
        return self.fault["text"] if self.fault else None

    @property
    def why_not_loaded(self) -> str:
        return f"no version is loaded: {self.error or 'none is live yet, or it is being verified'}"

    def pinned(self, version: str) -> Snapshot | None:
        for kept in self.announced["state"]["versions"]:
            version = kept["name"] if was_named(kept["former_names"], version) else version
        if version not in self.announced["pinnable"]:
            return None
        if self.live and version == self.live.version:
            return self.live
        opened = self._pins.get(version, (None,))[0]
        if not opened or (time.perf_counter_ns() > opened.look_at and opened.has_changed()):
            opened = Opened(self.store, version)
        self._pins[version] = opened, time.monotonic()
        return opened.snapshot

    def drop_idle_pins(self) -> None:
        for version, (_, used) in list(self._pins.items()):
            if time.monotonic() - used > _PIN_SECONDS:
                self._pins.pop(version, None)
