"""`delta.tables.DeltaTable` and its builders."""

import datetime
import subprocess
import sys
from pathlib import Path

import pytest
from pyspark.errors import AnalysisException
from pyspark.sql import functions as F
from pyspark.sql.types import LongType, StructField

from sparkish import SparkSession
from sparkish.errors import UnsupportedError
from sparkish.sql.delta.writer import DeltaWriter
from tests.sql.rows.tables import sort_rows

# isort: split
# Importing `SparkSession` has made these importable.
from delta import DeltaTable, configure_spark_with_delta_pip
from delta.exceptions import ConcurrentAppendException

COLUMNS = "id int, name string"
ROWS = [(1, "a"), (2, "b"), (3, "c")]


@pytest.fixture
def table(create_delta_table):
    return create_delta_table(COLUMNS, ROWS)


@pytest.fixture
def delta_table(table):
    return DeltaTable.forPath(table.session, str(table.directory))


def test_update_and_delete(session, delta_table):
    frame = delta_table.toDF()
    delta_table.update("id = 1", {"name": "'x'"})
    delta_table.alias("t").update(set={"t.id": F.col("t.id") * 10})
    delta_table.delete(frame.id == 20)
    delta_table.delete(F.col("id").isin(session.range(30, 31)))
    assert frame.collect() == [(10, "x")]
    delta_table.delete()
    assert delta_table.toDF().isEmpty()


def test_merge_with_every_clause(session, table, delta_table):
    source = session.createDataFrame(
        [(1, "x", 7), (2, None, 7), (4, "y", 8), (5, "z", 9)], f"{COLUMNS}, extra int"
    )
    builder = (
        delta_table.alias("t")
        .merge(source.alias("s"), "t.id = s.id")
        .whenMatchedDelete(F.col("s.name").isNull())
        .whenMatchedUpdate("s.id < 0", {"name": F.lit("unused")})
        .whenMatchedUpdateAll()
        .whenNotMatchedInsert(condition="extra = 8", values={"id": source.id, "name": "upper(s.name)"})
        .whenNotMatchedInsertAll()
        .whenNotMatchedBySourceDelete("id < 0")
        .whenNotMatchedBySourceUpdate(set={"name": "'old'"})
    )
    assert builder.withSchemaEvolution().execute().first().asDict() == {
        "num_affected_rows": 5,
        "num_updated_rows": 2,
        "num_deleted_rows": 1,
        "num_inserted_rows": 2,
    }
    assert sort_rows(delta_table.toDF().collect()) == [
        (1, "x", 7),
        (3, "old", None),
        (4, "Y", None),
        (5, "z", 9),
    ]


def test_columns_of_data_frames(session, table, delta_table):
    source = session.createDataFrame([(1, "x")], COLUMNS)
    delta_table.merge(source, delta_table.toDF().id == source.id).whenMatchedUpdateAll().execute()
    assert table.read_rows() == [(1, "x"), *ROWS[1:]]
    derived = delta_table.toDF().filter("id = 2")
    delta_table.alias("t").merge(derived.alias("s"), "t.id = s.id").whenMatchedDelete().execute()
    delta_table.merge(
        last := delta_table.toDF().filter("id = 3"), delta_table.toDF().id == last.id
    ).whenMatchedDelete().execute()
    assert table.read_rows() == [(1, "x")]


def test_conflict_can_be_caught_and_retried(session, table, delta_table, monkeypatch):
    commit_files = DeltaWriter.commit_files

    def commit_after_an_append(*arguments):
        monkeypatch.undo()
        table.run_sql("INSERT INTO $t SELECT max(id) + 1, 'concurrent' FROM $t")
        commit_files(*arguments)

    source = session.createDataFrame([(4, "merged")], COLUMNS).alias("s")
    builder = (
        delta_table.alias("t").merge(source, "t.id = s.id").whenMatchedUpdateAll().whenNotMatchedInsertAll()
    )
    monkeypatch.setattr(DeltaWriter, "commit_files", commit_after_an_append)
    with pytest.raises(ConcurrentAppendException):
        builder.execute()
    builder.execute()
    assert table.read_rows() == [*ROWS, (4, "merged")]


