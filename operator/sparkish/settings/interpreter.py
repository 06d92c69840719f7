"""Checks the settings that select a Python interpreter. Tasks always run in the driver's environment."""

import os
import shutil
import sys
from collections.abc import Mapping

from sparkish.settings.defaults import load_defaults
from sparkish.settings.registry import warn_once
from sparkish.settings.runtime import DRIVER_PYTHON, PYTHON
from sparkish.settings.setting import SettingError

_ALTERNATIVE = "Start the driver with that interpreter, or use spec.image or spec.deps.pip."


def check_interpreter(conf: Mapping[str, str]) -> None:
    """Raise `SettingError` if the program selects another interpreter for tasks. Warn if a default does."""
    if not _is_current_interpreter(DRIVER_PYTHON.read(conf)):
        warn_once(f"{DRIVER_PYTHON.key} has no effect: the driver already runs in {sys.executable}.")
    # A default causes only a warning: it is meant for PySpark, whose interpreter may not have Sparkish.
    if not _is_current_interpreter(command := PYTHON.read(conf)):
        if load_defaults().get(PYTHON.key) != command:
            raise SettingError(
                f"{PYTHON.key} is {command!r}, but tasks run in {sys.executable}. {_ALTERNATIVE}"
            )
        warn_once(f"The default {PYTHON.key} has no effect: tasks run in {sys.executable}. {_ALTERNATIVE}")
    if PYTHON.key not in conf and not _is_current_interpreter(os.environ.get("PYSPARK_PYTHON", "")):
        warn_once(f"PYSPARK_PYTHON has no effect: tasks run in {sys.executable}. {_ALTERNATIVE}")


def _is_current_interpreter(command: str) -> bool:
    if command in ("", "python", "python3", f"python3.{sys.version_info.minor}"):
        return True
    path = shutil.which(command)
    # A virtual environment's interpreter is a symlink to the base one, so the directories must match too.
    return path is not None and (
        os.path.samefile(path, sys.executable)
        and os.path.samefile(os.path.dirname(path), os.path.dirname(sys.executable))
    )
