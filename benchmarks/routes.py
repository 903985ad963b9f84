"""One timed run of one shape by llmlab or a peer. `side_by_side` starts it, in the Python that has that peer.

It reads a job as JSON, loads the model, warms up on other text, prints "ready", and then prints what it measured.
Each route is a context manager that gives a function, which does a job and says how many tokens each reply has.
"""

import contextlib
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

LONG_OPENING = 128  # from this many shared tokens, a peer gains by reading them ahead


@contextlib.contextmanager
def llmlab(job, report):
    from benchmarks.shapes import own_peak_bytes
    from llmlab import Lab

    lab = Lab(f"local/{job.model}", store=False)

    def run(job):
        held = {"system": job.system, "max_tokens": job.max_tokens, "seed": job.seed}
        if job.rows == 1:
            stream = lab.stream(*job.texts, temperature=job.temperatures[0], **held)
            list(stream)
            report["replies"] = [(0, list(range(stream.reply.usage.completion_tokens)))]
        else:
            frame = lab.sweep(
                job.texts, "temperature", job.temperatures, samples=job.samples, progress=False, **held
            ).frame
            if frame.error.notna().any():
                raise RuntimeError(frame.error.dropna().iloc[0])
            report["replies"] = list(zip(map(job.texts.index, frame.prompt), map(list, frame.token_ids), strict=True))
        return [len(reply) for _, reply in report["replies"]]

    yield run
    report["peak_bytes"] = own_peak_bytes()


@contextlib.contextmanager
def openvino(job, report):
    import numpy as np
    import openvino_genai as genai
    from openvino import Tensor

    # Its weights are kept in 16 bits either way, which loses nothing of this model's.
    options = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32"} if job.exact else {}
    scheduling = genai.SchedulerConfig()
    scheduling.cache_size, scheduling.max_num_batched_tokens = 4, 512
    scheduling.enable_prefix_caching = job.rows > 1 and len(job.prompts[0]) >= LONG_OPENING
    pipeline = genai.ContinuousBatchingPipeline(job.model, scheduling, "CPU", options)

    def generate(requests):
        inputs, configs = [], []
        for number, (tokens, temperature, samples, max_tokens) in enumerate(requests):
            config = genai.GenerationConfig(max_new_tokens=max_tokens, stop_token_ids={job.end}, rng_seed=number)
            if temperature:
                config.do_sample, config.temperature, config.num_return_sequences = True, temperature, samples
            inputs.append(Tensor(np.array([tokens])))
            configs.append(config)
        return [len(reply) for result in pipeline.generate(inputs, configs) for reply in result.m_generation_ids]

    def run(job):
        # Its cache serves only what was read before, so the shared opening is sent ahead.
        if scheduling.enable_prefix_caching:
            generate([(job.prompts[0], 0, 1, 1)])
        return generate([(prompt, t, n, job.max_tokens) for t, n in _draws(job) for prompt in job.prompts])

    yield run


@contextlib.contextmanager
def ctranslate2(job, report):
    from pathlib import Path

    import ctranslate2

    words = json.loads((Path(job.model) / "vocabulary.json").read_bytes())
    # A copy on each core is faster than all cores on one batch, when there are batches enough.
    copies = job.cores if len(job.temperatures) > job.cores else 1
    generator = ctranslate2.Generator(
        job.model, compute_type="float32", inter_threads=copies, intra_threads=job.cores // copies
    )

    def run(job):
        shared = job.opening if job.rows > 1 else 0
        results = []
        for temperature, samples in _draws(job):
            results += generator.generate_batch(
                [[words[token] for token in prompt[shared:]] for prompt in job.prompts] * samples,
                static_prompt=[words[token] for token in job.prompts[0][:shared]] or None,
                include_prompt_in_result=False,
                max_length=job.max_tokens,
                max_batch_size=128,
                sampling_topk=0 if temperature else 1,
                sampling_temperature=temperature or 1,
                end_token=[job.end],
                return_end_token=True,
                asynchronous=True,
            )
        return [len(result.result().sequences_ids[0]) for result in results]

    yield run


