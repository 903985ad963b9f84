import json

import pytest

from llmlab import Lab, Settings, exact
from llmlab.providers import profile_names
from tests.stub import Stub, chunk, sse
from tests.widgets.driving import AWKWARD, panel_for, press, settle, text_of, until


def endless(_):
    return sse(*(chunk(f"word{number} ") for number in range(5000)), pause=0.05)


def test_the_view_of_the_request_is_what_run_sends(stub):
    panel = panel_for(stub, store=True, seed=3)
    panel.ask.boxes.text.value, panel.ask.boxes.system.value = AWKWARD, "Be brief."
    panel.controls["frequency_penalty"].slider.value = -0.5
    panel.lab.settings.top_k = 0
    shown = json.loads(text_of(panel.ask.request).split("\n", 1)[1])
    assert stub.requests == []
    press(panel.ask.run_button, panel.ask)
    assert stub.bodies == [shown]
    assert (shown["frequency_penalty"], shown["top_k"]) == (-0.5, 50)
    assert [message["content"] for message in shown["messages"]] == ["Be brief.", AWKWARD]
    assert panel.ask.reply.text in text_of(panel.ask.output)
    assert len(panel.lab.history) == 1


def test_raw_text_goes_without_roles(stub):
    panel = panel_for(stub)
    panel.ask.boxes.system.value, panel.ask.boxes.text.value, panel.ask.boxes.raw.value = "Unused", "Once", True
    press(panel.ask.run_button, panel.ask)
    assert panel.ask.boxes.system.disabled
    assert stub.bodies[0]["prompt"] == "Once"


def test_run_returns_at_once_and_stop_keeps_what_arrived(stub):
    stub.reply = endless
    ask = panel_for(stub).ask
    ask.run_button.click()
    assert ask.run_button.disabled
    ask.run_button.click()  # a double click
    until(lambda: "word1 " in ask.output.value)
    assert press(ask.activity.stop_button, ask) == "Stopped."
    assert "word0 word1" in text_of(ask.output) and "unfinished" in text_of(ask.output)
    assert ask.text.startswith("word0 word1")
    assert (len(stub.bodies), ask.reply, ask.activity.stop_button.disabled) == (1, None, True)


def test_an_error_is_shown_and_run_works_again(stub):
    ask = panel_for(stub).ask
    stub.reply = lambda _: (401, {"error": {"message": "<i>no entry</i>"}})
    assert "401" in press(ask.run_button, ask)
    assert "<i>" not in ask.activity.messages.value
    stub.reply = lambda _: AWKWARD
    assert press(ask.run_button, ask) == ""
    assert AWKWARD in text_of(ask.output)


def test_a_wait_is_shown_and_can_be_stopped(stub):
    stub.reply = lambda _: (429, {"error": {"message": "slow down"}}, {"retry-after": "30"})
    ask = panel_for(stub).ask
    ask.run_button.click()
    until(lambda: "Trying again in" in ask.activity.status.value)
    assert press(ask.activity.stop_button, ask) == "Stopped."
    assert len(stub.bodies) == 1


def test_a_notice_is_shown(stub):
    ask = Lab("vllm/gone", base_url=stub.url, fallback="m").panel().ask
    assert "Using m in place of gone" in press(ask.run_button, ask)


def test_an_empty_prompt_sends_nothing(stub):
    ask = panel_for(stub).ask
    ask.boxes.text.value = " "
    assert "empty" in press(ask.run_button, ask)
    assert stub.requests == []


def test_a_preset_leaves_the_limits_alone(stub):
    panel = panel_for(stub, top_k=3, max_tokens=9, stop="x", seed=0)
    panel.presets["creative"].click()
    assert panel.lab.settings == Settings.preset("creative").overridden(max_tokens=9, stop="x", seed=0)
    assert panel.controls["top_k"].state.value == "not set"


def test_two_panels_follow_each_other_until_one_is_closed(stub):
    one = panel_for(stub)
    other = one.lab.panel()
    one.controls["presence_penalty"].slider.value = -1
    assert (one.lab.settings.presence_penalty, other.controls["presence_penalty"].slider.value) == (exact(-1), -1)
    other.close()
    one.controls["presence_penalty"].slider.value = 1
    one.lab.use("vllm/next")
    assert (other.controls["presence_penalty"].slider.value, other.picker.model.value) == (-1, "m")


def test_picking_opens_no_connection_and_changes_no_setting(monkeypatch):
    attempts = []
    monkeypatch.setattr("llmlab.backends.dispatcher.Dispatcher.models", lambda *call: attempts.append(call))
    monkeypatch.setattr("llmlab.backends.dispatcher.Dispatcher.send", lambda *call: attempts.append(call))
    lab = Lab(settings=Settings(top_k=5))
    panel = lab.panel()
    for name in profile_names():
        panel.picker.provider.value = name
        assert (lab.provider, text_of(panel.picker.activity.messages)) == (name, "")
    assert (attempts, lab.settings) == ([], Settings(top_k=5))


