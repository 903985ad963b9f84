"""The course: copy it for a student, open it, or check that it runs."""

import contextlib
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from os import PathLike
from pathlib import Path
from typing import Any

from llmlab.errors import InputError, LabError
from llmlab.resources import shipped
from llmlab.writing import write_text

CELL_TIMEOUT_S = 1200  # the first cell that uses the model may have to download it
SOLUTION = "solution"  # the tag of the cells that students don't get


def lessons() -> list[Path]:
    """The notebooks that came with llmlab, the index first."""
    return sorted(shipped("notebooks").glob("*.ipynb"))


def copy_lessons(folder: str | PathLike[str]) -> list[Path]:
    """Copy the lessons that `folder` lacks, without the outputs and solutions that give answers. Returns the new."""
    import nbformat

    copied = []
    for lesson in lessons():
        copy = Path(folder) / lesson.name
        if os.path.lexists(copy):
            continue
        notebook = _read(lesson)
        for cell in notebook.cells:
            if cell.cell_type == "code":
                cell.outputs, cell.execution_count = [], None
        text = nbformat.writes(notebook)  # type: ignore[no-untyped-call]
        copied.append(write_text(copy, f"{text}\n", "copy the lessons"))
    return copied


def open_lessons(folder: str | PathLike[str]) -> None:
    """Run JupyterLab on the index until it is shut down."""
    if importlib.util.find_spec("jupyterlab") is None:
        raise LabError(
            f"The lessons are in {folder}, but JupyterLab is not installed. Install it with "
            "pip install jupyterlab, or open them in another notebook editor."
        )
    server = subprocess.Popen([sys.executable, "-m", "jupyterlab", lessons()[0].name], cwd=folder)
    while server.returncode is None:
        # Ctrl-C reaches JupyterLab too, which asks before shutting down, so that unsaved work can be saved.
        with contextlib.suppress(KeyboardInterrupt):
            server.wait()
    if server.returncode:
        raise LabError(f"JupyterLab stopped with status {server.returncode}; see its messages above.")


def run_lessons(folder: str | PathLike[str]) -> None:
    """Execute each lesson as `folder` has it, or as shipped where it has none, printing a line for each."""
    failed = []
    for lesson in lessons():
        own = Path(folder) / lesson.name
        began = time.monotonic()
        try:
            execute(own if own.exists() else lesson)
        except LabError as error:
            failed.append(lesson.name)
            print(f"FAILED  {error}", flush=True)
        else:
            print(f"ok      {lesson.name} ({time.monotonic() - began:.0f} s)", flush=True)
    if failed:
        raise LabError(f"These lessons failed: {', '.join(failed)}. The reasons are above.")


def execute(path: Path, *, solutions: bool = False) -> Any:
    """The notebook with fresh outputs. It runs in this Python and a temporary folder; its file is left alone."""
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager
    from nbclient import NotebookClient
    from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError

    notebook = _read(path, solutions=solutions)
    # With no folders to search, "python3" is this interpreter's ipykernel and not one installed for another.
    kernel = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = NotebookClient(notebook, kernel, timeout=CELL_TIMEOUT_S, store_widget_state=False, record_timing=False)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        try:
            # The kernel would warn, once per lesson, that its loopback connection is not encrypted.
            client.extra_arguments = ["--IPKernelApp.log_level=ERROR"]
            client.execute(cwd=scratch, cleanup_kc=True)
        except CellExecutionError as error:
            raise LabError(f"{path.name}: {error.ename}: {error.evalue}") from None
        except (CellTimeoutError, DeadKernelError) as error:
            raise LabError(f"{path.name}: {error}") from None
    return notebook


def _read(path: Path, *, solutions: bool = False) -> Any:
    import nbformat

    try:
        notebook = nbformat.read(path, as_version=4)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, nbformat.ValidationError) as error:
        raise InputError(f"{path.name} can't be read as a notebook: {error}. Move it away to get a new copy.") from None
    notebook.cells = [cell for cell in notebook.cells if solutions or SOLUTION not in cell.metadata.get("tags", ())]
    return notebook
