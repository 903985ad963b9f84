"""OpenAI-style servers over HTTP. The only package that knows httpx."""

from llmlab.backends.http.backend import HttpBackend

__all__ = ["HttpBackend"]
