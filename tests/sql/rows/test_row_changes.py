"""`UPDATE`, `DELETE`, `TRUNCATE` and overwrites by predicate."""

import pytest
from pyspark.errors import AnalysisException
from pyspark.sql import functions as F

from tests.sql.delta import logs
from tests.sql.delta.test_reads import create_table_with_vector

COLUMNS = "id int, name string"
ROWS = [(1, "a"), (2, "b"), (3, None)]


def test_assignments_read_the_old_row(create_delta_table):
    table = create_delta_table("a int, b int, `default` int", [(1, 2, 3)])
    assert table.run_sql("UPDATE $t SET a = b, b = a + default") == [(1,)]
    assert table.read_rows() == [(2, 4, 3)]


def test_subqueries_and_parameters(create_table):
    table = create_table(COLUMNS, ROWS)
    table.run_sql(
        """
        WITH names(id, name) AS (VALUES (1, 'x'), (2, 'y'))
        UPDATE $t t SET name = (SELECT max(name) FROM names WHERE names.id = t.id) WHERE id <> :id
        """,
        id=2,
    )
    table.run_sql("UPDATE $t SET name = DEFAULT WHERE id = 2")
    table.run_sql("DELETE FROM $t WHERE id NOT IN (SELECT NULL UNION SELECT 1)")
    table.run_sql("DELETE FROM $t WHERE id = (SELECT max(id) FROM $t)")
    assert table.read_rows() == [(1, "x"), (2, None)]


def test_random_condition_is_evaluated_once(create_delta_table):
    table = create_delta_table("id int", *([(index,) for index in range(start, 200, 2)] for start in (0, 1)))
    [(deleted_count,)] = table.run_sql("DELETE FROM $t WHERE rand() < 0.5")
    assert 0 < deleted_count < 200
    assert len(table.read_rows()) == 200 - deleted_count


def test_python_function_sees_only_the_selected_rows(create_delta_table):
    table = create_delta_table(COLUMNS, ROWS)
    table.session.udf.register("shout", lambda name: name.upper())
    table.run_sql("UPDATE $t SET name = shout(name) WHERE name IS NOT NULL")
    assert table.read_rows() == [(1, "A"), (2, "B"), (3, None)]


def test_constant_conditions_and_truncate(create_table):
    table = create_table(COLUMNS, ROWS)
    commit_count = table.count_commits()
    for condition in ("false", "NULL", "1 = 0", "name = NULL", "id > 3"):
        table.run_sql(f"DELETE FROM $t WHERE {condition}")
    assert table.count_commits() == commit_count
    with pytest.raises(AnalysisException, match="Use DELETE"):
        table.run_sql("TRUNCATE TABLE $t PARTITION (id = 1)")
    assert table.run_sql("TRUNCATE TABLE $t") == []
    assert table.read_rows() == []
    table.run_sql("MERGE INTO $t USING range(1) s ON false WHEN NOT MATCHED THEN INSERT (id) VALUES (id)")
    assert table.read_rows() == [(0, None)]


def test_overwrite_by_predicate(create_table):
    table = create_table(COLUMNS, ROWS, [(4, "b")])
    table.session.createDataFrame([(5, "b")], COLUMNS).writeTo(table.name).overwrite(F.col("name") == "b")
    assert table.read_rows() == [(1, "a"), (3, None), (5, "b")]


def test_replace_where_with_a_new_column(create_delta_table):
    table = create_delta_table(COLUMNS, ROWS)
    writer = table.session.sql("SELECT 2 AS id, 'x' AS name, true AS is_new").write.format("delta")
    writer.mode("overwrite").options(replaceWhere="id = 2", mergeSchema=True).save(str(table.directory))
    assert table.read_rows() == [(1, "a", None), (2, "x", True), (3, None, None)]


def test_view_of_a_whole_delta_table_is_a_target(create_delta_table):
    table = create_delta_table(COLUMNS, ROWS)
    reader = table.session.read.format("delta")
    frame = reader.load(str(table.directory)).cache()
    frame.createTempView("whole")
    frame.filter("id > 1").createTempView("filtered")
    frame.toDF("name", "id").createTempView("renamed")
    reader.option("versionAsOf", 1).load(str(table.directory)).createTempView("past")
    assert frame.count() == 3
    table.run_sql("DELETE FROM whole WHERE whole.id = 1")
    assert frame.count() == 2
    frame.unpersist()
    for name in ("filtered", "renamed", "past"):
        with pytest.raises(AnalysisException, match="EXPECT_TABLE_NOT_VIEW"):
            table.run_sql(f"DELETE FROM {name}")


def test_append_only_table_allows_only_inserts(create_delta_table):
    table = create_delta_table(COLUMNS, ROWS, clauses="TBLPROPERTIES (delta.appendOnly = true)")
    merge = "MERGE INTO $t t USING range(3, 5) s ON t.id = s.id WHEN"
    for text in ("DELETE FROM $t", "UPDATE $t SET id = 0", f"{merge} MATCHED THEN DELETE"):
        with pytest.raises(AnalysisException, match="APPEND_ONLY"):
            table.run_sql(text)
    assert table.run_sql(f"{merge} NOT MATCHED THEN INSERT (id) VALUES (id)") == [(1, 0, 0, 1)]


def test_plain_table_can_only_be_truncated(session):
    session.sql("CREATE TABLE plain_rows USING parquet AS SELECT 1 AS id")
    try:
        with pytest.raises(AnalysisException, match="needs a Delta or Iceberg table"):
            session.sql("DELETE FROM plain_rows")
        session.sql("TRUNCATE TABLE plain_rows")
        assert session.table("plain_rows").count() == 0
    finally:
        session.sql("DROP TABLE plain_rows")


def test_rows_of_a_deletion_vector_stay_deleted(session, tmp_path):
    path = str(tmp_path)
    create_table_with_vector(path, logs.write_deletion_vector(path, "u", [0, 2]), row_count=6)
    result = session.sql(
        f"MERGE INTO delta.`{path}` t USING range(2, 4) s ON t.id = s.id "
        "WHEN MATCHED THEN UPDATE SET id = 30 WHEN NOT MATCHED THEN INSERT (id) VALUES (-id)"
    )
    assert result.collect() == [(2, 1, 0, 1)]
    assert sorted(logs.scan_with_delta_rs(path)["id"].to_pylist()) == [-2, 1, 4, 5, 30]
