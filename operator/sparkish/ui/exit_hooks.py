"""Tells the views of the process's latest context how the program ended: at exit, or on SIGTERM."""

import atexit
import os
from collections.abc import Callable
from functools import cache

from sparkish.model.events import ApplicationEnded
from sparkish.settings.launch_context import launch_context
from sparkish.status.program_outcome import build_end_event, build_sigterm_event
from sparkish.util.exit_watcher import install_exit_watcher
from sparkish.util.sigterm_watcher import SigtermWatcher

# Whoever sends SIGTERM expects a prompt exit, and may follow it with SIGKILL.
_SIGTERM_TIMEOUT_SECONDS = 3.0
_EXIT_TIMEOUT_SECONDS = 10.0

# Called with the last event, if there is one, and a timeout in seconds. It must be idempotent.
Finalizer = Callable[[ApplicationEnded | None, float], None]


class ExitHooks:
    """Holds the finalizer of one context. A later context replaces it, and gets the program's outcome."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._finalizer: Finalizer | None = None
        self._sigterm_watcher: SigtermWatcher | None = None

    def watch_supervisor_pipe(self, pipe_fds: tuple[int, int]) -> None:
        """Treat a write to `pipe_fds` as SIGTERM, and install no handler. Call this before any context."""
        self._sigterm_watcher = SigtermWatcher(self._handle_sigterm, pipe_fds)

    def register_finalizer(self, finalizer: Finalizer) -> None:
        self._finalizer = finalizer
        # A launcher observes the outcome itself.
        if launch_context.module_root is None:
            install_exit_watcher()
        # Hooks run in reverse order, so this one precedes those of the storage clients opened so far.
        atexit.unregister(self._handle_exit)
        atexit.register(self._handle_exit)
        if self._sigterm_watcher is None:
            self._sigterm_watcher = SigtermWatcher(self._handle_sigterm)
        self._sigterm_watcher.enable()

    def run_finalizer(self, event: ApplicationEnded | None = None) -> None:
        """Call the registered finalizer, if there is one, and unregister it."""
        if self._sigterm_watcher is not None:
            self._sigterm_watcher.disable()
        finalizer, self._finalizer = self._finalizer, None
        if finalizer is not None:
            finalizer(event, _EXIT_TIMEOUT_SECONDS)

    def _handle_exit(self) -> None:
        # A forked child inherits the hook.
        if os.getpid() == self._pid and self._finalizer is not None:
            event = build_end_event()
            self.run_finalizer(event if event.outcome else None)

    def _handle_sigterm(self) -> None:
        if (finalizer := self._finalizer) is not None:
            finalizer(build_sigterm_event(), _SIGTERM_TIMEOUT_SECONDS)


@cache
def get_exit_hooks(pid: int) -> ExitHooks:
    """Return the instance of the process `pid`. A forked child gets its own."""
    return ExitHooks()
