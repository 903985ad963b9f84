"""Notebook controls, wired to a Lab."""
