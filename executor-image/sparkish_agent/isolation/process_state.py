"""Restores a worker's process state between tasks, or detects that the worker must be replaced.

Imported modules, their variables and the environment persist. So does a setting that a module changes while
it is imported, since the module does not run again.
"""

import _thread
import importlib._bootstrap
import os
import signal
import sys
from contextlib import suppress
from typing import Any

from sparkish_agent.isolation.descriptors import SavedDescriptors, is_standard_descriptor_reused
from sparkish_agent.isolation.random_state import GlobalGenerators
from sparkish_agent.isolation.settings import SavedSettings, list_frequent_settings, list_infrequent_settings
from sparkish_agent.isolation.threads import wait_for_task_threads

_TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)


class ProcessState:
    """The baseline state of a worker process, captured at its start and updated by imports."""

    def __init__(self) -> None:
        self._descriptors = SavedDescriptors()
        self.is_sentinel_open = self._descriptors.is_sentinel_open
        self.save_directory = self._descriptors.save_directory
        self._stdout, self._stderr = sys.stdout, sys.stderr
        self._umask = _get_umask(0o077)
        self._frequent_settings = SavedSettings(list_frequent_settings())
        self._infrequent_settings = SavedSettings(list_infrequent_settings())
        self._generators = GlobalGenerators()
        self._thread_count = self._engine_thread_count = _thread._count()
        self._is_importing = False
        self._watch_imports()

    def flush_output(self) -> None:
        """Flush the task's standard streams and the original ones. Ignore errors."""
        try:
            sys.stdout.flush()
            sys.stderr.flush()
            if sys.stdout is self._stdout and sys.stderr is self._stderr:
                return
        except Exception:
            pass  # Each stream is flushed again below.
        for stream in (sys.stdout, sys.stderr, self._stdout, self._stderr):
            # The task closed or replaced the stream, or it has no reader. Its result does not depend on that.
            with suppress(Exception):
                stream.flush()

    def restore_state(self, is_full_check: bool) -> bool:
        """Undo the last task's changes, or return False if the worker must exit.

        With `is_full_check`, also check the state that rarely changes, in about 20 more system calls.
        """
        try:
            if is_full_check:
                for timer in _TIMERS:
                    signal.setitimer(timer, 0)
                if is_standard_descriptor_reused():
                    return False
            if (
                sys.stdout is not self._stdout or sys.stderr is not self._stderr
            ) and not self._reset_streams():
                return False
            self._descriptors.restore_output_and_directory()
            os.umask(self._umask)
            self._generators.reseed_if_used()
            # These raise if the task closed a stream, and write what could not be written before.
            self._stdout.flush()
            self._stderr.flush()
            if _thread._count() != self._thread_count and not self._check_threads():
                return False
            return self._frequent_settings.restore_values() and (
                not is_full_check or self._restore_infrequent_state()
            )
        except Exception:
            return False  # For example, a task lowered a hard limit. A new process has the original state.

    def _restore_infrequent_state(self) -> bool:
        # An unchanged count can hide a pool's thread that is running the task's code.
        if self._thread_count > self._engine_thread_count and not self._check_threads():
            return False
        self._descriptors.restore_input()
        return self._infrequent_settings.restore_values()

    def _check_threads(self) -> bool:
        """Return False if a thread is still running code of the finished task."""
        have_exited = wait_for_task_threads()
        self._thread_count = _thread._count()
        return have_exited

    def _reset_streams(self) -> bool:
        """Restore `sys.stdout` and `sys.stderr`.

        Return False if a replacement wraps descriptor 1 or 2, which its finalizer would close.
        """
        for stream in (sys.stdout, sys.stderr):
            if stream is not self._stdout and stream is not self._stderr:
                with suppress(AttributeError, OSError, ValueError):  # It has no descriptor.
                    if stream.fileno() in (1, 2):
                        return False
        sys.stdout, sys.stderr = self._stdout, self._stderr
        return True

    def _watch_imports(self) -> None:
        """Hook the import system, so that changes made by a top-level import join the baseline."""
        # The interpreter calls this to run each module that it has found. No public hook runs after an
        # import, and a replaced `__import__` would slow every import statement.
        bootstrap: Any = importlib._bootstrap
        load_unlocked = bootstrap._load_unlocked

        def load_module(spec: object) -> Any:
            if self._is_importing:
                return load_unlocked(spec)
            self._is_importing = True
            snapshot = self._take_snapshot()
            try:
                return load_unlocked(spec)
            finally:
                self._is_importing = False
                self._save_changes(snapshot)

        bootstrap._load_unlocked = load_module

    def _take_snapshot(self) -> tuple[Any, ...] | None:
        try:
            settings = self._frequent_settings.get_values(), self._infrequent_settings.get_values()
            return *settings, os.stat(".")[1:3], _get_umask(self._umask), sys.stdout, sys.stderr
        except (OSError, ValueError):
            return None  # The task has closed or detached a standard stream, which must not fail its import.

    def _save_changes(self, old_snapshot: tuple[Any, ...] | None) -> None:
        """Add to the baseline whatever differs from `old_snapshot`."""
        self._generators.track_imported_modules()
        snapshot = self._take_snapshot()
        if old_snapshot is None or snapshot is None or snapshot == old_snapshot:
            return
        frequent_values, infrequent_values, directory, umask, stdout, stderr = old_snapshot
        self._frequent_settings.save_changes(frequent_values)
        self._infrequent_settings.save_changes(infrequent_values)
        if os.stat(".")[1:3] != directory:
            self.save_directory()
        if _get_umask(self._umask) != umask:
            self._umask = _get_umask(self._umask)
        if sys.stdout is not stdout:
            self._stdout = sys.stdout
        if sys.stderr is not stderr:
            self._stderr = sys.stderr


def _get_umask(temporary_umask: int) -> int:
    """Return the umask. Reading it requires setting one, so `temporary_umask` applies briefly."""
    umask = os.umask(temporary_umask)
    os.umask(umask)
    return umask
