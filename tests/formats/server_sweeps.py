"""The sweeps that each version's `server_runs.sql` holds. A sample's key has its URL in it, so the port is fixed."""

import pandas as pd

from llmlab import Lab, raw

PORT = 29417
MODELS = [{"id": "m", "root": "org/model", "owned_by": "vllm", "max_model_len": 4096, "created": 1, "object": "model"}]
TICKETS = pd.DataFrame(
    {"prompt": ["Refund?", "Refund?", "退款"], "system": [None, None, "Own."], "variant": list("xyz")}
)
CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes?"}, {"role": "user", "content": "Go"}]


def tide(port: str) -> str:
    """The next high tide."""
    return port


def sweep_all(url, store):
    def sweep(provider, prompts, parameter, values, keywords=None, **options):
        lab = Lab(f"{provider}/m", base_url=url, api_key="k", store=store, **options)
        return lab.sweep(prompts, parameter, values, samples=1, check=False, **keywords or {})

    return [
        sweep("vllm", TICKETS, "top_k", ["off", 0, 5], {"temperature": 1, "system": "Be brief.", "stop": "END"}),
        sweep("llamacpp", [raw("Once"), CHAT], "min_p", [0, 0.1], {"temperature": 1, "seed": 3}),
        sweep("http", "Hi", "temperature", [0, 1], extra_body={"mirostat": 2}, headers={"X-Team": "blue"}),
        sweep("endpoint", "Hi", "max_tokens", [8, 16], {"tools": [tide], "logprobs": 2}),
        sweep("mistral", "Hi", "temperature", [0, 1], {"response_format": {"type": "json_object"}}),
        sweep("openai", "Hi", "frequency_penalty", [-0.5, 0]),
        sweep("groq", "Hi", "top_p", [0.5, "off"], {"temperature": 1, "top_k": 5}),
    ]