def test_what_the_provider_drops_is_greyed_out_with_the_reason():
    lab = Lab(settings=Settings(top_k=5))
    panel = lab.panel()
    top_k = panel.controls["top_k"]
    lab.use("groq/some-model")
    assert (panel.picker.provider.value, panel.picker.model.value) == ("groq", "some-model")
    assert top_k.slider.disabled and not panel.controls["top_p"].slider.disabled
    assert lab.preview("Hi").dropped["top_k"].rpartition("top_k: ")[2] in text_of(top_k.remark)
    assert "top_k is not sent" in text_of(panel.ask.request)
    assert "GROQ_API_KEY is not set" in text_of(panel.picker.key)
    panel.picker.provider.value = "local"
    assert not top_k.slider.disabled and text_of(top_k.remark).strip() == ""


def test_listing_models_and_choosing_one(stub):
    stub.models = ["m", "other"]
    panel = panel_for(stub)
    press(panel.picker.list_button, panel.picker)
    panel.picker.listed.value = "other"
    press(panel.ask.run_button, panel.ask)
    assert (panel.lab.model, stub.bodies[0]["model"]) == ("other", "other")


def test_run_refuses_while_the_picker_shows_an_address_that_is_not_in_use(stub):
    panel = panel_for(stub)
    panel.picker.url.value = "not an address"
    assert "The Base URL must be" in press(panel.ask.run_button, panel.ask)
    assert stub.requests == []
    panel.picker.url.value = stub.url
    assert press(panel.ask.run_button, panel.ask) == ""


def test_a_key_is_in_no_widget_and_stays_with_its_server(stub):
    import ipywidgets

    panel = Lab("vllm/m", base_url=stub.url, api_key="sk-private-123456").panel()
    press(panel.ask.run_button, panel.ask)
    assert "sk-private" in stub.requests[-1].headers["Authorization"]
    assert "sk-private" not in str(ipywidgets.Widget.get_manager_state(drop_defaults=True))
    with Stub() as elsewhere:
        panel.picker.url.value = elsewhere.url
        press(panel.ask.run_button, panel.ask)
        assert "Authorization" not in elsewhere.requests[-1].headers


def test_viewers_without_widgets_get_nothing_that_can_go_stale(stub):
    from IPython.core.formatters import DisplayFormatter

    panel = panel_for(stub)
    before, _ = DisplayFormatter().format(panel)
    assert before["application/vnd.jupyter.widget-view+json"]["model_id"] == panel.model_id
    assert "Run this cell in Jupyter" in before["text/html"]
    panel.lab.settings.top_k = 7
    panel.lab.use("vllm/other")
    assert DisplayFormatter().format(panel)[0] == before


@pytest.mark.parametrize("change", ["model", "setting", "prompt"])
def test_an_error_goes_when_what_it_was_about_changes(stub, change):
    panel = panel_for(stub)
    stub.reply = lambda _: (400, {"error": {"message": "no thanks"}})
    assert "no thanks" in press(panel.ask.run_button, panel.ask)
    control = {"model": panel.picker.model, "setting": panel.limits["seed"].box, "prompt": panel.ask.boxes.text}
    control[change].value = "5"
    assert text_of(panel.ask.activity.messages) == ""


def test_nothing_is_sent_while_a_box_holds_what_was_refused(stub):
    panel = panel_for(stub, top_p=0.5, max_tokens=9)
    panel.chat.message.value = "Hello"
    buttons = {panel.ask.run_button: panel.ask, panel.sweep.run_button: panel.sweep, panel.chat.send_button: panel.chat}
    for name, box, old in [
        ("top_p", panel.controls["top_p"].number, "0.5"),
        ("max_tokens", panel.limits["max_tokens"].box, "9"),
    ]:
        box.value = "1,5x"
        panel.lab.settings.temperature += 0.1
        assert box.value == "1,5x"
        for button, tab in buttons.items():
            assert f"Mend the {name} box" in press(button, tab)
        box.value = old
    assert stub.requests == []
    assert press(panel.ask.run_button, panel.ask) == ""


def test_the_real_model_answers_as_it_does_in_a_cell():
    lab = Lab(settings=Settings(temperature=1, max_tokens=6))
    ask = lab.panel().ask
    press(ask.run_button, ask)
    assert lab.ask(ask.boxes.text.value, seed=ask.reply.seed).text in text_of(ask.output)
    assert ask.reply.usage.completion_tokens == 6


