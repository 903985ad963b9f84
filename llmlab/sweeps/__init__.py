"""Experiments: a table of conditions, drawing its rows, and the Run that they make."""
