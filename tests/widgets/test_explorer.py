import math
import re

import pytest

from llmlab import OFF, Lab, LabError, Settings, normalize, raw

THREE = {"a": 0.6, "b": 0.3, "c": 0.1}
STORY = "Once upon a time, there was a"


@pytest.fixture
def lab():
    return Lab(store=False)


def report(stub, probabilities, *, after_temperature=False):
    """Make the stub a server that reports top_logprobs, before or after the request's temperature."""

    def reply(body):
        power = 1 / body.get("temperature", 0.5) if after_temperature else 1
        total = sum(share**power for share in probabilities.values()) if after_temperature else 1
        top = [{"token": token, "logprob": math.log(share**power / total)} for token, share in probabilities.items()]
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": top[0]["token"]},
            "finish_reason": "length",
            "logprobs": {"content": [top[0] | {"top_logprobs": top}]},
        }
        return {"id": "1", "model": "m", "choices": [choice]}

    stub.reply = reply


def test_a_drag_redraws_without_a_model_call_and_leaves_the_lab_alone(lab, monkeypatch):
    explorer = lab.explore(STORY)
    assert explorer.frame["final"].tolist() == pytest.approx(explorer.frame["raw"].tolist())
    assert explorer.outlook.kept == 49152
    monkeypatch.setattr(lab.client.dispatcher.backend, "logits", None)
    explorer.controls["top_k"].slider.value = 3
    assert explorer.bars.value.count("cut by top_k") == 9
    assert explorer.frame["final"].iloc[:3].sum() == pytest.approx(1)
    assert lab.settings == Settings()


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("order", ["transformers", "llamacpp"])
def test_sampling_step_by_step_writes_what_the_engine_writes(chat, order):
    lab = Lab(store=False, order=order)
    settings = {"temperature": 1.5, "top_p": 0.8, "repetition_penalty": 1.3, "frequency_penalty": 0.5, "seed": 7}
    explorer = lab.explore(STORY, chat=chat, **settings)
    explorer.sample(5)
    assert explorer.text == lab.ask(STORY if chat else raw(STORY), max_tokens=5, **settings).text


def test_the_buttons_pick_step_back_and_switch_to_chat(lab):
    explorer = lab.explore(STORY)
    opening = explorer.frame
    assert explorer.back_button.disabled
    explorer.picks[2].click()
    assert explorer.text == opening["token"][2]
    assert not explorer.frame.equals(opening)
    explorer.back_button.click()
    assert explorer.frame.equals(opening)
    explorer.chat.value = True
    assert explorer.frame.equals(lab.explore(STORY, chat=True).frame)
    assert "user:" in explorer.so_far.value


def test_the_end_of_a_reply_stops_the_sampling_until_a_step_back(lab):
    explorer = lab.explore("Say yes.", chat=True)
    explorer.pick("<|im_end|>")
    assert explorer.sample_button.disabled and "has ended" in explorer.so_far.value
    with pytest.raises(LabError, match="Step back"):
        explorer.sample()
    explorer.back()
    assert not explorer.sample_button.disabled


def test_an_error_shows_in_the_widget_and_loses_nothing(lab):
    explorer = lab.explore(STORY)
    explorer.pick(" little")
    explorer.prompt.value = ""
    explorer.start_button.click()
    assert "llmlab-message-error" in explorer.messages.value
    assert explorer.text == " little"


def test_made_up_numbers_need_no_model_and_the_view_names_its_order(stub):
    explorer = Lab("http/m", base_url=stub.url, store=False).explore(THREE, temperature=2, top_p=0.85)
    assert "Order of transformers" in explorer.bars.value and "3 kept" in explorer.bars.value
    explorer.order_choice.value = "llamacpp"
    assert "Order of llama.cpp" in explorer.bars.value and "2 kept" in explorer.bars.value
    assert stub.requests == []


def test_handing_over_sends_what_was_shown_and_keeps_the_length():
    lab = Lab("mistral/m", settings=Settings(top_k=5, max_tokens=9), store=False)
    explorer = lab.explore(THREE, temperature=0.7, presence_penalty=-0.5)
    explorer.hand_over_button.click()
    assert normalize(lab.settings) == normalize(explorer.settings) | {"max_tokens": 9}
    assert lab.settings.frequency_penalty == OFF
    assert lab.preview("Hi").sent == {"temperature": 0.7, "presence_penalty": -0.5, "max_tokens": 9}


