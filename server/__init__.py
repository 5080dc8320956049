"""Follows a root's releases and serves them: over HTTP, or within a program.

Each name loads on first use, so a client pays for no web framework, and a server for no client.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
