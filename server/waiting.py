"""`nightkv wait`: tells a scheduler when a fleet has swapped."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from ..store import NightkvError, NotFoundError, Store
from .client import Client, ReplyError, UnavailableError

_POLL = 0.05


def wait_until_served(
    store: Store, urls: list[str], timeout: float, token: str | None, ca_file: str | None
) -> str:
    """Return the live version, once every server serves it."""
    deadline = time.monotonic() + timeout
    connect = partial(Client, store=store.name, token=token, retries=0, ca_file=ca_file)
    with ExitStack() as stack, ThreadPoolExecutor(32) as pool:
        clients = [stack.enter_context(connect(url)) for url in urls]
        while True:
            state = store.state()  # anew, as a rollback may come meanwhile
            if state.live is None:
                raise NotFoundError(f"{store.location} has no live version to wait for")
            why_not = partial(_why_not, state.live, state.versions[state.live].release)
            whys = zip(urls, pool.map(why_not, clients), strict=True)
            if not (behind := "".join(f"\n  {url}: {why}" for url, why in whys if why)):
                return state.live
            if time.monotonic() > deadline:
                raise NightkvError(f"after {timeout:g} s, {state.live} is not served by:{behind}")
            time.sleep(_POLL)


def _why_not(live: str, release: int, client: Client) -> str | None:
    try:
        status = client.status()
    except ReplyError as error:
        if error.status != 404:  # a token that is refused won't get better
            raise
        return str(error)
    except UnavailableError as error:
        return "; ".join(error.faults.values())
    if status["live"] == live and status["release"] >= release:
        return None
    cause = f" ({status['last_error']})" if status["last_error"] else ""
    return f"it serves {status['live'] or 'nothing'}, release {status['release']}{cause}"