def test_table_builder(session, tmp_path):
    path = str(tmp_path / "events")
    assert not DeltaTable.isDeltaTable(session, path)
    with pytest.raises(AnalysisException, match="is not a Delta table"):
        DeltaTable.forPath(session, path)
    builder = DeltaTable.create(session).location(path).comment("Events").property("owner.team", "data")
    builder.addColumns([StructField("id", LongType(), False)]).addColumn("day", "DATE", comment="UTC")
    table = builder.addColumn("year", "INT", generatedAlwaysAs="year(day)").partitionedBy("year").execute()
    session.sql(f"INSERT INTO delta.`{path}` (id, day) VALUES (1, DATE '2024-05-06')")
    DeltaTable.createIfNotExists(session).location(path).addColumns(table.toDF().schema).partitionedBy(
        ["year"]
    ).execute()

    assert DeltaTable.isDeltaTable(session, path)
    assert table.toDF().collect() == [(1, datetime.date(2024, 5, 6), 2024)]
    detail = table.detail().first()
    assert (detail.description, detail.partitionColumns, detail.properties["owner.team"]) == (
        "Events",
        ["year"],
        "data",
    )
    with pytest.raises(AnalysisException, match=r"(?i)exists"):
        builder.execute()
    DeltaTable.replace(session).location(path).addColumn("other", "STRING").execute()
    assert table.toDF().dtypes == [("other", "string")]


def test_named_table(session):
    DeltaTable.createOrReplace(session).tableName("named_rows").addColumn("id", LongType()).execute()
    try:
        session.range(3).write.insertInto("named_rows")
        DeltaTable.forName(session, "default.named_rows").delete("named_rows.id > 0")
        assert session.table("named_rows").collect() == [(0,)]
    finally:
        session.sql("DROP TABLE named_rows")
    with pytest.raises(AnalysisException, match="is not a Delta table"):
        DeltaTable.forName(session, "named_rows")


def test_maintenance(session, tmp_path):
    path = str(tmp_path / "numbers")
    session.range(0, 8, 1, 2).withColumn("part", F.col("id") % 2).write.partitionBy("part").parquet(path)
    table = DeltaTable.convertToDelta(session, f"parquet.`{path}`", "part long")
    table.optimize().where("part = 0").executeCompaction()
    table.optimize().executeZOrderBy("id")
    table.delete("id > 1")
    table.restoreToVersion(1)
    assert table.detail().first().numFiles == 3
    table.restoreToTimestamp(table.history().filter("version = 3").selectExpr("string(timestamp)").first()[0])
    table.vacuum()
    assert sort_rows(table.toDF().collect()) == [(0, 0), (1, 1)]
    operations = [row.operation for row in table.history().orderBy("version").collect()]
    assert operations[:6] == ["CONVERT", "OPTIMIZE", "OPTIMIZE", "DELETE", "RESTORE", "RESTORE"]
    assert table.history(1).count() == 1


def test_unsupported_methods_and_invalid_arguments(session, table, delta_table):
    for call, error_class, message in [
        (lambda: delta_table.generate("symlink_format_manifest"), UnsupportedError, "DeltaTable.generate"),
        (lambda: DeltaTable.create(session).clusterBy("id"), UnsupportedError, "clusterBy"),
        (lambda: DeltaTable.forPath(session, table.directory, {"a": "b"}), UnsupportedError, "hadoopConf"),
        (lambda: DeltaTable.forPath(str(table.directory), session), TypeError, "sparkSession"),
        (lambda: DeltaTable.create(session).execute(), AnalysisException, "tableName or a location"),
        (lambda: delta_table.update("id = 1"), ValueError, "set"),
        (lambda: delta_table.update(set={"id": 1}), TypeError, r"set\['id'\]"),
        (lambda: delta_table.delete(False), TypeError, "condition"),
        (lambda: delta_table.merge(session.range(1), "true").execute(), AnalysisException, "WHEN"),
    ]:
        with pytest.raises(error_class, match=message):
            call()


def test_configure_spark_with_delta_pip():
    builder = SparkSession.builder
    assert configure_spark_with_delta_pip(builder) is builder


@pytest.mark.parametrize(
    ("files", "expected_origin"),
    [
        ([], "alias"),
        (["delta/events/part-0.parquet"], "alias"),
        (["delta/__init__.py", "delta/tables.py", "delta/pip_utils.py"], "alias"),
        (["delta.py"], "user"),
        (["delta/__init__.py", "delta/tables.py"], "user"),
        (["delta/tables.py"], "user"),
    ],
)
def test_only_delta_spark_is_hidden(tmp_path, files, expected_origin):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    program = """
import sys
from pathlib import Path
from sparkish import SparkSession
import delta
print("alias" if hasattr(delta, "__all__") else "user", "sparkish.sql" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert output.split() == [expected_origin, "False"]


def test_script_imports_delta_before_pyspark(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "from delta import *\n"
        "from delta.tables import *\n"
        "import pyspark.sql\n"
        "print(DeltaTable.__name__, SparkSession is pyspark.sql.SparkSession)\n"
    )
    output = subprocess.check_output([Path(sys.executable).with_name("sparkish"), "run", script], text=True)
    assert output.split() == ["DeltaTable", "True"]
