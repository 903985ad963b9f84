"""Where the presets, profiles, prompt sets and lessons are."""

from pathlib import Path


def shipped(folder: str) -> Path:
    """The `data` or `notebooks` folder: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder
