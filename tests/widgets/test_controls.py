import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmlab import Lab, Settings, exact, normalize
from llmlab.errors import InputError
from llmlab.providers import get_profile, profile_names
from llmlab.settings import PARAMETERS, Parameter
from llmlab.widgets.controls import ParameterControls
from llmlab.widgets.limits import plain_controls
from tests.widgets.driving import text_of


@pytest.mark.parametrize(
    ("name", "stored", "state", "typed", "placeholder"),
    [
        ("top_p", None, "not set", "", "–"),
        ("top_p", -1, "disabled", "", "off"),
        ("top_p", -0.3, "disabled", "", "off"),
        ("top_p", 0, "default", "", "0.9"),
        ("top_p", "default", "default", "", "0.9"),
        ("top_p", 0.333, "custom", "0.333", "0.333"),
        ("top_k", 5000, "custom", "5000", "5000"),
        ("frequency_penalty", exact(-0.5), "custom", "-0.5", "-0.5"),
        ("temperature", 0, "custom", "0", "0"),
        ("temperature", None, "not set", "", "0.15"),
        ("temperature", "off", "disabled", "", "off"),
    ],
)
def test_a_stored_value_is_shown_and_never_rewritten(name, stored, state, typed, placeholder):
    settings = Settings(**{name: 1})
    following = ParameterControls(settings)
    changes = []
    settings.observe(changes.append)
    setattr(settings, name, stored)
    for control in (following[name], ParameterControls(settings, [name])[name]):
        assert (control.state.value, control.number.value, control.number.placeholder) == (state, typed, placeholder)
    assert getattr(settings, name) == stored
    assert changes == [name]


@given(st.data())
def test_whatever_a_slider_points_at_is_what_is_sent(data):
    name = data.draw(st.sampled_from(list(PARAMETERS)))
    settings = Settings()
    control = ParameterControls(settings, [name])[name]
    number = data.draw(st.sampled_from([stop for stop in control.slider.options if stop != control.slider.value]))
    control.slider.value = number
    assert normalize(settings)[name] == number
    assert control.state.value == "custom"


@pytest.mark.parametrize(("name", "number"), [("min_p", 0), ("frequency_penalty", 0), ("presence_penalty", -1)])
def test_a_slider_at_zero_or_below_stores_exact(name, number):
    settings = Settings(**{name: 0.5})
    control = ParameterControls(settings)[name]
    control.slider.value = number
    assert getattr(settings, name) == exact(number)
    assert control.number.value == str(number)


def test_states_store_the_rule_s_numbers_and_custom_comes_back():
    settings = Settings(top_k=7, temperature=0.7)
    controls = ParameterControls(settings)
    for state, top_k, temperature in [
        ("disabled", -1, "off"),
        ("default", 0, "default"),
        ("not set", None, None),
        ("custom", 7, 0.7),
    ]:
        controls["top_k"].state.value = controls["temperature"].state.value = state
        assert (settings.top_k, settings.temperature) == (top_k, temperature)


def test_a_typed_number_may_pass_the_slider_but_not_the_parameter_s_range():
    settings = Settings(top_p=0.5)
    controls = ParameterControls(settings)
    controls["temperature"].number.value = "3.5"
    assert (settings.temperature, controls["temperature"].slider.value) == (3.5, 2)
    assert "Beyond" in controls["temperature"].remark.value
    controls["top_p"].number.value = "1.5"
    assert (settings.top_p, controls["top_p"].number.value) == (0.5, "1.5")
    assert "up to 1" in controls["top_p"].remark.value
    controls["top_p"].number.value = ""
    assert settings.top_p is None
    assert "up to 1" not in controls["top_p"].remark.value


def test_the_states_give_the_rule_and_the_caption_says_what_the_parameter_does():
    controls = ParameterControls(Settings())
    words = {name: [label for label, _ in row.state.options] for name, row in controls.rows.items()}
    assert words["top_k"] == ["not set", "disabled (-1)", "default (0) → 50", "custom"]
    assert words["temperature"] == ["not set", "disabled", "default → 0.15", "custom"]
    for name, row in controls.rows.items():
        assert PARAMETERS[name].help in text_of(row.label) and "disabled" not in text_of(row.label)
    assert "0.01–1" in controls["temperature"].label.value


