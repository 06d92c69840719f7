"""DuckDB's cache of Parquet footers, which must never describe an earlier version of a file."""

import os
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkish.sql.execution import footer_cache
from sparkish.sql.execution.footer_cache import FooterCachePolicy
from tests.polling import wait_until

FOOTER_BYTES, MEMORY_BUDGET = 1 << 20, 300 << 20


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(footer_cache, "_MIN_FILE_AGE_SECONDS", -1)
    (tmp_path / "file").write_text("old")
    return str(tmp_path / "file")


def test_a_file_that_is_overwritten_with_the_same_size_and_time_is_not_cached_again(path):
    policy, status = FooterCachePolicy(), Path(path).stat()
    assert policy.admit_footers({path: FOOTER_BYTES}, MEMORY_BUDGET)
    assert policy.admit_footers({path: FOOTER_BYTES}, MEMORY_BUDGET)
    while Path(path).stat().st_ctime_ns == status.st_ctime_ns:
        Path(path).write_text("new")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not policy.admit_footers({path: FOOTER_BYTES}, MEMORY_BUDGET)


def test_a_young_or_remote_file_is_not_cached(path, monkeypatch):
    assert not FooterCachePolicy().admit_footers({path: FOOTER_BYTES, None: 1}, MEMORY_BUDGET)
    monkeypatch.setattr(footer_cache, "_MIN_FILE_AGE_SECONDS", 1e12)
    assert not FooterCachePolicy().admit_footers({path: FOOTER_BYTES}, MEMORY_BUDGET)


def test_the_cache_stays_within_its_share_of_memory(path):
    policy = FooterCachePolicy()
    assert policy.admit_footers({path: FOOTER_BYTES}, MEMORY_BUDGET)
    assert not policy.admit_footers({__file__: FOOTER_BYTES}, MEMORY_BUDGET)


@pytest.mark.slow
def test_a_query_reads_the_new_rows_of_a_file_whose_footer_was_cached(session, tmp_path):
    session.conf.set("spark.sparkish.sql.forceExchanges", "true")
    file = tmp_path / "values.parquet"
    for value in (1, 2):
        pq.write_table(pa.table({"value": [value] * 2000}), file, row_group_size=1)
        os.utime(file, (1e9, 1e9))
        wait_until(lambda: time.time() > file.stat().st_ctime + footer_cache._MIN_FILE_AGE_SECONDS)
        assert session.read.parquet(str(file)).where(f"value = {value}").count() == 2000
