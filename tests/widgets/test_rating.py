import html
import json
import pickle
import re
import sqlite3
from contextlib import closing
from itertools import pairwise

import pytest
from ipywidgets.embed import dependency_state

from llmlab import InputError, Lab, Run, StoreError, compare
from llmlab.store.database import default_path
from llmlab.store.store import Store
from tests.analysis.sweeps import sweep
from tests.widgets.driving import AWKWARD, text_of

MERITS = {0.1257: "fair", 0.6257: "good", 1.3757: "bad"}
TWO = list(MERITS)[:2]


@pytest.fixture
def draw(stub, tmp_path):
    """Each call is a new Lab, as after a restart."""
    stub.reply = lambda body: f"{MERITS[body['temperature']]} tale {body['seed']}"

    def draw(values=tuple(MERITS), store=tmp_path / "runs.db", **options):
        lab = Lab("endpoint/m", base_url=stub.url, store=store)
        return lab.sweep(["Tell one.", "Tell two."], "temperature", list(values), **{"samples": 8, "seed": 1} | options)

    return draw


def on_show(rating, part="reply"):
    found = re.findall(rf'class="llmlab-rating-{part}"[^>]*>(.*?)</div>', rating.pair.value, re.DOTALL)
    return [html.unescape(text) for text in found]


def pick(rating, times=1):
    for _ in range(times):
        left, right = on_show(rating)
        (rating.left if left > right else rating.right).click()
    return rating


def status(rating):
    return " ".join(text_of(rating.status).split())


def state(rating):
    return json.dumps([dependency_state([rating], drop_defaults=False), rating.snapshot(), repr(rating)])


def test_picks_become_the_runs_score_and_the_leader_becomes_clear(draw, tmp_path):
    run = draw(samples=16)
    rating = run.rate()
    assert run.info.scores == [] and rating.undo.disabled
    picks = 0
    while "The leader is clear" not in status(rating):
        picks += 1
        pick(rating)
        assert not re.search(r"temperature|\.(1257|6257|3757)", state(rating))
    assert 20 < picks < 70 and f"{picks} picks" in status(rating)
    assert run.summary().preference.tolist() == [0.5, 1, 0]
    assert (run.best("preference").value, run.best("preference").ties) == (0.6257, [])
    report = run.report(tmp_path / "report.html").read_text()
    assert f"{picks} blind picks" in report and "model-labelled" not in report
    assert run.query("value > 0.5").summary().preference.tolist() == [1, 0]
    assert pickle.loads(pickle.dumps(run)).summary().equals(run.summary())


def test_it_says_when_more_samples_are_needed(draw):
    assert "needs 10 replies or more" in status(draw(samples=4).rate())
    rating = draw(samples=5).rate()
    assert "more samples" not in status(pick(rating, 14)) and "replies now come up again" in status(pick(rating))


def test_a_condition_that_has_not_come_up_is_a_tie_and_half_a_pair_is_no_score(draw):
    run = pick(draw().rate()).run
    assert len(run.best("preference").ties) == 2 and not run.best("preference").withheld
    with pytest.raises(InputError, match="has both its replies"):
        run.query("preference == 1").best("preference")


def test_neither_the_side_nor_the_pair_before_tells_which_is_which(draw):
    rating, lefts = draw(TWO, samples=50).rate(), []
    while replies := on_show(rating):
        assert replies[0].split()[-1] == replies[1].split()[-1]
        lefts.append(replies[0].startswith("good"))
        rating.left.click()
    changes = sum(one != other for one, other in pairwise(lefts))
    assert len(lefts) == 100 and 24 < sum(lefts) < 76 and 24 < changes < 76
    assert rating.run.frame.preference[rating.run.frame.value == 0.6257].sum() == sum(lefts)
    assert rating.left.disabled and "No pair is left" in text_of(rating.pair)


def test_picks_outlive_the_kernel_however_the_run_comes_back(draw, stub, tmp_path):
    run = draw()
    unrated = run.save(tmp_path / "unrated.jsonl")
    rating = pick(run.rate(), 7)
    rating.tie.click()
    lab, expected = Lab("http/another", base_url=stub.url, store=tmp_path / "runs.db"), run.summary()
    for again in (
        draw(),
        lab.open_run(1),
        lab.open_run(unrated).rate().run,
        Run.load(run.save(tmp_path / "r.parquet")),
    ):
        assert again.summary().equals(expected)
    resumed = draw().rate()
    assert "8 picks" in status(resumed) and sorted(on_show(resumed)) == sorted(on_show(rating))
    assert "8 picks" in status(draw(reversed(MERITS), samples=12).rate())
    assert draw(seed=2).info.scores == draw(fresh=True).info.scores == []
    assert lab.open_run(1).summary().equals(expected)
    with closing(sqlite3.connect(tmp_path / "runs.db")) as database:
        assert "ale" not in str(database.execute("SELECT name, question, outcome FROM picks").fetchall())


def test_a_loaded_run_keeps_its_picks_in_the_default_store_and_brings_its_own(draw, tmp_path):
    path = pick(draw().rate(), 2).run.save(tmp_path / "rows.jsonl")
    assert str(default_path()) in status(pick(Run.load(path).rate(), 3))
    assert "5 picks" in status(Run.load(path).rate())


def test_picks_among_some_rows_or_compared_runs_belong_to_the_replies(draw):
    pick(draw().query("value < 1").rate(), 4)
    assert draw().summary().preference.fillna(-1).tolist() == [0, 1, -1]
    first, second = draw(TWO[:1]), draw([1.3757])
    pick(compare(first, second).rate(), 3)
    assert compare(first, second, names=["old", "new"]).rate().run.summary().preference.tolist() == [1, 0]


