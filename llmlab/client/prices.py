"""What tokens cost, in US dollars."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache, partial
from numbers import Real
from typing import TypeVar

from llmlab.errors import InputError
from llmlab.protocol import Completion
from llmlab.protocol.contradictions import is_undercount
from llmlab.providers import Target

Number = TypeVar("Number", int, float)
Tariff = Callable[[int, int, int], float]  # prompt, completion and cached tokens to dollars


def read_amount(name: str, amount: object) -> float:
    if isinstance(amount, bool) or not isinstance(amount, Real) or not 0 <= float(amount) <= math.inf:
        raise InputError(f"{name} can't be {amount!r}: it must be a number from 0.")
    return float(amount)


@dataclass(frozen=True)
class Price:
    """Dollars per million tokens: `Price(input=0.15, output=0.60)`."""

    input: float
    output: float

    def __post_init__(self) -> None:
        for side in ("input", "output"):  # as plain floats, since the store can't keep a NumPy cost
            object.__setattr__(self, side, read_amount(f"The {side} price", getattr(self, side)))

    def __call__(self, prompt_tokens: int, completion_tokens: int, cached_tokens: int) -> float:
        return (prompt_tokens * self.input + completion_tokens * self.output) / 1e6


FREE = Price(0, 0)


def tariff_for(target: Target, own: Price | None) -> Tariff | None:
    """The user's price, else the published one. None means unknown, which is not free."""
    if own is not None:
        return own
    if not target.profile.paid:
        return FREE
    if target.profile.price_provider is None:
        return None
    published = partial(_published_cost, target.profile.price_provider, target.model)
    try:
        # The table lists some models with no price, and computes 0 for them.
        return published if published(1000, 1000, 0) > 0 else None
    except LookupError:
        return None


def cost_of(completion: Completion, tariff: Tariff | None) -> float | None:
    """What the server says it billed, or else the price of the tokens."""
    if completion.usage.cost is not None:
        return completion.usage.cost
    if tariff is FREE:
        return 0.0
    if tariff is None or (billed := billed_tokens(completion)) is None:
        return None
    prompt, output = billed
    return tariff(prompt, output, min(completion.usage.cached_tokens or 0, prompt))


def total(amounts: Iterable[Number | None]) -> Number | None:
    """The sum, which is unknown if any part is."""
    listed = list(amounts)
    return None if None in listed else sum(amount for amount in listed if amount is not None)


def billed_tokens(completion: Completion) -> tuple[int, int] | None:
    """Prompt and output tokens, if they are known and can be true."""
    usage = completion.usage
    if not usage.prompt_tokens or usage.completion_tokens is None:
        return None
    # Some servers count reasoning, which is output, in the total alone.
    output = max(usage.completion_tokens, (usage.total_tokens or 0) - usage.prompt_tokens)
    written = [completion.text, completion.reasoning or "", *(call.arguments for call in completion.tool_calls)]
    return None if is_undercount(output, " ".join(written)) else (usage.prompt_tokens, output)


@lru_cache(maxsize=65_536)
def _published_cost(provider: str, model: str, prompt_tokens: int, completion_tokens: int, cached_tokens: int) -> float:
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=prompt_tokens, output_tokens=completion_tokens, cache_read_tokens=cached_tokens
    )
    return float(genai_prices.calc_price(usage, model, provider_id=provider).total_price)
