"""The Ask tab: one prompt, what will be sent for it, and the reply as it streams."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import ipywidgets as w

from llmlab.chat.display import request_html
from llmlab.errors import InputError, LabError
from llmlab.protocol import raw
from llmlab.views.html import render
from llmlab.widgets.activity import Activity
from llmlab.widgets.parts import button, checkbox, field, fold, group, on_change, row, set_visible, styled
from llmlab.widgets.wording import in_widget_terms

if TYPE_CHECKING:
    from llmlab.chat.reply import Reply
    from llmlab.client.jobs import Job
    from llmlab.lab import Lab

FIRST_PROMPT = "Write one sentence about the sea."


class PromptBoxes:
    """A prompt, a system prompt and the raw switch."""

    def __init__(self) -> None:
        self.text = styled(w.Textarea(FIRST_PROMPT, rows=3), "prompt")
        self.system = styled(w.Textarea(rows=1, placeholder="none"), "system")
        self.raw = checkbox("Raw text", tooltip="Continue the text as it stands, with no chat template.")
        self.controls = self.text, self.system, self.raw
        # Raw text has no roles.
        on_change(lambda: setattr(self.system, "disabled", self.raw.value), self.raw)

    def prompt(self) -> Any:
        if not self.text.value.strip():
            raise InputError("The prompt is empty. Type one.")
        return raw(self.text.value) if self.raw.value else self.text.value

    def keywords(self) -> dict[str, Any]:
        return {"system": self.system.value} if self.system.value.strip() and not self.raw.value else {}


class AskTab:
    """`beside` goes next to the settings and `below` under them."""

    def __init__(self, lab: "Lab", require_ready: Callable[[], None], require_model: Callable[[], None]) -> None:
        self._lab, self._require_ready, self._require_model = lab, require_ready, require_model
        self._partial = "", ""
        self.reply: Reply | None = None
        self.boxes = boxes = PromptBoxes()
        self.run_button = button("Run", self._run, primary=True)
        self.activity = Activity(self.run_button)
        self.output = styled(w.HTML(render("widgets/hint", text="Press Run to see the reply.")), "output")
        self.request, self.trace = styled(w.HTML(), "request"), styled(w.HTML(), "scrolls")
        self._trace_fold = fold("From stored to sent", self.trace)
        self.beside = [
            group(
                "What to say",
                field("System prompt", boxes.system),
                field("Prompt", boxes.text),
                row(self.run_button, self.activity.stop_button, boxes.raw),
            ),
            group("Reply", self.output, self.activity),
        ]
        self.below = [group("What will be sent", self.request, self._trace_fold)]
        on_change(self.refresh, *boxes.controls)
        on_change(self.activity.messages.clear, *boxes.controls)

    @property
    def text(self) -> str:
        """The reply's text, or as much as had come before Stop or an error."""
        return self.reply.text if self.reply else self._partial[0]

    def refresh(self) -> None:
        """Follow a change of the prompt, the settings or the model. It sends nothing."""
        try:
            self._require_model()
            request = self._lab.preview(self.boxes.prompt(), stream=True, **self.boxes.keywords())
        except LabError as error:
            self.request.value = render("widgets/hint", text=f"Nothing yet. {in_widget_terms(str(error))}")
            set_visible(self._trace_fold, False)
            return
        fields = {name: json.dumps(value, ensure_ascii=False) for name, value in request.body.items()}
        settings = {step.field.partition(".")[0] for step in request.steps if step.field}
        self.request.value = render("widgets/request", request=request, fields=fields, settings=settings)
        self.trace.value = request_html(request)
        set_visible(self._trace_fold, True)

    def _run(self) -> None:
        self.activity.start(self._begin, self._show_reply, streamed=self._show_partial, broken_off=self._show_broken)

    def _begin(self) -> "Job[Reply]":
        self._require_ready()
        job = self._lab.start_ask(self.boxes.prompt(), **self.boxes.keywords())
        self.reply = None
        self._show_partial("", "")
        return job

    def _show_partial(self, text: str, reasoning: str) -> None:
        self._partial = text, reasoning
        self.output.value = render("widgets/partial", text=text, reasoning=reasoning, broken=False)

    def _show_broken(self) -> None:
        text, reasoning = self._partial
        self.output.value = render("widgets/partial", text=text, reasoning=reasoning, broken=True)

    def _show_reply(self, reply: "Reply") -> None:
        self.reply = reply
        self.output.value = reply._repr_html_()
