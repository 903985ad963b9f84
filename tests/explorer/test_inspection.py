import math

import pandas as pd
import pytest

from llmlab import Lab, LabError, Run, raw
from llmlab.client.jobs import Job
from llmlab.explorer import inspection
from llmlab.protocol import Options

STORY = raw("Once upon a time, there was a")


@pytest.fixture
def lab():
    return Lab(store=False)


def test_top_k_is_the_kept_set_and_bounds_the_entropy(lab):
    frame = lab.sweep(STORY, "top_k", [1, 4], samples=2, temperature=1, max_tokens=5).inspect().frame
    assert frame["kept"].tolist() == frame["value"].tolist()
    assert (frame["entropy"][frame["value"] == 1] == 0).all()
    assert frame["entropy"][frame["value"] == 4].between(0.1, 2).all()


def test_statistics_are_the_means_of_what_the_explorer_shows_at_each_token(lab, monkeypatch):
    monkeypatch.setattr(inspection, "CHUNK", 3)
    held = {"temperature": 1.2, "top_p": 0.9, "max_tokens": 5}
    run = lab.sweep("Name a pet.", "repetition_penalty", [1, 1.5], samples=1, system="Be brief.", **held)
    row = run.inspect().frame.iloc[1]
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Name a pet."}]
    explorer, seen = lab.explore(messages, temperature=1.2, top_p=0.9, repetition_penalty=1.5), []
    for token_id in row.token_ids:
        seen.append((explorer.outlook.entropy, explorer.outlook.kept))
        explorer.pick(token_id)
    assert [row.entropy, row.kept] == pytest.approx(pd.DataFrame(seen).mean().tolist(), rel=2e-3)


def test_alternatives_worked_out_later_are_those_the_engine_reports(lab):
    client, settings = lab.client, lab.settings.overridden(temperature=1, max_tokens=4, seed=3)

    async def both(emit):
        plain = await client.exchange(STORY, settings, Options(), emit)
        asked = await client.exchange(STORY, settings, Options(logprobs=5), emit)
        return await inspection.with_alternatives(client, plain), asked.completion

    later, reported = Job(both).result()
    assert len(later.alternatives) == 4
    for ours, theirs in zip(later.alternatives, reported.alternatives, strict=True):
        assert dict(ours) == pytest.approx(dict(theirs), abs=1e-3)


def test_a_server_or_a_grammar_is_not_inspected(lab, stub):
    served = Lab("http/m", base_url=stub.url, store=False).sweep("Hi", "temperature", [0.5, 1], samples=1)
    with pytest.raises(LabError, match="local model"):
        served.inspect()
    constrained = lab.sweep("Hi", "temperature", [0.5, 1], samples=1, max_tokens=2, response_format="json")
    with pytest.raises(LabError, match="response_format"):
        constrained.inspect()


def test_a_branch_names_the_two_tokens_and_their_chances(lab):
    run = lab.sweep(STORY, "temperature", [0, 0.0001, 2], samples=1, max_tokens=6)
    same, fork = run.branches().frame.itertuples()
    greedy, _, hot = run.frame["text"]
    assert pd.isna(same.position) and same.shared == greedy
    assert fork.shared + fork.old_token + fork.old_rest == greedy
    assert fork.shared + fork.new_token + fork.new_rest == hot
    assert (fork.old_p_before, fork.new_p_before) == (pytest.approx(1), pytest.approx(0))
    # At temperature 2 the two tokens' odds are the square root of their raw odds.
    old, new = (run.frame["logprobs"][row][fork.position] for row in (1, 2))
    assert fork.new_p_after / fork.old_p_after == pytest.approx(math.exp((new - old) / 2), rel=1e-2)


def test_a_text_that_is_only_cut_short_has_no_rival_token(lab, tmp_path):
    run = lab.sweep(STORY, "max_tokens", [2, 4], samples=1)
    assert "at token 3, the end became" in repr(run.branches())
    run.save(tmp_path / "rows.jsonl")
    assert Run.load(tmp_path / "rows.jsonl").branches().frame["unit"].tolist() == ["word"]


def test_a_servers_texts_are_compared_by_word_and_shown_literally(stub):
    stub.reply = lambda body: {0.5: "<b>$5 今天好$", 1: "<b>$5 今天冷$"}[body["temperature"]]
    run = Lab("http/m", base_url=stub.url, store=False).sweep("Hi", "temperature", [0.5, 1], samples=1)
    (fork,) = run.branches().frame.itertuples()
    assert (fork.shared, fork.old_token, fork.new_token) == ("<b>$5 今天", "好", "冷")
    page = run.branches()._repr_html_()
    assert "&lt;b&gt;$5" in page and "by chance" in page
    for missing in ({"sample_id": 1}, {"prompt_id": "nope"}):
        with pytest.raises(LabError, match=next(iter(missing))):
            run.branches(**missing)
