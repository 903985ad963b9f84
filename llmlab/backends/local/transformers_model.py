"""Load a model through transformers, or take one that is already in memory."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from llmlab.backends.local.checkpoint import Checkpoint, check_memory
from llmlab.backends.local.model import Model
from llmlab.errors import InputError, ModelError

try:
    import torch
    import transformers

    from llmlab.backends.local.transformers_engine import TransformersEngine
except ImportError as error:
    raise ModelError(f"The transformers provider needs `pip install torch transformers` ({error}).") from None


def check(checkpoint: Checkpoint) -> None:
    """Refuse a model from its config alone."""
    config = _pretrained(transformers.AutoConfig, checkpoint.folder)
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder:
        raise ModelError(f"A {config.model_type} model is not a causal language model, so it has no next token.")
    with torch.device("meta"):
        outline = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    check_memory("This model", 1.25 * 4 * outline.num_parameters())


def from_folder(checkpoint: Checkpoint, tokenizer: Any) -> Model:
    """In float32 on the CPU, where rounding doesn't show. For a GPU or less memory, users load the model themselves."""
    check(checkpoint)
    model = _pretrained(transformers.AutoModelForCausalLM, checkpoint.folder, dtype=torch.float32)
    tokenizer = _pretrained(transformers.AutoTokenizer, checkpoint.folder) if tokenizer is None else tokenizer
    revision = checkpoint.revision()
    return _assemble(model, tokenizer, lambda: f"{revision}, {_describe(tokenizer)}")


def from_memory(model: Any, tokenizer: Any) -> Model:
    if not (hasattr(model, "can_generate") and model.can_generate()) or model.config.is_encoder_decoder:
        raise InputError(f"A {type(model).__name__} is no causal language model. Load one with AutoModelForCausalLM.")
    if tokenizer is None:
        if not model.name_or_path:
            raise InputError("This model doesn't say where it came from, so pass its tokenizer: tokenizer=...")
        tokenizer = _pretrained(transformers.AutoTokenizer, model.name_or_path)
    return _assemble(model, tokenizer, lambda: f"{_checksum(model)}, {_describe(tokenizer)}")


def _assemble(model: Any, tokenizer: Any, revision: Callable[[], str]) -> Model:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError(f"A {type(tokenizer).__name__} won't do as the tokenizer: pass a fast one from AutoTokenizer.")
    return Model(
        TransformersEngine(model),
        tokenizer=json.loads(tokenizer.backend_tokenizer.to_str()),
        tokenizer_config=tokenizer.special_tokens_map | {"chat_template": tokenizer.chat_template},
        end_ids=[model.generation_config.eos_token_id],
        revision=revision,
    )


def _pretrained(kind: Any, source: object, **options: Any) -> Any:
    try:
        return kind.from_pretrained(source, local_files_only=True, trust_remote_code=False, **options)
    except Exception as error:  # transformers raises whatever its readers do
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(f"transformers can't load {source} ({reason}). Load it yourself and pass it to Lab.") from None


def _checksum(model: Any) -> str:
    """Follows the weights themselves, so that rows stored before more training aren't taken for rows after it."""
    digest = hashlib.sha256(f"{model.config.to_json_string()} {model.dtype}".encode())
    for weight in model.parameters():
        if not weight.is_meta:
            digest.update(weight.detach().flatten().view(torch.uint8).cpu().numpy().data)
    return digest.hexdigest()[:40]


def _describe(tokenizer: Any) -> str:
    return hashlib.sha256(f"{tokenizer.backend_tokenizer.to_str()} {tokenizer.chat_template}".encode()).hexdigest()[:12]
