"""What the scheduler needs from whatever turns tokens into logits."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from llmlab.sampling import Scores

Tokens = tuple[int, ...]
Handle = TypeVar("Handle")  # to a sequence's keys and values, which are freed when the last handle is dropped
OnPass = Callable[[int, int], None]  # given the tokens just read and those to read in all; it raises to stop


class Engine(Protocol[Handle]):
    context: int
    vocabulary: int
    weight_bytes: int
    free_bytes: int  # on its device, once it was loaded
    token_bytes: int  # what the keys and values of one token take
    version: str  # it changes whenever the same tokens could give other logits

    def read(self, prompts: Sequence[Tokens], last: Sequence[int], on_pass: OnPass) -> list[tuple[Handle, Scores]]:
        """For each prompt, its sequence and the logits after as many final tokens as `last` has for it."""

    def step(self, sequences: Sequence[Handle], tokens: Sequence[int]) -> list[tuple[Handle, Scores]]:
        """For each sequence, one that has its token added, and the logits that follow: [vocabulary].

        A sequence that is named twice forks. No handle from before a step may be given to a later one.
        """

    def footprint(self, rows: Sequence[tuple[Tokens, int]]) -> int:
        """The most tokens that it would hold for these rows, each a prompt and the length of its reply."""

    def rest(self) -> None:
        """Give back the memory that no handle needs."""
