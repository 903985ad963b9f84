"""The kinds of failure that the dispatcher and the probe tell apart."""

from llmlab.errors import ProviderUnusable, TransientFailure


class Unreachable(TransientFailure):
    """No connection could be made to a server that had been answering."""


class NoAnswer(TransientFailure):
    """The connection closed before any reply, or a gateway answered in the server's place."""


class TimedOut(NoAnswer):
    """The reply was not complete in the time allowed."""


class Unresponsive(ProviderUnusable):
    """Several requests in a row got no answer, so those in flight are not worth waiting for."""


class FieldRejected(ProviderUnusable):
    """The server refuses a field. `setting` is llmlab's name for it."""

    def __init__(self, message: str, setting: str = "") -> None:
        super().__init__(message)
        self.setting = setting
