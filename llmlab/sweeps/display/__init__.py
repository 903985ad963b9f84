"""A run as plots, tables and a report."""
