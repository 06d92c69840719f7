"""Writing and reading the event log, including dropped events and damaged segments."""

import gzip
import os

import pytest
from click.testing import CliRunner

from sparkish.cli.commands.report import report
from sparkish.model.events import ApplicationEnded, Heartbeat, SchedulerWarning
from sparkish.settings.setting import SettingError
from sparkish.status.store import AppStatusStore
from sparkish.ui.event_log import writer as writer_module
from sparkish.ui.event_log.reader import EventLogError, EventLogReader, format_segment_name
from sparkish.ui.event_log.writer import EventBatcher
from sparkish.ui.views import AppViews
from sparkish.ui.web.report import load_snapshot
from tests.polling import wait_until
from tests.unit.status.event_builder import EventBuilder

HEADER_LINE = b'{"type":"SparkishEventLog","version":1}\n'
EVENT_LINE = b'{"type":"ApplicationStarted","time":1,"app_id":"a","name":"n","master":"m","unix_time":2}\n'


@pytest.fixture(autouse=True)
def short_flush_interval(monkeypatch):
    monkeypatch.setattr(writer_module, "_FLUSH_INTERVAL_SECONDS", 0.005)


@pytest.fixture
def small_buffer(monkeypatch):
    monkeypatch.setattr(writer_module, "_MAX_BUFFERED_BYTES", 10_000)
    monkeypatch.setattr(writer_module, "_EVENTS_PER_BATCH", 1)


def open_writer(url, app_id="app-1", app_name="test"):
    conf = {"spark.eventLog.dir": str(url), "spark.app.id": app_id, "spark.app.name": app_name}
    [writer] = AppViews(conf | {"spark.ui.showConsoleProgress": "false"}, AppStatusStore({})).listeners
    return writer


def read_events(url):
    batches = EventLogReader(str(url), {}).read_batches()
    return [event for batch in batches for event in batch if not isinstance(event, Heartbeat)]


def write_segments(directory, *segments):
    for segment_number, segment in enumerate(segments, 1):
        (directory / format_segment_name(segment_number)).write_bytes(segment)
    return directory


def run_report(log_directory):
    return CliRunner().invoke(report, [str(log_directory), "-o", str(log_directory / "out.html")])


def test_batcher_preserves_order_and_flushes_full_batches():
    batches = []
    batcher = EventBatcher(batches.append)
    for number in range(1200):
        batcher.add_events([number])
    assert [len(batch) for batch in batches] == [500, 500]
    batcher.flush_events()
    assert [event for batch in batches for event in batch] == list(range(1200))


@pytest.mark.parametrize("scheme", ["", "file://", "memory://"])
def test_log_is_readable_while_it_grows_over_several_segments(tmp_path, scheme, monkeypatch):
    monkeypatch.setattr(writer_module, "_SEGMENT_BYTES", 1000)
    url, builder, written_events = f"{scheme}{tmp_path}", EventBuilder(), []
    writer = open_writer(url)
    for _ in range(12):
        job_events = builder.run_job([0.5] * 5).pop_events()
        writer.on_events(job_events)
        written_events += job_events
        wait_until(lambda: read_events(url) == written_events)  # noqa: B023
    writer.on_events(final_events := builder.end_application().pop_events())
    writer.close()
    assert read_events(url) == written_events + final_events
    assert 2 < len(EventLogReader(url, {})._segments) < 12


def test_reader_picks_the_newest_log_and_app_names_cannot_escape_the_directory(tmp_path):
    for app_id in ("app-20270102", "app-20270101"):
        writer = open_writer(tmp_path / "logs", app_id, app_name="../../a b")
        writer.on_events(EventBuilder(app_id).events)
        writer.close()
    assert sorted(os.listdir(tmp_path / "logs")) == ["app-20270101-..-..-a-b", "app-20270102-..-..-a-b"]
    assert read_events(tmp_path / "logs")[0].name == "app-20270102"


def test_reader_picks_the_last_written_of_the_logs_that_started_in_one_second(tmp_path):
    for modification_time, app_id in enumerate(["app-20270101-cc", "app-20270101-aa", "app-20270101-bb"]):
        (tmp_path / app_id).mkdir()
        write_segments(tmp_path / app_id, b"")
        os.utime(tmp_path / app_id / format_segment_name(1), (0, modification_time))
    assert EventLogReader(str(tmp_path), {}).url.endswith("-bb")


@pytest.mark.parametrize(("version", "state"), [(b"1", "incomplete"), (b"2", "lost")])
def test_old_log_without_an_end_is_lost_only_if_its_format_has_heartbeats(tmp_path, version, state):
    write_segments(tmp_path, gzip.compress(HEADER_LINE.replace(b"1", version) + EVENT_LINE))
    os.utime(tmp_path / format_segment_name(1), (1, 1))
    assert load_snapshot(EventLogReader(str(tmp_path), {}), {}).state == state


