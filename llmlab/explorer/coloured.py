"""A reply coloured by how likely each token was, with its rivals on hover."""

import math

from llmlab.errors import InputError
from llmlab.explorer.bars import percent
from llmlab.explorer.characters import whole_characters
from llmlab.protocol import Completion
from llmlab.views.html import Html, render, visible

KINDS = {
    "raw": "the model's own, before temperature and truncation",
    "processed": "after temperature and truncation",
    "unknown": "as the server reports them, which may be before or after temperature and truncation",
}
LEGEND = (1, 0.5, 0.1, 0.01, 0.001)


def coloured(completion: Completion) -> Html:
    if completion.tokens is None or completion.logprobs is None:
        raise InputError("This reply has no token probabilities. Ask again with logprobs=5, if the provider has them.")
    rivals = completion.alternatives or [[] for _ in completion.tokens]
    chances = [None if logprob is None else math.exp(min(logprob, 0)) for logprob in completion.logprobs]
    markup = render(
        "explorer/coloured",
        tokens=[
            (
                text.replace("\n", "↵\n"),
                _shade(_together([chances[place] for place in places])),
                "\n\n".join(_hover(completion.tokens[place], chances[place], rivals[place]) for place in places),
            )
            for text, places in whole_characters(completion.tokens)
        ],
        legend=[(f"{100 * chance:g}%", _shade(chance)) for chance in LEGEND],
        kind=KINDS[completion.logprobs_kind or "unknown"],
        unknown=None in chances,
    )
    return Html(markup, f"{len(chances)} tokens, coloured by probability")


def _together(chances: list[float | None]) -> float | None:
    known = [chance for chance in chances if chance is not None]
    return math.prod(known) if len(known) == len(chances) else None


def _shade(chance: float | None) -> float | None:
    """Opacity by surprise, which tells 1% from 0.1% where a linear scale would not."""
    return None if chance is None else round(0.75 * (abs(math.log10(max(chance, LEGEND[-1]))) / 3) ** 0.7, 2)


def _hover(token: str, chance: float | None, rivals: list[tuple[str, float]]) -> str:
    lines = [f"{visible(token)}  {'probability unknown' if chance is None else percent(chance)}"]
    if rivals:
        shares = [(text, math.exp(min(logprob, 0))) for text, logprob in rivals]
        lines += ["", "Likeliest here:", *(f"{percent(share)}  {visible(text)}" for text, share in shares)]
        lines.append(f"{percent(1 - math.fsum(share for _, share in shares))}  all others")
    return "\n".join(lines)
