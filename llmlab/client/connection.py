"""From the name that a user types, such as `groq/llama-3.3-70b-versatile`, to a client."""

import os
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

from llmlab.backends.dispatcher import Dispatcher
from llmlab.client.budget import Budget
from llmlab.client.client import Client
from llmlab.client.jobs import in_background
from llmlab.client.prices import Price
from llmlab.errors import InputError
from llmlab.providers import Profile, Target, get_profile, profile_names
from llmlab.providers.profile import ANY_OTHER
from llmlab.sampling import Stage, order_of
from llmlab.settings.catalogue import suggest
from llmlab.settings.stored import read_count
from llmlab.store.store import Store

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

OwnProfile = Profile | str | PathLike[str] | Mapping[str, Any] | None  # a whole one, its file, or rules to override


def connect(
    model: Any,
    *,
    base_url: str | None = None,
    profile: OwnProfile = None,
    extra_body: dict[str, Any] | None = None,
    store: Store | None = None,
    budget: Budget | None = None,
    prices: Price | Mapping[str, Price] | None = None,
    fallback: str | None = None,
    context: int | None = None,
    order: str | None = None,
    stages: Iterable[Stage] = (),
    **dispatch: Any,
) -> Client:
    """Check and assemble. Nothing is sent, loaded or written."""
    if isinstance(model, PathLike):
        model = f"local/{os.fspath(model)}"
    elif hasattr(model, "name_or_path"):  # a transformers model that is already in memory
        dispatch["loaded_model"] = model
        model = f"transformers/{model.name_or_path or type(model).__name__}"
    elif not isinstance(model, str | None):
        raise InputError(f"model can't be {model!r:.80}: give 'provider/model', a folder or a transformers model.")
    target = Target(*_profile_and_model(model, base_url, profile), base_url, extra_body)
    sampler = order_of(target.profile.order) if target.profile.order else None
    if target.local:
        sampler = order_of(order or "transformers", stages)
        dispatch |= {"order": sampler.name, "stages": sampler.own}
        own = (setting.name for stage in sampler.own for setting in stage.settings)
        target = replace(target, profile=target.profile.taking(own))

    if not isinstance(budget, Budget | None):
        raise InputError(f"budget can't be {budget!r}: give Budget(10) in US dollars, or Budget(tokens=2_000_000).")
    by_model = {target.model: prices} if isinstance(prices, Price) else prices or {}
    if not isinstance(by_model, Mapping) or not all(isinstance(price, Price) for price in by_model.values()):
        raise InputError(f"prices can't be {prices!r}: give Price(input=..., output=...), or a dict of them by model.")
    if not isinstance(fallback, str | None):
        raise InputError(f"fallback can't be {fallback!r:.80}: give the name of a second model on the same server.")
    if fallback is not None and (target.url is None or not target.model):
        raise InputError("fallback= names a second model on the same server, so it needs a server and a first model.")

    client = Client(
        target,
        Dispatcher(target, **dispatch),
        order=sampler,
        store=store,
        budgets=(budget,) if budget else (),
        prices=by_model,
        context=None if context is None else read_count("context", context),
        fallback=fallback,
    )
    weakref.finalize(client.known, in_background, client.dispatcher.close)  # when the client's last copy goes
    return client


def _profile_and_model(name: str | None, base_url: str | None, own: OwnProfile) -> tuple[Profile, str]:
    """`name` is `provider/model` or a provider alone. With the user's own profile, it may be the model alone."""
    if own is None or isinstance(own, Mapping):
        default = "http" if base_url else os.environ.get("LLMLAB_MODEL") or "local"
        provider, _, model = (name or default).strip().partition("/")
        if provider.lower() not in profile_names():
            raise InputError(
                f"{provider!r} is not a provider. A model is named provider/model, as in 'local/{DEFAULT_MODEL}'. "
                + f"{suggest(provider, profile_names())} {ANY_OTHER}"
            )
        profile = get_profile(provider.lower()).override(**own) if own else get_profile(provider.lower())
    elif isinstance(own, Profile | str | PathLike):
        profile = own if isinstance(own, Profile) else Profile.load(own)
        model = "" if name in (None, profile.name) else str(name).removeprefix(f"{profile.name}/")
    else:
        raise InputError(f"profile can't be {own!r:.80}: give a Profile, its file, or a dict of rules to override.")
    return profile, model or ("" if profile.engine == "http" else DEFAULT_MODEL)
