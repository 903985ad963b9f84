"""The parameter catalogue, the settings model and the normalizer. Knows nothing of providers."""

from llmlab.sampling.parameter import Parameter
from llmlab.settings.catalogue import MAX_TOKENS, PARAMETERS, sweepable
from llmlab.settings.model import Settings, normalize
from llmlab.settings.stored import DEFAULT, OFF, Exact, State, Stored, exact, label_of, state_of, stored_as_written

__all__ = [
    "DEFAULT",
    "MAX_TOKENS",
    "OFF",
    "PARAMETERS",
    "Exact",
    "Parameter",
    "Settings",
    "State",
    "Stored",
    "exact",
    "label_of",
    "normalize",
    "state_of",
    "stored_as_written",
    "sweepable",
]
