import asyncio

import numpy as np
import pytest

from llmlab.backends.local import LocalBackend
from llmlab.backends.local.loading import load
from llmlab.errors import InputError, ModelError
from llmlab.protocol import ignore
from tests.tiny_model import CONFIG, END, SMOL, complete, complete_all, encode, request, user, write_tokenizer

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

torch.set_num_threads(1)  # its threads spin, which is many times slower when the cores are shared

PROMPTS = ["A", "The capital of France is", "月有阴晴圆缺, 12345 and so on.\n\n  Then", "The tide turns. " * 20]
SIZES = {name: value for name, value in CONFIG.items() if name not in ("model_type", "architectures")}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500_000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 256,
}
EMBEDDED = {
    "llama": ("llama", {"tie_word_embeddings": True}),
    "llama with biases": ("llama", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4}),
    "llama 3": ("llama", {"rope_parameters": LLAMA3_ROPE}),
    "qwen2": ("qwen2", {"rms_norm_eps": 1e-2}),
    "qwen3": ("qwen3", {"head_dim": 32}),
}
OTHERS = {
    "absolute positions": ("gpt2", {}),
    "sliding window": ("mistral", {"sliding_window": 8}),
    "alibi": ("bloom", {}),
    "recurrent": ("mamba", {}),
    "no cache": ("openai-gpt", {}),
    "hybrid": ("lfm2", {"layer_types": ["conv", "full_attention"]}),
}


def save_random(folder, kind, options, dtype=torch.float32):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | {"bos_token_id": None, "pad_token_id": None} | options)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, weight in model.named_parameters():  # so that no bias is 0 and no norm is 1
        weight.data.normal_("norm" in name or "ln_" in name, 0.15)
    model.to(dtype).save_pretrained(folder, max_shard_size="60KB")
    write_tokenizer(folder)
    return str(folder)


def reference(source):
    return transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)


