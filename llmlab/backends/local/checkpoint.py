"""A folder of model files in Hugging Face's layout."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from llmlab.errors import ModelError

# In order of preference. Only the transformers engine reads the last two.
WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
SMALL_FILES = (".json", ".jinja", ".model", ".txt")
# By the ending of a file's name, what else people have as a model.
_OTHER_FORMS = {
    "adapter_config.json": (
        "is an adapter, such as a LoRA, and not a whole model. Merge it into its base model with peft, as in "
        "AutoPeftModelForCausalLM.from_pretrained(adapter).merge_and_unload(), save that and its tokenizer with "
        "save_pretrained(folder), and name that folder."
    ),
    ".gguf": (
        "is in GGUF, llama.cpp's format, and only safetensors are loaded here. Serve it with `llama-server -m FILE` "
        "and use the llamacpp provider, or name the model that it was made from."
    ),
}


@dataclass(frozen=True)
class Checkpoint:
    folder: Path

    def read(self, name: str, *, optional: bool = False) -> dict[str, Any]:
        """One of its JSON files."""
        path = self.folder / name
        if optional and not path.exists():
            return {}
        try:
            content = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise ModelError(f"Can't read the model's {name}: {error}. Is {self.folder} a complete model?") from None
        if not isinstance(content, dict):
            raise ModelError(f"{path} must hold a JSON object. Fetch the model again.")
        return content

    def weight_files(self) -> list[Path]:
        """The files that should hold the weights; none if the folder doesn't say."""
        name = next((name for name in WEIGHTS if (self.folder / name).exists()), None)
        if name is None:
            return []
        names = set(self.read(name).get("weight_map", {}).values()) if name.endswith(".json") else {name}
        if any(Path(name).name != name for name in names):
            raise ModelError(f"{self.folder / name} names weights outside its own folder.")
        return [self.folder / name for name in sorted(names)]

    def has_weights(self) -> bool:
        files = self.weight_files()
        return bool(files) and all(path.exists() for path in files)

    def small_files(self) -> list[Path]:
        return sorted(path for path in self.folder.iterdir() if path.suffix in SMALL_FILES and path.is_file())

    def revision(self) -> str:
        """Changes whenever one of the model's files does, without reading gigabytes."""
        if self.folder.parent.name == "snapshots":  # the hub's cache names a folder after its commit
            return self.folder.name
        described = [path for path in self.small_files() if any(word in path.name for word in _DESCRIBING)]
        facts = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in described + self.weight_files()]
        return hashlib.sha256(repr((self.folder.resolve(), facts)).encode()).hexdigest()[:40]


def checkpoint_at(path: Path) -> Checkpoint:
    """The model that a user means by this folder or file."""
    if path.is_file():
        if path.name not in ("config.json", *WEIGHTS):
            raise ModelError(f"{path} is a file. Name the folder that has the model's config.json and weights.")
        path = path.parent
    checkpoint = Checkpoint(_snapshot(path.absolute()))
    folder, names = checkpoint.folder, [file.name for file in checkpoint.folder.glob("*")]
    if "config.json" in names and checkpoint.has_weights():
        return checkpoint
    refuse_other_forms(str(folder), names)
    if "config.json" not in names and (inside := sorted(found.parent.name for found in folder.glob("*/config.json"))):
        raise ModelError(f"{folder} is not a model, but holds some. Name one of its folders: {', '.join(inside[:20])}.")
    checkpoint.read("config.json")
    raise ModelError(f"{folder} lacks the model's weights: model.safetensors, or an index and all its shards.")


def refuse_other_forms(model: str, file_names: Sequence[str]) -> None:
    for ending, reason in _OTHER_FORMS.items():
        if any(name.lower().endswith(ending) for name in file_names):
            raise ModelError(f"{model} {reason}")


def _snapshot(folder: Path) -> Path:
    """The hub's cache keeps a model's files in `models--OWNER--NAME/snapshots/COMMIT`."""
    snapshots = folder / "snapshots"
    if (folder / "config.json").exists() or not snapshots.is_dir():
        return folder
    commits, main = list(snapshots.iterdir()), folder / "refs" / "main"
    current = [commit for commit in commits if main.is_file() and commit.name.encode() == main.read_bytes().strip()]
    return (current or commits)[0] if len(current or commits) == 1 else snapshots


# So that a user's results, saved beside the model, don't pass for a new revision.
_DESCRIBING = ("config", "token", "template", "vocab", "merges")


def check_memory(name: str, needed_bytes: float) -> None:
    available = psutil.virtual_memory().available
    if needed_bytes > available:
        raise ModelError(
            f"{name} needs about {needed_bytes / 1e9:.1f} GB of memory, and {available / 1e9:.1f} GB is free. "
            "Choose a smaller model, or serve this one quantized and use the llamacpp or ollama provider."
        )
