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

import itertools
import sys
import traceback


class LabError(Exception):
    """The base of llmlab's errors.

    Example:
        try:
            lab.sweep("Hi", "top_k")
        except LabError as error:
            print(error)
    """

    def _render_traceback_(self) -> list[str]:
        """What IPython shows: the sentence, after any code of the user's that llmlab called and that failed."""
        lines = [line.rstrip("\n") for line in frames_called_by_llmlab(self).format()]
        return [*lines, f"{type(self).__name__}: {self}"]


class InputError(LabError, ValueError):
    """A setting, prompt, file or argument that can't be used.

    Example:
        Settings(top_p=2)
    """


class SweepRefused(LabError):
    """What is varied would not reach the model, or could not change its output. `parameter` is the one at fault.

    Example:
        Lab("groq/llama-3.3-70b-versatile").sweep("Hi", "top_k")  # Groq doesn't take it
    """

    def __init__(self, message: str, parameter: str | None = None) -> None:
        super().__init__(message)
        self.parameter = parameter


class BudgetExceeded(LabError):
    """The next request could cost more than the budget has left. The finished rows are in `lab.last_run`.

    Example:
        Lab(budget=Budget(tokens=10)).ask("Hi")
    """


class StoreError(LabError):
    """The run store can't be read or written.

    Example:
        Lab(store=False).runs()
    """


class ModelError(LabError):
    """A local model can't be fetched, built or held in memory.

    Example:
        Lab("local/no-such-folder").ask("Hi")
    """


class RequestFailed(LabError):
    """One request failed.

    `partial_text` is what had arrived. `maybe_billed` is false where the provider is known to have done no work.
    `kind` is "invalid", "filtered" or "timeout" where the prompt or the reply itself is the cause, and otherwise None.

    Example:
        try:
            lab.ask("Hi", stream=True)
        except RequestFailed as error:
            print(error.partial_text)
    """

    def __init__(
        self, message: str, *, partial_text: str = "", maybe_billed: bool = False, kind: str | None = None
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.partial_text = partial_text
        self.maybe_billed = maybe_billed


class ContextExceeded(RequestFailed):
    """The prompt and the output don't fit the model's context together.

    Example:
        Lab().ask("word " * 10_000)
    """


class TransientFailure(RequestFailed):
    """A failure that another attempt may mend. `retry_after` is the server's hint in seconds.

    Example:
        Lab("vllm/m").ask("Hi")  # if the server answers 503 to every attempt
    """

    def __init__(
        self, message: str, *, retry_after: float | None = None, partial_text: str = "", maybe_billed: bool = False
    ) -> None:
        super().__init__(message, partial_text=partial_text, maybe_billed=maybe_billed)
        self.retry_after = retry_after


class RateLimited(TransientFailure):
    """The provider asks for fewer requests. llmlab waits and tries again.

    Example:
        Lab("groq/llama-3.3-70b-versatile").models()  # if it answers 429
    """


class ProviderUnusable(RequestFailed):
    """A bad key, an unknown model, a spent quota, a rejected field, or a server that is dead or only fails.

    Example:
        Lab("groq/llama-3.3-70b-versatile", api_key="wrong").ask("Hi")
    """


def frames_called_by_llmlab(error: BaseException) -> traceback.StackSummary:
    """Where the error, or its cause, passed through someone else's code that llmlab had called. The outermost first."""
    frames = []
    for raised in filter(None, (error, error.__cause__)):
        for frame, line in traceback.walk_tb(raised.__traceback__):
            frames.append((frame.f_globals.get("__name__", "").partition(".")[0], frame, line))
    within = itertools.dropwhile(lambda entry: entry[0] != "llmlab", frames)
    plumbing = {"llmlab", *sys.stdlib_module_names}
    return traceback.StackSummary.extract((frame, line) for package, frame, line in within if package not in plumbing)
