"""A real checkpoint with random weights and one token per byte, small enough to run thousands of times."""

import asyncio
import json

import numpy as np
from safetensors.numpy import save_file

from llmlab.protocol import Request, ignore

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
START, END = 256, 257
CONFIG = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 264,  # padded past the tokenizer, as Qwen's is
    "max_position_embeddings": 2048,
    "eos_token_id": END,
    "tie_word_embeddings": False,
}
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
TIDE = {
    "type": "function",
    "function": {
        "name": "get_tide_time",
        "description": "The time of the next high tide at a port.",
        "parameters": {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]},
    },
}


def write_tokenizer(folder, template=TEMPLATE):
    # Byte-level tokenizers spell unprintable bytes with the characters from 256 on.
    unprintable = [*range(33), *range(127, 161), 173]
    vocab = {chr(256 + unprintable.index(byte) if byte in unprintable else byte): byte for byte in range(256)}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": START, "content": "<|start|>", **flags}, {"id": END, "content": "<|end|>", **flags}],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    }
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|end|>", "chat_template": template}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer), encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps(config), encoding="utf-8")


def weights(seed=0):
    shapes = {"model.embed_tokens": (264, 64), "lm_head": (264, 64), "model.norm": (64,)}
    for layer in ("model.layers.0", "model.layers.1"):
        shapes |= {f"{layer}.input_layernorm": (64,), f"{layer}.post_attention_layernorm": (64,)}
        shapes |= {f"{layer}.self_attn.{x}_proj": (64 if x in "qo" else 32, 64) for x in "qkvo"}
        shapes |= {f"{layer}.mlp.{x}_proj": (64, 96) if x == "down" else (96, 64) for x in ("gate", "up", "down")}
    random = np.random.default_rng(seed)
    return {
        f"{name}.weight": random.normal(len(shape) == 1, 0.25, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def write_model(folder, *, template=TEMPLATE, tensors=None, **config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | config), encoding="utf-8")
    save_file(tensors or weights(), folder / "model.safetensors")
    write_tokenizer(folder, template)
    return str(folder)


def request(prompt, **body):
    """A string is a raw prompt, and a list is messages."""
    return Request("local", "m", None, {"prompt" if isinstance(prompt, str) else "messages": prompt, **body})


def user(text):
    return [{"role": "user", "content": text}]


def complete(backend, prompt, emit=ignore, **body):
    return asyncio.run(backend.complete(request(prompt, **body), emit))


def complete_all(backend, requests):
    async def together():
        return await asyncio.gather(*(backend.complete(each, ignore) for each in requests))

    return asyncio.run(together())


def encode(backend, prompt, **body):
    return asyncio.run(backend.encode(request(prompt, **body), ignore))
