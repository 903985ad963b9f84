"""A person's picks between a run's replies: the pair to show next, and keeping each pick in the store and the run."""

import hashlib
import json
import secrets
from collections import Counter
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import pandas as pd

from llmlab.analysis.pairs import (
    CHOSEN,
    Outcomes,
    Pair,
    as_columns,
    check_pairable,
    count_pairs,
    opposite,
    outcomes_in,
    rounds,
)
from llmlab.analysis.preference import ABOUT, comparable, standings
from llmlab.analysis.samples import Samples
from llmlab.analysis.scoring import free_score_name
from llmlab.errors import InputError
from llmlab.files.plain_columns import plain_values
from llmlab.protocol import ConditionInfo, RunInfo, ScoreInfo
from llmlab.protocol.prompts import check_sendable
from llmlab.store.store import Pick, Store
from llmlab.sweeps.blind import Blind
from llmlab.sweeps.run import Run

_OF_REPLY = ("prompt", "system", "sample_id", "seed", "text", "tool_calls", "error")


class Shown(NamedTuple):
    prompt: str
    left: str
    right: str


class Picking:
    """The run holds the picks, and each change is in the store before it is in the run."""

    def __init__(self, run: Run, name: str, question: str, store: Store | None) -> None:
        if not all(isinstance(text, str) and text.strip() for text in (name, question)):
            raise InputError('rate takes a question and a name, as in run.rate("Which is funnier?", name="funny").')
        check_sendable("The question and the name", [question, name])
        _check_name(run, name)
        check_pairable(run.frame)
        self.run, self.name, self.question, self.store = run, name, question, store
        self._waiting = chain.from_iterable(rounds(run.frame))
        self._taken_back: list[Pair] = []
        self._passed: Outcomes = {}  # not shown, and kept along with the next pick
        self._blind, self._digests = Blind(run.frame), _digests(run.frame, run.info)
        self._index = run.frame.index
        self._sides: Pair | None = None  # the rows on the left and on the right
        self.pairs = count_pairs(run.frame)
        self._restore()
        self._move_on()

    @property
    def shown(self) -> Shown | None:
        """None when no pair is left."""
        return self._sides and Shown(self._blind.prompt(self._sides[0]), *map(self._blind.reply, self._sides))

    @property
    def outcomes(self) -> Outcomes:
        is_rated = self.name in self.run.info.scorings
        return outcomes_in(self.run.frame[_pairs_column(self.name)]) if is_rated else {}

    @property
    def has_clear_leader(self) -> bool:
        samples = Samples(self.run.frame, self.run.info)
        return standings(samples, comparable(samples, self.outcomes)).clear_leader() is not None

    def pick(self, outcome: str) -> None:
        """`outcome` is that of the reply on the left."""
        self._check_rows()
        if self._sides:
            left, right = self._sides
            self._add(_lower_first(left, right, outcome))
            self._move_on()

    def undo(self) -> None:
        """Take back the last pick, and show its pair again."""
        self._check_rows()
        outcomes = self.outcomes
        if last := next((pair for pair in reversed(outcomes) if outcomes[pair] in CHOSEN), None):
            if self.store:
                self.store.delete_pick(self._stored(last, outcomes[last]))
            del outcomes[last]
            self._hold(outcomes)
            self._taken_back += [(min(self._sides), max(self._sides))] if self._sides else []
            self._show(last)

    def _check_rows(self) -> None:
        if not self.run.frame.index.equals(self._index):
            raise InputError("The run's frame has been sorted or cut in place. Call rate() again to go on.")

    def _restore(self) -> None:
        """Picks that came with the run's file, and those that the store has for its replies."""
        held, stored = self.outcomes, Outcomes()
        rules = {self.run.info.scorings[self.name].rule} if held else set()
        if self.store:
            self.store.open(writing=True)
            question, stored = _among(self.store.picks(), self._digests).get(self.name, (self.question, {}))
            rules.add(_rule(question))
        if earlier := rules - {_rule(self.question)}:
            raise InputError(
                f"The picks called {self.name!r} were made with {earlier.pop()}. "
                "Ask the same to go on with them, or give this question a name= of its own."
            )
        self._hold(held | stored)
        self._save({pair: outcome for pair, outcome in held.items() if pair not in stored})

    def _move_on(self) -> None:
        """Pairs with nothing to choose count only as they come up. All at once, they would swamp the picks."""
        outcomes = self.outcomes
        while pair := self._taken_back.pop() if self._taken_back else next(self._waiting, None):
            if pair not in outcomes:
                if (outcome := self._blind.foregone(pair)) is None:
                    break
                self._passed[pair] = outcome
        self._show(pair)
        if outcomes and not pair:
            self._add({})

    def _add(self, picked: Outcomes) -> None:
        self._save(self._passed | picked)
        self._hold(self.outcomes | self._passed | picked)
        self._passed.clear()

    def _show(self, pair: Pair | None) -> None:
        self._sides = pair and secrets.choice([pair, (pair[1], pair[0])])

    def _save(self, outcomes: Outcomes) -> None:
        if self.store and outcomes:
            self.store.add_picks(self._stored(pair, outcome) for pair, outcome in outcomes.items())

    def _stored(self, pair: Pair, outcome: str) -> Pick:
        first, second = (self._digests[row] for row in pair)
        sides = (first, second, outcome) if first < second else (second, first, opposite(outcome))
        return Pick(self.name, self.question, *sides)

    def _hold(self, outcomes: Outcomes) -> None:
        _set_score(self.run, self.name, self.question, outcomes)


