"""Get a model ready for a room with no network."""

import filecmp
import shutil
from pathlib import Path

from llmlab.errors import InputError, ModelError
from llmlab.protocol import Emit, ignore
from llmlab.writing import drafting


def download(model: str, folder: Path | None = None, emit: Emit = ignore) -> Path:
    """Fetch and prepare a model for use offline. With `folder`, put a copy there that any machine can run from."""
    from llmlab.backends.local.checkpoint import Checkpoint
    from llmlab.backends.local.hub import fetch
    from llmlab.backends.local.onnx_engine import OnnxEngine, cached_graph

    checkpoint = fetch(model, emit, OnnxEngine.check)
    if folder is None:
        cached_graph(checkpoint, emit)
        return checkpoint.folder
    folder = Path(folder).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        files = [*checkpoint.small_files(), *checkpoint.weight_files()]
        for file in files:
            if (folder / file.name).exists() and not filecmp.cmp(file, folder / file.name):
                raise InputError(f"{folder} already has a different {file.name}. Choose an empty folder.")
        for file in files:
            if not (folder / file.name).exists():
                with drafting(folder / file.name, "copy the model") as draft:
                    shutil.copyfile(file, draft)
    except OSError as error:
        raise ModelError(f"Can't copy the model to {folder}: {error}") from None
    cached_graph(Checkpoint(folder), emit)
    return folder
