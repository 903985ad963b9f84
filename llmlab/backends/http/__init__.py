"""Servers over HTTP, in OpenAI's format or Ollama's. The only package that knows httpx."""

from llmlab.backends.http.backend import HttpBackend

__all__ = ["HttpBackend"]
