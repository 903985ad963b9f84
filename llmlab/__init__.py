"""See what LLM sampling parameters do.

from llmlab import Lab

run = Lab().sweep("Write one sentence about the sea.", "temperature", [0, 0.5, 1, 1.5], max_tokens=48)
run.plot()
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from llmlab.analysis.scoring import Scorer, bounded, majority, matches, pass_at, valid_json, valid_tool_call
    from llmlab.chat.chat import Chat
    from llmlab.chat.reply import Reply
    from llmlab.client.budget import Budget
    from llmlab.client.jobs import Job
    from llmlab.client.prices import Price
    from llmlab.errors import (
        BudgetExceeded,
        ContextExceeded,
        InputError,
        LabError,
        ModelError,
        ProviderUnusable,
        RateLimited,
        RequestFailed,
        StoreError,
        SweepRefused,
        TransientFailure,
    )
    from llmlab.files.prompt_files import prompt_set, read_prompts
    from llmlab.lab import Lab
    from llmlab.protocol import Note, raw
    from llmlab.providers import Profile
    from llmlab.sampling import softmax, stage
    from llmlab.settings import DEFAULT, OFF, Settings, exact, normalize
    from llmlab.settings.extra import extra
    from llmlab.sweeps.best import Best
    from llmlab.sweeps.comparison import compare
    from llmlab.sweeps.estimate import Estimate
    from llmlab.sweeps.judge import judge, prefer
    from llmlab.sweeps.meaning import semantic_diversity
    from llmlab.sweeps.metric import Metric
    from llmlab.sweeps.run import Run

# Each name loads its module on first use, so that `import llmlab` and `llmlab --help` are instant.
_MODULES = {
    "analysis.scoring": (
        "Scorer",
        "bounded",
        "majority",
        "matches",
        "pass_at",
        "valid_json",
        "valid_tool_call",
    ),
    "chat.chat": ("Chat",),
    "chat.reply": ("Reply",),
    "client.budget": ("Budget",),
    "client.jobs": ("Job",),
    "client.prices": ("Price",),
    "errors": (
        "BudgetExceeded",
        "ContextExceeded",
        "InputError",
        "LabError",
        "ModelError",
        "ProviderUnusable",
        "RateLimited",
        "RequestFailed",
        "StoreError",
        "SweepRefused",
        "TransientFailure",
    ),
    "files.prompt_files": ("prompt_set", "read_prompts"),
    "lab": ("Lab",),
    "protocol": ("Note", "raw"),
    "providers": ("Profile",),
    "sampling": ("softmax", "stage"),
    "settings.extra": ("extra",),
    "settings": ("DEFAULT", "OFF", "Settings", "exact", "normalize"),
    "sweeps.best": ("Best",),
    "sweeps.comparison": ("compare",),
    "sweeps.estimate": ("Estimate",),
    "sweeps.judge": ("judge", "prefer"),
    "sweeps.meaning": ("semantic_diversity",),
    "sweeps.metric": ("Metric",),
    "sweeps.run": ("Run",),
}

__all__ = [
    "DEFAULT", "OFF", "Best", "Budget", "BudgetExceeded", "Chat", "ContextExceeded", "Estimate", "InputError", "Job",
    "Lab", "LabError", "Metric", "ModelError", "Note", "Price", "Profile", "ProviderUnusable", "RateLimited", "Reply",
    "RequestFailed", "Run", "Scorer", "Settings", "StoreError", "SweepRefused", "TransientFailure", "bounded",
    "compare", "exact", "extra", "judge", "majority", "matches", "normalize", "pass_at", "prefer", "prompt_set",
    "raw", "read_prompts", "semantic_diversity", "softmax", "stage", "valid_json", "valid_tool_call",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"llmlab.{module}"), name)
    raise AttributeError(f"module 'llmlab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
