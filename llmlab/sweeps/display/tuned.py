"""What a tuned run shows, and what would show more, in sentences."""

from llmlab.analysis.differences import margin_in_words
from llmlab.analysis.measure import Measure
from llmlab.analysis.samples import FEWEST_PROMPTS, Samples
from llmlab.analysis.selection import Selection
from llmlab.analysis.standings import width_of
from llmlab.protocol.notes import counted
from llmlab.protocol.tunings import AT_BUDGET, AT_ROW_LIMIT

_LIMITS = {AT_BUDGET: ("at the budget", "a larger budget"), AT_ROW_LIMIT: ("at the row limit", "a higher row limit")}


def tuned_advice(selection: Selection, metric: Measure, samples: Samples) -> tuple[str, list[str]]:
    """A headline, and the sentences that back it."""
    info, duels = samples.info, selection.duels.values()
    assert info.tuning
    tuning, title = info.tuning, info.conditions[selection.winner].title
    given = samples.prompts + (0 if info.queries else tuning.untried)
    prompts = "this prompt" if given == 1 else f"these {given:,} prompts"
    looks = f"with 95% confidence over all {tuning.rounds} rounds" if tuning.rounds > 1 else "with 95% confidence"
    if all(duel.is_settled for duel in duels):
        headline = f"Use {title}: it is within {tuning.margin:g} of the best"
        how = "and no chance is involved" if all(duel.is_exact for duel in duels) else looks
        lines = [f"On {prompts}, none of the others is better by {tuning.margin:g}, {how}."]
        if not info.queries:
            lines.append(f"Tuning stopped there, after {counted(len(samples), 'row')}.")
        return headline, [*lines, _beyond(selection, metric, samples)]
    most = margin_in_words(max(duel.high for duel in duels) * width_of(metric), metric)
    lines = [f"On {prompts}, another could still be better by up to {most}, {looks}. The margin is {tuning.margin:g}."]
    if tuning.stopped not in _LIMITS or info.queries:
        return f"Not settled: {title} leads", lines
    where, remedy = _LIMITS[tuning.stopped]
    more = "More samples would narrow that"
    if tuning.untried:
        more = f"More prompts would narrow that, and {tuning.untried:,} of yours are still untried"
    lines.append(f"{more}: run it again with {remedy}, and it goes on from the stored rows.")
    return f"Not settled: {title} leads, but tuning stopped {where}", [*lines, _beyond(selection, metric, samples)]


def _beyond(selection: Selection, metric: Measure, samples: Samples) -> str:
    """What the rows say of the task."""
    assert samples.info.tuning
    if samples.prompts < FEWEST_PROMPTS:
        return f"Other prompts may behave differently: it takes {FEWEST_PROMPTS} or more to say anything of them."
    most = max(duel.high_on_task for duel in selection.duels.values()) * width_of(metric)
    if most < samples.info.tuning.margin:
        return "That holds for other prompts like these too."
    return (
        f"On other prompts like these, another could be better by up to {margin_in_words(most, metric)}. "
        "It takes more prompts, not more samples, to narrow that."
    )
