import math

import numpy as np
import pytest

from llmlab import Run
from llmlab.errors import InputError
from llmlab.settings import normalize
from tests.analysis.sweeps import story, sweep


def passing(rates, **shape):
    """A run in which each value passes that many of its 40 samples."""
    return sweep(lambda label, _, sample: {"good": float(sample < rates[label])}, list(rates), samples=40, **shape)


def test_the_winner_its_ties_and_its_score():
    run = passing({"0.2": 20, "0.5": 36, "0.8": 35, "1": 8})
    found = run.best("good")
    assert (found.value, found.ties, found.score, found.held_out) == (0.5, [0.8], 0.9, 0.9)
    assert found.interval[0] < 0.9 < found.interval[1]
    assert str(found).startswith("Use temperature = 0.5, or 0.8.")
    assert "better than 0.2 and 1" in found._repr_html_()
    assert run.best("good", minimize=True).value == 1


@pytest.mark.parametrize(
    ("parameter", "label", "value", "sent"),
    [
        ("frequency_penalty", "0", 0, 0),
        ("frequency_penalty", "-0.5", -0.5, -0.5),
        ("top_k", "off", "off", None),
        ("top_k", "default (50)", 50, 50),
        ("temperature", "off", "off", None),
        ("max_tokens", "64", 64, 64),
    ],
)
def test_the_settings_send_what_the_winning_rows_sent(parameter, label, value, sent):
    run = passing({"1": 0, label: 40}, parameter=parameter, settings={"top_k": 7, "min_p": 0.1, "stop": ["."]})
    found = run.best("good")
    assert found.value == value
    assert normalize(found.settings) == normalize(run.info.conditions[0].settings) | {parameter: sent}


def test_among_equal_values_the_held_out_score_is_not_flattered():
    random, labels = np.random.default_rng(0), [str(value) for value in range(8)]
    run = sweep(lambda *_: "a", labels, samples=8)
    found = [Run(run.frame.assign(good=random.integers(0, 2, 64)), run.info).best("good") for _ in range(30)]
    assert np.mean([one.score for one in found]) > 0.7
    assert np.mean([one.held_out for one in found]) == pytest.approx(0.5, abs=0.08)
    assert np.mean([len(one.ties) == 7 for one in found]) >= 0.9


def test_on_a_draw_the_parameter_is_left_off():
    run = passing({"-0.5": 40, "off": 40, "1": 40}, parameter="frequency_penalty")
    assert run.best("good").value == "off"


def test_one_sample_beats_nothing():
    run = sweep(story, ["0.1", "3"], samples=1)
    found = run.best("good")
    assert found.ties == [3]
    assert math.isnan(found.held_out)


def test_a_value_that_failed_leaves_no_verdict():
    run = sweep(lambda label, *place: {"error": "down"} if label == "1" else story(label, *place))
    found = run.best("diversity")
    assert (found.withheld, found.headline) == (True, "No verdict: missing rows could change it")
    assert "Failed: 4 of 8 rows" in str(found)


def test_a_metric_with_no_interval_picks_no_winner():
    run = sweep(story)
    with pytest.raises(InputError, match="no interval"):
        run.best("self_bleu")


def test_the_best_cost_is_the_lowest_unless_asked_otherwise():
    run = sweep(lambda label, *_: {"cost": float(label)}, ["0.5", "2"])
    assert "lowest on cost" in str(found := run.best("cost"))
    assert (found.value, run.best("cost", minimize=False).value) == (0.5, 2)
