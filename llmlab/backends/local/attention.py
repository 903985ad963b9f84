"""Lay out one pass's attention as a few batched products, so that keys which many tokens see are fetched once.

A sequence is cut into blocks. A token attends to each block apart, and the graph joins the results in order. Where
the cuts fall depends on the sequence alone, so no sum's order depends on the batch, and neither do the logits.
A tile is one block with some of the tokens that see it. The tiles of one kind of block make one product.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmlab.backends.local.architecture import Architecture

PROMPT_BLOCK = 128  # ONNX Runtime cuts a longer sum at places that depend on the product's shape
REPLY_BLOCK = 64  # few rows share these, so little padding matters more than few blocks
LANES = 16  # a softmax over a multiple of this many scores is the same with any padding
FETCH_COST = 8  # fetching a block takes about as long as this many tokens take to attend to it
KINDS = ("whole", "part", "reply")  # a whole block of a prompt needs no mask

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Queries:
    """The tokens of a pass, with one entry for each in every array but `slots`."""

    slots: Integers  # where the keys and values of their sequences are, end to end
    offset: Integers  # of its sequence in `slots`
    length: Integers  # of its sequence
    prompt_length: Integers
    position: Integers


def attention_inputs(queries: Queries, model: Architecture) -> dict[str, NDArray[Any]]:
    """The graph's inputs that say which token attends to what."""
    first, last, seen, in_reply = _blocks(queries)
    whole = seen == PROMPT_BLOCK
    group = model.heads // model.kv_heads
    kv_head, member = np.divmod(np.arange(model.heads), group)
    inputs: dict[str, NDArray[Any]] = {}
    # The products' results are laid end to end. This is where each token finds those of each head and block.
    tokens, blocks = seen.shape
    results, laid = np.full((tokens, model.heads, _padded(blocks)), -1), 0
    for kind, chosen in zip(KINDS, (whole, ~whole & ~in_reply, in_reply), strict=True):
        token, block = pairs = np.nonzero(chosen & (seen > 0))
        # A slot has one history, so a block is known by its last one. A product of one row is rounded otherwise.
        tile, place, tiles, height = _tile(queries.slots[last[pairs]], lowest=1 if group > 1 else 2)
        width = _padded(seen[pairs].max(initial=1))
        # Padding repeats what is there: its keys are masked, and its tokens' results are never looked at.
        members, visible = np.zeros((tiles, height), np.int64), np.full((tiles, height), width)
        members[tile, place], visible[tile, place] = token, seen[pairs]
        bounds = np.zeros((2, tiles, 1), np.int64)
        bounds[:, tile, 0] = first[pairs], last[pairs]
        slots = queries.slots[np.minimum(bounds[0] + np.arange(width), bounds[1])]
        heads = members[:, None, :, None] * model.heads + np.arange(model.heads).reshape(-1, 1, group)
        inputs[f"{kind}.queries"] = heads.reshape(tiles, model.kv_heads, height * group)
        inputs[f"{kind}.keys"] = slots[:, None] * model.kv_heads + np.arange(model.kv_heads)[:, None]
        if kind != "whole":
            hidden = np.arange(width) >= visible.repeat(group, axis=1)[:, None, :, None]
            inputs[f"{kind}.mask"] = np.where(hidden, np.float32(-np.inf), np.float32(0))
        row = (tile[:, None] * model.kv_heads + kv_head) * height + place[:, None]
        results[token, :, block] = laid + row * group + member
        laid += tiles * height * model.heads
    results = results.reshape(1, tokens * model.heads, -1)
    return inputs | {
        "padded_results": results,
        "results": results[0, :, :blocks].T.copy(),
        "blocks": np.array([blocks]),
    }


def _blocks(queries: Queries) -> tuple[Integers, Integers, Integers, NDArray[np.bool_]]:
    """Each token's blocks: their first and last places in `slots`, how much of them it sees, and if they are a reply's.

    All four are [tokens, blocks]. A token that has fewer blocks than the rest sees nothing of the last ones.
    """
    prompt, reach = queries.prompt_length[:, None], queries.position[:, None] + 1
    prompt_blocks = _parts(np.minimum(reach, prompt), PROMPT_BLOCK)
    block = np.arange((prompt_blocks + _parts(np.maximum(reach - prompt, 0), REPLY_BLOCK)).max())
    in_reply = block >= prompt_blocks
    start = np.where(in_reply, prompt + (block - prompt_blocks) * REPLY_BLOCK, block * PROMPT_BLOCK)
    end = np.where(
        in_reply, np.minimum(start + REPLY_BLOCK, queries.length[:, None]), np.minimum(start + PROMPT_BLOCK, prompt)
    )
    offset = queries.offset[:, None]
    return offset + start, offset + end - 1, np.minimum(end, reach) - start, in_reply


def _tile(blocks: Integers, lowest: int) -> tuple[Integers, Integers, int, int]:
    """Deal entries into tiles of one block each. Gives their tiles, their places there, the tiles' count and height."""
    _, block, counts = np.unique(blocks, return_inverse=True, return_counts=True)
    heights = np.arange(lowest, counts.max(initial=lowest) + 1)
    height = int(heights[(_parts(counts[:, None], heights).sum(axis=0) * (heights + FETCH_COST)).argmin()])
    rank = np.argsort(np.argsort(block, kind="stable")) - (counts.cumsum() - counts)[block]
    tiles = _parts(counts, height)
    return (tiles.cumsum() - tiles)[block] + rank // height, rank % height, int(tiles.sum()), height


def _parts(count: Integers, size: Integers | int) -> Integers:
    return -(-count // size)


def _padded(count: int) -> int:
    return count + -count % LANES
