"""Turns, conversations, tools and structured output."""