def add_stored_picks(run: Run) -> None:
    """Give a run that is straight from its store a score for each set of picks among its replies."""
    if isinstance(run.store, Store) and (picks := run.store.picks()):
        for name, (question, outcomes) in _among(picks, _digests(run.frame, run.info)).items():
            _set_score(run, free_score_name(name, list(run.frame.columns)), question, outcomes)


def _among(picks: list[Pick], digests: list[bytes]) -> dict[str, tuple[str, Outcomes]]:
    """For each name, its question and its picks between these replies. An earlier question keeps the name."""
    rows = {digest: row for row, digest in enumerate(digests)}
    found: dict[str, tuple[str, Outcomes]] = {}
    for pick in picks:
        if pick.first in rows and pick.second in rows:
            question, outcomes = found.setdefault(pick.name, (pick.question, {}))
            if question == pick.question:
                outcomes |= _lower_first(rows[pick.first], rows[pick.second], pick.outcome)
    return found


def _lower_first(one: int, other: int, outcome: str) -> Outcomes:
    return {(one, other): outcome} if one < other else {(other, one): opposite(outcome)}


def _digests(frame: pd.DataFrame, info: RunInfo) -> list[bytes]:
    """What a reply is known by in any run that has it: what was asked, and what came back."""
    asked = [_asked(condition) for condition in info.conditions]
    columns = (plain_values(frame[name]) for name in ("condition_id", "created", *_OF_REPLY))
    copies, digests = Counter[str](), []
    for condition, created, *cells in zip(*columns, strict=True):
        # Drawn anew, a server repeats only its commonest replies, whose picks would be no fair sample of the new run.
        drawn = None if info.conditions[condition].order else str(created)
        reply = asked[condition] + json.dumps([drawn, *cells], sort_keys=True)
        copies[reply] += 1
        digests.append(hashlib.sha256(f"{reply}{copies[reply]}".encode()).digest()[:16])
    return digests


def _asked(one: ConditionInfo) -> str:
    code = [stage["fingerprint"] for stage in one.stages.values()]
    return json.dumps([one.model_name, one.sent, one.options, one.extra_body, one.order, code], sort_keys=True)


def _set_score(run: Run, name: str, question: str, outcomes: Outcomes) -> None:
    """In place, so that `run.rate()` in one cell can be followed by `run.best("preference")` in the next."""
    scoring = ScoreInfo(
        rule=_rule(question), pass_or_fail=False, low=0, high=1, pairs_column=_pairs_column(name), **ABOUT
    )
    if not outcomes:
        scorings = {other: kept for other, kept in run.info.scorings.items() if other != name}
        frame = run.frame.drop(columns=scoring.columns(name), errors="ignore")
    else:
        shares, pairs = as_columns(outcomes, len(run))
        scorings = run.info.scorings | {name: scoring}
        frame = run.frame.assign(**{name: shares}).assign(**{_pairs_column(name): pd.array(pairs, "string")})
    notes = [note for note in run.info.notes if note.score != name]
    vars(run).update(frame=frame, info=replace(run.info, scorings=scorings, notes=notes))


def _check_name(run: Run, name: str) -> None:
    is_free = free_score_name(name, list(run.frame.columns)) == name and _pairs_column(name) not in run.frame
    if not (is_free or _is_rated(run, name)):
        raise InputError(f"Picks can't be called {name!r}: a column or a metric has that name. Give another name=.")


def _is_rated(run: Run, name: str) -> bool:
    scoring = run.info.scorings.get(name)
    return bool(scoring and scoring.pairs_column and not scoring.model_labelled)


def _pairs_column(name: str) -> str:
    return f"{name}_pairs"


def _rule(question: str) -> str:
    return f"rate({question!r})"
