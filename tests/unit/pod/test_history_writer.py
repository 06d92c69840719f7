"""The bounds of the history's buffer and spool, and the files that its writer produces."""

import gzip
import random
import subprocess
import sys

import pytest
from msgspec.structs import replace

from sparkish.cli.history.reader import HistoryReader
from sparkish.model.history_layout import FORMAT_VERSION, AttemptRecord, format_attempt_directory_name
from sparkish.pod import history_writer, output_capture
from sparkish.pod.config import HistoryTarget
from sparkish.pod.history_writer import HistoryWriter
from sparkish.pod.output_capture import LogBuffer
from sparkish.storage.filesystem import LocalFileSystem
from tests.checkout import ROOT

FIXTURE_DIRECTORY = ROOT / "tests/fixtures/history/version_1"
RUN_PATH = "team/etl/20300102T030405Z_etl-20300102-030400_0123abcd"
RECORD = AttemptRecord(version=FORMAT_VERSION, pod_name="pod", started_at=1893553446.5)
ENDED_RECORD = replace(RECORD, ended_at=1893553506.5, exit_code=1, message="KeyError: 'a'")


class WriterHarness:
    def __init__(self, directory):
        self.location, self.spool = directory / "history", directory / "spool"
        self.location.mkdir()
        self.buffer = LogBuffer()
        target = HistoryTarget(str(self.location), RUN_PATH)
        name = format_attempt_directory_name(2, RECORD.started_at)
        self.writer = HistoryWriter(target, name, self.buffer, self.spool)

    def spool_segment(self, number, content):
        path = self.spool / f"1893553447000000000/app-1/events-{number:06}.jsonl.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    def find_attempt(self):
        (run,) = HistoryReader(str(self.location), {}).list_runs("team", "etl")
        return run.list_attempts()[0]


@pytest.fixture
def harness(tmp_path):
    return WriterHarness(tmp_path)


@pytest.fixture
def written_names(monkeypatch):
    """The names of the files that have been written. Adding None makes the next write fail."""
    names, move_file = [], LocalFileSystem.move_file

    def record_move(filesystem, source, target):
        if None in names:
            names.remove(None)
            raise OSError("unavailable")
        names.append(target.rpartition("/")[2])
        move_file(filesystem, source, target)

    monkeypatch.setattr(LocalFileSystem, "move_file", record_move)
    return names


def read_tree(directory):
    return {
        str(path.relative_to(directory)): (gzip.decompress if path.suffix == ".gz" else bytes)(
            path.read_bytes()
        )
        for path in directory.rglob("*")
        if path.is_file()
    }


def list_event_segments(directory):
    return sorted(int(path.name[7:13]) for path in directory.rglob("events-*"))


def test_writer_produces_the_files_of_format_version_1(harness):
    harness.spool_segment(1, next(FIXTURE_DIRECTORY.rglob("events-*")).read_bytes())
    harness.buffer.append_lines(b"output\n")
    harness.writer.write_changes(RECORD)
    harness.buffer.append_lines(b"\x1fKeyError: 'a'\n")
    harness.writer.write_changes(ENDED_RECORD)

    assert read_tree(harness.location) == read_tree(FIXTURE_DIRECTORY)


def test_only_changes_are_written_and_the_end_is_written_last(harness, written_names):
    harness.spool_segment(1, b"a")
    for _ in range(10_000):
        harness.buffer.append_lines(b"line\n")
    harness.writer.write_changes(RECORD)
    harness.writer.write_changes(RECORD)
    assert written_names == ["attempt.json", "driver-000001.log.gz", "events-000001.jsonl.gz"]

    harness.spool_segment(1, b"ab")
    harness.writer.write_changes(ENDED_RECORD)
    assert written_names[3:] == ["events-000001.jsonl.gz", "attempt.json"]


def test_long_log_is_complete_across_segments_and_failed_writes(harness, written_names):
    chunks = [random.Random(seed).randbytes(100_000) for seed in range(8)]
    for chunk in chunks:
        harness.buffer.append_lines(chunk)
        written_names.append(None)
        with pytest.raises(OSError, match="unavailable"):
            harness.writer.write_changes(RECORD)
        harness.writer.write_changes(RECORD)

    assert b"".join(harness.find_attempt().iter_log_lines()) == b"".join(chunks)
    assert written_names[-1] == "driver-000003.log.gz"


def test_full_buffer_drops_its_oldest_lines_and_says_how_much(monkeypatch):
    monkeypatch.setattr(output_capture, "MAX_BUFFERED_BYTES", 12)
    buffer = LogBuffer()
    for number in range(1000, 1100):
        buffer.append_lines(b"%d\n" % number)

    notice, *lines = buffer.take_lines().splitlines()
    assert notice.startswith(b"\x1f[490 bytes are missing") and lines == [b"1098", b"1099"]
    assert not buffer.take_lines()


def test_uploaded_segments_leave_the_spool_except_the_one_that_still_grows(harness):
    for number in (1, 2, 3):
        harness.spool_segment(number, b"events")
    harness.writer.write_changes(RECORD)

    assert (list_event_segments(harness.spool), list_event_segments(harness.location)) == ([3], [1, 2, 3])


def test_spool_is_bounded_if_the_location_is_invalid(harness, monkeypatch):
    monkeypatch.setattr(history_writer, "MAX_SPOOLED_BYTES", 15)
    writer = HistoryWriter(HistoryTarget("file://host/logs", RUN_PATH), "name", harness.buffer, harness.spool)
    for number in range(1, 10):
        harness.spool_segment(number, bytes(10))
        with pytest.raises(ValueError, match="names a host"):
            writer.write_changes(RECORD)

    assert list_event_segments(harness.spool) == [1, 2, 9]


def test_last_line_of_stderr_does_not_continue_an_unterminated_line_of_stdout():
    source = """if True:
        import os
        from sparkish.pod.output_capture import OutputCapture
        capture = OutputCapture()
        os.write(1, b"unterminated")
        os.write(2, b"error\\n")
        capture.stop_relay()
        print(capture.buffer.take_lines().splitlines() == [b"error", b"unterminated"])
    """
    assert subprocess.run([sys.executable, "-c", source], capture_output=True).stdout == b"unterminatedTrue\n"


def test_spool_is_bounded_during_an_outage_and_the_event_log_has_no_gap(harness, written_names, monkeypatch):
    monkeypatch.setattr(history_writer, "MAX_SPOOLED_BYTES", 15)
    for number in range(1, 10):
        harness.spool_segment(number, bytes(10))
        written_names.append(None)
        with pytest.raises(OSError, match="unavailable"):
            harness.writer.write_changes(RECORD)
    assert list_event_segments(harness.spool) == [1, 2, 9]

    harness.writer.write_changes(ENDED_RECORD)

    assert list_event_segments(harness.location) == [1, 2]
    assert harness.find_attempt().read_record().is_event_log_truncated
