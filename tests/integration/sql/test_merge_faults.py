"""`MERGE` with executors that are lost between its passes."""

import uuid

import pytest
from pyspark.sql import functions as F

from sparkish import SparkSession
from sparkish.sql.statements.rewrites import pruning
from sparkish.sql.statements.rewrites.target import TargetTable
from tests.integration.executor_processes import list_agents

ROW_COUNT = 1000


@pytest.mark.parametrize(
    ("owner", "function_name"),
    [
        (TargetTable, "replace_files"),
        pytest.param(TargetTable, "select_files", marks=pytest.mark.slow),
        pytest.param(pruning, "build_key_predicate", marks=pytest.mark.slow),
    ],
)
def test_merge_of_a_random_source_starts_again(
    make_context, tmp_path, monkeypatch, caplog, owner, function_name
):
    spark = SparkSession(
        make_context("local-cluster[2,1,512]", {"spark.sparkish.sql.forceExchanges": "true"})
    )
    spark.range(0, ROW_COUNT, 1, 4).withColumn("is_new", F.lit(False)).write.format("delta").save(
        str(tmp_path)
    )
    # Each evaluation chooses other ids, of which about half are in the table.
    draw_id = F.udf(lambda id_: id_ + ROW_COUNT * (uuid.uuid4().int % 2), "long").asNondeterministic()
    source = spark.range(0, ROW_COUNT, 1, 4).select(draw_id("id").alias("id"), F.lit(True).alias("is_new"))
    function = getattr(owner, function_name)

    def call_after_losing_executors(*arguments):
        monkeypatch.undo()
        for agent in list_agents():
            agent.kill()
        return function(*arguments)

    monkeypatch.setattr(owner, function_name, call_after_losing_executors)
    result = spark.sql(
        f"MERGE INTO delta.`{tmp_path}` t USING {{source}} s ON t.id = s.id "
        "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
        source=source,
    ).first()

    rows = spark.read.format("delta").load(str(tmp_path)).collect()
    assert "starts again" in caplog.text
    assert sorted(row.id % ROW_COUNT for row in rows if row.is_new) == list(range(ROW_COUNT))
    assert len({row.id for row in rows}) == len(rows) == ROW_COUNT + result.num_inserted_rows
