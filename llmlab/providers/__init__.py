"""Provider profiles as data, and the request builder. Does no I/O but reading profiles."""
