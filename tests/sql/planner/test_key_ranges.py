"""Joins and aggregations of files that are clustered by the key, which need no exchange."""

import os
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkish.sql.planner import key_bounds, single_task

MIN_KEY, MAX_KEY = -(2**63), 2**63 - 1
# Each key's rows span two row groups at times. Both tables have keys that the other lacks.
LEFT_KEYS = [MIN_KEY, *(index // 3 for index in range(-300, 900)), MAX_KEY]
RIGHT_KEYS = [MIN_KEY, *range(-50, 500, 2), MAX_KEY]


@pytest.fixture(autouse=True)
def disable_single_task(monkeypatch):
    monkeypatch.setattr(single_task.SingleTaskPolicy, "plan_single_task", lambda self, plan: None)


@pytest.fixture
def create_view(session, tmp_path):
    def create_view(name, keys, file_count=1, key_type="int64", **options):
        table = pa.table({"key": pa.array(keys, key_type), "value": range(len(keys))})
        (tmp_path / name).mkdir()
        for index in range(file_count):
            start, stop = (len(keys) * end // file_count for end in (index, index + 1))
            # The order of the files' names is not that of their keys.
            path = tmp_path / name / f"{file_count - index}.parquet"
            pq.write_table(table[start:stop], path, row_group_size=20, **options)
        session.read.parquet(str(tmp_path / name)).createOrReplaceTempView(name)

    return create_view


def explain_and_compare(session, capsys, query):
    """Assert that `query` gives the same rows as with hash exchanges, and return its plan."""
    frame = session.sql(query)
    frame.explain()
    rows = Counter(frame.collect())
    session.conf.set("spark.sparkish.sql.forceExchanges", "true")
    assert rows and rows == Counter(session.sql(query).collect())
    return capsys.readouterr().out


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM l JOIN r USING (key)",
        "SELECT * FROM l FULL JOIN r ON l.key <=> r.key AND l.value > r.value",
        "SELECT * FROM r ANTI JOIN l USING (key)",
        "SELECT r.key, count(l.key) FROM r LEFT JOIN l ON l.key = r.key GROUP BY r.key",
        "SELECT DISTINCT key AS renamed FROM l WHERE value % 5 > 0",
        "SELECT key, lag(value) OVER (PARTITION BY value % 2, key ORDER BY value) FROM l",
    ],
)
def test_clustered_files_need_no_exchange(session, capsys, create_view, query):
    create_view("l", LEFT_KEYS, file_count=3)
    create_view("r", RIGHT_KEYS)
    plan = explain_and_compare(session, capsys, query)
    assert "in ranges of key" in plan and "Exchange" not in plan


def test_a_key_that_an_outer_join_makes_null_needs_an_exchange(session, capsys, create_view):
    create_view("l", LEFT_KEYS)
    create_view("r", RIGHT_KEYS)
    query = "SELECT r.key, count(*) FROM l LEFT JOIN r ON l.key = r.key GROUP BY r.key"
    assert explain_and_compare(session, capsys, query).count("hashpartitioning") == 1


def test_ranges_apply_below_a_broadcast_join(session, capsys, create_view):
    create_view("l", LEFT_KEYS)
    query = "SELECT key, sum(id) FROM l JOIN range(7) ON value % 9 = id GROUP BY key"
    plan = explain_and_compare(session, capsys, query)
    assert "in ranges of key" in plan and "hashpartitioning" not in plan


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ([*range(400), None], {}),
        ([index * 37 % 400 for index in range(400)], {}),
        ([*range(100), *[100] * 300], {}),
        (range(400), {"write_statistics": False}),
        (range(2**31 - 200, 2**31 + 200), {"key_type": "uint32"}),
    ],
    ids=["null", "unordered", "skewed", "no statistics", "unsigned"],
)
def test_other_files_are_exchanged(session, capsys, create_view, keys, options):
    create_view("t", list(keys), **options)
    plan = explain_and_compare(session, capsys, "SELECT key, count(*) FROM t GROUP BY key")
    assert "in ranges" not in plan


def test_a_function_of_the_partition_keeps_the_partitions_of_the_files(session, create_view, capsys):
    create_view("l", LEFT_KEYS)
    query = "SELECT key, max(id) FROM (SELECT key, monotonically_increasing_id() AS id FROM l) GROUP BY key"
    assert "in ranges" not in explain_and_compare(session, capsys, query)


def test_the_advisory_size_limits_a_range(session, capsys, create_view):
    create_view("t", list(range(2000)))
    query = "SELECT key, median(value) FROM t GROUP BY key"
    session.conf.set("spark.sql.adaptive.advisoryPartitionSizeInBytes", "1k")
    assert session.sql(query).rdd.getNumPartitions() >= 8
    # The row groups are too large for ranges of this size.
    session.conf.set("spark.sql.adaptive.advisoryPartitionSizeInBytes", "1")
    session.conf.set("spark.sql.shuffle.partitions", "40")
    assert "in ranges" not in explain_and_compare(session, capsys, query)


@pytest.mark.parametrize(
    ("function", "is_merged"), [("sum", True), ("median", False), ("collect_list", False)]
)
def test_a_broadcast_merges_only_ranges_that_can_spill(
    session, monkeypatch, create_view, function, is_merged
):
    monkeypatch.setattr(key_bounds, "_TARGET_ROW_COUNT", 100)
    create_view("t", list(range(2000)))
    frame = session.sql(f"SELECT key, {function}(id) FROM t JOIN range(100) ON value % 100 = id GROUP BY key")
    assert (frame.rdd.getNumPartitions() == session.sparkContext.defaultParallelism) == is_merged


def test_a_file_that_is_overwritten_with_the_same_size_and_time_has_new_ranges(session, tmp_path):
    path = tmp_path / "keys.parquet"
    for keys in (range(400), range(1000, 1400)):
        pq.write_table(pa.table({"key": keys}), path, row_group_size=20, compression="none")
        os.utime(path, (1e9, 1e9))
        rows = session.read.parquet(str(path)).distinct().rdd.collect()
        assert sorted(row.key for row in rows) == list(keys)


@pytest.mark.parametrize("how", ["SEMI", "ANTI"])
def test_ranges_below_a_broadcast_join_are_joined_with_an_inequality(session, capsys, create_view, how):
    create_view("l", list(range(400)))
    create_view("r", [index // 3 for index in range(1500)])
    left = "SELECT key, value FROM l JOIN range(7) ON value % 9 = id"
    query = f"SELECT * FROM ({left}) s {how} JOIN r ON s.key = r.key AND r.value > s.value + 100"
    assert "hashpartitioning" not in explain_and_compare(session, capsys, query)
