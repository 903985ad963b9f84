"""One reply and one request, as HTML."""

import json
from collections.abc import Mapping

from llmlab.protocol import Completion, Request
from llmlab.views.html import render


def reply_html(completion: Completion, seed: int | None = None, dropped: Mapping[str, str] | None = None) -> str:
    return render("chat/reply", reply=completion, facts=reply_facts(completion, seed), dropped=dropped or {})


def reply_facts(completion: Completion, seed: int | None) -> list[str]:
    """How a reply ended and what it used, in a few words each."""
    ending = {"end": " (natural end)", "stop string": " (stop string)"}.get(completion.stopped_by or "", "")
    usage = completion.usage
    counts = ("?" if count is None else f"{count:,}" for count in (usage.prompt_tokens, usage.completion_tokens))
    facts = [f"finish_reason {completion.finish_reason}{ending}", "{} prompt + {} completion tokens".format(*counts)]
    return facts + ([] if seed is None else [f"seed {seed}"])


def request_html(request: Request) -> str:
    steps = [step for step in request.steps if (step.stored, step.sent) != (None, None) or step.reason]
    steps += request.extras
    return render(
        "chat/request", request=request, steps=steps, body=json.dumps(request.body, indent=2, ensure_ascii=False)
    )
