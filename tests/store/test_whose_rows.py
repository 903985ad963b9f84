"""Which stored samples a run may use, counted in requests at the server."""

import itertools
import random

import pytest

from llmlab import Lab
from llmlab.errors import ProviderUnusable, SweepRefused
from tests.formats import server_sweeps
from tests.stub import Stub
from tests.test_formats import VERSIONS, restored

DEPLOYMENT = "azureml-model-deployment"
DOWN = (503, {"error": {"message": "busy"}})


def sent(stub, provider="http", prompt="a", keywords=None, **options):
    """How many requests a new Lab's sweep of four rows makes."""
    before, lab = len(stub.bodies), Lab(f"{provider}/m", base_url=stub.url, **options)
    lab.sweep(prompt, "temperature", [0, 1], **{"samples": 2} | (keywords or {}))
    return len(stub.bodies) - before


@pytest.mark.parametrize(
    ("provider", "name"),
    [
        ("http", DEPLOYMENT),
        ("openai", "x-portkey-provider"),
        ("vllm", "X-Routing-Key"),
        ("openai", "x-portkey-virtual-key"),
    ],
)
def test_a_header_that_may_pick_the_model_has_rows_of_its_own(stub, provider, name):
    asked = [{name: "blue"}, {name: "green"}, None, {name.upper(): "blue"}, {name: "green"}, {}]
    assert [sent(stub, provider, headers=headers, api_key="k") for headers in asked] == [4, 4, 4, 0, 0, 0]
    assert [request.headers.get(name) for request in stub.requests if request.body][::4] == ["blue", "green", None]


def test_a_new_credential_draws_nothing_and_none_is_stored(stub, tmp_path):
    def headers(secret):
        names = ["Authorization", "api-key", "X-Api-Key", "Cookie", "X-Auth-Token", "CF-Access-Client-Secret"]
        return dict.fromkeys(names, secret) | {"X-Gateway": f"Bearer {secret}", "X-Team": "team-violet"}

    assert sent(stub, headers=headers("hunter-one")) == 4
    assert sent(stub, headers=dict(reversed(headers("hunter-two").items()))) == 0
    assert sent(stub, headers={"X-Team": "team-violet"}, api_key="hunter-three") == 0
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"reply number" in stored
    assert b"hunter" not in stored
    assert b"violet" not in stored


def test_labs_that_differ_only_in_a_header_are_variants(stub):
    stub.reply = lambda body: stub.requests[-1].headers[DEPLOYMENT]
    blue, green, again = (Lab("http/m", base_url=stub.url, headers={DEPLOYMENT: d}) for d in ("blue", "green", "blue"))
    for _ in range(2):
        frame = blue.compare("a", {"blue": {}, "green": {"model": green}}, samples=2).frame
        assert list(frame.text) == list(frame.variant)
        assert len(stub.bodies) == 4
    with pytest.raises(SweepRefused, match="same request"):
        blue.compare("a", {"model": [blue, again]})


ENTRY = {"id": "m", "root": "org/model", "max_model_len": 4096, "meta": {"n_params": 135, "n_ctx": 1024}}


@pytest.mark.parametrize(
    ("change", "requests"),
    [
        ({"pricing": {"prompt": "0.1", "version": 2}}, 0),
        ({"max_model_len": 8192, "description": "Now faster", "last_used": 5, "queue": {"size": 3}}, 0),
        ({"meta": {"n_params": 135, "n_ctx": 4096}, "parent": None}, 0),
        ({"root": "org/other"}, 4),
        ({"meta": {"n_params": 360, "n_ctx": 1024}}, 4),
        ({"revision": "abc"}, 4),
        ({"details": {"quantization_level": "Q4_0"}}, 4),
    ],
)
def test_only_what_identifies_a_model_counts_in_its_listing(stub, change, requests):
    counts = []
    for entry in (ENTRY, ENTRY | change, ENTRY):
        stub.models = [entry]
        counts.append(sent(stub))
    assert counts == [4, requests, 0]


@pytest.mark.parametrize("seed", range(3))
def test_a_failed_look_up_never_costs_a_request_whenever_it_comes(stub, seed):
    failures = [lambda: DOWN, lambda: {"data": []}, lambda: {"unlike": "any listing"}]
    listings = [failures[seed], *random.Random(seed).choices([*failures, [ENTRY]], k=3), [ENTRY], failures[0]]
    for stub.models in listings:
        sent(stub)
    assert len(stub.bodies) == 4
    stub.models = [ENTRY | {"root": "org/other"}]
    assert sent(stub) == 4


