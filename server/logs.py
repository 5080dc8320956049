import logging


def log_to_stderr() -> None:
    """For each process of `nightkv serve`."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    log = logging.getLogger("nightkv")
    log.handlers = [handler]
    log.propagate = False
    log.setLevel(logging.INFO)
