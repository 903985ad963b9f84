"""The run store: one SQLite file of samples, runs, single requests and picks."""
