"""A user's function as a parameter, through the public calls, on a tiny real model."""

import subprocess
import sys

import numpy as np
import pytest

from llmlab import InputError, Lab, Run, Settings, SweepRefused, raw
from llmlab.sampling import History, explain, order_of, sample, softmax, stage
from llmlab.sampling.fingerprint import fingerprint
from llmlab.sampling.own import OWN
from tests.tiny_model import write_model

CALL = {"samples": 3, "max_tokens": 8, "temperature": 1.5, "progress": False}
THREE = {"a": 0.6, "b": 0.3, "c": 0.1}


@pytest.fixture(autouse=True)
def forgotten_afterwards(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("LLMLAB_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    yield
    OWN.clear()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return f"local/{write_model(tmp_path_factory.mktemp('tiny'))}"


@pytest.fixture
def floor():
    @stage(grid=[0, 0.1, 0.5])
    def floor(scores, value, history):
        """min_p by another name."""
        p = softmax(scores)
        scores[p < value * p.max()] = -np.inf
        return scores

    return floor


@pytest.fixture
def mirostat():
    @stage(grid=[1, 3, 5])
    def mirostat(scores, tau, history, state, eta=0.1):
        if history.generated:
            state["mu"] -= eta * (state["surprise"][history.generated[-1]] - tau)
        scores[(-np.log2(softmax(scores)) > state.setdefault("mu", 2 * tau)) & (scores < scores.max())] = -np.inf
        state["surprise"] = -np.log2(softmax(scores))
        return scores

    return mirostat


def texts(run):
    return run.frame["token_ids"].tolist()


def test_it_is_swept_asked_and_compared_like_the_stage_that_it_copies(model, floor):
    lab = Lab(model, stages=[floor])
    run = lab.sweep(raw("Tide"), "floor", **CALL)
    assert texts(run) == texts(lab.sweep(raw("Tide"), "min_p", [0, 0.1, 0.5], **CALL))
    assert len({tuple(text) for text in texts(run)}) > 3
    row = run.frame.iloc[-1]
    assert lab.ask(raw("Tide"), floor=0.5, temperature=1.5, seed=row.seed, max_tokens=8).text == row.text
    both = lab.compare(raw("Tide"), {"mine": {"floor": 0.5}, "theirs": {"min_p": 0.5}}, **CALL)
    assert both.differences("length")["verdict"].tolist() == ["same replies"]
    assert run.best("diversity").settings.floor is not None
    assert "floor" in lab.sensitivity(raw("Tide"), dry_run=False, **CALL).frame["parameter"].tolist()


def test_only_the_rows_of_an_edited_function_are_drawn_again(model):
    def lab_with(power):
        @stage(grid=[0.1])
        def sharpen(scores, value, history):
            return scores * power

        return Lab(model, stages=[sharpen])

    def cached(lab):
        return lab.sweep(raw("Tide"), "sharpen", ["off", 1], **CALL).frame.groupby("label")["cached"].all().to_dict()

    assert cached(lab_with(2)) == {"off": False, "1": False}
    assert cached(lab_with(2)) == {"off": True, "1": True}
    assert cached(lab_with(3)) == {"off": True, "1": False}


def test_rows_are_not_inspected_with_another_function_than_drew_them(model, floor):
    run = Lab(model, stages=[floor]).sweep(raw("Tide"), "floor", **CALL)
    assert Lab(model, stages=[floor]).open_run(run.info.id).inspect().frame["kept"].notna().all()

    @stage(grid=[0.1])
    def floor(scores, value, history):
        return scores

    for stages in ([floor], []):
        with pytest.raises(InputError, match="the stage floor, which this Lab lacks or has changed"):
            Lab(model, stages=stages).open_run(run.info.id).inspect()


def test_moving_a_stage_draws_again(model, floor):
    Lab(model, stages=[floor]).sweep(raw("Tide"), "floor", [0.2], **CALL)
    earlier = stage(grid=[0.2], before="temperature")(floor.function.__wrapped__)
    assert not Lab(model, stages=[earlier]).sweep(raw("Tide"), "floor", [0.2], **CALL).frame["cached"].any()


CELL = """
import numpy as np
from llmlab.sampling.fingerprint import fingerprint
BANNED, TABLE = {{"x", "y", "z"}}, np.arange({size})
class Scale:
    def of(self, x): return x * {factor}
scale = Scale()
def helper(x): return [scale.of(y) + {offset} for y in x]
{comment}
def mine(scores, value, history): return np.array(helper(scores)) + len(BANNED) + TABLE.sum()
"""


def test_a_fingerprint_follows_all_that_the_function_reads_and_outlives_a_restart():
    def source(**changes):
        return CELL.format(**{"size": 3000, "factor": 2, "offset": 1, "comment": ""} | changes)

    def of(**changes):
        cell = {"__name__": "__main__"}
        exec(source(**changes), cell)
        return fingerprint(cell["mine"])

    assert len({of(), of(size=3001), of(factor=3), of(offset=2)}) == 4
    assert of() == of(comment="# A remark.\n\n")
    script = [sys.executable, "-c", source() + "print(fingerprint(mine))"]
    assert len({subprocess.run(script, capture_output=True, text=True, check=True).stdout for _ in range(2)}) == 1


def test_each_row_has_a_state_of_its_own(model, mirostat):
    lab = Lab(model, stages=[mirostat], store=False)
    run = lab.sweep(raw("Tide"), "mirostat", [3, 5], eta=0.5, **CALL)
    for row in run.frame.itertuples():
        call = {"mirostat": row.value, "eta": 0.5, "temperature": 1.5, "seed": int(row.seed)}
        assert lab.ask(raw("Tide"), max_tokens=8, **call).text == row.text
    explorer, kept = lab.explore("Tide", **call), []
    for _ in row.token_ids:
        kept.append(explorer.outlook.kept)
        explorer.sample()
        if not explorer.exploration.ended:
            explorer.settings.eta = 0.1  # a slider's move and a step back must leave no trace
            explorer.sample()
            explorer.back()
            explorer.settings.eta = 0.5
    assert [token.token_id for token in explorer.exploration.chosen] == row.token_ids
    assert run.inspect().frame["kept"].iloc[-1] == pytest.approx(np.mean(kept))
    assert len(run.branches().frame) == 1


def test_a_knob_is_swept_only_while_its_stage_is_on(model, mirostat):
    lab = Lab(model, stages=[mirostat], store=False)
    with pytest.raises(SweepRefused, match=r"mirostat is off, so eta can change nothing\. Sweep it with mirostat=3"):
        lab.sweep(raw("Tide"), "eta", **CALL)
    assert lab.sweep(raw("Tide"), "eta", mirostat=3, **CALL).info.labels == ["0.05", "0.1", "0.2"]


def test_its_randomness_follows_the_seed(model):
    @stage(grid=[0, 5])
    def jitter(scores, value, history, random):
        return scores + value * random.normal(size=len(scores))

    lab = Lab(model, stages=[jitter], store=False)
    first, second = (texts(lab.sweep(raw("Tide"), "jitter", **CALL)) for _ in range(2))
    assert first == second
    assert first[:3] != first[3:]


def test_its_place_decides_what_it_sees():
    def cut(scores, value, history):
        return np.where(softmax(scores) >= value, scores, -np.inf)

    def kept(**place):
        order = order_of("transformers", [stage(grid=[0.15], **place)(cut)])
        return explain(np.log([0.6, 0.3, 0.1]), {"cut": 0.15, "temperature": 2}, History(), order).kept

    assert (kept(before="temperature"), kept(after="temperature"), kept()) == (2, 3, 3)
    with pytest.raises(InputError, match="can't stand next to 'temp'"):
        kept(after="temp")


def test_greedy_decoding_refuses_a_stage_that_comes_after_it_only(model, floor):
    call = CALL | {"temperature": 0}
    with pytest.raises(SweepRefused, match="floor can change nothing"):
        Lab(model, stages=[floor]).sweep(raw("Tide"), "floor", **call)
    earlier = stage(grid=[0, 0.2], before="temperature")(floor.function.__wrapped__)
    assert len(Lab(model, stages=[earlier]).sweep(raw("Tide"), "floor", **call)) == 6


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (lambda scores: 1 / 0, "raised ZeroDivisionError"),
        (lambda scores: None, "returned nothing"),
        (lambda scores: list(scores), "a list, not a NumPy array"),
        (lambda scores: scores[:5], r"shape \(5,\)"),
        (lambda scores: scores > 0, "returned bool values"),
        (lambda scores: scores - np.inf, "cut every token"),
        (lambda scores: scores * np.nan, "the score nan"),
        (lambda scores: scores + np.inf, "the score inf"),
        (softmax, "returned probabilities"),
    ],
)
def test_an_exception_or_a_bad_result_names_the_stage(model, result, cause):
    @stage(grid=[1, 2])
    def faulty(scores, value, history):
        return result(scores)

    lab = Lab(model, stages=[faulty], store=False)
    with pytest.raises(InputError, match=f"The stage faulty, at [12] and token 1 of a reply, .*{cause}"):
        lab.sweep(raw("Tide"), "faulty", **CALL)
    assert lab.ask(raw("Tide"), max_tokens=2).finish_reason


