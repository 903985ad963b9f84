"""For one seed, the point at which each value's text leaves its neighbour's."""

import itertools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from llmlab.analysis.constraints import is_constrained
from llmlab.client.client import Client
from llmlab.errors import InputError
from llmlab.explorer.characters import whole_characters
from llmlab.explorer.inspection import Author, author_of, tokens_of
from llmlab.protocol import RunInfo, ignore
from llmlab.sampling import History, explain
from llmlab.sampling.sampler import caught_up, keeps_state

if TYPE_CHECKING:
    import pandas as pd

# "old" is the text at the value `before`, and "new" the one at `after`. A token is missing where its text had ended.
COLUMNS = {
    "parameter": "string",
    "before": "string",
    "after": "string",
    "unit": "string",  # "token", or "word" without the model that wrote them
    "position": "Int64",  # how many units the texts share; missing if they never part
    "shared": "string",
    "old_token": "string",
    "new_token": "string",
    # Each of the two tokens' final probability there, under each of the two values.
    "old_p_before": "float64",
    "old_p_after": "float64",
    "new_p_before": "float64",
    "new_p_after": "float64",
    "old_rest": "string",
    "new_rest": "string",
}


async def branches(
    clients: Sequence[Client], frame: "pd.DataFrame", info: RunInfo, prompt_id: str | None = None, sample_id: int = 0
) -> "pd.DataFrame":
    """A row per pair of neighbouring values, for one sample of one prompt (by default the first)."""
    import pandas as pd

    found = []
    for old, new in itertools.pairwise(_one_sample(frame, prompt_id, sample_id)):
        before, after = info.conditions[old.condition_id], info.conditions[new.condition_id]
        if info.parameter and before.variant != after.variant:
            continue
        is_one_model = before.model_name == after.model_name and tokens_of(old) and tokens_of(new)
        author = await author_of(clients, before, ignore) if is_one_model else None
        fork = await _by_token(author, info, old, new) if author else _by_word(old.text, new.text)
        names = [one.label if info.parameter else one.title for one in (before, after)]
        varied = f"{before.variant}: {info.parameter}" if info.parameter and before.variant else info.parameter
        found.append({"parameter": varied or "variant", "before": names[0], "after": names[1]} | fork)
    return pd.DataFrame(found, columns=list(COLUMNS)).astype(COLUMNS)


def _one_sample(frame: "pd.DataFrame", prompt_id: str | None, sample_id: int) -> list[Any]:
    prompt_ids = list(frame["prompt_id"].unique())
    wanted = next(iter(prompt_ids), None) if prompt_id is None else str(prompt_id)
    if prompt_id is not None and wanted not in prompt_ids:
        raise InputError(f"There is no prompt_id {prompt_id!r}. The first are: {', '.join(prompt_ids[:10])}.")
    rows = frame[(frame["prompt_id"] == wanted) & (frame["sample_id"] == sample_id) & frame["error"].isna()]
    if len(rows) < 2:
        raise InputError(
            f"Branches need a sample that succeeded at two or more values, and sample_id={sample_id!r} did at "
            f"{len(rows)}. Samples count from 0; see run.frame."
        )
    return list(rows.itertuples())


async def _by_token(author: Author, info: RunInfo, old: Any, new: Any) -> dict[str, Any]:
    model = author.model
    texts = {"old": tokens_of(old), "new": tokens_of(new)}
    position = _parting(*texts.values())
    shared = texts["old"][:position]
    fork: dict[str, Any] = {"unit": "token", "position": position, "shared": model.decode(shared)}
    if position is None:
        return fork
    rivals = {side: tokens[position] for side, tokens in texts.items() if position < len(tokens)}
    for side in rivals:
        # A token may be part of a character, and then the whole of that is shown.
        pieces = whole_characters([model.token_text(token) for token in texts[side]])
        fork[f"{side}_token"], places = next(piece for piece in pieces if position in piece[1])
        fork[f"{side}_rest"] = model.decode(texts[side][places.stop :])
        fork["shared"] = model.decode(shared[: places.start])
    for when, row in (("before", old), ("after", new)):
        condition = info.conditions[row.condition_id]
        if len(rivals) == 2 and not is_constrained(condition):
            order, seed = author.order.renamed(condition.order or author.order.name), int(row.seed)
            history = History(await author.prompt_tokens(row, condition), shared, model)
            seen = len(shared) if keeps_state(order, condition.sent) else 0
            *earlier, logits = await model.logits([*history.prompt, *shared], last=seen + 1)
            history = caught_up(history, earlier, condition.sent, order, seed)
            final = explain(logits, condition.sent, history, order, seed).final
            fork |= {f"{side}_p_{when}": final[token_id] for side, token_id in rivals.items()}
    return fork


def _by_word(old: str, new: str) -> dict[str, Any]:
    # Chinese and Japanese have no spaces, so there each character counts as a word.
    word = re.compile(r" ?[^\W\u3040-\u9fff]+| ?.", re.DOTALL)
    texts = {"old": word.findall(old), "new": word.findall(new)}
    position = _parting(*texts.values())
    fork: dict[str, Any] = {"unit": "word", "position": position, "shared": "".join(texts["old"][:position])}
    for side, words in texts.items():
        if position is not None and position < len(words):
            fork |= {f"{side}_token": words[position], f"{side}_rest": "".join(words[position + 1 :])}
    return fork


def _parting(old: Sequence[object], new: Sequence[object]) -> int | None:
    return next((at for at, (a, b) in enumerate(itertools.zip_longest(old, new)) if a != b), None)
