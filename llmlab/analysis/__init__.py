"""Frame to frame: metrics, intervals and comparisons. Knows nothing of how rows were made."""
