import copy
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmlab import DEFAULT, OFF, LabError, Settings, exact, normalize
from llmlab.settings import PARAMETERS
from llmlab.settings.catalogue import LISTINGS, is_folded

SYSTEM_DEFAULTS = {
    "top_p": 0.9,
    "top_k": 50,
    "frequency_penalty": 0.3,
    "presence_penalty": 0.0,
    "repetition_penalty": 1.2,
    "no_repeat_ngram_size": 3,
    "min_p": 0.05,
}


def test_new_settings():
    assert Settings().to_dict() == {"temperature": 0.2, "top_p": -1, "frequency_penalty": -1}
    nothing = dict.fromkeys(
        [*SYSTEM_DEFAULTS, *filter(is_folded, [*PARAMETERS, *LISTINGS]), "max_tokens", "stop", "seed"]
    )
    assert normalize(Settings()) == {"temperature": 0.2, **nothing}
    assert normalize({}) == {"temperature": 0.15, **nothing}


@pytest.mark.parametrize(("name", "default"), SYSTEM_DEFAULTS.items())
def test_stored_value_rule(name, default):
    for stored, meant in [(None, None), (-1, None), (-7, None), (OFF, None), (0, default), (DEFAULT, default), (1, 1)]:
        for source in (Settings(**{name: stored}), {name: stored}):
            found = normalize(source)[name]
            assert found == meant
            assert meant is None or type(found) is type(default)


@pytest.mark.parametrize(("stored", "meant"), [(None, 0.15), (0, 0), (1.7, 1.7), (OFF, None), (DEFAULT, 0.15)])
def test_temperature_passes_through(stored, meant):
    assert normalize({"temperature": stored})["temperature"] == meant


def test_exact_says_what_the_rule_cannot():
    settings = Settings(frequency_penalty=exact(0), presence_penalty=exact(-0.5), seed=0)
    assert [normalize(settings)[name] for name in ("frequency_penalty", "presence_penalty", "seed")] == [0, -0.5, 0]
    assert settings.to_dict()["presence_penalty"] == {"exact": -0.5}


@pytest.mark.parametrize(
    ("name", "written", "sent"),
    [
        ("frequency_penalty", 0, 0),
        ("frequency_penalty", -1, -1),
        ("min_p", 0, 0),
        ("top_k", 0, 50),
        ("top_k", -1, None),
        ("top_k", 40.0, 40),
        ("top_k", np.int64(7), 7),
        ("top_p", 0, 0.9),
        ("top_p", 0.1 + 0.2, 0.3),
        ("top_p", np.float32(0.3), 0.3),
        ("presence_penalty", np.arange(-0.3, 0.1, 0.1)[3], 0),
        ("temperature", 1e-8, 1e-8),
    ],
)
def test_a_number_given_to_a_call_counts_as_written(name, written, sent):
    assert normalize(Settings().overridden(**{name: written}))[name] == sent


@pytest.mark.parametrize(
    ("name", "value", "allowed"),
    [
        ("temperature", float("nan"), "a number from 0"),
        ("temperature", float("inf"), "a number from 0"),
        ("temperature", -1, "a number from 0"),
        ("temperature", True, "a number from 0"),
        ("temperature", "0,7", "a number from 0"),
        ("top_k", 2.5, "a whole number from 1"),
        ("top_k", exact(0), "a whole number from 1"),
        ("top_p", 1.5, "above 0 up to 1"),
        ("top_p", [0.5], "above 0 up to 1"),
        ("max_tokens", 0, "a whole number from 1"),
        ("seed", -1, "a whole number from 0"),
        ("stop", "", "none empty"),
        ("temprature", 1, "Did you mean 'temperature'?"),
    ],
)
def test_an_error_names_the_field_the_value_and_what_is_allowed(name, value, allowed):
    settings = Settings()
    for attempt in (lambda: Settings(**{name: value}), lambda: setattr(settings, name, value)):
        with pytest.raises(LabError) as caught:
            attempt()
        assert all(part in str(caught.value) for part in (name, repr(value), allowed))
    assert settings == Settings()


def stored_values(parameter):
    valid = st.sampled_from([value for value in parameter.grid if parameter.accepts(value)])
    by_rule = st.sampled_from([-1, 0] if parameter.follows_rule else [parameter.minimum])
    return st.sampled_from([None, OFF, DEFAULT]) | valid | valid.map(exact) | by_rule


@given(
    st.fixed_dictionaries(
        {name: stored_values(parameter) for name, parameter in PARAMETERS.items()},
        optional={"seed": st.integers(0, 2**62), "stop": st.lists(st.text(min_size=1), max_size=3)},
    )
)
def test_saving_and_copying_keep_the_meaning(tmp_path_factory, values):
    settings, path = Settings(**values), tmp_path_factory.getbasetemp() / "settings.json"
    settings.save(path)
    assert None not in json.loads(path.read_bytes()).values()
    for twin in (Settings.load(path), copy.deepcopy(settings), pickle.loads(pickle.dumps(settings))):
        assert twin == settings
        assert normalize(twin) == normalize(settings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_other_programs_write_it(tmp_path, encoding):
    stored = {"Temperature": "0.7", "TopP": 0, "repetitionpenalty": "1.1", "norepeatngramsize": "4", "TOP_K": "Off"}
    (tmp_path / "s.json").write_text(json.dumps(stored), encoding=encoding)
    found = {name: value for name, value in normalize(Settings.load(tmp_path / "s.json")).items() if value is not None}
    assert found == {"temperature": 0.7, "top_p": 0.9, "repetition_penalty": 1.1, "no_repeat_ngram_size": 4}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"top_kk": 1}', "Did you mean 'top_k'"),
        ('{"top_p": 0.5, "TopP": 0.6}', "twice"),
        ('{"top_p": 0.5, "top_p": 0.6}', "twice"),
        ("[1]", "one JSON object"),
        ('{"top_p": 0.5,}', "line 1"),
        (" " * 1_000_001, "too large"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_names_the_cause(tmp_path, content, cause):
    (tmp_path / "s.json").write_text(content, encoding="utf-8")
    with pytest.raises(LabError, match=cause):
        Settings.load(tmp_path / "s.json")


def test_presets():
    assert {name: Settings.preset(name).temperature for name in Settings.presets()} == {
        "cold": 0.1,
        "creative": 1.2,
        "neutral": 1,
    }
    with pytest.raises(LabError, match="Did you mean 'cold'"):
        Settings.preset("colt")


def test_observers_hear_of_real_changes_alone():
    settings, heard = Settings(), []
    settings.observe(heard.append)
    settings.temperature = 0.2
    settings.top_k = 5
    settings.update(Settings(top_k=5, seed=1))
    assert heard == ["top_k", "seed"]


def test_the_rules_marks_are_shown_as_whole_numbers():
    assert repr(Settings(top_p=-1, min_p=0)) == "Settings(temperature=0.2, top_p=-1, min_p=0, frequency_penalty=-1)"