@pytest.fixture
def old(tmp_path):
    """The server whose sweeps llmlab 0.1 stored, and the Lab's options for the one of them that had a header."""
    with Stub(port=server_sweeps.PORT) as stub:
        stub.models = server_sweeps.MODELS
        yield stub, {"store": restored(VERSIONS[0] / "server_runs.sql", tmp_path), "extra_body": {"mirostat": 2}}


def test_the_first_headers_that_ask_for_an_old_runs_rows_get_them_all(old):
    stub, options = old
    blue, green = (Lab("http/m", base_url=stub.url, headers={"X-Team": team}, **options) for team in ("blue", "green"))
    assert green.sweep("Hi", "temperature", [0, 1], samples=1, dry_run=True).requests == 0  # which claims nothing
    claiming = blue.sweep("Hi", "temperature", [0], samples=1)
    assert "unconfirmed headers" in [note.kind for note in claiming.notes]
    assert [lab.sweep("Hi", "temperature", [0, 1], samples=1).frame.cached.sum() for lab in (green, blue)] == [0, 2]
    assert len(stub.bodies) == 2


def test_two_variants_do_not_both_get_an_old_row(old):
    stub, options = old
    labs = [Lab("http/m", base_url=stub.url, headers={"X-Team": team}, **options) for team in ("blue", "green")]
    frame = labs[0].sweep("Hi", "temperature", [0, 1], by={"model": labs}, samples=1).frame
    assert list(frame.cached) == [True, True, False, False]
    assert [request.headers["X-Team"] for request in stub.requests if request.body] == ["green"] * 2


@pytest.mark.parametrize(
    ("changes", "requests"),
    [([{"pricing": 1}], 0), ([None, {}, {"pricing": 1, "load": 2}], 0), ([{"root": "org/other"}, {}], 2)],
)
def test_old_rows_follow_the_same_rule_for_listings(old, changes, requests):
    stub, options = old
    for change in changes:
        stub.models = (lambda: DOWN) if change is None else [server_sweeps.MODELS[0] | change]
        sent(stub, prompt="Hi", keywords={"samples": 1}, **options)
    assert len(stub.bodies) == requests


class TestFresh:
    @pytest.fixture
    def sweep(self, stub):
        """16 rows. The server's key is revoked after `until` more requests."""
        numbers = itertools.count()

        def sweep(until=1000, **keywords):
            before, lab = len(stub.bodies), Lab("http/m", base_url=stub.url, concurrency=1)
            stub.reply = lambda body: str(next(numbers)) if len(stub.bodies) - before <= until else (401, {})
            return set(lab.sweep("a", "temperature", [0, 1], samples=8, **keywords).frame.text.map(int))

        assert sweep() == set(range(16))
        return sweep

    def interrupt(self, sweep, until, **keywords):
        with pytest.raises(ProviderUnusable):
            sweep(until, **keywords)

    @pytest.mark.parametrize("fresh", [True, False])
    def test_an_interrupted_one_resumes_as_itself_and_only_once(self, sweep, fresh):
        self.interrupt(sweep, 10, fresh=True)
        self.interrupt(sweep, 0, fresh=fresh)
        self.interrupt(sweep, 2, fresh=not fresh)
        assert sweep(4, fresh=fresh) == sweep(0) == set(range(16, 32))
        assert sweep(fresh=True) == set(range(32, 48))
        assert set(Lab().open_run(1).frame.text.map(int)) == set(range(16))

    def test_one_that_drew_nothing_or_was_deleted_leaves_the_old_rows_in_use(self, sweep):
        self.interrupt(sweep, 0, fresh=True)
        assert sweep(0) == set(range(16))
        self.interrupt(sweep, 5, fresh=True)
        Lab().delete_run(4)
        assert sweep(0) == set(range(16))

    def test_deleting_another_run_does_not_bring_them_back(self, sweep):
        sweep(0)
        self.interrupt(sweep, 12, fresh=True)
        Lab().delete_run(2)
        assert sweep(4) == set(range(16, 32))

    def test_an_interrupted_plain_sweep_is_not_taken_for_a_fresh_one(self, sweep):
        self.interrupt(sweep, 1, seed=1)
        assert sweep(seed=1, fresh=True) == set(range(17, 33))
