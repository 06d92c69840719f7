"""The project's root directory, and clean copies of it for tests that act as a new user."""

import shutil
from pathlib import Path

ROOT = Path(__file__).parents[1]


def copy_checkout(target):
    """Copy the project to `target`, without its history, virtual environment and caches."""
    ignore = shutil.ignore_patterns(
        ".git", ".venv*", ".*_cache", ".hypothesis", ".tpc", "__pycache__", "dist"
    )
    return Path(shutil.copytree(ROOT, target, symlinks=True, ignore=ignore))
