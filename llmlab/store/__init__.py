"""The run store: one SQLite file of samples, runs and single requests."""
