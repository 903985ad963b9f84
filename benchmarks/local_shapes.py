"""Other shapes of work on the embedded model, each beside the fastest way to do it with transformers' `generate`.

The routes tried are one batch of all rows and a loop over the values, in bfloat16 and float32. Rates count the tokens
in the replies over the whole call, reading the prompts included. The aim is 2x.
"""

import argparse
import itertools
import time

from benchmarks.shapes import MODEL, STORY, Shape, Transformers, fastest, sweep_rate, transformers_peers
from llmlab import Lab

ASKS = ("Describe", "Name one fact about", "Write a line about", "Ask a question about", "Make up a riddle about")
KINDS = ("old", "tiny", "northern", "noisy", "forgotten")
THINGS = ("harbours", "violins", "glaciers", "markets", "owls", "bridges", "libraries", "engines")
SHORT_PROMPTS = tuple(f"{ask} {kind} {thing}." for thing, kind, ask in itertools.product(THINGS, KINDS, ASKS))
LOG = " ".join(f"On day {day} the tide rose and the keeper lit the lamp." for day in range(130))
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer"}, "town": {"type": "string"}},
    "required": ["name", "age", "town"],
    "additionalProperties": False,
}
STREAM = "one streamed reply"
SHAPES = {
    STREAM: Shape((STORY,), "temperature", (0.7,), 1, 64),
    "200 short prompts": Shape(SHORT_PROMPTS, "temperature", (1,), 1, 12),
    "a 2,000-token prompt": Shape((f"{LOG}\nDescribe the keeper's life.",), "temperature", (0.5, 1), 2, 24),
    "512 new tokens": Shape(("Write a very long story in ten chapters.",), "temperature", (0.7, 1), 2, 512),
    "top_p": Shape((STORY,), "top_p", (0.3, 0.6, 0.9, 0.99), 8, 24),
    "top_k": Shape((STORY,), "top_k", (2, 10, 50, 200), 8, 24),
    "repetition_penalty": Shape((STORY,), "repetition_penalty", (1.05, 1.2, 1.5, 2.0), 8, 24),
    "a JSON schema": Shape(("Invent a person, as JSON.",), "temperature", (0.4, 0.8, 1.2, 1.6), 8, 32, PERSON),
}


def stream_rate(lab, shape):
    lab.ask("Hello", system="Hi", max_tokens=2)
    start = time.perf_counter()
    pieces = lab.stream(*shape.prompts, temperature=shape.values[0], max_tokens=shape.max_tokens, seed=0, chunks=True)
    *_, last = pieces
    return last["usage"]["completion_tokens"] / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="TEXT", default="", help="run the shapes whose name has this in it")
    only = parser.parse_args().only
    lab, peers = Lab(f"local/{MODEL}", store=False), transformers_peers()
    print(f"{'tokens/s':<24}{'llmlab':>8}{'transformers':>14}{'ratio':>8}  its fastest route")
    for name, shape in SHAPES.items():
        if only not in name:
            continue
        ours = stream_rate(lab, shape) if name == STREAM else sweep_rate(lab, shape)
        routes = [("one batch", peer, Transformers.batch) for peer in peers]
        routes += [("loop", peer, Transformers.loop) for peer in peers if len(shape.values) > 1]
        theirs, route = fastest(routes, shape)
        print(
            f"{name:<24}{ours:>8.1f}" + (f"{theirs:>14.1f}{ours / theirs:>7.1f}x  {route}" if peers else ""), flush=True
        )


if __name__ == "__main__":
    main()
