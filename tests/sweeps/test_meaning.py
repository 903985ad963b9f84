import itertools

import numpy as np
import pytest

from llmlab import InputError, Run, semantic_diversity
from llmlab.backends.local.embedder import Embedder
from llmlab.protocol import ignore
from llmlab.sweeps import meaning
from tests.analysis.sweeps import story, sweep

PARAPHRASES = ["The physician cured the child.", "A doctor healed the kid.", "That youngster was made well by a medic."]
SAME_WORDS = ["The bank of the river is steep.", "The fee of the bank is steep.", "The tea of the house is to steep."]


@pytest.fixture(scope="module")
def embedder():
    return Embedder(ignore)


def letters(texts):
    return [[text.count(letter) + 0.1 for letter in "0123456789"] for text in texts]


def test_paraphrases_are_closer_in_meaning_and_further_in_words():
    run = sweep(lambda label, _, sample: (PARAPHRASES if label == "0.5" else SAME_WORDS)[sample], samples=3)
    table = run.summary(["semantic_diversity", "diversity"])
    assert table["semantic_diversity"][0] < table["semantic_diversity"][1] - 0.1
    assert table["diversity"][0] > table["diversity"][1] + 0.1


def test_embeddings_agree_with_sentence_transformers(embedder):
    peer = pytest.importorskip("sentence_transformers").SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    texts = [*PARAPHRASES, "Café, naïve & ÅNGSTRÖM!", "def f(x):\n\treturn x**2", "7", "A 海 and a 🙂", "a tide " * 120]
    assert np.abs(embedder(texts) - peer.encode(texts)).max() < 1e-3


def test_the_end_of_a_long_text_counts(embedder):
    start = "The tide comes in over the sand. " * 40
    sea, tax = embedder([start + "Waves break on the shore. " * 40, start + "Income tax is due in April. " * 40])
    assert sea @ tax < 0.9


def test_a_function_of_the_users_gives_the_mean_distance_of_every_pair(tmp_path):
    run = sweep(story, prompts=2, samples=5)

    def distance(texts):
        units = [np.array(one) / np.linalg.norm(one) for one in letters(texts)]
        return np.mean([1 - one @ other for one, other in itertools.combinations(units, 2)])

    expected = run.frame.groupby(["value", "prompt_id"]).text.apply(distance).groupby("value").mean()
    kept = Run.load(run.score(meaning=semantic_diversity(letters)).save(tmp_path / "rows.jsonl"))
    table = kept.summary()
    assert list(table["meaning"]) == pytest.approx(list(expected), abs=1e-6)
    assert ((table["meaning_low"] < table["meaning"]) & (table["meaning"] < table["meaning_high"])).all()
    assert kept.best("meaning").score == pytest.approx(expected.max(), abs=1e-6)
    assert "Semantic diversity" in kept.tradeoff("length", "meaning").get_xlabel()


@pytest.mark.parametrize(
    "embed", [lambda texts: [[1, 2]], lambda texts: texts, lambda texts: np.zeros((len(texts), 3))]
)
def test_vectors_that_cant_be_used_are_refused(embed):
    with pytest.raises(InputError, match="embed"):
        sweep(story).summary(semantic_diversity(embed))


@pytest.mark.parametrize("text", ["海很大。", "Море большое.", "البحر كبير", "🙂🌊"])
def test_a_script_that_the_model_cant_read_is_refused(text):
    with pytest.raises(InputError, match="can't read"):
        sweep(lambda _, prompt, __: text if prompt else "The sea.", prompts=2).summary("semantic_diversity")


def test_a_stray_reply_in_another_script_has_no_figure():
    run = sweep(lambda label, _, sample: "海很大" if (label, sample) == ("1", 0) else "Où est la mer?")
    assert list(run.summary("semantic_diversity")["semantic_diversity_n"]) == [4, 3]


def test_no_default_view_loads_the_model(monkeypatch, tmp_path):
    monkeypatch.setattr(meaning._DEFAULT, "ready", lambda _: pytest.fail("The model was loaded."))
    run = sweep(story)
    run._repr_html_(), run.plot(), run.report(tmp_path / "report.html")
    assert "semantic_diversity" not in run.summary("all")