class TestChat:
    @pytest.fixture
    def tab(self, stub):
        return panel_for(stub).chat

    def say(self, tab, text):
        tab.message.value = text
        return press(tab.send_button, tab)

    def test_each_turn_sends_the_history_and_can_be_inspected(self, stub, tab):
        stub.reply = lambda _: AWKWARD
        tab.system.value = "Be brief."
        self.say(tab, "one")
        self.say(tab, "two")
        assert [message["content"] for message in stub.bodies[1]["messages"]] == ["Be brief.", "one", AWKWARD, "two"]
        assert AWKWARD in text_of(tab.transcript)
        assert tab.transcript.value.count("<details") == 2
        assert '"content": "two"' in text_of(tab.transcript)
        assert tab.message.value == ""

    def test_undo_and_reset(self, tab):
        self.say(tab, "first")
        self.say(tab, "second")
        tab.undo_button.click()
        assert "first" in text_of(tab.transcript) and "second" not in text_of(tab.transcript)
        tab.reset_button.click()
        assert tab.chat.messages == []
        assert "no turn" in press(tab.undo_button, tab)

    def test_a_stopped_turn_leaves_the_history_and_the_message(self, stub, tab):
        self.say(tab, "first")
        stub.reply = endless
        tab.message.value = "second"
        tab.send_button.click()
        until(lambda: "word1 " in tab.pending.value)
        tab.activity.stop_button.click()
        settle(tab)
        assert (len(tab.chat.messages), tab.message.value) == (2, "second")
        tab.undo_button.click()
        assert len(tab.chat.messages) == 2 and "second" not in text_of(tab.transcript)

    def test_it_follows_the_picker_and_the_sliders(self, stub):
        panel = panel_for(stub)
        self.say(panel.chat, "one")
        panel.picker.model.value = "other"
        panel.controls["temperature"].slider.value = 1.5
        self.say(panel.chat, "two")
        body = stub.bodies[-1]
        assert (body["model"], body["temperature"], len(body["messages"])) == ("other", 1.5, 3)

    @pytest.mark.parametrize("how", ["Stop", "a broken stream"])
    def test_an_unfinished_reply_stays_on_show_and_can_be_kept(self, stub, tab, how):
        stub.reply = endless if how == "Stop" else lambda _: sse(chunk("word0 "), chunk("word1 "), pause=0.1, drop=True)
        tab.message.value = "Count."
        tab.send_button.click()
        if how == "Stop":
            until(lambda: "word1 " in tab.pending.value)
            tab.activity.stop_button.click()
        settle(tab)
        assert "word0 word1 " in text_of(tab.transcript) and "[unfinished]" in text_of(tab.transcript)
        assert (tab.chat.messages, tab.pending.value, tab.keep_button.layout.display) == ([], "", None)
        text = tab.chat.failed_turn.text
        tab.keep_button.click()
        assert (tab.message.value, tab.keep_button.layout.display) == ("", "none")
        stub.reply = lambda _: "done"
        self.say(tab, "Go on.")
        assert [message["content"] for message in stub.bodies[-1]["messages"]] == ["Count.", text, "Go on."]

    def test_replies_keep_their_model_and_a_move_is_announced_first(self, stub):
        panel = panel_for(stub)
        self.say(panel.chat, "one")
        with Stub() as other:
            panel.picker.url.value = other.url
            shown = text_of(panel.chat.transcript)
            assert f"Chat with vllm/m at {stub.url}" in shown
            assert f"sends this whole history to vllm/m at {other.url}" in shown
            self.say(panel.chat, "two")
        first, second = text_of(panel.chat.transcript).split(f"From here on, with vllm/m at {other.url}")
        assert stub.url in first and "two" not in first and "whole history" not in second

    def test_it_shows_what_a_cell_does_to_its_chat(self, stub):
        panel = panel_for(stub)
        tab, first = panel.chat, panel.chat.chat
        first.system = "Be brief."
        first.add("assistant", "Ahoy")
        first.say("from a cell")
        assert tab.system.value == "Be brief." and "Ahoy" in text_of(tab.transcript)
        assert "from a cell" in text_of(tab.transcript)
        first.undo()
        assert "from a cell" not in text_of(tab.transcript)
        tab.chat = panel.lab.chat(system="Be long.")
        first.system = "Unseen."
        assert tab.system.value == "Be long." and "Ahoy" not in text_of(tab.transcript)

    def test_the_real_model_calls_a_tool_when_it_must(self):
        asked = []

        def get_tide_time(port: str) -> str:
            """Get the time of the next high tide at a port."""
            asked.append(port)
            return "05:42"

        tab = Lab(settings=Settings(temperature=0, max_tokens=32)).panel().chat
        tab.chat.tools, tab.chat.tool_choice = [get_tide_time], get_tide_time
        assert tab.tool_choice.label == "as set in a cell"
        tab.tool_choice.label = "it must call a tool"
        assert tab.chat.tool_choice == "required"
        self.say(tab, "When is high tide in Lisbon?")
        assert len(asked) == 1 and "05:42" in text_of(tab.transcript)
