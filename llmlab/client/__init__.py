"""A model with all that sending to it involves: its connection, jobs, budget, prices and context."""
