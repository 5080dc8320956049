"""The built-in jobs. They use the same API as any other."""

from importlib import import_module

from .. import Job

BUILT_IN = {"recommend": ".recommend.job", "load": ".load", "top": ".top"}


def built_in(name: str) -> type[Job]:
    job: type[Job] = getattr(import_module(BUILT_IN[name], __name__), name.title())
    return job
