"""What the scheduler needs from whatever turns tokens into logits."""

from collections.abc import Sequence
from typing import Protocol

from llmlab.sampling import Scores


class Engine(Protocol):
    """Holds one prompt, which is read alone, and a batch of sequences, which advance together."""

    context: int
    vocabulary: int
    weight_bytes: int
    free_bytes: int  # on its device, once it was loaded
    token_bytes: int  # what one token of one sequence takes in memory
    reads_in_chunks: bool  # whether a prompt may be given to `read` in several parts
    version: str

    def rewind(self, length: int) -> int:
        """Keep at most the first `length` tokens of the held prompt, and say how many were kept."""

    def read(self, tokens: Sequence[int], last: int) -> Scores:
        """Add to the held prompt. Gives the logits after its `last` final tokens: [last, vocabulary]."""

    def reserve(self, sequences: int, length: int) -> None:
        """Until the next call, the batch stays within these bounds. It does so already."""

    def adopt(self) -> None:
        """Put a copy of the held prompt at the end of the batch."""

    def select(self, parents: Sequence[int]) -> None:
        """Make sequence i a copy of what was sequence `parents[i]`. The rest are dropped."""

    def step(self, tokens: Sequence[int]) -> Sequence[Scores]:
        """Add one token to each sequence, and give the logits that follow it."""
