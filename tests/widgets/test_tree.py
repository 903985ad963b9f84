import asyncio
import itertools
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from llmlab import InputError, Lab, Settings, normalize, raw
from llmlab.protocol import ignore
from llmlab.sampling import History, explain, stage
from llmlab.sampling.own import OWN

THREE = {"a": 0.6, "b": 0.3, "c": 0.1}
FRANCE = "The capital of France is"


@pytest.fixture(scope="module")
def lab():
    return Lab(store=False)


@pytest.fixture(scope="module")
def france(lab):
    return lab.tree(FRANCE, max_tokens=3)


@pytest.fixture(autouse=True)
def as_it_was(france):
    yield
    france.settings.update(Settings.preset("neutral").overridden(max_tokens=3))
    OWN.clear()


def by_text(tree):
    return dict(zip(tree.frame["text"], tree.frame["probability"], strict=True))


def test_the_worked_example(lab):
    tree = lab.tree(THREE, max_tokens=2)
    assert tree.frame["probability"].tolist() == pytest.approx([0.36, 0.18, 0.18, 0.09, 0.06, 0.06])
    assert tree.unexplored == pytest.approx(0.07, abs=1e-6)
    assert tree.frame["greedy"].tolist() == [True, *[False] * 5]
    tree.controls["top_p"].slider.value = 0.9
    assert by_text(tree)["a b"] == pytest.approx(2 / 9)
    assert (by_text(tree)["a c"], tree.unexplored) == (0, 0)


@settings(max_examples=25)
@given(
    st.fixed_dictionaries(
        {"temperature": st.sampled_from([0, 0.5, 2])},
        optional={
            "top_p": st.just(0.8),
            "frequency_penalty": st.just(1.5),
            "no_repeat_ngram_size": st.just(2),
            "xtc_probability": st.just(0.3),
        },
    ),
    st.sampled_from(["transformers", "llamacpp"]),
)
def test_it_finds_the_likeliest_replies_of_a_brute_force_product(lab, given_settings, order):
    params, logits = normalize(Settings().overridden(**given_settings)), np.log([0.6, 0.3, 0.1])
    everything = {
        path: math.prod(explain(logits, params, History((), path[:n]), order).final[t] for n, t in enumerate(path))
        for path in itertools.product(range(3), repeat=3)
    }
    tree = lab.tree(THREE, max_tokens=3, order=order, **given_settings)
    found = tree.frame
    assert found["probability"].tolist() == pytest.approx([everything[tuple(ids)] for ids in found["token_ids"]])
    likeliest = [share for share in sorted(everything.values(), reverse=True)[:5] if share]
    assert found["probability"].tolist()[:5] == pytest.approx(likeliest)
    tree.grow(replies=27)
    assert (tree.frame["probability"].sum(), tree.unexplored) == (pytest.approx(1), 0)
    tree.close()


def test_a_drag_reweights_the_models_replies_exactly_with_no_model_call(lab, france, monkeypatch):
    model = lab.client.dispatcher.backend
    prompt = asyncio.run(model.encode(lab.client.request(raw(FRANCE), Settings()), ignore))
    steps = {tuple(ids): asyncio.run(model.logits(prompt + ids[:-1], len(ids))) for ids in france.frame["token_ids"]}
    monkeypatch.setattr(model, "logits", None)
    for name, value in {"temperature": 0.7, "top_k": 20, "repetition_penalty": 1.1}.items():
        france.controls[name].slider.value = value
    params = normalize(france.settings)
    for row in france.frame.itertuples():
        ids, logits = row.token_ids, steps[tuple(row.token_ids)]
        chances = [explain(logits[n], params, History(prompt, ids[:n])).final[token] for n, token in enumerate(ids)]
        assert row.probability == pytest.approx(math.prod(chances), rel=1e-3)
    france.plot("top_p")