def test_message_with_undecodable_bytes_is_logged(tmp_path):
    writer = open_writer(tmp_path)
    writer.on_events([SchedulerWarning(1, os.fsdecode(b"caf\xe9.txt is missing"))])
    writer.close()
    assert read_events(tmp_path)[0].message == "caf?.txt is missing"


def test_transient_storage_failure_loses_no_events(tmp_path, caplog):
    builder, writer = EventBuilder().run_job([1]), open_writer(tmp_path / "logs")
    (tmp_path / "logs").rename(tmp_path / "moved")
    writer.on_events(builder.events)
    wait_until(lambda: "will be retried" in caplog.text)
    (tmp_path / "moved").rename(tmp_path / "logs")
    writer.close()
    assert read_events(tmp_path / "logs") == builder.events
    assert len(caplog.records) == 1


def test_permanent_storage_failure_uses_bounded_memory_and_is_reported(tmp_path, caplog, small_buffer):
    builder, writer = EventBuilder(), open_writer(tmp_path / "logs")
    (tmp_path / "logs").rename(tmp_path / "moved")
    for _ in range(500):
        writer.on_events(builder.run_job([1]).pop_events())
    writer.close()
    assert len(writer._encoded_lines) + len(writer._segment) < 22_000
    assert "is incomplete" in caplog.text


def test_log_that_dropped_events_contains_one_warning(tmp_path, small_buffer):
    builder, writer = EventBuilder(), open_writer(tmp_path / "logs")
    (tmp_path / "logs").rename(tmp_path / "moved")
    for _ in range(500):
        writer.on_events(builder.run_job([1]).pop_events())
    (tmp_path / "moved").rename(tmp_path / "logs")
    writer.close()
    (warning,) = (event for event in read_events(tmp_path / "logs") if isinstance(event, SchedulerWarning))
    assert "dropped events" in warning.message


def test_unwritable_or_unset_directory_is_rejected_at_start(tmp_path):
    (tmp_path / "file").touch()
    for url in (tmp_path / "file", "nosuchscheme://logs"):
        with pytest.raises(SettingError, match=r"spark\.eventLog\.dir is .* cannot be written"):
            open_writer(url)
    with pytest.raises(SettingError, match=r"set spark\.eventLog\.dir"):
        AppViews({"spark.eventLog.enabled": "true"}, AppStatusStore({}))


def test_truncated_last_segment_yields_its_complete_events(tmp_path):
    segment = gzip.compress(HEADER_LINE + EVENT_LINE * 4)
    event_counts = [
        len(read_events(write_segments(tmp_path, segment[:length]))) for length in range(2, len(segment) + 1)
    ]
    assert event_counts == sorted(event_counts)
    assert event_counts[-1] == 4


@pytest.mark.parametrize("length", [0, -12, None])
def test_report_names_a_truncated_last_segment(tmp_path, length):
    segment = gzip.compress(HEADER_LINE + EVENT_LINE)
    result = run_report(write_segments(tmp_path, segment, segment[:length]))
    assert result.exit_code == 0
    assert ("events-000002.jsonl.gz is truncated" in result.stderr) == (length is not None)


def test_unknown_event_types_and_fields_are_skipped(tmp_path):
    lines = b'{"type":"UnknownEvent","time":2}\n{"type":"ApplicationEnded","time":3,"unknown_field":1}\n'
    assert read_events(write_segments(tmp_path, gzip.compress(HEADER_LINE + lines))) == [ApplicationEnded(3)]


@pytest.mark.parametrize(
    ("segments", "expected_message"),
    [
        ([], "contains no event log"),
        ([gzip.compress(HEADER_LINE.replace(b"1", b"3"))], "format version 3 requires a newer Sparkish"),
        ([b"", gzip.compress(HEADER_LINE)], "000001.jsonl.gz cannot be read: the segment is empty"),
        ([b"not gzip"], "events-000001.jsonl.gz cannot be read"),
        ([gzip.compress(HEADER_LINE + b'{"type":"JobEnded","time":1}\n')], "missing required field `job_id`"),
        (
            [gzip.compress(HEADER_LINE + EVENT_LINE)[:-12], gzip.compress(HEADER_LINE)],
            "000001.jsonl.gz cannot be read",
        ),
    ],
)
def test_report_fails_with_the_cause_for_an_invalid_log(tmp_path, segments, expected_message):
    result = run_report(write_segments(tmp_path, *segments))
    assert result.exit_code == 1
    assert expected_message in result.output
    assert not (tmp_path / "out.html").exists()


def test_missing_segment_is_an_error(tmp_path):
    (write_segments(tmp_path, *[gzip.compress(HEADER_LINE)] * 3) / format_segment_name(2)).unlink()
    with pytest.raises(EventLogError, match="is missing segment events-000002"):
        read_events(tmp_path)
