"""Find a model's files: in a folder, in the Hugging Face cache, or on the hub."""

import io
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from tqdm import tqdm

from llmlab.backends.local.checkpoint import SMALL_FILES, WEIGHTS, Checkpoint, checkpoint_at, refuse_other_forms
from llmlab.errors import LabError, ModelError
from llmlab.protocol import Emit, Notice, Progress, ignore

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import huggingface_hub
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, HFValidationError, RepositoryNotFoundError

TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")
_WITHOUT_A_NETWORK = "connect once, or use a folder that `llmlab download` made on another machine"


def fetch(model: str, emit: Emit, check: Callable[[Checkpoint], object]) -> Checkpoint:
    """A model that is already here costs no network call. `check` may refuse one before its weights are fetched."""
    path = Path(os.path.expanduser(model))  # noqa: PTH111, since Path's raises for an unknown user
    if not path.is_dir():
        refuse_other_forms(model, [path.name])
    if path.exists():
        return checkpoint_at(path)
    try:
        huggingface_hub.hf_hub_url(model, "config.json")
    except HFValidationError:
        raise ModelError(f"{model!r} is neither a folder nor a Hugging Face name such as 'owner/model'.") from None
    return _cached(model) or _downloaded(model, emit, check)


def fetch_files(model: str, names: Sequence[str], emit: Emit) -> list[Path]:
    """Some files of a model on the hub. If they are already here, it costs no network call."""
    cached = [huggingface_hub.try_to_load_from_cache(model, name) for name in names]
    if all(isinstance(path, str) for path in cached):
        return [Path(str(path)) for path in cached]
    emit(Notice(f"Downloading {model}. This happens once."))
    try:
        return [_download(model, name, emit) for name in names]
    except Exception as error:  # as in _downloaded
        raise ModelError(_explain(model, error, "connect once")) from None


def _cached(model: str) -> Checkpoint | None:
    config = huggingface_hub.try_to_load_from_cache(model, "config.json")
    if not isinstance(config, str):
        return None
    checkpoint = Checkpoint(Path(config).parent)
    has_tokenizer = any((checkpoint.folder / name).exists() for name in TOKENIZER_FILES)
    return checkpoint if has_tokenizer and checkpoint.has_weights() else None


def _downloaded(model: str, emit: Emit, check: Callable[[Checkpoint], object]) -> Checkpoint:
    try:
        listing = huggingface_hub.model_info(model, timeout=30).siblings or []
        names = [file.rfilename for file in listing if "/" not in file.rfilename]
        weights = next((name for name in WEIGHTS if name in names), None)
        if weights is None or "config.json" not in names:
            refuse_other_forms(model, [file.rfilename for file in listing])
            raise ModelError(f"{model} has no config.json with safetensors weights. Choose a model that has them.")
        # The weights come last, so a cache that has them has everything.
        small = [_download(model, name, ignore) for name in names if name.endswith(SMALL_FILES)]
        checkpoint = Checkpoint(small[0].parent)
        check(checkpoint)
        parts = [path.name for path in checkpoint.weight_files()] if weights.endswith(".json") else [weights]
        for number, name in enumerate(parts, 1):
            part = f", part {number} of {len(parts)}" if len(parts) > 1 else ""
            emit(Notice(f"Downloading {model}{part}. This happens once."))
            _download(model, name, emit)
    except LabError:
        raise
    except Exception as error:  # the hub's client lets its HTTP library's own errors through
        raise ModelError(_explain(model, error, _WITHOUT_A_NETWORK)) from None
    return checkpoint


def _download(model: str, name: str, emit: Emit) -> Path:
    furthest = 0  # some downloads have two bars, for bytes received and bytes written

    class Bar(tqdm):  # type: ignore[misc]
        """Emits its count instead of painting it."""

        def __init__(self, *, total: int | None = None, initial: int = 0, **_: object) -> None:
            super().__init__(total=total, initial=initial, file=io.StringIO(), disable=False)

        def display(self, *_: object, **__: object) -> None:
            nonlocal furthest
            if self.total and self.n >= furthest:
                furthest = int(self.n)
                emit(Progress(furthest, int(self.total), "B"))

    return Path(huggingface_hub.hf_hub_download(model, name, tqdm_class=Bar))


def _explain(model: str, error: Exception, way_out: str) -> str:
    if isinstance(error, GatedRepoError):
        return f"{model} is gated: accept its terms on huggingface.co and set HF_TOKEN."
    if isinstance(error, RepositoryNotFoundError):
        return f"There is no folder or Hugging Face model called {model!r}: check the name, or set HF_TOKEN if private."
    if isinstance(error, HfHubHTTPError):
        return f"The Hugging Face hub answered {error.response.status_code} for {model}: check the name or try later."
    if isinstance(error, OSError) and error.errno:
        return f"Can't save {model} in the Hugging Face cache ({error.strerror}): set HF_HOME to another folder."
    return f"{model} isn't downloaded yet and the Hugging Face hub can't be reached: {way_out}."
