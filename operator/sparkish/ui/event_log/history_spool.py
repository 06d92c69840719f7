"""Opens the event log that a driver pod uploads to its history location, whatever `spark.eventLog.*` says."""

import logging
import time
from collections.abc import Mapping

from sparkish.settings.setting import SettingError
from sparkish.settings.ui import EVENT_LOG_DIR
from sparkish.ui.event_log.writer import EventLogWriter

_log = logging.getLogger("sparkish")


def open_spool_writer(spool_directory: str, conf: Mapping[str, str]) -> EventLogWriter | None:
    """Return a writer under `spool_directory`, or None after an error, which must not fail the app."""
    # Application IDs do not order the contexts that start within one second.
    url = f"file:{spool_directory}/{time.time_ns()}"
    try:
        return EventLogWriter({**conf, EVENT_LOG_DIR.key: url})
    except SettingError as error:
        _log.warning("The history will lack the event log of this context: %s", error.__cause__)
        return None
