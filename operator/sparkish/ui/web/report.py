"""Replays an event log into a status store, and renders the web view as one HTML file."""

from collections.abc import Mapping

from sparkish.status.history import AppSnapshot
from sparkish.status.store import AppStatusStore
from sparkish.ui.event_log.reader import EventLogReader
from sparkish.ui.web.page import encode_page_data, render_page


def render_report(reader: EventLogReader, conf: Mapping[str, str]) -> bytes:
    """Return the HTML of the log in `reader`. `conf` sets how many jobs, stages and tasks it retains."""
    return render_page(encode_page_data(load_snapshot(reader, conf)))


def load_snapshot(reader: EventLogReader, conf: Mapping[str, str]) -> AppSnapshot:
    """Return the state that the log records. A log without an end is "running" only if it still grows."""
    snapshot = _replay_log(reader, conf)
    if snapshot.has_ended:
        return snapshot
    # A driver replaces segments atomically, so it does not leave a truncated one.
    if not reader.truncated_segment_url and reader.wait_for_write():
        return _replay_log(reader, conf)
    snapshot.state = "incomplete" if reader.lacks_heartbeats or reader.truncated_segment_url else "lost"
    return snapshot


def _replay_log(reader: EventLogReader, conf: Mapping[str, str]) -> AppSnapshot:
    store = AppStatusStore(conf, retain_history=True)
    for events in reader.read_batches():
        store.on_events(events)
    return store.get_snapshot()
