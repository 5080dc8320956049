from typing import NamedTuple

from ..lists.hiding import HidingView
from ..options import ServerOptions
from ..status import status
from ..swap.shared import SharedDocument
from .access_log import AccessLog
from .callers import Callers
from .totals import Meters


class Shared(NamedTuple):
    """What a server's processes have in common."""

    releases: SharedDocument
    tokens: SharedDocument
    totals: SharedDocument
    last_hidden: SharedDocument

    @classmethod
    def of(cls, releases: SharedDocument, tokens: SharedDocument) -> Shared:
        return cls(releases, tokens, SharedDocument(), SharedDocument())


class Worker:
    """What one process needs to answer in any protocol. Threads may share it."""

    def __init__(self, options: ServerOptions, shared: Shared) -> None:
        self.options = options
        self.view = HidingView(shared.releases, shared.last_hidden)
        self.meters = Meters(shared.totals)
        self.callers = Callers(shared.tokens, options)
        self.access_log = None
        if options.access_log:
            self.access_log = AccessLog(options.access_log, with_keys=options.access_log_keys)

    def why_not_ready(self, *, strict: bool = False) -> str | None:
        """The one answer to every probe, in either protocol."""
        return status.why_not_ready(self.view, self.callers.anyone.may_read, strict=strict)

    def tidy(self) -> None:
        self.callers.catch_up()
        self.view.tidy()
        self.meters.flush()
