"""The planner's choices on inputs that are too large for one task, and the results that they give."""

import itertools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from sparkish.api.storagelevel import StorageLevel
from sparkish.sql.logical.plan import OneRow
from sparkish.sql.planner.cache import CacheManager
from sparkish.sql.planner.exchanges import Exchanger
from sparkish.sql.planner.partitioned import pack_ranges

ROW_COUNT = 1_200_000


@pytest.fixture
def stages(monkeypatch):
    """Return a list that receives the input of each stage."""
    inputs, bind_stage = [], Exchanger.bind_stage

    def record_stage(self, *parameters):
        arguments = bind_stage(self, *parameters)
        inputs.append(arguments[0])
        return arguments

    monkeypatch.setattr(Exchanger, "bind_stage", record_stage)
    return inputs


def get_plan_text(frame, capsys):
    frame.explain()
    return capsys.readouterr().out


def test_a_small_join_side_is_broadcast_and_the_large_one_is_not_shuffled(session, capsys):
    joined = session.range(ROW_COUNT).join(session.range(0, 1000, 10), "id")
    plan = get_plan_text(joined, capsys)
    assert plan.count("Exchange") == 1 and "read by every task" in plan
    assert sorted(row.id for row in joined.collect()) == list(range(0, 1000, 10))


def test_a_side_that_turns_out_small_is_broadcast(session, stages, capsys):
    session.conf.set("spark.sql.autoBroadcastJoinThreshold", "10k")
    small = session.range(ROW_COUNT).where("reverse(string(id)) LIKE '99999%'")
    joined = session.range(2 * ROW_COUNT).join(small, "id")
    assert get_plan_text(joined, capsys).count("hashpartitioning") == 2
    assert len(joined.collect()) == 12
    assert len(stages) == 2


def test_a_broadcast_hint_overrides_the_threshold(session, capsys):
    session.conf.set("spark.sql.autoBroadcastJoinThreshold", "-1")
    left, right = session.range(ROW_COUNT), session.range(5)
    assert "read by every task" not in get_plan_text(left.join(right, "id"), capsys)
    assert "read by every task" in get_plan_text(left.join(right.hint("broadcast"), "id"), capsys)


@pytest.mark.parametrize("how", ["inner", "left", "right", "full", "semi", "anti"])
@pytest.mark.parametrize("threshold", ["-1", "1m"])
def test_joins_of_a_small_and_a_large_side_keep_unmatched_rows_once(session, how, threshold):
    session.conf.set("spark.sql.autoBroadcastJoinThreshold", threshold)
    small, large = session.range(-10, 20), session.range(ROW_COUNT)
    expected_counts = {
        "inner": (20, 20),
        "left": (30, ROW_COUNT),
        "right": (ROW_COUNT, 30),
        "full": (ROW_COUNT + 10, ROW_COUNT + 10),
        "semi": (20, 20),
        "anti": (10, ROW_COUNT - 20),
    }
    assert (small.join(large, "id", how).count(), large.join(small, "id", how).count()) == expected_counts[
        how
    ]


def test_an_aggregation_on_the_join_key_needs_no_second_exchange(session, capsys):
    session.conf.set("spark.sql.autoBroadcastJoinThreshold", "-1")
    counts = session.range(ROW_COUNT).join(session.range(ROW_COUNT), "id").groupBy("id").count()
    assert get_plan_text(counts, capsys).count("Exchange") == 2
    assert counts.selectExpr("count(*)", "max(count)").first() == (ROW_COUNT, 1)


@pytest.mark.parametrize(("group_count", "is_split"), [(5, True), (5000, False)])
def test_lists_of_many_groups_are_built_once_and_in_order(session, stages, tmp_path, group_count, is_split):
    path = str(tmp_path / "table")
    session.range(0, ROW_COUNT, 1, 1).selectExpr(f"id % {group_count} AS key", "id").write.parquet(path)
    stages.clear()
    session.conf.set("spark.sparkish.sql.forceExchanges", "true")
    lists = session.read.parquet(path).groupBy("key").agg({"id": "collect_list"}).toDF("key", "ids")
    is_complete = f"ids = sequence(key, {ROW_COUNT - 1}, {group_count})"
    assert lists.selectExpr(f"count_if({is_complete})").first()[0] == group_count
    assert ("list(" in stages[0].sql) == is_split

    # The partial result of this function is a short list of moments.
    stages.clear()
    assert len(session.read.parquet(path).groupBy("key").agg({"id": "kurtosis"}).collect()) == group_count
    assert "GROUP BY" in stages[0].sql