@torch.no_grad()
def assert_matches(source, engine, new_tokens=68):
    model, backend = reference(source), LocalBackend(source, engine=engine)
    prompts = [encode(backend, text) for text in PROMPTS]

    def expected(tokens):
        return model(torch.tensor([tokens])).logits[0].numpy()

    for tokens in prompts:
        np.testing.assert_allclose(
            asyncio.run(backend.logits(tokens, len(tokens))), expected(tokens), atol=1e-3, rtol=0
        )

    replies = complete_all(backend, [request(text, temperature=0, max_tokens=new_tokens) for text in PROMPTS])
    for tokens, reply in zip(prompts, replies, strict=True):
        inputs = torch.tensor([tokens])
        greedy = model.generate(
            inputs, attention_mask=torch.ones_like(inputs), do_sample=False, max_new_tokens=new_tokens
        )
        assert reply.token_ids == greedy[0, len(tokens) :].tolist()

    # Cached steps in a batch of mixed lengths, whose sequences fork, end and change places.
    asyncio.run(backend.logits([1]))
    running = load(source, engine, None, ignore).engine
    last = [1 + len(tokens) // 2 for tokens in prompts]
    read = running.read([tuple(tokens) for tokens in prompts], last, lambda *_: None)
    for tokens, count, (_, logits) in zip(prompts, last, read, strict=True):
        np.testing.assert_allclose(logits, expected(tokens)[-count:], atol=1e-3, rtol=0)
    sequences, handles = prompts, [handle for handle, _ in read]
    for parents in ([0, 1, 2, 3], [3, 0, 0, 2, 3], [4, 1, 2], [2, 1]):
        sequences = [[*sequences[parent], 40 + n] for n, parent in enumerate(parents)]
        stepped = running.step([handles[parent] for parent in parents], [tokens[-1] for tokens in sequences])
        handles = [handle for handle, _ in stepped]
        for tokens, (_, logits) in zip(sequences, stepped, strict=True):
            np.testing.assert_allclose(logits, expected(tokens)[-1], atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", EMBEDDED)
def test_the_embedded_engine_on_sharded_random_weights(tmp_path, name):
    folder = save_random(tmp_path, *EMBEDDED[name], dtype=torch.bfloat16)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert_matches(folder, "onnx")


@pytest.mark.parametrize("name", OTHERS)
def test_the_transformers_engine_on_other_architectures(tmp_path, name):
    assert_matches(save_random(tmp_path, *OTHERS[name]), "transformers")


def test_the_transformers_engine_reads_a_long_prompt_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr("llmlab.backends.local.transformers_engine.PASS_TOKENS", 50)
    assert_matches(save_random(tmp_path, "llama", {}), "transformers")


def test_the_default_model(smol):
    assert_matches(SMOL, "onnx", new_tokens=8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "engine"),
    [
        ("HuggingFaceTB/SmolLM2-360M-Instruct", "onnx"),
        ("HuggingFaceTB/SmolLM2-135M", "onnx"),
        ("openai-community/gpt2", "transformers"),
    ],
)
def test_other_real_models(source, engine):
    assert_matches(source, engine)


@pytest.mark.slow
def test_a_long_prompt_does_not_drift(smol):
    tokens = encode(smol, " ".join(f"Line {n} of the log says that the tide rose." for n in range(160)))
    with torch.no_grad():
        expected = reference(SMOL)(torch.tensor([tokens]), logits_to_keep=4).logits[0]
    assert len(tokens) > 2000
    np.testing.assert_allclose(asyncio.run(smol.logits(tokens, 4)), expected, atol=1e-3, rtol=0)


def test_a_chat_prompt_has_transformers_tokens(smol):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    messages = [*user("青岛 at dawn?"), {"role": "assistant", "content": "High"}]
    opened = tokenizer.apply_chat_template(messages[:1], add_generation_prompt=True, return_dict=False)
    continued = tokenizer.apply_chat_template(messages, continue_final_message=True, return_dict=False)
    assert (encode(smol, messages[:1]), encode(smol, messages)) == (opened, continued)


def test_both_engines_sample_the_same_rows(tiny, tiny_folder):
    prompts = [user("Hi"), user("A longer one")]
    requests = [request(p, temperature=t, seed=n, max_tokens=16) for n in range(3) for p in prompts for t in (0.5, 1)]
    embedded, other = (complete_all(b, requests) for b in (tiny, LocalBackend(tiny_folder, engine="transformers")))
    assert [reply.token_ids for reply in embedded] == [reply.token_ids for reply in other]


def test_a_model_in_memory_is_followed_as_it_is_trained(tmp_path):
    model = reference(save_random(tmp_path, "gpt2", {"resid_pdrop": 0.5})).train()
    backend = LocalBackend(model, engine="transformers")

    def state():
        reply = complete(backend, "Hi", temperature=0, max_tokens=4)
        return asyncio.run(backend.models(ignore))[0].fingerprint, reply.logprobs

    before = state()
    assert state() == before  # no dropout
    assert all(module.training for module in model.modules())
    model.transformer.h[0].mlp.c_fc.weight.data *= 2
    assert all(old != new for old, new in zip(before, state(), strict=True))
    assert backend.ends_reply(END)


def test_what_the_transformers_engine_refuses(tmp_path):
    nameless = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_head=1, n_embd=8))
    with pytest.raises(InputError, match="pass its tokenizer"):
        complete(LocalBackend(nameless, engine="transformers"), "a")
    with pytest.raises(InputError, match="no causal language model"):
        complete(LocalBackend(nameless.transformer, engine="transformers"), "a")
    folder = save_random(tmp_path, "llama", {})
    transformers.LlamaConfig(num_hidden_layers=2, vocab_size=10**9).save_pretrained(folder)
    with pytest.raises(ModelError, match="GB of memory"):
        complete(LocalBackend(folder, engine="transformers"), "a")
