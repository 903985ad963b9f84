import asyncio
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

import llmlab
from llmlab import Lab, LabError, Settings
from llmlab.errors import ContextExceeded
from tests.stub import Stub, chunk, sse

PROMPT = "Write one sentence about the sea."


def test_every_export_loads():
    assert sorted(name for names in llmlab._MODULES.values() for name in names) == sorted(llmlab.__all__)
    assert all(getattr(llmlab, name) is not None for name in llmlab.__all__)


def modules_after(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-W", "error", "-c", script], capture_output=True, text=True, check=True)
    assert done.stderr == ""
    return set(done.stdout.split())


def test_heavy_libraries_load_only_when_needed(stub):
    heavy = {"pandas", "matplotlib", "scipy", "onnxruntime", "ipywidgets"}
    assert not modules_after("import llmlab, llmlab.cli") & (heavy | {"pydantic", "numpy", "httpx"})
    asked = modules_after(
        f"import llmlab; lab = llmlab.Lab('http/m', base_url={stub.url!r}, store=False); lab.ask('a')"
    )
    assert not asked & heavy


def test_a_row_of_a_real_sweep_comes_again_from_ask():
    lab = Lab()
    frame = lab.sweep(PROMPT, "temperature", [0, 1], samples=4, max_tokens=12).frame
    assert list(frame.groupby("value").text.nunique() > 1) == [False, True]
    assert list(frame.token_ids.map(len)) == list(frame.logprobs.map(len)) == list(frame.completion_tokens)
    row = frame.iloc[-1]
    assert lab.ask(PROMPT, seed=row.seed, **row.sent).text == row.text


def test_max_tokens_can_be_swept():
    frame = Lab().sweep("Tell a long story.", "max_tokens", [1, 5], samples=1).frame
    assert (list(frame.completion_tokens), set(frame.finish_reason)) == ([1, 5], {"length"})


def test_another_sampler_order_is_another_sample_in_the_store():
    for order in ("transformers", "llamacpp"):
        assert not Lab(order=order).sweep(PROMPT, "temperature", [1], samples=1, max_tokens=1).frame.cached.any()


def test_a_sweep_names_the_prompt_that_does_not_fit():
    with pytest.raises(ContextExceeded, match=r"Prompt 1 does not fit.* 9,0\d\d tokens.* 8,192"):
        Lab().sweep(["Hi", "word " * 9000], "temperature", [1], max_tokens=8)


def test_each_ask_draws_a_seed_and_records_it(stub):
    lab = Lab("http/m", base_url=stub.url)
    seeds = [lab.ask("a").seed, lab.ask("a").seed, lab.ask("a", seed=0).seed]
    assert seeds == [body["seed"] for body in stub.bodies] == list(lab.history.seed)
    assert len(set(seeds)) == 3


def test_keywords_hold_for_one_call_and_assigning_settings_changes_them_in_place(stub):
    lab = Lab("http/m", base_url=stub.url)
    live = lab.settings
    assert lab.preview("a", top_k=0, frequency_penalty=0).sent == {
        "temperature": 0.2,
        "top_k": 50,
        "frequency_penalty": 0,
    }
    assert (lab.settings, stub.requests) == (Settings(), [])
    lab.settings = Settings.preset("cold")
    assert lab.settings is live
    assert live.temperature == 0.1


def test_a_stream_gives_text_or_chunks_and_then_the_reply(stub):
    stub.reply = lambda body: "one two 月"
    lab = Lab("http/m", base_url=stub.url)
    stream = lab.stream("a")
    assert list(stream) == ["one", " two", " 月"]
    assert stream.reply.usage.completion_tokens == 3
    assert next(lab.stream("a", chunks=True))["choices"][0]["delta"]["content"] == "one"


def test_leaving_a_stream_early_ends_the_request(stub):
    ended = threading.Event()

    def endless():
        try:
            while True:
                yield from sse(chunk("more")).pieces
        finally:
            ended.set()

    stub.reply = lambda body: type(sse())(endless(), pause=0.01)
    for _ in Lab("http/m", base_url=stub.url).stream("a"):
        break
    assert ended.wait(30)


def test_a_reply_shows_its_text_literally_and_marks_a_cut(stub, capsys):
    text = "<b>$x$</b>\x1b[2J"
    stub.reply = lambda body: sse(chunk(text), chunk("", "length"), "[DONE]")
    page = Lab("http/m", base_url=stub.url).ask("a", stream=True)._repr_html_()
    assert "&lt;b&gt;$x$&lt;/b&gt;" in page
    assert "cut off" in page
    assert "<b>$x$</b>\\x1b[2J\n" in capsys.readouterr().out


def test_a_server_with_one_model_needs_no_name(stub, monkeypatch):
    monkeypatch.setenv("LLMLAB_API_KEY", "k")
    lab = Lab("endpoint", base_url=stub.url)
    assert lab.ask("a").request.body["model"] == "m"
    assert set(lab.sweep("a", "temperature", [1], samples=1).frame.model) == {"m"}
    stub.models = ["m", "n"]
    assert lab.models() == ["m", "n"]
    with pytest.raises(LabError, match=r"Name a model.*m, n"):
        lab.ask("a")


def test_the_fallback_is_decided_once_said_and_recorded(stub, capsys):
    lab = Lab("endpoint/tuned", base_url=stub.url, fallback="m", concurrency=1)
    stub.reply = lambda body: stub.models.append("tuned") or "the preferred model is back"
    run = lab.sweep("a", "temperature", [0, 1], samples=2)
    assert {body["model"] for body in stub.bodies} == set(run.frame.model) == {"m"}
    assert set(run.frame.fallback_for) == {"tuned"}
    assert "Using m in place of tuned" in "".join(capsys.readouterr())
    assert lab.ask("a").request.model == "tuned"


def test_a_lookup_that_hangs_leads_to_the_fallback(stub, monkeypatch):
    monkeypatch.setenv("LLM_FINETUNE_PING_TIMEOUT_SECONDS", "0.05")
    stub.models = lambda: asyncio.sleep(600)
    assert Lab("endpoint/tuned", base_url=stub.url, fallback="m").ask("a").request.model == "m"


def test_a_key_follows_use_only_to_the_same_server(stub):
    lab = Lab("http/m", base_url=stub.url, api_key="secret", headers={"X-Team": "t"})
    lab.use("http/n")
    lab.ask("a")
    assert stub.requests[-1].headers["Authorization"] == "Bearer secret"
    with Stub() as other:
        lab.use("http/m", base_url=other.url)
        lab.ask("a")
    assert not {"Authorization", "X-Team"} & set(other.requests[-1].headers)
    assert "secret" not in repr(lab) + repr(lab.client)


def test_the_model_comes_from_the_environment_and_a_bad_name_is_explained(monkeypatch):
    assert Lab().name == "local/HuggingFaceTB/SmolLM2-135M-Instruct"
    monkeypatch.setenv("LLMLAB_MODEL", "openrouter/meta/llama")
    assert (Lab().provider, Lab().model) == ("openrouter", "meta/llama")
    with pytest.raises(LabError, match="Did you mean 'groq'"):
        Lab("grok/x")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lab: lab.ask("a\ud83d"), "half a character"),
        (lambda lab: lab.ask("a", system="\udce9"), "half a character"),
        (lambda lab: lab.sweep(["a", llmlab.raw("b\ud83d")], "temperature"), "Prompt 2 has half"),
        (lambda lab: lab.sweep("a", "temperature", system="\udce9"), "system prompt has half"),
        (lambda lab: lab.ask([{"role": "user", "content": "a", "weight": np.int64(1)}]), "only JSON data"),
        (lambda lab: lab.sweep("a", [0, 1]), r"Can't sweep \[0, 1\]"),
        (lambda lab: lab.sensitivity("a", []), "empty"),
        (lambda lab: lab.use(5), "model can't be 5"),
        (lambda lab: Lab(store=5), "store can't be 5"),
        (lambda lab: Lab(profile=5), "profile can't be 5"),
        (lambda lab: Settings.load(None), "Can't read settings"),
        (lambda lab: llmlab.normalize(None), "one JSON object"),
    ],
)
def test_bad_input_is_named_before_anything_is_sent_or_logged(stub, call, message):
    lab = Lab("http/m", base_url=stub.url)
    with pytest.raises(LabError, match=message):
        call(lab)
    assert not stub.bodies
    assert lab.history.empty