@pytest.mark.parametrize("after_temperature", [False, True])
def test_a_servers_logprobs_get_the_temperature_once(stub, after_temperature):
    report(stub, THREE, after_temperature=after_temperature)
    lab = Lab("http/m", base_url=stub.url, settings=Settings(temperature=0.5), store=False)
    explorer = lab.explore("Hi", temperature=0.5)
    assert explorer.frame["raw"].tolist() == pytest.approx([0.6, 0.3, 0.1], abs=1e-3)
    assert explorer.frame["final"].tolist() == pytest.approx([0.783, 0.196, 0.022], abs=1e-3)
    assert "unknown" in explorer.outlook.origin
    explorer.controls["temperature"].slider.value = 2
    assert len(stub.bodies) == 1


def test_a_servers_unseen_mass_is_shown_and_makes_the_final_a_range(stub):
    report(stub, {"a": 0.6, "b": 0.3})
    explorer = Lab("http/m", base_url=stub.url, store=False).explore("Hi", temperature=2)
    frame = explorer.frame
    assert (frame["token"][2], frame["raw"][2]) == ("unseen", pytest.approx(0.1))
    assert frame["final"].isna().all()
    assert frame["final_high"][0] == pytest.approx(0.4727, abs=1e-3)
    assert "depends on the unseen" in explorer.bars.value


def test_a_server_that_continues_a_reply_is_sent_the_text_so_far(stub):
    report(stub, THREE)
    Lab("llamacpp/m", base_url=stub.url, store=False).explore("Hi").pick("b")
    assert stub.bodies[-1]["messages"][-1] == {"role": "assistant", "content": "b"}
    with pytest.raises(LabError, match="only its first token"):
        Lab("endpoint/m", base_url=stub.url, api_key="k", store=False).explore("Hi").pick("b")


def test_what_a_server_cannot_show_is_refused(stub):
    lab = Lab("http/m", base_url=stub.url, store=False)
    with pytest.raises(LabError, match="reported no top_logprobs"):
        lab.explore("Hi")
    with pytest.raises(LabError, match="repetition_penalty can't be explored"):
        lab.explore("Hi", repetition_penalty=1.2)


def test_an_unknown_order_is_refused(lab):
    with pytest.raises(LabError, match="transformers, vllm, llamacpp"):
        lab.explore(THREE, order="llama.cpp")


def test_a_viewer_without_widgets_gets_a_picture(lab):
    assert lab.explore(THREE)._repr_mimebundle_()["image/png"].startswith("iVBOR")


def test_as_chat_keeps_the_tokens_that_were_chosen(lab):
    explorer = lab.explore(STORY)
    explorer.pick(" little")
    plain = explorer.frame
    explorer.chat.value = True
    assert explorer.text == " little"
    assert not explorer.frame.equals(plain)
    explorer.chat.value = False
    assert explorer.frame.equals(plain)


def test_a_line_break_in_the_prompt_can_be_seen_and_typed(lab):
    explorer = lab.explore("Roses are red,\n")
    assert (explorer.prompt.value, "red,↵" in explorer.so_far.value) == ("Roses are red,↵", True)
    explorer.prompt.value = "One↵Two"
    assert explorer.frame.equals(lab.explore("One\nTwo").frame)


def test_a_character_of_several_tokens_is_shown_whole(lab):
    counting = raw("一二三四五六七八九十，一二三四五六七八九")
    reply = lab.ask(counting, temperature=0, max_tokens=6)
    assert "\\x" in "".join(reply.completion.tokens)
    shown = re.sub(r"<[^>]*>", "", reply.coloured().markup)
    assert reply.text in shown and "\\x" not in shown
    run = lab.sweep(
        counting, "logit_bias", ["off", {reply.completion.token_ids[1]: False}], temperature=0, samples=1, max_tokens=6
    )
    fork = run.branches().frame.iloc[0]
    assert (fork.position, fork.shared + fork.old_token + fork.old_rest) == (1, reply.text)