def test_a_bad_declaration_is_refused_with_its_cause(model, floor):
    def top_p(scores, value, history): ...

    def short(scores, value): ...

    def needy(scores, value, history, width): ...

    for function, cause in ((top_p, "can't be called 'top_p'"), (short, "must take"), (needy, "width")):
        with pytest.raises(InputError, match=cause):
            stage(grid=[1])(function)
    with pytest.raises(InputError, match="list of numbers"):
        stage(grid=["low"])(floor.function)
    with pytest.raises(InputError, match="is not a stage"):
        Lab(model, stages=[needy])
    with pytest.raises(InputError, match="for a local model"):
        Lab("groq/m", stages=[floor])


def test_a_lab_without_it_says_so(model, floor, stub):
    with pytest.raises(SweepRefused, match=r"Lab\(stages="):
        Lab(model).sweep(raw("Tide"), "floor", **CALL)
    with pytest.raises(SweepRefused, match="doesn't take floor"):
        Lab(model, stages=[floor]).sweep("Hi", "floor", by={"model": [Lab("http/m", base_url=stub.url)]}, **CALL)
    assert "floor" not in Lab(model).panel().controls.rows
    assert "floor" not in Lab(model).preview("Hi").trace.index


def test_it_has_a_slider_in_the_explorer_and_the_panel(model, floor):
    lab = Lab(model, stages=[floor], store=False)
    explorer = lab.explore(THREE)
    explorer.controls["floor"].slider.value = 0.3
    assert explorer.frame["cut_by"].fillna("").tolist() == ["", "", "floor"]
    explorer.hand_over()
    assert lab.panel().controls.rows["floor"].number.value == "0.3"


