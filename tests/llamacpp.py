"""A real llama.cpp server on loopback, serving the embedded model."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ALIAS = "smollm2"
_START_LIMIT_S = 120


def find_binary():
    return os.environ.get("LLMLAB_LLAMA_SERVER") or shutil.which("llama-server")


def write_gguf(path, dtype="float16"):
    """Convert the model to a GGUF file at `path`, and return that."""
    import gguf
    import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
    from huggingface_hub import snapshot_download
    from safetensors import safe_open

    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "merges.txt", "model.safetensors"]))
    config, tokenizer = (json.loads((folder / name).read_bytes()) for name in ("config.json", "tokenizer.json"))
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    for key, number in {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "rope.dimension_count": head_size,
        "vocab_size": config["vocab_size"],
    }.items():
        writer.add_uint32(f"llama.{key}", number)
    writer.add_float32("llama.attention.layer_norm_rms_epsilon", config["rms_norm_eps"])
    writer.add_float32("llama.rope.freq_base", config["rope_theta"])

    text_of = {token_id: text for text, token_id in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(text_of)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([text_of[token_id] for token_id in range(len(text_of))])
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)

    # Rotary pairs are (i, i + half) within a head in the checkpoint, and neighbours in llama.cpp.
    paired = [i + offset for i in range(head_size // 2) for offset in (0, head_size // 2)]
    renamed = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    with safe_open(folder / "model.safetensors", "numpy") as checkpoint:
        for name in checkpoint.keys():  # noqa: SIM118  (not a dict)
            tensor = checkpoint.get_tensor(name).astype("float32")
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                tensor = tensor[[head + row for head in range(0, len(tensor), head_size) for row in paired]]
            stored = tensor.astype(dtype) if tensor.ndim > 1 else tensor
            writer.add_tensor(renamed.get_name(name, try_suffixes=[".weight"]), stored)
    for write in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file):
        write()
    writer.close()
    return path


@contextmanager
def serve(binary, gguf, slots=4, *, context=1024, threads=-1):
    """Yields the base URL, once the model is loaded. Each slot has `context` tokens; -1 threads are all."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    options = {"--model": gguf, "--alias": ALIAS, "--host": "127.0.0.1", "--port": port}
    options |= {"--parallel": slots, "--ctx-size": slots * context, "--threads": threads}
    command = [str(binary), "--jinja", *(str(word) for option in options.items() for word in option)]
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            deadline = time.monotonic() + _START_LIMIT_S
            while not _healthy(f"http://127.0.0.1:{port}/health"):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"llama-server didn't start:\n{log.read().decode(errors='replace')[-2000:]}")
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def _healthy(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False
