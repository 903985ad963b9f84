import asyncio
import json
from pathlib import Path

import pytest
from pandas.testing import assert_frame_equal

from llmlab import Lab, Price, Run, Settings, exact, prompt_set, stage
from llmlab.sampling.own import OWN
from tests.widgets.driving import AWKWARD, panel_for, press, text_of, until


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("it's.csv").write_text("Body,expected\n2+2,4\n3+1,4\n", encoding="utf-8")


def fill(tab, page="Outputs", **values):
    tab.view.page.value = page  # plots are slow to draw
    for name, value in {"values": "0.5, 1", "samples": "2", **values}.items():
        getattr(tab.form if hasattr(tab.form, name) else tab.form.boxes, name).value = value
    return tab


@pytest.mark.parametrize(
    "form",
    [
        {"text": AWKWARD + "'\"", "system": "It's\nshort", "valid_json": True},
        {"text": "Once upon", "raw": True, "fresh": True},
        {"factor": "top_p", "levels": "0.5, off"},
        {"factor": "system", "levels": "Be brief, please.\nBe kind."},
        {"source": "facts", "match": "contains", "samples": "1"},
        {"source": "from a file", "path": "it's.csv", "template": "Add {Body}", "match": "number"},
        {"source": "facts", "match": "contains", "valid_json": True, "tune": True, "max_rows": "48"},
        {"parameter": "", "factor": "top_p", "levels": "0.5, 1", "valid_json": True, "pass_at": "2"},
    ],
)
def test_the_code_shown_does_what_the_button_does(stub, form):
    panel = panel_for(stub, temperature=0.9, presence_penalty=exact(-1), top_k="off", top_p=None, stop=["\n"])
    tab = fill(panel.sweep, **form)
    press(tab.run_button, tab)
    by_mouse = sorted(map(json.dumps, stub.bodies))
    stub.requests.clear()
    names = {"lab": Lab("vllm/m", base_url=stub.url, store=False)}
    exec(text_of(tab.code), names)
    assert by_mouse and sorted(map(json.dumps, stub.bodies)) == by_mouse
    same = ["prompt", "label", "seed", "text", *tab.run.info.scores]
    assert_frame_equal(names["run"].frame[same], tab.run.frame[same])
    assert len(tab.run.info.scores) == len({"match", "valid_json", "pass_at"} & set(form))


def test_typed_values_are_sent_as_written(stub):
    tab = fill(panel_for(stub).sweep, parameter="frequency_penalty")
    tab.form.values.value = "-0.5, 0 default"
    press(tab.run_button, tab)
    assert {body["frequency_penalty"] for body in stub.bodies} == {-0.5, 0, 0.3}


@pytest.mark.parametrize(
    ("form", "said"),
    [
        ({"values": "0.5, warm"}, "'warm'"),
        ({"samples": "0"}, "samples"),
        ({"source": "from a file"}, "Name a prompt file"),
        ({"source": "from a file", "path": "absent.csv"}, "absent.csv"),
        ({"parameter": "no_repeat_ngram_size"}, "doesn't take no_repeat_ngram_size"),
    ],
)
def test_a_bad_form_is_explained_and_sends_nothing(stub, form, said):
    tab = fill(panel_for(stub).sweep, **form)
    assert said in press(tab.run_button, tab)
    assert (stub.bodies, tab.run) == ([], None)


def test_the_estimate_counts_without_sending(stub):
    tab = fill(panel_for(stub).sweep, source="facts")
    assert f"{len(prompt_set('facts')) * 4} requests" in press(tab.estimate_button, tab)
    assert stub.bodies == []


def test_a_paid_sweep_starts_only_when_its_own_estimate_is_confirmed_and_only_once(stub):
    tab = fill(panel_for(stub, "endpoint").sweep, fresh=True)
    for _ in range(2):
        assert "4 requests" in press(tab.run_button, tab)
    tab.form.samples.value = "3"
    press(tab.confirm_button, tab)
    assert "6 requests" in press(tab.run_button, tab)
    assert stub.bodies == []
    for _ in range(2):
        press(tab.confirm_button, tab)
    press(tab.run_button, tab)
    assert len(stub.bodies) == len(tab.run.frame) == 6