def test_a_study_takes_an_iterator_of_prompts_and_an_array_of_names(stub):
    study = Lab("http/m", base_url=stub.url).sensitivity(iter("ab"), np.array(["temperature", "top_p"]), samples=2)
    assert (set(study.run.frame.prompt), len(study.frame)) == ({"a", "b"}, 2)


def test_a_local_order_does_not_keep_a_lab_from_a_server(stub):
    lab = Lab(order="vllm")
    lab.use("http/m", base_url=stub.url)
    assert lab.ask("a").model == "m"
    lab.use("local")
    assert lab.client.dispatcher.backend.order.name == "vllm"


def test_a_pickled_run_has_its_rows_and_no_key(stub):
    run = Lab("http/m", base_url=stub.url, api_key="sk-secret").sweep("a", "temperature", [1], samples=2)
    pickled = pickle.dumps(run)
    assert b"sk-secret" not in pickled
    assert pickle.loads(pickled).frame.equals(run.frame)


def test_a_tilde_in_a_path_is_the_home_folder(stub, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    Settings(top_k=5).save("~/mine.json")
    assert Settings.load("~/mine.json") == Settings.load(tmp_path / "mine.json") == Settings(top_k=5)
    run = Lab("http/m", base_url=stub.url).sweep("a", "temperature", [1], samples=2)
    assert run.save("~/rows.jsonl") == tmp_path / "rows.jsonl"
    assert run.report("~/new/report.html").samefile(tmp_path / "new" / "report.html")


def test_the_best_cost_is_the_lowest(stub):
    stub.reply = lambda body: "word " * (1 + 20 * int(body["temperature"]) + body["seed"] % 3)
    run = Lab("http/m", base_url=stub.url, prices=llmlab.Price(1, 1)).sweep("a", "temperature", [0, 1])
    assert (run.best("cost").value, run.best("cost", minimize=False).value) == (0, 1)
