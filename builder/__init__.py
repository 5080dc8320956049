"""Builds a store's versions from files, with MapReduce jobs.

Each name loads on first use, so that a build's workers can start before Polars has loaded here.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