def test_a_confirmation_lapses_if_the_file_the_model_or_the_store_changes(stub):
    panel = panel_for(stub, "endpoint", store=True)
    tab = fill(panel.sweep, source="from a file", path="it's.csv", column="Body")
    press(tab.run_button, tab)
    Path("it's.csv").write_text("Body,expected\n2+2,4\n3+2,5\n", encoding="utf-8")
    assert "have changed" in press(tab.confirm_button, tab)
    panel.lab.use("endpoint/dearer")
    press(tab.confirm_button, tab)
    assert stub.bodies == []

    for control in (tab.run_button, tab.confirm_button, tab.run_button):
        press(control, tab)
    assert (len(stub.bodies), tab.confirm_button.description) == (8, "Send 0 requests")
    panel.lab.delete_run(tab.run.info.id)
    assert "8 requests" in press(tab.confirm_button, tab)
    assert len(stub.bodies) == 8


def test_another_model_in_the_form_may_charge_so_it_is_confirmed_too(stub):
    tab = fill(panel_for(stub).sweep, factor="model", levels="vllm/a\nvllm/b")
    press(tab.run_button, tab)
    assert (stub.bodies, tab.confirm_button.description) == ([], "Send 8 requests")


def test_work_that_a_panel_did_not_start_is_shown_and_can_be_stopped(stub):
    stub.reply = lambda body: asyncio.sleep(0.05, "fine")
    lab = Lab("vllm/m", base_url=stub.url, concurrency=1)
    job, panel = lab.start_sweep("Hi", "temperature", samples=999), lab.panel()
    panel.sweep.view.page.value = "Outputs"
    until(lambda: "a temperature sweep of vllm/m" in text_of(panel.elsewhere.status) and stub.bodies)
    panel.elsewhere.stop_button.click()
    until(lambda: job.done and panel.sweep.run)
    assert panel.sweep.run is lab.last_run
    other = lab.start_sweep("Hi", "top_p", samples=999)
    lab.stop()
    until(lambda: other.done)


def test_the_rule_is_suggested_and_checked_before_any_request_and_no_column_is_replaced(stub):
    Path("teams.csv").write_text("prompt,Team,correct\n" + "a,billing,1\nb,shipping,0\n" * 2, encoding="utf-8")
    stub.reply = lambda body: "Billing."
    tab = fill(panel_for(stub).sweep, source="from a file", path="teams.csv", match="number")
    assert "needs right answers" in press(tab.run_button, tab)
    tab.form.expected.value = "Team"
    assert "“label”" in text_of(tab.form.suggestion)
    assert "number" in press(tab.run_button, tab)
    assert stub.bodies == []
    tab.form.match.value = "label"
    press(tab.run_button, tab)
    assert tab.run.summary().correct_2.tolist() == [0.5, 0.5]
    assert set(tab.run.frame.correct) == {"0", "1"}


def test_intervals_are_about_the_task_unless_the_other_is_chosen(stub):
    tab = fill(panel_for(stub).sweep, source="facts")
    press(tab.run_button, tab)
    assert "about prompts like these" in text_of(tab.view.summary)
    tab.view.over.value = "samples"
    assert "about these prompts alone" in text_of(tab.view.summary)


def test_stop_keeps_finished_rows_and_running_again_sends_only_the_rest(stub):
    async def two_then_stall(_):
        if len(stub.bodies) > 2:
            await asyncio.sleep(600)
        return "done"

    stub.reply = two_then_stall
    tab = fill(Lab("vllm/m", base_url=stub.url, concurrency=1).panel().sweep, samples="25")
    tab.run_button.click()
    until(lambda: len(stub.bodies) == 3 and "of 50 samples" in tab.activity.status.value)
    tab.activity.stop_button.click()  # this one waits for the reply in flight
    assert "2 of 50 rows" in press(tab.activity.stop_button, tab)
    assert (len(stub.bodies), list(tab.run.frame["text"])) == (3, ["done", "done"])
    stub.reply = lambda _: "later"
    press(tab.run_button, tab)
    assert (len(stub.bodies), len(tab.run.frame)) == (3 + 48, 50)


def test_a_failed_sweep_does_not_pass_an_earlier_run_off_as_its_own(stub):
    panel = panel_for(stub)
    panel.lab.sweep("Earlier", "temperature", [1], samples=1, progress=False)
    tab = fill(panel.sweep, parameter="no_repeat_ngram_size")
    assert "kept" not in press(tab.run_button, tab)
    assert tab.run is None


@pytest.fixture
def scored(stub):
    """A finished sweep in which only a penalty of exactly 0 gives the right answer."""
    stub.reply = lambda body: "4" if body["frequency_penalty"] == 0 else AWKWARD
    panel = panel_for(stub, temperature=1)
    tab = fill(panel.sweep, source="from a file", path="it's.csv", column="Body", parameter="frequency_penalty")
    fill(tab, values="-1, 0, 1", samples="4", match="exact")
    press(tab.run_button, tab)
    return panel