@pytest.mark.parametrize("stored", [None, 0])
def test_mistral_s_own_default_is_the_one_shown(stored):
    control = Lab("mistral/m", settings=Settings(frequency_penalty=stored)).panel().controls["frequency_penalty"]
    assert (control.number.placeholder, control.slider.value) == ("0.9", 0.9)
    assert dict(control.state.options)["default (0) → 0.9"] == "default"
    assert "Sent as 0.9: mistral's anti-repetition default" in text_of(control.remark)


@pytest.mark.parametrize("provider", [name for name in profile_names() if name != "transformers"])
def test_every_row_shows_the_number_in_the_request(provider):
    lab = Lab(f"{provider}/m")
    controls = ParameterControls(lab.settings)
    controls.aim_at(lab.client.target)
    rows = {name: controls[name] for name in PARAMETERS}
    chance = random.Random(provider)
    for _ in range(25):
        name = chance.choice([*PARAMETERS, "temperature"])
        setattr(lab.settings, name, chance.choice([None, "off", "default", *PARAMETERS[name].grid[:2]]))
        try:
            sent = lab.preview("Hi").sent
        except InputError as error:
            assert str(error) in "".join(text_of(row.remark) for row in rows.values())
            continue
        shown = {name: row.number.placeholder for name, row in rows.items() if row.number.placeholder not in "off–"}
        assert shown == {name: f"{sent[name]:g}" for name in rows if name in sent}


@pytest.mark.parametrize(
    ("typed", "stop"),
    [
        ("END", ["END"]),
        (", ", [", "]),
        ("\\n", ["\n"]),
        ("[INST]", ["[INST]"]),
        ('"\\n\\n", "。"', ["\n\n", "。"]),
        ('["a", "b"]', ["a", "b"]),
        ("", None),
        ('"open', ["before"]),
    ],
)
def test_typing_stop_strings(typed, stop):
    settings = Settings(stop="before")
    control = plain_controls(settings)["stop"]
    control.box.value = typed
    assert settings.stop == stop
    assert ("can&#39;t be" in control.remark.value) == (stop == ["before"])


@given(st.lists(st.text(min_size=1), min_size=1, max_size=3))
def test_shown_stop_strings_read_back_the_same(stop):
    control = plain_controls(Settings(stop=stop))["stop"]
    assert control.read(control.box.value) == stop


def test_seed_zero_is_a_seed_and_a_bad_length_is_refused():
    settings = Settings(max_tokens=9)
    controls = plain_controls(settings)
    controls["seed"].box.value = "0"
    controls["max_tokens"].box.value = "2.5"
    assert (settings.seed, settings.max_tokens) == (0, 9)
    assert "whole number" in controls["max_tokens"].remark.value


def test_a_new_parameter_needs_only_its_catalogue_entry_and_a_profile(monkeypatch, stub):
    tail_free = Parameter(
        name="tail_free", help="", default=0.8, neutral=1, minimum=0, maximum=1, slider=(0, 1, 0.1), grid=(0.4, 0.6)
    )
    monkeypatch.setitem(PARAMETERS, "tail_free", tail_free)
    profile = get_profile("endpoint").override(tail_free=True)
    lab = Lab("endpoint/m", base_url=stub.url, profile=profile, settings=Settings(temperature=1))
    panel = lab.panel()
    control = panel.controls["tail_free"]
    control.state.value = "default"
    assert (lab.settings.tail_free, normalize(lab.settings)["tail_free"]) == (0, 0.8)
    assert control.state.label == "default (0) → 0.8"
    with pytest.raises(InputError, match="tail_free"):
        lab.settings.tail_free = 2
    panel.sweep.form.parameter.value = "tail_free"
    assert panel.sweep.form.values.placeholder == "0.4, 0.6"
    panel.sweep.form.sweep().make(check=False, progress=False)
    assert {body["tail_free"] for body in stub.bodies} == {0.4, 0.6}


def test_the_less_usual_samplers_are_folded_away_until_they_are_used():
    settings = Settings()
    controls = ParameterControls(settings)
    assert len(controls.rows) == 8
    controls.more.value = "xtc_probability"
    assert list(controls.rows)[8:] == ["xtc_probability", "xtc_threshold"]
    settings.logit_bias = {" the": -5}
    assert controls.rows["logit_bias"].box.value == '[[" the", -5.0]]'
    controls.rows["logit_bias"].box.value = '{"a": false}'
    assert settings.logit_bias == [["a", False]]
    assert [name for _, name in controls.more.options] == ["", "typical_p", "top_n_sigma", "dry_multiplier"]
