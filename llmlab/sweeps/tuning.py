"""Draw in rounds until one condition is known to be within a margin of the best."""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from llmlab.analysis.race import next_count, next_round
from llmlab.analysis.samples import Samples
from llmlab.analysis.selection import choose
from llmlab.analysis.standings import width_of
from llmlab.analysis.summary import require
from llmlab.errors import BudgetExceeded, InputError, RequestFailed
from llmlab.protocol import Emit
from llmlab.protocol.tunings import AT_BUDGET, AT_MISSING_ROWS, AT_ROW_LIMIT, SETTLED, TuningInfo
from llmlab.settings.catalogue import is_certain
from llmlab.settings.stored import read_count, read_number
from llmlab.sweeps.best import Best
from llmlab.sweeps.conditions import Condition
from llmlab.sweeps.drawing import Draw
from llmlab.sweeps.estimate import Estimate
from llmlab.sweeps.plan import MAX_ROWS, Design
from llmlab.sweeps.round_scores import FIT_SCORES, RoundScores
from llmlab.sweeps.run import Run
from llmlab.sweeps.runner import Runner


@dataclass(frozen=True, repr=False, eq=False)
class Tuned(Best):
    """The Best that `lab.tune` found.

    Attributes:
        run: All the rows, with their score.
        stopped: Why it stopped: "settled", "row limit", "budget" or "missing rows".

    Example:
        best = lab.tune(prompts, "temperature", score=matches("number"))
        best.value, best.settled, best.run.plot("score")
    """

    run: Run
    stopped: str

    @property
    def settled(self) -> bool:
        """Whether it is known to be within the margin of the best."""
        return self.stopped == SETTLED and not self.withheld

    def __repr__(self) -> str:
        return f"<Best after {len(self.run):,} rows. {self.headline}>"


class Tuner:
    """Checks what it is given at once, and does the work when it is called."""

    def __init__(
        self, design: Design, draw: Draw, score: Any, margin: object, max_rows: object, minimize: bool | None
    ) -> None:
        if len(design.conditions) < 2:
            raise InputError("There is nothing to choose between. Give two or more values, or variants with by=.")
        wording = design.conditions[0].wording
        self._scores = scores = RoundScores(score, design.prompts.columns({wording: design.prompts.worded(wording)}))
        self._most = [len(design.prompts) if _is_certain(one) else MAX_ROWS for one in design.conditions]
        first = [min(next_count(0, len(design.prompts)), most) for most in self._most]
        self._tuning = tuning = TuningInfo(
            score=scores.name,
            margin=read_number("margin", margin, float, "a number above 0"),
            minimize=bool(getattr(scores.scorer, "less_is_better", False) if minimize is None else minimize),
            max_rows=min(read_count("max_rows", max_rows), sum(self._most)),
        )
        if not sum(first) <= tuning.max_rows <= MAX_ROWS:
            raise InputError(
                f"max_rows can't be {max_rows}: the first round has {sum(first):,} rows, and the most is {MAX_ROWS:,}."
            )
        _check_margin(tuning.margin, scores.declared_width)
        self._design = replace(design, counts=first, tuning=tuning)
        self._draw = draw

    async def __call__(self, emit: Emit) -> Tuned | Estimate:
        run = await self._draw(self._design, emit, then=self._rounds)
        if isinstance(run, Estimate):
            return run.score(score=self._scores.scorer)
        frame, info = self._scores.added_to(run.frame, run.info)
        run = replace(run, frame=frame, info=info)
        best = await asyncio.to_thread(run.best, self._tuning.score, minimize=self._tuning.minimize)
        return Tuned(**vars(best), run=run, stopped=self._tuning.stopped)

    async def _rounds(self, runner: Runner, emit: Emit) -> None:
        await self._scores.share_budget(emit)

        async def look() -> list[int] | str:
            return await asyncio.to_thread(self._look, runner)  # a judge waits for work of its own on this loop

        step = await look()
        try:
            while isinstance(step, list) and sum(step) <= self._tuning.max_rows:
                await runner.extend(step, emit)
                step = await look()
        except BudgetExceeded:
            # Requests are let in by their order, so the rows that were paid for are as fair a sample as a round.
            with suppress(BudgetExceeded):
                await asyncio.to_thread(self._scores.update, runner)
            runner.cut_to(self._scores.rows)
            step = SETTLED if await look() == SETTLED else AT_BUDGET
        self._tuning = replace(self._tuning, stopped=step if isinstance(step, str) else AT_ROW_LIMIT)
        runner.end(self._tuning.stopped)

    def _look(self, runner: Runner) -> list[int] | str:
        """Each condition's rows after the next round, or why there is none."""
        samples, counts = Samples(*self._scores.update(runner)), runner.plan.counts
        if not samples.answered.any():
            raise RequestFailed(f"Every request failed. The first: {samples.frame['error'].iloc[0]}")
        metric = require(samples, self._tuning.score)
        if math.isinf(width_of(metric)):
            raise InputError(f"Can't tune by {samples.info.scorings[metric.name].rule or 'this'}. {FIT_SCORES}")
        _check_margin(self._tuning.margin, width_of(metric))
        selection = choose(samples, metric, minimize=self._tuning.minimize)
        if all(duel.is_settled for duel in selection.duels.values()):
            return SETTLED
        prompts = len(runner.plan.prompts)
        after = next_round(counts, self._most, selection.winner, selection.duels, prompts, self._tuning.max_rows)
        return AT_MISSING_ROWS if after == counts else after


def _is_certain(condition: Condition) -> bool:
    """A server's greedy replies can vary."""
    return bool(condition.client.target.local) and is_certain(condition.request(("any prompt", None)).sent)


def _check_margin(margin: float, width: float) -> None:
    if not 0 < margin < width:
        raise InputError(
            f"margin can't be {margin:g}: it must be above 0, and less than the score's range. "
            "For a pass-or-fail score, 0.05 is five points in a hundred."
        )
