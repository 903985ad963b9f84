"""The stages, each declared once, and the sampler that runs them. Knows nothing of models."""

from llmlab.sampling.declaration import Scores, Stage, softmax
from llmlab.sampling.history import History
from llmlab.sampling.orders import ORDERS, Order, order_of
from llmlab.sampling.own import stage
from llmlab.sampling.sampler import Distribution, explain, log_sum_exp, sample

__all__ = [
    "ORDERS",
    "Distribution",
    "History",
    "Order",
    "Scores",
    "Stage",
    "explain",
    "log_sum_exp",
    "order_of",
    "sample",
    "softmax",
    "stage",
]
