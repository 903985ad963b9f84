"""`--baseline` and `--fail-under`: a run as a check that passes or fails."""

from argparse import Namespace

from llmlab.cli.output import FAILED, UNDECIDED, say
from llmlab.errors import InputError
from llmlab.sweeps.baseline import Findings, against_baseline, against_floor, score_in
from llmlab.sweeps.run import Run


class Check:
    """Making one raises whatever can be known before the first request."""

    def __init__(self, arguments: Namespace, score: str | None, rule: str) -> None:
        self._floor, self._on = arguments.fail_under, arguments.pair_by
        if score is None:
            raise InputError("A check needs a score. Give --prompts with the right answers, and --match.")
        if self._floor is not None and not 0 <= self._floor <= 1:
            raise InputError(f"--fail-under can't be {self._floor:g}: it is a share of the replies, from 0 to 1.")
        self._baseline = None if arguments.baseline is None else Run.load(arguments.baseline)
        self.score = score if self._baseline is None else score_in(self._baseline, rule)

    def status(self, run: Run) -> int:
        """Print what it finds."""
        found = Findings() if self._floor is None else against_floor(run, self.score, self._floor)
        if self._baseline is not None:
            try:
                found += against_baseline(run, self._baseline, self.score, self._on)
            except InputError as error:
                found += Findings(obstacles=[str(error).replace("on='prompt_id'", "--pair-by id")])
        for line in found.shown:
            say(line)
        for kind, lines in (("Failed", found.failures), ("Could not check", found.obstacles)):
            for line in dict.fromkeys(lines):
                say(f"{kind}: {line}")
        if found.failures or found.obstacles:
            return FAILED if found.failures else UNDECIDED
        say("The check passed.")
        return 0
