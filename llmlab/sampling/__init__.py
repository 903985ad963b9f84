"""Logits to probabilities to a token, stage by stage. Knows nothing of models."""

from llmlab.sampling.sampler import ORDERS, Distribution, explain, log_sum_exp, sample, stages_of
from llmlab.sampling.stages import History, Scores

__all__ = ["ORDERS", "Distribution", "History", "Scores", "explain", "log_sum_exp", "sample", "stages_of"]