@contextlib.contextmanager
def llamacpp(job, report):
    import httpx

    from tests.llamacpp import serve

    # Each slot reads a prompt for itself, so a long opening is best left to a few.
    slots = min(job.rows, 4 if job.opening >= LONG_OPENING else 32)
    if job.exact:
        os.environ |= {"LLAMA_ARG_CACHE_TYPE_K": "f32", "LLAMA_ARG_CACHE_TYPE_V": "f32", "LLAMA_ARG_FLASH_ATTN": "off"}
    context = max(map(len, job.prompts)) + job.max_tokens + 8
    with (
        serve(job.llama_server, job.model, slots, context=context, threads=job.cores) as url,
        httpx.Client(base_url=url.removesuffix("/v1"), trust_env=False, timeout=None) as client,
        ThreadPoolExecutor(slots) as pool,
    ):

        def complete(body):
            return client.post("/completion", json=body).raise_for_status().json()["tokens_predicted"]

        def run(job):
            held = {"n_predict": job.max_tokens, "samplers": ["temperature"]}
            rows = [(prompt, t) for prompt in job.prompts for t, samples in _draws(job) for _ in range(samples)]
            lengths = list(pool.map(complete, [held | {"prompt": prompt, "temperature": t} for prompt, t in rows]))
            return [length for _, length in sorted(zip(rows, lengths, strict=True), key=lambda row: row[0][1])]

        yield run


@contextlib.contextmanager
def transformers(job, report):
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(
        job.model, dtype=torch.float32 if job.exact else torch.bfloat16
    )

    @torch.inference_mode()
    def generate(job, rows):
        """One batch, whose opening is read once. The padding comes after that."""
        shared, width = job.opening if len(rows) > 1 else 0, max(len(prompt) for prompt, _ in rows)
        ids = torch.tensor([[*prompt[:shared], *[-1] * (width - len(prompt)), *prompt[shared:]] for prompt, _ in rows])
        cache = model(ids[:1, :shared], logits_to_keep=1).past_key_values if shared else None
        if shared:
            cache.batch_repeat_interleave(len(rows))
        temperatures = torch.tensor([[temperature or 1e-6] for _, temperature in rows])
        written = model.generate(
            ids.clamp(min=0),
            attention_mask=ids >= 0,
            cache=cache,
            do_sample=True,
            top_k=0,
            max_new_tokens=job.max_tokens,
            logits_processor=[lambda _, scores: scores / temperatures],
        )[:, width:]
        ended = written == job.end  # a reply's end token counts, as it does in llmlab; the padding after it doesn't
        return (ended.cumsum(1) - ended.long() == 0).sum(1).tolist()

    def run(job):
        rows = [(prompt, t) for t, samples in _draws(job) for prompt in job.prompts * samples]
        size = min(256, 2**16 // len(job.prompts[0]))
        return [length for start in range(0, len(rows), size) for length in generate(job, rows[start : start + size])]

    yield run


def _draws(job):
    """Temperatures from the lowest, each with its number of samples. A peer draws a greedy reply only once."""
    return [(temperature, job.samples if temperature else 1) for temperature in sorted(job.temperatures)]


def main():
    job, report = SimpleNamespace(**json.load(sys.stdin)), {}
    other_text = {
        "texts": [f"Hello {n}" for n in range(min(len(job.texts), 4))],
        "system": "Hi",
        "prompts": [list(range(500 + n, 540 + n)) for n in range(min(len(job.texts), 4))],
        "opening": 0,
        "max_tokens": 3,
    }
    with globals()[job.route](job, report) as run:
        run(SimpleNamespace(**vars(job) | other_text))
        print("ready", flush=True)
        start = time.perf_counter()
        lengths = run(job)
        seconds = time.perf_counter() - start
    # The greedy replies come first, and stand for all their samples.
    greedy = lengths[: len(job.prompts)] if len(lengths) < job.rows else []
    lengths += greedy * (job.samples - 1)
    if len(lengths) != job.rows or max(lengths) > job.max_tokens:
        raise RuntimeError(f"It gave {len(lengths)} replies of up to {max(lengths)} tokens, which was not the job.")
    print(json.dumps(report | {"seconds": seconds, "tokens": sum(lengths)}, default=int))


if __name__ == "__main__":
    main()
