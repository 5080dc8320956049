import reprlib
import traceback
from pathlib import Path

from ..store import NightkvError

_PROJECT = Path(__file__).parents[1]
_OWN_CODE = (str(_PROJECT / "builder"), str(_PROJECT / "store"))

_brief = reprlib.Repr()
_brief.maxdict = _brief.maxlist = 20
_brief.maxstring = 200
brief = _brief.repr  # a record or a key, for a message


class InputError(NightkvError):
    """An input can't be read as it stands."""


class BudgetError(NightkvError):
    """The job can't run within `--memory`."""


class JobError(NightkvError):
    """A job's own code failed, or gave something that can't be stored."""

    @classmethod
    def reporting(cls, error: BaseException, place: str = "") -> JobError:
        """The job's own part of the traceback; the whole of it if the job has no part."""
        trace = traceback.TracebackException.from_exception(error)
        theirs = [frame for frame in trace.stack if not frame.filename.startswith(_OWN_CODE)]
        trace.stack = traceback.StackSummary.from_list(theirs or trace.stack)
        where = f" on {place}" if place else ""
        return cls(f"the job failed{where}\n{''.join(trace.format()).rstrip()}")
