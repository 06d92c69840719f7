"""Delta tables in object stores, where `deltalake` and the tasks use different clients."""

import deltalake
import pyarrow as pa
import pytest

from sparkish import SparkSession
from sparkish.sql.delta.provider import DeltaProvider
from sparkish.sql.syntax.table_definition import SetProperties

VALUES = ["a b/c=d%20:#?+*[]", "é日本", None]


@pytest.fixture(params=["s3", "azure"])
def store(request):
    """Return the server, a table's URL as Spark's users write it, and its URL for `deltalake`."""
    server = request.getfixturevalue(f"{request.param}_server")
    if request.param == "s3":
        bucket = request.getfixturevalue("s3_bucket")
        return server, f"s3a://{bucket}/a table", f"s3://{bucket}/a%20table"
    container = request.getfixturevalue("azure_container")
    return server, f"abfss://{container}@tests.dfs.core.windows.net/a table", f"az://{container}/a%20table"


def test_both_engines_write_and_read_one_table(make_context, store):
    server, url, delta_rs_url = store
    spark = SparkSession(make_context("local[1]", server.conf))
    frame = spark.createDataFrame(list(enumerate(VALUES)), "id long, p string")
    frame.write.format("delta").partitionBy("p").option("delta.checkpointInterval", 2).save(url)
    other_rows = pa.table({"id": [3, 4, 5], "p": VALUES})
    stale_table = DeltaProvider().find_table(spark._sql_session.state, url, {})
    deltalake.write_deltalake(delta_rs_url, other_rows, mode="append", storage_options=server.storage_options)
    # This commit must find that version 1 exists, and not replace it.
    stale_table.alter_table([SetProperties({"key": "value"})])
    spark.sql(f"UPDATE delta.`{url}` SET id = id + 10 WHERE id IN (0, 4)")
    expected = sorted(zip([10, 1, 2, 3, 14, 5], VALUES * 2, strict=True))
    rows = pa.table(deltalake.DeltaTable(delta_rs_url, storage_options=server.storage_options).scan())
    assert sorted((row["id"], row["p"]) for row in rows.to_pylist()) == expected
    assert sorted(map(tuple, spark.read.format("delta").load(url).collect())) == expected
    commit_time = (
        spark.sql(f"DESCRIBE HISTORY delta.`{url}`").filter("version = 0").selectExpr("string(timestamp)")
    )
    assert spark.read.format("delta").option("timestampAsOf", commit_time.first()[0]).load(url).count() == 3
    assert (
        spark.read.parquet(f"{url}/_delta_log/{2:020}.checkpoint.parquet").filter("add IS NOT NULL").count()
        == 6
    )
