"""Every error that llmlab raises on purpose. A message names the cause and what to do.

LabError
├── InputError          a setting, prompt, file or argument that can't be used
├── SweepRefused        the sweep would draw a curve that means nothing
├── BudgetExceeded
├── StoreError
├── ModelError          a local model can't be fetched, built or held in memory
└── RequestFailed       one request failed; in a sweep it becomes that row's `error`
    ├── ContextExceeded
    ├── TransientFailure    worth another attempt
    │   └── RateLimited
    └── ProviderUnusable    every further request would fail too, so a sweep stops
"""


class LabError(Exception):
    """The base of llmlab's errors."""


class InputError(LabError, ValueError):
    """A setting, prompt, file or argument that can't be used."""


class SweepRefused(LabError):
    """The swept parameter would not reach the model, or could not change its output."""


class BudgetExceeded(LabError):
    """The next request could cost more than the budget has left."""


class StoreError(LabError):
    """The run store can't be read or written."""


class ModelError(LabError):
    """A local model can't be fetched, built or held in memory."""


class RequestFailed(LabError):
    """One request failed.

    `partial_text` is what had arrived. `maybe_billed` is false where the provider is known to have done no work.
    """

    def __init__(self, message: str, *, partial_text: str = "", maybe_billed: bool = False) -> None:
        super().__init__(message)
        self.partial_text = partial_text
        self.maybe_billed = maybe_billed


class ContextExceeded(RequestFailed):
    """The prompt and the output don't fit the model's context together."""


class TransientFailure(RequestFailed):
    """A failure that another attempt may mend. `retry_after` is the server's hint in seconds."""

    def __init__(
        self, message: str, *, retry_after: float | None = None, partial_text: str = "", maybe_billed: bool = False
    ) -> None:
        super().__init__(message, partial_text=partial_text, maybe_billed=maybe_billed)
        self.retry_after = retry_after


class RateLimited(TransientFailure):
    """The provider asks for fewer requests."""


class ProviderUnusable(RequestFailed):
    """A bad key, an unknown model, a spent quota, a rejected field or a dead server."""
