"""Delta's own Connect client, which the first run installs into a directory that Git ignores."""

import subprocess
import sys
from contextlib import closing

import pytest
from pyspark.sql import functions as F

from tests.checkout import ROOT
from tests.sql.server.stock_client import StockClient
from tests.sql.server.stock_worker import catch_error

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    directory = ROOT / ".venv-servers" / "delta-spark"
    if not (directory / "delta").exists():
        # Its dependency on full PySpark would hide `pyspark-client`.
        requirements = ["delta-spark==4.5.0", "importlib_metadata", "zipp"]
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "--no-deps", "--target", directory, *requirements],
            check=True,
        )
    with closing(StockClient(directory)) as client:
        yield client


def test_row_changes(run_remotely, tmp_path):
    def change_rows(spark, path):
        from delta import DeltaTable

        spark.range(5).withColumn("value", F.lit(0)).write.format("delta").save(path)
        table = DeltaTable.forPath(spark, path)
        table.delete(table.toDF()["id"] == 0)
        table.update("id = 1", {"value": F.lit(1)})
        source = spark.createDataFrame(
            [(2, 2, "a"), (3, 3, "b"), (8, 8, "c"), (9, 9, "d")], "id long, value int, note string"
        )
        counts = (
            table.alias("t")
            .merge(source.alias("s"), "t.id = s.id")
            .whenMatchedDelete(source["id"] == 3)
            .whenMatchedUpdateAll()
            .whenNotMatchedInsert("s.id = 8", {"id": "s.id"})
            .whenNotMatchedInsertAll()
            .whenNotMatchedBySourceUpdate("t.id = 4", {"value": "-1"})
            .withSchemaEvolution()
            .execute()
        )
        operations = [row.operation for row in table.history().collect()]
        return sorted(map(tuple, table.toDF().collect())), counts.first().num_inserted_rows, operations

    assert run_remotely(change_rows, str(tmp_path)) == (
        [(1, 1, None), (2, 2, "a"), (4, -1, None), (8, None, None), (9, 9, "d")],
        2,
        ["MERGE", "UPDATE", "DELETE", "WRITE"],
    )


def test_creation_and_maintenance(run_remotely, tmp_path):
    def maintain_tables(spark, directory):
        from delta import DeltaTable

        path = f"{directory}/created"
        assert not DeltaTable.isDeltaTable(spark, path)
        assert "is not a Delta table" in str(catch_error(DeltaTable.forPath(spark, path).toDF().collect))
        builder = DeltaTable.create(spark).location(path).addColumn("id", "long", comment="The key")
        builder = builder.addColumn("part", "long", generatedAlwaysAs="id % 2").partitionedBy("part")
        table = builder.property("team", "data").execute()
        assert DeltaTable.isDeltaTable(spark, path)
        for _ in range(2):
            spark.range(0, 4, 1, 1).write.format("delta").mode("append").save(path)
        table.optimize().where("part = 0").executeZOrderBy("id")
        detail = table.detail().first()
        assert (detail.numFiles, detail.partitionColumns, detail.properties["team"]) == (3, ["part"], "data")
        table.restoreToVersion(1)
        assert "retention" in str(catch_error(table.vacuum, 0)).lower()
        assert "generate is not supported" in str(catch_error(table.generate, "symlink_format_manifest"))

        spark.range(3).withColumn("part", F.lit(1)).write.partitionBy("part").parquet(
            f"{directory}/converted"
        )
        converted = DeltaTable.convertToDelta(spark, f"parquet.`{directory}/converted`", "part int")
        return table.toDF().count(), converted.toDF().count()

    assert run_remotely(maintain_tables, str(tmp_path)) == (4, 3)
