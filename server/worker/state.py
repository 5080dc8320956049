from ..options import ServerOptions
from ..swap.shared import SharedDocument
from ..swap.view import View
from .access_log import AccessLog
from .callers import Callers
from .meter import Meters


class Worker:
    """What one process needs to answer in any protocol. Threads may share it."""

    def __init__(
        self,
        options: ServerOptions,
        releases: SharedDocument,
        totals: SharedDocument,
        tokens: SharedDocument,
    ) -> None:
        self.options = options
        self.view = View(releases)
        self.meters = Meters(totals)
        self.callers = Callers(tokens, options)
        self.access_log = None
        if options.access_log:
            self.access_log = AccessLog(options.access_log, with_keys=options.access_log_keys)

    def tidy(self) -> None:
        self.callers.catch_up()
        self.view.tidy()
        self.meters.flush()
