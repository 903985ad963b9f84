"""What a run that was drawn in rounds was after."""

from dataclasses import dataclass

SETTLED, AT_ROW_LIMIT, AT_BUDGET, AT_MISSING_ROWS = "settled", "row limit", "budget", "missing rows"
DEFAULT_MARGIN, DEFAULT_MAX_ROWS = 0.05, 10_000


@dataclass(frozen=True, kw_only=True)
class TuningInfo:
    """It holds no verdict. That is read off the rows, and so stays true of any part of them."""

    score: str
    margin: float
    minimize: bool
    max_rows: int
    rounds: int = 1
    untried: int = 0  # prompts that no round has reached
    stopped: str = ""  # why, unless it was broken off
