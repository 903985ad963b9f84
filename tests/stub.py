"""A scripted OpenAI-style server on loopback."""
