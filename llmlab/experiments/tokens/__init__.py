"""One token at a time: its distribution, its alternatives, and where replies part."""
