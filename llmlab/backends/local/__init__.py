"""A model in this process, behind the same interface as a server."""

from llmlab.backends.local.backend import LocalBackend
from llmlab.backends.local.offline import download

__all__ = ["LocalBackend", "download"]