def test_the_best_value_goes_into_the_settings(scored):
    view = scored.sweep.view
    view.page.value = "Best value"
    assert view.metric.value == "correct"
    scored.lab.settings.temperature = 0.5
    view.apply_button.click()
    assert scored.lab.settings == Settings(temperature=0.5, frequency_penalty=exact(0))
    assert scored.controls["frequency_penalty"].number.value == "0"
    assert "another temperature" in text_of(view.messages)


def test_the_best_of_a_cost_is_its_lowest(scored):
    view = scored.sweep.view
    for metric, goal in (("tokens", "lowest"), ("correct", "highest")):
        view.metric.value = metric
        assert view.goal.label == goal


def test_scoring_again_needs_no_request(stub, scored):
    sent = len(stub.requests)
    scored.sweep.form.valid_json.value = True
    assert scored.sweep.run.summary()["valid_json"].tolist() == [0, 1, 0]
    assert len(stub.requests) == sent


def test_a_score_that_cannot_apply_loses_no_rows(stub):
    tab = fill(panel_for(stub).sweep, valid_json=True)
    press(tab.run_button, tab)
    tab.form.match.value = "exact"
    assert "expected" in text_of(tab.activity.messages)
    assert (len(tab.run.frame), tab.run.info.scores) == (4, ["valid_json"])


def test_outputs_are_literal_and_plots_can_be_chosen(scored):
    view = scored.sweep.view
    assert "<img src=x" in text_of(view.grid) and "<img" not in view.grid.value
    view.plot_choice.value = "correct"
    view.page.value = "Plot"
    first = bytes(view.image.value)
    view.plot_choice.label = "correct against diversity"
    assert first.startswith(b"\x89PNG") and bytes(view.image.value) not in (b"", first)


@pytest.mark.slow
def test_every_plot_and_ranking_on_offer_can_be_drawn(scored):
    view = scored.sweep.view
    for page, choice in (("Plot", view.plot_choice), ("Best value", view.metric)):
        view.page.value = page
        for index in range(len(choice.options)):
            choice.index = index
            assert text_of(view.messages) == "", choice.label


def test_saving_replaces_a_file_only_when_told_to(scored):
    view = scored.sweep.view
    Path("rows.jsonl").write_text("mine", encoding="utf-8")
    view.rows_button.click()
    assert "exists" in text_of(view.messages)
    view.rows_path.value = "other.jsonl"
    view.replace_button.click()  # the question lapsed with the name
    assert Path("rows.jsonl").read_text(encoding="utf-8") == "mine"
    view.rows_path.value = "rows.jsonl"
    view.rows_button.click()
    view.replace_button.click()
    assert Run.load("rows.jsonl").frame["correct"].sum() == 8
    view.rows_path.value = "rows.docx"
    view.rows_button.click()
    assert ".jsonl" in text_of(view.messages) and not Path("rows.docx").exists()


def test_a_report_can_leave_the_texts_out(scored):
    view = scored.sweep.view
    view.texts.value = False
    view.report_button.click()
    page = Path("report.html").read_text(encoding="utf-8")
    assert "frequency_penalty" in page and "你好" not in page


def test_a_stored_sweep_can_be_reopened(stub):
    panel = panel_for(stub, store=True)
    run = panel.lab.sweep("Earlier", "temperature", [0.5, 1], samples=2, progress=False)
    tab = fill(panel.sweep)
    tab.open_button.click()
    tab.stored.index = 1
    assert list(tab.run.frame["text"]) == list(run.frame["text"])


def test_a_second_factor_gives_a_heat_map_and_its_winner_sets_both_parameters(stub):
    stub.reply = lambda body: " word" * int(10 * body["temperature"] + 100 * body["top_p"])
    panel = panel_for(stub)
    tab = fill(panel.sweep, "Plot", factor="top_p", levels="0.5 0.9")
    press(tab.run_button, tab)
    tab.view.plot_choice.label = "length as a heat map"
    assert tab.view.image.value
    tab.view.page.value, tab.view.metric.value = "Best value", "length"
    tab.view.apply_button.click()
    assert (panel.lab.settings.temperature, panel.lab.settings.top_p) == (1, 0.9)


def paid_panel(stub, **options):
    return Lab("vllm/m", base_url=stub.url, store=False, prices=Price(1, 1), **options).panel()


