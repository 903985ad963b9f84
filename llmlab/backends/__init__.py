"""What answers a request: a server or a model in this process. Knows nothing of sweeps."""
