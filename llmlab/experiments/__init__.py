"""Plan, run and store sweeps, conversations and probes. Draws nothing."""