def test_a_paid_tune_sends_only_what_was_confirmed(stub):
    stub.reply = lambda body: "Paris"
    tab = fill(paid_panel(stub).sweep, source="facts", tune=True, max_rows="100")
    assert "needs a score" in press(tab.run_button, tab)
    tab.form.match.value = "contains"
    assert "Nothing has been spent" in press(tab.run_button, tab)
    assert (tab.confirm_button.description, stub.bodies) == ("Send up to 100 requests", [])
    tab.form.margin.value = "0.01"
    tab.confirm_button.click()
    assert (tab.activity.busy, stub.bodies) == (False, [])
    press(tab.run_button, tab)
    assert "stopped at the row limit" in press(tab.confirm_button, tab)
    assert len(stub.bodies) == len(tab.run) == 96
    assert "More samples" in text_of(tab.view.advice)


def test_the_everyday_parameters_and_own_stages_come_before_the_rest(stub):
    @stage(grid=[0, 1])
    def mine(scores, value, history):
        return scores

    try:
        own, other = (
            [name for _, name in panel.sweep.form.parameter.options]
            for panel in (Lab(stages=[mine], store=False).panel(), panel_for(stub))
        )
    finally:
        OWN.pop("mine")
    assert own.index("min_p") < own.index("mine") < own.index("max_tokens") < own.index("typical_p")
    assert [name for name in own if name not in other] == ["mine"]


def test_a_word_and_a_bias_can_win(stub):
    stub.reply = lambda body: "{}" if body.get("effort") == "high" or "logit_bias" in body else "no"
    panel = panel_for(stub, "llamacpp")
    tab = fill(panel.sweep, "Best value", valid_json=True)
    for name, values, said in (
        ("effort", ["low", "high"], "Give it high in code"),
        ("logit_bias", ["off", "[[7, -5]]"], "logit_bias is now"),
    ):
        tab.form.swept.fill(name, values)
        assert press(tab.run_button, tab) and tab.run.info.parameter == name, text_of(tab.activity.messages)
        tab.view.apply_button.click()
        assert said in text_of(tab.view.messages)
    assert panel.lab.settings.logit_bias == [[7, -5]]


def test_failures_show_the_expected_answer_and_the_reply(stub):
    stub.reply = lambda body: f"Paris {AWKWARD}"
    tab = fill(panel_for(stub).sweep, "Failures", source="facts", samples="1")
    press(tab.run_button, tab)
    assert "Choose Match expected" in text_of(tab.view.messages)
    tab.form.match.value = "contains"
    assert all(part in text_of(tab.view.failures) for part in ("23 of 24 prompts", "Tokyo", "<b>bold</b>"))


def test_a_report_is_not_ranked_by_what_was_last_looked_at(stub):
    tab = fill(panel_for(stub).sweep, "Best value")
    press(tab.run_button, tab)
    tab.view.metric.value = "latency"
    tab.view.report_button.click()
    assert "The run has no score" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("typed", ["0,7 1,2", "0,7, 1,2", "0,7; 1"])
def test_decimal_commas_are_refused(stub, typed):
    tab = fill(panel_for(stub).sweep, values=typed)
    assert "decimal commas" in press(tab.run_button, tab)


@pytest.mark.parametrize(
    "form",
    [
        {"text": "Once upon", "raw": True, "factor": "top_p", "levels": "0.5, off", "samples": "3"},
        {"system": "Be brief.", "factor": "template", "levels": "A: {prompt}\nB: {prompt}", "values": "default, 1"},
        {"source": "from a file", "path": "it's.csv", "template": "Add {Body}"},
        {"source": "openings", "samples": "1"},
        {"source": "facts", "tune": True, "max_rows": "50", "margin": "0.2", "match": "contains"},
    ],
)
def test_an_opened_run_fills_the_form_so_that_running_it_goes_on_with_it(stub, form):
    first = fill(panel_for(stub, store="runs.db", max_tokens=7, seed=3).sweep, **form)
    press(first.run_button, first)
    tab = fill(panel_for(stub, store="runs.db").sweep, values="2", match=form.get("match", ""))
    tab.open_button.click()
    tab.stored.value = 1
    assert text_of(tab.activity.messages).strip() == "This run had another max_tokens and seed than the panel has now."
    tab.settings_button.click()
    press(tab.run_button, tab)
    assert len(tab.run) == len(first.run) and tab.run.frame["cached"].all()


def test_another_models_run_is_said_to_be_so(stub):
    Lab("vllm/other", base_url=stub.url, store="runs.db").sweep(["a", "b"], "temperature", [0.5, 1], samples=2)
    tab = fill(panel_for(stub, store="runs.db").sweep, "Best value")
    tab.open_button.click()
    tab.stored.value = 1
    assert "can't hold this run's prompts" in text_of(tab.activity.messages)
    tab.view.apply_button.click()
    assert "was of vllm/other" in text_of(tab.view.messages)
