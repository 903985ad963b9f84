"""Load a model once for the whole process."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

from llmlab.backends.local.checkpoint import Checkpoint
from llmlab.backends.local.hub import fetch
from llmlab.backends.local.model import Model
from llmlab.backends.local.onnx_engine import OnnxEngine
from llmlab.protocol import Emit

_lock = threading.Lock()
_in_use: weakref.WeakValueDictionary[object, Model] = weakref.WeakValueDictionary()
_latest: list[Model] = []  # outlives its backends, since a notebook makes one Lab after another


def load(source: Any, engine: str, tokenizer: Any, emit: Emit) -> Model:
    """Blocks. `source` is a name, a folder or a transformers model."""
    if engine == "onnx":
        check: Callable[[Checkpoint], object] = OnnxEngine.check
    else:
        from llmlab.backends.local import transformers_model

        if not isinstance(source, str):
            return transformers_model.from_memory(source, tokenizer)
        check = transformers_model.check
    checkpoint = fetch(source, emit, check)
    key = (engine, checkpoint.revision(), id(tokenizer))
    with _lock:
        model = _in_use.get(key)
        _latest.clear()  # before another is loaded, which may need its memory
        if model is None:
            onnx = engine == "onnx"
            model = _from_onnx(checkpoint, emit) if onnx else transformers_model.from_folder(checkpoint, tokenizer)
        _in_use[key] = model
        _latest.append(model)
    return model


def _from_onnx(checkpoint: Checkpoint, emit: Emit) -> Model:
    OnnxEngine.check(checkpoint)
    tokenizer, revision = checkpoint.read("tokenizer.json"), checkpoint.revision()
    config = checkpoint.read("special_tokens_map.json", optional=True)
    config |= checkpoint.read("tokenizer_config.json", optional=True)
    if (template := checkpoint.folder / "chat_template.jinja").exists():
        config["chat_template"] = template.read_text(encoding="utf-8")
    ends = [
        checkpoint.read(name, optional=True).get("eos_token_id") for name in ("config.json", "generation_config.json")
    ]
    engine = OnnxEngine(checkpoint, emit)
    return Model(engine, tokenizer=tokenizer, tokenizer_config=config, end_ids=ends, revision=lambda: revision)
