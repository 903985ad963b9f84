"""What the embedded model's benchmarks share: a sweep's shape, and that sweep through llmlab or transformers."""

import functools
import json
import math
import os
import time
from dataclasses import dataclass

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STORY = "Write a short story about a lighthouse keeper."


@dataclass(frozen=True)
class Shape:
    """What isn't swept is neutral: temperature 1, with no truncation and no penalty."""

    prompts: tuple[str, ...]
    parameter: str
    values: tuple[float, ...]
    samples: int
    max_tokens: int
    schema: dict | None = None


def sweep_rate(lab, shape, seed=0):
    """Reply tokens per second through `lab.sweep`, from the call to the finished frame."""
    options = {"max_tokens": shape.max_tokens, "samples": shape.samples, "seed": seed, "progress": False}
    if shape.parameter != "temperature":
        options["temperature"] = 1
    if shape.schema:
        options["response_format"] = shape.schema
    # This loads the model and the libraries, and displaces the last run's prompt from any cache.
    lab.sweep("Hello", shape.parameter, shape.values[:1], system="Hi", **options | {"samples": 1, "max_tokens": 2})
    start = time.perf_counter()
    frame = lab.sweep(list(shape.prompts), shape.parameter, shape.values, **options).frame
    seconds = time.perf_counter() - start
    if frame.error.notna().any():
        raise RuntimeError(frame.error.dropna().iloc[0])
    return frame.completion_tokens.sum() / seconds


class Transformers:
    """`generate`, in the two ways that one would sweep with it. A run is cut when it can't end in `limit` s."""

    def __init__(self, dtype):
        import torch
        import transformers
        from llguidance import LLTokenizer

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        torch.manual_seed(0)
        self.dtype = dtype
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, padding_side="left")
        self.model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=getattr(torch, dtype))
        self._guide = LLTokenizer(self.tokenizer.backend_tokenizer.to_str(), eos_token=self.tokenizer.eos_token_id)
        self.seconds, self.cut = 0.0, False  # of the last run
        self.loop(Shape(("Hello",), "temperature", (1,), 2, 4))

    def loop(self, shape, limit=math.inf):
        """One call per value, with that value's prompts and samples as its batch."""
        return self._rate(shape, [[value] for value in shape.values], limit)

    def batch(self, shape, limit=math.inf):
        """One call for all rows, with each value's processor applied to its share of them."""
        return self._rate(shape, [shape.values], limit)

    def _rate(self, shape, calls, limit):
        start, tokens, self.cut = time.perf_counter(), 0, False
        for number, values in enumerate(calls, 1):
            deadline = start + limit * number / len(calls)
            tokens += self._generate(shape, values, deadline - time.perf_counter())
            if time.perf_counter() > deadline:
                self.cut = True
                break
        self.seconds = time.perf_counter() - start
        return tokens / self.seconds

    def _generate(self, shape, values, seconds):
        import torch
        import transformers

        kind = {
            "temperature": lambda value: transformers.TemperatureLogitsWarper(float(value)),
            "top_p": transformers.TopPLogitsWarper,
            "top_k": transformers.TopKLogitsWarper,
            "repetition_penalty": transformers.RepetitionPenaltyLogitsProcessor,
        }[shape.parameter]
        processors = [kind(value) for value in values]

        def per_value(ids, scores):
            shares = zip(processors, ids.chunk(len(values)), scores.chunk(len(values)), strict=True)
            return torch.cat([process(*share) for process, *share in shares])

        chats = [[{"role": "user", "content": prompt}] for prompt in shape.prompts] * shape.samples * len(values)
        inputs = self.tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        constraints = [self._constraint(shape.schema, len(chats))] if shape.schema else []
        output = self.model.generate(
            **inputs,
            do_sample=True,
            top_k=0,
            max_new_tokens=shape.max_tokens,
            max_time=seconds if math.isfinite(seconds) else None,
            logits_processor=transformers.LogitsProcessorList([*constraints, per_value]),
        )
        # A reply's end token counts, as it does in llmlab; the padding after it doesn't.
        ended = output[:, inputs["input_ids"].shape[1] :] == self.tokenizer.eos_token_id
        return int((ended.cumsum(1) - ended.long() == 0).sum())

    def _constraint(self, schema, rows):
        """The same library and layout that llmlab enforces a schema with."""
        import torch
        from llguidance import LLMatcher

        layout = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
        first = LLMatcher(self._guide, LLMatcher.grammar_from_json_schema(json.dumps(schema), layout), log_level=0)
        matchers = []

        def constrain(ids, scores):
            for matcher, token in zip(matchers, ids[:, -1].tolist(), strict=False):
                matcher.consume_token(token)
            matchers.extend(first.deep_copy() for _ in range(rows - len(matchers)))
            allowed = bytearray(b"".join(matcher.compute_logit_bias() for matcher in matchers))
            return scores.masked_fill(torch.frombuffer(allowed, dtype=torch.uint8).view(rows, -1) == 0, -math.inf)

        return constrain


@functools.cache
def transformers_peers():
    """One for each dtype, or none where torch isn't installed."""
    try:
        return [Transformers("bfloat16"), Transformers("float32")]
    except ModuleNotFoundError as error:
        print(f"transformers is left out: {error}")
        return []


def fastest(routes, shape):
    """The best rate and its route's name, of (name, peer, method) routes. One that falls behind is abandoned."""
    best, best_name, limit = 0, "", math.inf
    for name, peer, method in routes:
        rate = method(peer, shape, limit)
        if peer.cut and rate > best:  # it had more to write, and wasn't slower
            rate = method(peer, shape)
        if rate > best:
            best, best_name, limit = rate, f"{name}, {peer.dtype}", 1.1 * peer.seconds
    return best, best_name
