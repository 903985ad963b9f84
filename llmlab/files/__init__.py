"""Prompts from files, and rows to them."""
