import numpy as np
import pytest

from llmlab.sampling import History, explain

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

PROCESSORS = {
    "repetition_penalty": (transformers.RepetitionPenaltyLogitsProcessor, [0.7, 1.3]),
    "no_repeat_ngram_size": (transformers.NoRepeatNGramLogitsProcessor, [1, 2, 3, 4]),
    "temperature": (transformers.TemperatureLogitsWarper, [0.3, 1.7]),
    "top_k": (transformers.TopKLogitsWarper, [1, 40, 5000]),
    "top_p": (transformers.TopPLogitsWarper, [0.1, 0.6, 0.95]),
    "min_p": (transformers.MinPLogitsWarper, [0.01, 0.3]),
    "typical_p": (transformers.TypicalLogitsWarper, [0.05, 0.5, 0.95]),
}


def case(seed):
    random = np.random.default_rng(seed)
    return random.normal(0, 3, 2000).astype(np.float32), random.integers(0, 4, 40).tolist()


def assert_same(logits, tokens, params, processors):
    expected = processors(torch.tensor([tokens]), torch.tensor(logits)[None].clone())[0]
    shown = explain(logits, params, History(tokens[:25], tokens[25:]))
    assert shown.kept == expected.isfinite().sum()
    np.testing.assert_allclose(shown.final, expected.softmax(-1), rtol=1e-4, atol=1e-30)


@pytest.mark.parametrize(("name", "value"), [(name, v) for name, (_, values) in PROCESSORS.items() for v in values])
def test_each_stage(name, value):
    for seed in range(10):
        assert_same(*case(seed), {name: value}, PROCESSORS[name][0](value))


def test_the_default_order_is_the_one_that_generate_uses():
    params = {"repetition_penalty": 1.4, "no_repeat_ngram_size": 3, "temperature": 1.8, "top_k": 90, "top_p": 0.8}
    params |= {"min_p": 0.08, "typical_p": 0.7}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_head=1, n_embd=8, vocab_size=2000))
    for seed in range(10):
        logits, tokens = case(seed)
        hook = model.lm_head.register_forward_hook(
            lambda _, __, output, logits=logits: 0 * output + torch.tensor(logits)
        )
        output = model.generate(
            torch.tensor([tokens]),
            do_sample=True,
            max_new_tokens=1,
            output_scores=True,
            return_dict_in_generate=True,
            **params,
        )
        hook.remove()
        assert_same(logits, tokens, params, lambda *_, output=output: output.scores[0])