@pytest.mark.parametrize(("how", "is_split"), [("inner", True), ("left", True), ("right", False)])
def test_a_key_with_half_of_the_rows_is_joined_by_several_tasks(session, stages, how, is_split):
    session.conf.set("spark.sql.autoBroadcastJoinThreshold", "-1")
    session.conf.set("spark.sql.adaptive.advisoryPartitionSizeInBytes", "1m")
    left = session.range(0, ROW_COUNT, 1, 6).selectExpr("if(id % 2 = 0, 7, id) AS key", "id AS value")
    right = session.range(ROW_COUNT // 2).toDF("key")
    joined = left.join(right, "key", how).selectExpr("count(value)", "sum(value)")
    values = [n for n in range(ROW_COUNT) if how == "left" or n % 2 == 0 or n < ROW_COUNT // 2]
    assert joined.first() == (len(values), sum(values))
    assert (stages[2].partition_count > 8) == is_split


def test_small_reducers_are_coalesced_unless_adaptive_execution_is_off(session):
    counts = session.range(ROW_COUNT).selectExpr("id % 100 AS key").groupBy("key").count()
    assert counts.rdd.getNumPartitions() == 1
    session.conf.set("spark.sql.adaptive.enabled", "false")
    assert counts.select("key").rdd.getNumPartitions() == 8


def test_a_large_sort_has_ordered_partitions_of_similar_size(session):
    frame = session.range(2 * ROW_COUNT).selectExpr(f"id * 7919 % {2 * ROW_COUNT} AS key")
    ordered = frame.orderBy("key", ascending=False).selectExpr("key", "spark_partition_id() AS partition")
    table = ordered.toArrow()
    assert table["key"].to_pylist() == list(reversed(range(2 * ROW_COUNT)))
    sizes = Counter(table["partition"].to_pylist()).values()
    assert len(sizes) > 1 and max(sizes) < 2 * min(sizes)


def test_a_limit_reads_only_the_partitions_that_it_needs(session):
    frame = session.range(0, ROW_COUNT, 1, 10).selectExpr(
        f"if(id < {ROW_COUNT // 2}, id, raise_error('read'))"
    )
    assert [row[0] for row in frame.take(3)] == [0, 1, 2]


def test_a_cached_frame_is_computed_once_for_all_frames_that_derive_from_it(session):
    call_count = session.sparkContext.accumulator(0)

    def count_call(value):
        call_count.add(1)
        return value * 2

    session.udf.register("count_call", count_call, "long")
    cached = session.range(100).selectExpr("id", "count_call(id) AS doubled").cache()
    assert cached.count() == 100
    assert cached.join(cached.where("doubled < 10"), "id").count() == 5
    assert cached.groupBy().sum("doubled").first()[0] == 9900
    assert call_count.value == 100
    cached.unpersist()
    assert cached.groupBy().sum("doubled").first()[0] == 9900
    assert call_count.value == 200


def test_computing_one_cached_plan_does_not_block_another():
    cache, (first_plan, second_plan) = CacheManager(), (OneRow(), OneRow())
    first_source, second_source = Mock(), Mock()
    for plan in (first_plan, second_plan):
        cache.persist(plan, StorageLevel.MEMORY_ONLY)

    def create_first_source():
        assert pool.submit(cache.get_source, second_plan, lambda: second_source).result(10) is second_source
        pool.submit(cache.unpersist, first_plan).result(10)
        return first_source

    with ThreadPoolExecutor(1) as pool:
        assert cache.get_source(first_plan, create_first_source) is first_source
    first_source.rdd.persist.assert_not_called()
    second_source.rdd.persist.assert_called_once()


def test_refresh_by_path_shows_the_files_that_another_program_added(session, tmp_path):
    (tmp_path / "first.txt").write_text("a\n")
    cached = session.read.text(str(tmp_path)).cache()
    assert cached.count() == 1
    (tmp_path / "second.txt").write_text("b\n")
    session.catalog.refreshByPath(str(tmp_path)[:-1])
    assert cached.count() == 1
    session.catalog.refreshByPath(str(tmp_path.parent))
    assert cached.count() == 2
    cached.unpersist()


@pytest.mark.parametrize(
    ("query", "stage_count"),
    [
        ("SELECT count(*) FROM range(10) a JOIN range(10) b ON a.id % 2 = b.id % 2", 0),
        ("SELECT count(*) FROM range(2000) a JOIN range(2000) b ON a.id % 2 = b.id % 2", 1),
        ("SELECT count(DISTINCT x) FROM (SELECT explode(sequence(0, id)) AS x FROM range(10))", 1),
    ],
)
def test_the_driver_computes_only_queries_of_bounded_size(session, stages, query, stage_count):
    session.sql(query).collect()
    assert len(stages) == stage_count


@pytest.mark.parametrize("sizes", [[], [5], [1, 1, 1, 1, 1], [9, 0, 0, 3, 1, 9], [0, 0, 0]])
def test_packed_ranges_cover_all_indexes_within_the_target(sizes):
    ranges = pack_ranges(sizes, 3)
    assert list(itertools.chain(*ranges)) == list(range(len(sizes)))
    assert all(len(indexes) <= 1 or sum(sizes[i] for i in indexes) <= 3 for indexes in ranges)


@pytest.mark.parametrize("how", ["semi", "anti"])
def test_a_semi_or_anti_join_builds_on_its_smaller_side(session, stages, how):
    session.conf.set("spark.sparkish.sql.forceExchanges", "true")
    rows = [(1,), (1,), (None,), (-1,)]
    small = session.createDataFrame(rows, "key long")
    large = session.range(1000).selectExpr("nullif(id % 10, 9) AS other_key")
    joined = small.join(large, small.key == large.other_key, how)
    assert Counter(map(tuple, joined.collect())) == Counter(rows[:2] if how == "semi" else rows[2:])
    assert f"right_{how}" in stages[-1].sql


def test_a_semi_join_with_an_inequality_does_not_build_on_repeated_keys(session, stages):
    session.conf.set("spark.sparkish.sql.forceExchanges", "true")
    small, large = (session.range(count).selectExpr("id % 2 AS key", "id") for count in (100, 1000))
    joined = small.join(large, (small["key"] == large["key"]) & (small["id"] != large["id"]), "semi")
    assert len(joined.collect()) == 100
    assert "right_semi" not in stages[-1].sql


def test_keys_that_turn_out_too_large_are_not_broadcast(session, stages):
    session.conf.set("spark.sql.autoBroadcastJoinThreshold", "10k")
    columns = [f"string(id + {index}) AS text{index}" for index in range(9)]
    wide = session.range(10).selectExpr("lpad(string(id), 2000, '0') AS key", *columns)
    large = session.range(ROW_COUNT).selectExpr("string(id) AS key")
    assert large.join(wide, "key").collect() == []
    assert not any("semi JOIN" in stage.sql for stage in stages)


def test_the_keys_of_a_side_that_is_too_wide_to_broadcast_filter_the_other_side(session, capsys):
    session.conf.set("spark.sql.autoBroadcastJoinThreshold", "10k")
    wide = session.range(0, ROW_COUNT, 2000).selectExpr("id", "repeat(string(id), 20) AS text")
    joined = session.range(ROW_COUNT).join(wide, "id")
    assert "Join semi" in get_plan_text(joined, capsys)
    assert sorted(joined.collect()) == [(n, str(n) * 20) for n in range(0, ROW_COUNT, 2000)]


def test_a_repeated_aggregate_runs_its_stages_once(session, stages):
    totals = session.range(2 * ROW_COUNT).selectExpr("id % 7 AS k").groupBy("k").count()
    rows = totals.alias("a").join(totals.alias("b"), "k").collect()
    assert sorted(map(tuple, rows)) == [(k, *[len(range(k, 2 * ROW_COUNT, 7))] * 2) for k in range(7)]
    assert sum("count()" in stage.sql for stage in stages) == 1
