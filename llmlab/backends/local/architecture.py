"""Read a config.json into the few facts that the graph is built from. What the graph lacks is refused by name."""

import math
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from llmlab.errors import ModelError

FAMILIES = ("llama", "qwen2", "qwen3")
ROPE_KEYS = {
    "default": set[str](),
    "llama3": {"factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"},
}
# The values under which a key asks for nothing that the graph lacks.
PLAIN: dict[str, tuple[object, ...]] = {
    "hidden_act": ("silu", "swish"),
    "partial_rotary_factor": (1,),
    "rope_interleaved": (False,),
    "use_sliding_window": (False,),
    "use_mrope": (False,),
    "is_encoder_decoder": (False,),
    "add_cross_attention": (False,),
    "is_causal": (True,),
}
# These are read below, or have no bearing on the logits of transformers' own classes.
KNOWN = set(
    """
    model_type hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads head_dim
    vocab_size max_position_embeddings rms_norm_eps tie_word_embeddings attention_bias mlp_bias layer_types
    rope_theta rope_scaling rope_parameters sliding_window max_window_layers
    architectures attention_dropout initializer_range pretraining_tp dtype torch_dtype use_cache is_llama_config
    transformers.js_config id2label label2id return_dict output_attentions output_hidden_states unsloth_fixed
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Architecture:
    layers: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    context: int
    epsilon: float
    tied: bool  # the output layer is the embedding
    biased: tuple[str, ...]  # the projections that have a bias
    normed_heads: bool
    rope: dict[str, Any]

    @classmethod
    def read(cls, config: dict[str, Any]) -> Self:
        family = config.get("model_type")
        _check_features(config)
        biased = ["q", "k", "v"] if family == "qwen2" else ["q", "k", "v", "o"] * bool(config.get("attention_bias"))
        try:
            heads = config["num_attention_heads"]
            architecture = cls(
                layers=int(config["num_hidden_layers"]),
                hidden=int(config["hidden_size"]),
                intermediate=int(config["intermediate_size"]),
                heads=heads,
                kv_heads=config.get("num_key_value_heads") or heads,
                head_size=config.get("head_dim") or (128 if family == "qwen3" else config["hidden_size"] // heads),
                vocabulary=int(config["vocab_size"]),
                context=int(config["max_position_embeddings"]),
                epsilon=float(config.get("rms_norm_eps", 1e-6)),
                tied=bool(config.get("tie_word_embeddings")),
                biased=(*biased, *["gate", "up", "down"] * (family == "llama" and bool(config.get("mlp_bias")))),
                normed_heads=family == "qwen3",
                rope=_rope(config),
            )
        except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
            raise ModelError(f"The model's config.json has a missing or unusable entry: {error}.") from None
        if architecture.head_size % 16:  # ONNX Runtime's rotary attention needs this
            _refuse("head_dim", architecture.head_size)
        return architecture

    @property
    def weight_bytes(self) -> int:
        attention = 2 * (self.heads + self.kv_heads) * self.head_size
        return 4 * self.hidden * (self.layers * (attention + 3 * self.intermediate) + self.vocabulary)

    @property
    def token_bytes(self) -> int:
        """What the keys and values of one token take."""
        return 4 * 2 * self.layers * self.kv_heads * self.head_size

    def rotary_angles(self) -> NDArray[np.float32]:
        """[context, head_size / 2]. Rounded to float32 where transformers rounds, or long prompts drift from it."""
        exponents = np.arange(0, self.head_size, 2, dtype=np.float32) / self.head_size
        frequencies = 1 / (self.rope["rope_theta"] ** exponents.astype(np.float64)).astype(np.float32)
        if self.rope["rope_type"] == "llama3":
            # Slow waves are stretched by the factor, fast ones are left alone, and those between are blended.
            low, high = self.rope["low_freq_factor"], self.rope["high_freq_factor"]
            turns = self.rope["original_max_position_embeddings"] / (2 * math.pi / frequencies)
            fast = np.clip((turns - low) / (high - low), 0, 1)
            frequencies = (1 - fast) * frequencies / self.rope["factor"] + fast * frequencies
        return np.outer(np.arange(self.context, dtype=np.float32), frequencies).astype(np.float32)


def _check_features(config: dict[str, Any]) -> None:
    if config.get("model_type") not in FAMILIES:
        _refuse("model_type", config.get("model_type"))
    for key, value in config.items():
        describes_only = key.startswith("_") or key.endswith(("_token_id", "_version"))
        if not (value is None or describes_only or key in KNOWN or value in PLAIN.get(key, ())):
            _refuse(key, value)
    for kind in config.get("layer_types") or ():
        if kind != "full_attention":
            _refuse("layer_types", kind)
    for name in config.get("architectures") or ():
        if not name.endswith("ForCausalLM"):
            _refuse("architectures", name)


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    source = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    rope = {"rope_theta": config.get("rope_theta", 10_000.0)} | dict(config.get(source) or {})
    kind = rope.setdefault("rope_type", rope.pop("type", "default"))
    if rope.get("partial_rotary_factor") == 1:
        del rope["partial_rotary_factor"]
    if rope.keys() - {"rope_theta", "rope_type"} != ROPE_KEYS.get(kind):
        _refuse(source, config[source])
    return rope


def _refuse(key: str, value: object) -> NoReturn:
    raise ModelError(
        f"The embedded engine runs plain Llama, Qwen2 and Qwen3 models, and this one has {key}={value!r}. "
        "Use the transformers provider for it: Lab('transformers/<model>')."
    )