def test_its_run_opens_where_the_function_is_unknown(model, floor, tmp_path):
    Lab(model, stages=[floor]).sweep(raw("Tide"), "floor", **CALL).save(tmp_path / "rows.jsonl")
    Settings(floor=0.1).save(tmp_path / "settings.json")
    assert Settings.load(tmp_path / "settings.json").floor == 0.1
    OWN.clear()
    run = Run.load(tmp_path / "rows.jsonl")
    assert run.plot("diversity").get_xlabel() == "floor"
    assert run.differences("diversity", baseline=0.1)["label"].tolist() == ["0", "0.5"]
    assert "floor" in run.best("diversity").kwargs
    assert "floor" in run.best("diversity")._repr_html_()
    assert "value * p.max()" not in run.report(tmp_path / "private.html", texts=False).read_text(encoding="utf-8")
    assert "value * p.max()" in run.report(tmp_path / "report.html", metric="diversity").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("source", "edit"),
    [
        ("def a(x): return x\ndef b(x): return -x\nuse = {}\ndef mine(x): return a(x) + b(x) + use(x)", "ab"),
        ("class Mix: pass\nmix = Mix()\nmix.function, mix.share = abs, {}\ndef mine(x): return mix.share * x", "12"),
    ],
)
def test_a_fingerprint_follows_a_second_name_and_an_object_that_holds_a_function(source, edit):
    cells = [{"__name__": "__main__"} for _ in edit]
    for cell, choice in zip(cells, edit, strict=True):
        exec(source.format(choice), cell)
    assert fingerprint(cells[0]["mine"]) != fingerprint(cells[1]["mine"])


def test_picks_are_not_carried_over_to_an_edited_stage(model, tmp_path):
    """Only the replies that the edit left alone would have any, and those are no fair sample."""

    def draw(share):
        @stage(grid=[0])
        def damp(scores, value, history):
            return scores * share

        lab = Lab(model, stages=[damp], store=tmp_path / "runs.db")
        return lab.sweep(raw("Tide"), "top_k", [1, 50], damp=0, **CALL)

    draw(1).rate().left.click()
    assert (draw(1).info.scores, draw(0.999).info.scores) == (["preference"], [])


@pytest.mark.parametrize("view", ["explore", "tree"])
def test_a_stage_that_fails_under_a_slider_leaves_no_stale_frame(model, view):
    @stage(grid=[1, 2])
    def fussy(scores, value, history):
        return scores if value == 1 else None

    shown = getattr(Lab(model, stages=[fussy]), view)(THREE, fussy=1)
    shown.settings.fussy = 2
    with pytest.raises(InputError, match="The stage fussy, at 2"):
        _ = shown.frame


@pytest.mark.parametrize("later", [{}, {"top_k": 3}, {"min_p": 0.1}, {"top_p": 1}])
def test_tokens_that_it_brings_back_at_temperature_0_are_drawn(later):
    @stage(grid=[1], after="temperature")
    def revive(scores, value, history):
        return np.zeros_like(scores)

    order, params = order_of("transformers", [revive]), {"temperature": 0, "revive": 1} | later
    assert {sample(np.log([0.6, 0.3, 0.1]), params, History(), seed, order) for seed in range(50)} == {0, 1, 2}
