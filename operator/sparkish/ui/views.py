"""Opens the views that a configuration enables. Each is imported only if it is enabled."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING

from sparkish.model.events import ApplicationEnded, Event, Listener
from sparkish.model.stacks import AppStacks
from sparkish.settings.launch_context import launch_context
from sparkish.settings.ui import SHOW_PROGRESS, is_event_log_enabled, is_web_view_enabled
from sparkish.status.store import AppStatusStore
from sparkish.ui.exit_hooks import get_exit_hooks
from sparkish.usage.meter import get_process_meter

if TYPE_CHECKING:
    from sparkish.ui.console.progress import ConsoleProgress
    from sparkish.ui.event_log.writer import EventLogWriter
    from sparkish.ui.web.server import WebViewServer

_STOP_TIMEOUT_SECONDS = 60.0


class AppViews:
    """The event log, web view and console progress of one `SparkContext`. No field changes after `__init__`.

    The web view and the console read `store`. The event log needs every event, so it is in `listeners`.

    A program can fail after it has stopped its context. The event log and the open pages therefore outlive
    `close`, until the program ends or creates another context.
    """

    def __init__(
        self,
        conf: Mapping[str, str],
        store: AppStatusStore,
        collect_stacks: Callable[[], AppStacks] | None = None,
    ) -> None:
        self.listeners: list[Listener] = []
        self.web_url: str | None = None
        self._console: ConsoleProgress | None = None
        self._writers: list[EventLogWriter] = []
        self._server: WebViewServer | None = None
        self._store = store
        self._exit_hooks = get_exit_hooks(os.getpid())
        self._exit_hooks.run_finalizer()
        with ExitStack() as cleanup:
            cleanup.callback(self._finalize_views, None, _STOP_TIMEOUT_SECONDS)
            if is_event_log_enabled(conf):
                from sparkish.ui.event_log import writer

                self._writers.append(writer.EventLogWriter(conf))
            if spool_directory := launch_context.history_spool_directory:
                from sparkish.ui.event_log.history_spool import open_spool_writer

                self._writers += filter(None, [open_spool_writer(spool_directory, conf)])
            self.listeners += self._writers
            if is_web_view_enabled(conf):
                from sparkish.ui.web import server

                self._server = server.WebViewServer(conf, store, collect_stacks)
                self.web_url = self._server.url
                cleanup.callback(self._server.stop_listening)
            if SHOW_PROGRESS.read(conf) and sys.stderr is not None:
                from sparkish.ui.console.progress import start_console_progress

                self._console = start_console_progress(store, sys.stderr)
            cleanup.pop_all()
        if self._writers or self._server is not None:
            self._exit_hooks.register_finalizer(self._finalize_views)

    def wait_for_output(self) -> None:
        """Wait until the console has drawn the last frame of a job that just ended."""
        if self._console is not None:
            self._console.wait_for_output()

    def close(self) -> None:
        """Release the console and the port, and wait until the log and the pages have the events so far."""
        if self._console is not None:
            self._console.close()
        is_watched = False
        if self._server is not None:
            self._server.stop_listening()
            is_watched = self._server.publish_state()
        for event_log_writer in self._writers:
            event_log_writer.flush_events(_STOP_TIMEOUT_SECONDS)
        end_event = self._store.get_end_event()
        if end_event is None or end_event.outcome is not None or not (is_watched or self._writers):
            self._exit_hooks.run_finalizer()

    def _finalize_views(self, end_event: ApplicationEnded | None, timeout_seconds: float) -> None:
        """Record `end_event`, if there is one, and close the event log and the pages' connections."""
        if end_event is not None:
            # The program may have used more memory since its context stopped.
            usage = get_process_meter().read_usage(0)
            events: list[Event] = [usage, end_event] if usage else [end_event]
            for listener in (self._store, *self.listeners):
                listener.on_events(events)
        for event_log_writer in self._writers:
            event_log_writer.close(timeout_seconds)
        if self._server is not None:
            if end_event is not None:
                self._server.publish_state()
            self._server.close_subscribers()
