"""Frame to picture: plots, HTML and the report. Knows nothing of widgets."""
