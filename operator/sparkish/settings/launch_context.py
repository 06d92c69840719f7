"""The hand-off from the launcher of a script to the `SparkConf`, `SparkContext` and backend that it creates.

The user's script constructs those objects itself, so the launcher cannot pass them arguments. It fills in the
process-wide `launch_context` instead.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sparkish.backends.base import ExecutorBackend


@dataclass
class LaunchContext:
    """How this process was launched. The defaults describe a plain `python SCRIPT`.

    Each field has one writer, named in its comment, which sets it before the user's code runs.
    """

    # Set by `launch.script.run_script`: the defaults of every `SparkConf`, the dependencies of every
    # `SparkContext`, and the script's directory, whose modules the executors must be able to import.
    conf: dict[str, str] = field(default_factory=dict)
    py_files: Sequence[str] = ()
    files: Sequence[str] = ()
    module_root: str | None = None
    # Set by `pod.program` if `module_root` holds only uploaded files, all of which executors need: those of
    # its entries that are also in the working directory.
    project_data_paths: Sequence[str] | None = None
    # Set by `launch.pyspark_alias`: whether `import pyspark` resolves to Sparkish in this process.
    has_pyspark_alias: bool = False
    # Set by `launch.attempt`: the app UID and the attempt number in a manifest's local run.
    app_attempt: tuple[str, int] | None = None
    # Set by `pod.history_uploader`: each context writes an event log under it, for the history location.
    history_spool_directory: str | None = None
    # Set by `pod.driver`, where the spec and not the master URL selects the backend. It is called with the
    # context's conf and scratch directory.
    backend_factory: Callable[[dict[str, str], str], ExecutorBackend] | None = None


launch_context = LaunchContext()
