"""Logits to probabilities to a token, stage by stage. Knows nothing of models."""