def test_its_probabilities_fit_a_large_sweeps_frequencies(lab):
    held = {"max_tokens": 3, "top_k": 3, "xtc_probability": 0.3, "stop": "."}
    tree = lab.tree(FRANCE, temperature=1.3, **held)
    tree.grow(replies=40)
    run = lab.sweep(raw(FRANCE), "temperature", [1.3], samples=1000, progress=False, **held)
    counts, frame = Counter(map(tuple, run.frame["token_ids"])), tree.frame
    assert tree.unexplored == 0
    assert set(run.frame["text"]) <= set(frame["text"])
    seen, expected = [counts[tuple(ids)] for ids in frame["token_ids"]], frame["probability"].to_numpy()
    assert chisquare(seen, 1000 * expected / expected.sum()).pvalue > 0.001


def test_the_greedy_reply_is_the_engines_and_need_not_be_the_likeliest(lab):
    frame = lab.tree("The capital of Australia is", max_tokens=3).frame
    greedy = frame.query("greedy")
    assert greedy["text"].tolist() == [lab.ask(raw("The capital of Australia is"), temperature=0, max_tokens=3).text]
    assert greedy["probability"].item() < frame["probability"].max()


def test_a_click_opens_a_branch(lab):
    tree = lab.tree(THREE, max_tokens=3)
    before, left = set(tree.frame["text"]), tree.unexplored
    next(pick for pick in tree.picks if not pick.disabled).click()
    added = set(tree.frame["text"]) - before
    assert len(added) == 3
    assert len({text[:3] for text in added}) == 1
    assert tree.unexplored < left
    with pytest.raises(InputError, match="No branch reads 'z'"):
        tree.grow("z")


def test_a_reply_ends_at_its_end_token(lab):
    tree = lab.tree("Answer with only yes or no: is snow white?", chat=True, max_tokens=4, temperature=0.5)
    tree.grow(replies=6)
    assert "stop" in set(tree.frame["finish_reason"])
    assert not tree.frame["text"].str.contains("<|im_end|>", regex=False).any()


def test_the_curves_are_exact(lab):
    lines = lab.tree(THREE, max_tokens=2).plot("temperature").get_lines()
    assert lines[0].get_label() == "“a a” (greedy)"
    curve = dict(lines[0].get_xydata().tolist())
    assert [curve[0], curve[0.5], curve[1]] == pytest.approx([1, 0.7826**2, 0.36], abs=1e-4)


def test_a_stage_keeps_its_state_along_each_branch():
    @stage(grid=[1])
    def tire(scores, value, history, state):
        if history.generated:
            state[history.generated[-1]] = state.get(history.generated[-1], 0) + value
        scores[list(state)] -= list(state.values())
        return scores

    lab = Lab(stages=[tire], store=False)
    mine, shipped = lab.tree(THREE, tire=1), lab.tree(THREE, frequency_penalty=1)
    assert mine.frame["probability"].tolist() == pytest.approx(shipped.frame["probability"].tolist(), rel=1e-5)


def test_what_cannot_be_exact_is_refused(lab, stub):
    @stage(grid=[1])
    def jitter(scores, value, history, random):
        return scores + random.normal(size=len(scores))

    with pytest.raises(InputError, match="With jitter on"):
        Lab(stages=[jitter], store=False).tree(THREE, jitter=1)
    for whose, subject in ((Lab("http/m", base_url=stub.url), "Hi"), (lab, {"a": 0.5})):
        with pytest.raises(InputError, match="need the whole distribution"):
            whose.tree(subject)
    with pytest.raises(InputError, match="up to 32 tokens"):
        lab.tree(THREE, max_tokens=1000)
    assert not stub.requests


def test_text_stays_text(lab):
    tree = lab.tree({"<img src=x>": 0.5, "$a$": 0.5}, max_tokens=2)
    assert "<img" not in tree.bars.value
    assert tree._repr_mimebundle_()["image/png"].startswith("iVBOR")
