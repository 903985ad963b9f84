"""See what LLM sampling parameters do.

from llmlab import Lab

run = Lab().sweep("Write one sentence about the sea.", "temperature", [0, 0.5, 1, 1.5], max_tokens=48)
run.plot()
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from llmlab.analysis.scoring import matches, valid_json
    from llmlab.errors import LabError
    from llmlab.experiments.budget import Budget
    from llmlab.experiments.chat.tools import valid_tool_call
    from llmlab.experiments.files.prompt_files import prompt_set, read_prompts
    from llmlab.experiments.prices import Price
    from llmlab.lab import Lab
    from llmlab.protocol import raw
    from llmlab.providers import Profile
    from llmlab.results.comparison import compare
    from llmlab.results.judge import judge
    from llmlab.results.run import Run
    from llmlab.settings import DEFAULT, OFF, Settings, exact, normalize

# Each name loads its module on first use, so that `import llmlab` and `llmlab --help` are instant.
_MODULES = {
    "analysis.scoring": ("matches", "valid_json"),
    "errors": ("LabError",),
    "experiments.budget": ("Budget",),
    "experiments.prices": ("Price",),
    "experiments.files.prompt_files": ("prompt_set", "read_prompts"),
    "experiments.chat.tools": ("valid_tool_call",),
    "lab": ("Lab",),
    "protocol": ("raw",),
    "providers": ("Profile",),
    "results.comparison": ("compare",),
    "results.judge": ("judge",),
    "results.run": ("Run",),
    "settings": ("DEFAULT", "OFF", "Settings", "exact", "normalize"),
}

__all__ = [
    "DEFAULT", "OFF", "Budget", "Lab", "LabError", "Price", "Profile", "Run", "Settings", "compare", "exact", "judge",
    "matches", "normalize", "prompt_set", "raw", "read_prompts", "valid_json", "valid_tool_call",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"llmlab.{module}"), name)
    raise AttributeError(f"module 'llmlab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
