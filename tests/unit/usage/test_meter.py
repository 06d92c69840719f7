"""Accumulating samples, deciding when to report them, and scanning the scratch directory."""

from types import SimpleNamespace

import pytest

from sparkish.usage.meter import UsageMeter
from sparkish.usage.sample import Sample
from sparkish.usage.scratch import ScratchScanner


class MeterHarness:
    """A meter of a process that started at time 100, with scripted samples."""

    def __init__(self):
        self.meter = UsageMeter("1", SimpleNamespace(read_sample=self._read_sample), 100, lambda: self._time)
        self._reports = []
        self.meter.set_subscriber(lambda: self._reports.append(self.meter.usage))

    def take_sample(self, time, sample):
        """Return the report that `sample` causes, or None. If it is an exception, the source raises it."""
        self._time, self._sample = time, sample
        self.meter.report_if_due()
        return self._reports.pop() if self._reports else None

    def _read_sample(self):
        if isinstance(self._sample, Exception):
            raise self._sample
        return self._sample


@pytest.fixture
def harness():
    harness = MeterHarness()
    assert harness.take_sample(101, Sample(10, 1000, 500))
    return harness


def test_values_never_decrease(harness):
    usage = harness.take_sample(107, Sample(9, 900, 400))
    assert (usage.cpu_seconds, usage.peak_memory_bytes, usage.peak_worker_memory_bytes) == (10, 1000, 500)
    assert usage.uptime_seconds == 7


def test_growth_is_reported_at_once_and_a_small_change_after_the_interval(harness):
    assert not harness.take_sample(101.1, Sample(10.4, 1040, 500))
    assert harness.take_sample(101.2, Sample(10.4, 1060, 500)).peak_memory_bytes == 1060
    assert harness.take_sample(101.3, Sample(11, 1060, 500)).cpu_seconds == 11
    assert not harness.take_sample(106, Sample(11.1, 1060, 500))
    assert harness.take_sample(106.5, Sample(11.1, 1060, 500)).cpu_seconds == 11.1


def test_kill_at_the_memory_limit_is_reported_with_the_memory_at_that_time(harness):
    harness.meter.record_memory_kill(1010)
    usage = harness.take_sample(101.1, Sample(10, 200, 100))
    assert (usage.peak_memory_bytes, usage.is_out_of_memory) == (1010, True)


def test_sample_that_cannot_be_read_is_skipped(harness):
    assert not harness.take_sample(110, OSError("Too many open files"))
    assert harness.take_sample(111, Sample(20, 1000, 500)).cpu_seconds == 20


def test_meter_without_a_source_reports_nothing():
    meter = UsageMeter("1", None, 0)
    meter.start_sampling()()
    assert meter.read_usage() is None


def test_scratch_scan_continues_across_calls_and_skips_excluded_directories(tmp_path):
    for name in ("a", "b", "nested/c", "executor-1/d"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"x" * 65536)
    file_bytes = (tmp_path / "a").stat().st_blocks * 512
    scanner = ScratchScanner(str(tmp_path), (f"{tmp_path}/executor-",), lambda: 7)
    # A directory counts as one of the two entries of a call.
    sizes = [scanner.measure_bytes(max_file_count=2) for _ in range(4)]
    assert sizes == [count * file_bytes + 7 for count in (1, 2, 3, 3)]
    (tmp_path / "nested/c").unlink()
    assert scanner.measure_bytes(max_file_count=100) == 2 * file_bytes + 7


def test_scratch_scan_counts_a_file_once_if_it_is_moved_or_linked(tmp_path):
    (tmp_path / "source").write_bytes(b"x" * 65536)
    (tmp_path / "nested").mkdir()
    file_bytes = (tmp_path / "source").stat().st_blocks * 512
    scanner = ScratchScanner(str(tmp_path))
    assert scanner.measure_bytes(max_file_count=2) == file_bytes
    (tmp_path / "source").rename(tmp_path / "nested/target")
    (tmp_path / "nested/link").hardlink_to(tmp_path / "nested/target")
    assert scanner.measure_bytes(max_file_count=100) == file_bytes
