"""Prompt files in, and rows out and in again."""
