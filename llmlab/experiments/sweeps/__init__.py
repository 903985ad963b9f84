"""Plan a sweep, check it, run it and make its frame."""