def test_store_false_writes_nothing_says_so_and_can_be_mended(draw, tmp_path):
    run = draw(store=False)
    assert "these picks end with the kernel" in status(pick(run.query("value < 1").rate()))
    pick(run.rate(), 3)
    assert not default_path().exists()
    assert "end with the kernel" not in status(run.rate(store=tmp_path / "picks.db"))
    assert len(Store(tmp_path / "picks.db").picks()) == 3


def test_the_embedded_model_repeats_its_replies_so_their_picks_need_no_stored_run(tmp_path):
    def rate():
        run = Lab(store=False).sweep("Go on.", "temperature", [0, 3], samples=2, max_tokens=3)
        return run.rate(store=tmp_path / "picks.db")

    pick(rate())
    assert "1 pick," in status(rate())


def test_undo_goes_back_through_the_picks_even_after_a_restart(draw):
    rating, seen = draw().rate(), []
    for _ in range(3):
        seen.append(sorted(on_show(rating)))
        pick(rating)
    rating.undo.click()
    assert sorted(on_show(rating)) == seen[2]
    rating = draw().rate()
    for pair in seen[1::-1]:
        rating.undo.click()
        assert sorted(on_show(rating)) == pair
    assert rating.undo.disabled and rating.run.info.scores == draw().info.scores == []
    assert "preference" not in rating.run.frame
    for pair in seen:
        assert sorted(on_show(rating)) == pair
        rating.tie.click()
    assert draw().summary().preference.tolist() == [0.5] * 3


def test_two_widgets_on_one_run_lose_nothing(draw):
    run = draw()
    first, second = pick(run.rate(), 2), pick(run.rate(), 3)
    pick(first, 2)
    assert "6 picks" in status(first) and "7 picks" in status(pick(second, 2))
    assert draw().summary().equals(run.summary())


def test_a_pick_that_could_not_be_stored_says_so_and_stays_on_show(draw, tmp_path):
    rating = pick(draw().rate())
    replies = on_show(rating)
    with closing(sqlite3.connect(tmp_path / "runs.db")) as database:
        database.execute("DROP TABLE picks")
    pick(rating)
    assert "That was not kept" in status(rating) and "1 pick," in status(rating) and on_show(rating) == replies


def test_a_frame_sorted_in_place_takes_no_more_picks(draw):
    rating = draw().rate()
    rating.run.frame.index = rating.run.frame.index[::-1]  # as a sort in place leaves it
    assert "sorted or cut in place" in status(pick(rating)) and rating.run.info.scores == []


def test_a_store_of_format_2_gains_the_table(draw, tmp_path):
    draw()
    with closing(sqlite3.connect(tmp_path / "runs.db")) as database:
        database.executescript("DROP TABLE picks; PRAGMA user_version = 2")
    assert pick(draw().rate()).run.frame.cached.all() and draw().info.scores == ["preference"]


def test_identical_replies_tie_unseen_but_only_as_they_come_up():
    run = sweep(lambda label, _, sample: label if sample % 2 else "the same", samples=200)
    rating = pick(run.rate(), 5)
    assert "5 picks" in status(rating) and run.summary().preference.tolist() == [0.25, 0.75]
    rating = sweep(lambda *_: "alike").rate()
    assert "No pair is left" in text_of(rating.pair) and rating.run.info.scores == []


def test_the_conditions_own_wording_and_thoughts_are_hidden(stub):
    stub.reply = lambda body: f"<think>Secretly.</think>tale {len(json.dumps(body))}"
    lab = Lab("endpoint/m", base_url=stub.url)
    variants = {
        "zebra": {"template": "Secretly tersely: {prompt}"},
        "yak": {"template": "{prompt} At length, privately!"},
    }
    rating = lab.compare("Tell of the sea.", variants, samples=2, system="Be kind.").rate()
    assert on_show(rating, "prompt") == ["Be kind.\n\nTell of the sea."]
    assert not re.search("Secretly|tersely|privately|zebra|yak", state(rating))
    turns = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Yes?"},
        {"role": "user", "content": "Go"},
    ]
    rating = lab.compare([turns], {"zebra": {"system": "Secretly."}, "yak": {}}, samples=2).rate()
    assert on_show(rating, "prompt") == ["user: Hi\nassistant: Yes?\nuser: Go"] and "Secretly" not in state(rating)


def test_text_stays_text():
    rating = sweep(lambda label, *_: {"text": AWKWARD + label, "prompt": AWKWARD}).rate(AWKWARD, name="<i>")
    assert sorted(on_show(rating)) == [AWKWARD + "0.5", AWKWARD + "1"]
    assert "<img" not in state(pick(rating)) and "<i>" not in state(rating)


def test_each_question_has_a_name_of_its_own(draw, tmp_path):
    pick(draw().rate(), 2)
    with pytest.raises(InputError, match=r"were made with rate.'Which reply is better"):
        draw().rate("Which is funnier?")
    pick(draw().rate("Which is funnier?", name="funny"))
    assert draw().info.scores == ["preference", "funny"]
    assert "2 picks" in status(draw().rate())


def test_bad_input_is_refused(draw, tmp_path):
    run = draw().score(short=lambda row: len(row.text))
    for options in ({"name": "short"}, {"name": "text"}, {"name": "diversity"}, {"name": ""}, {"store": 3}):
        with pytest.raises(InputError):
            run.rate(**options)
    with pytest.raises(InputError, match="two or more conditions"):
        run.query("value > 1").rate()
    (tmp_path / "notes.txt").write_text("Not a store. " * 100)
    with pytest.raises(StoreError):
        run.rate(store=tmp_path / "notes.txt")
