"""The grammar, the assignments and the errors of `MERGE`."""

import datetime
import json

import deltalake
import pyarrow as pa
import pytest
from pyspark.errors import AnalysisException, ParseException, PySparkException
from pyspark.sql import functions as F

from sparkish.errors import UnsupportedError
from sparkish.sql.execution.runner import StageRunner
from tests.sql.rows.tables import sort_rows

COLUMNS = "id int, name string"
ROWS = [(1, "a"), (2, "b"), (3, "c")]
UPSERT = "ON t.id = s.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"


def test_common_tables_parameters_and_subqueries(create_table):
    table = create_table(COLUMNS, ROWS)
    table.run_sql(
        """
        WITH changes(id, name) AS (VALUES (2, :name), (4, 'd'), (5, 'e')), excluded AS (SELECT 5 AS id)
        MERGE INTO $t AS t USING changes ON t.id = changes.id
        WHEN MATCHED THEN UPDATE SET t.name = concat(changes.name, (SELECT max(id) FROM excluded))
        WHEN NOT MATCHED BY TARGET AND id NOT IN (SELECT id FROM excluded) THEN INSERT (t.id) VALUES (id)
        WHEN NOT MATCHED BY SOURCE AND id > :limit THEN DELETE
        """,
        name="it's",
        limit=2,
    )
    assert table.read_rows() == [(1, "a"), (2, "it's5"), (4, None)]


def test_source_reads_the_target(create_delta_table):
    """A slowly changing dimension of type 2."""
    table = create_delta_table(
        "id int, name string, since timestamp, until timestamp", [(1, "a", None, None)]
    )
    result = table.run_sql(
        """
        WITH updates(id, name) AS (VALUES (1, 'b'), (2, 'c'))
        MERGE INTO $t t USING (
            SELECT id AS key, *, current_timestamp() AS now FROM updates
            UNION ALL SELECT NULL, u.*, current_timestamp() FROM updates u JOIN $t USING (id)
        ) s ON t.id = key AND t.until IS NULL
        WHEN MATCHED AND t.name <> s.name THEN UPDATE SET until = current_timestamp()
        WHEN NOT MATCHED THEN INSERT (id, name, since) VALUES (id, name, now)
        """
    )
    rows = table.read_rows()
    now = rows[0][3]
    assert result == [(3, 1, 0, 2)]
    assert rows == [(1, "a", None, now), (1, "b", now, None), (2, "c", now, None)]


def test_random_source_is_evaluated_once(create_delta_table):
    table = create_delta_table("id int, name string", *([(id_, "old")] for id_ in range(4)))
    draw_id = F.udf(lambda: __import__("random").randrange(4), "int").asNondeterministic()
    table.session.range(1).select(draw_id().alias("id"), F.lit("new").alias("name")).createTempView("source")
    for _ in range(3):
        assert table.run_sql(f"MERGE INTO $t t USING source s {UPSERT}") == [(1, 1, 0, 0)]
    assert [row[0] for row in table.read_rows()] == [0, 1, 2, 3]


def test_join_without_equality(create_delta_table):
    table = create_delta_table(COLUMNS, ROWS)
    table.run_sql(
        """
        MERGE INTO $t USING (VALUES (2, 3), (8, 9)) AS s(low, high) ON id BETWEEN low AND high
        WHEN MATCHED THEN UPDATE SET name = high
        WHEN NOT MATCHED THEN INSERT (id) VALUES (low)
        WHEN NOT MATCHED BY SOURCE THEN DELETE
        """
    )
    assert table.read_rows() == [(2, "3"), (3, "3"), (8, None)]


def test_values_are_computed_only_for_their_clause(create_delta_table):
    table = create_delta_table("id int, ratio int", [(0, 0), (2, 0)])
    table.run_sql(
        """
        MERGE INTO $t t USING range(3) s ON t.id = s.id
        WHEN MATCHED AND t.id <> 0 THEN UPDATE SET ratio = 10 div t.id
        WHEN NOT MATCHED AND 1 / s.id > 0 THEN INSERT (id, ratio) VALUES (id, 10 div id)
        """
    )
    assert table.read_rows() == [(0, 0), (1, 10), (2, 5)]


def test_nested_fields(create_table):
    table = create_table(
        "id int, s struct<a: int, inner: struct<b: int, c: int>>", [(1, (1, (2, 3))), (2, None)]
    )
    table.run_sql(
        """
        MERGE INTO $t t USING range(1, 4) u ON t.id = u.id
        WHEN MATCHED THEN UPDATE SET t.s.inner.b = u.id * 10
        WHEN NOT MATCHED THEN INSERT (id, s) VALUES (id, struct(struct(8 AS c, 7 AS b) AS inner, 6 AS a))
        """
    )
    assert table.read_rows() == [(1, (1, (10, 3))), (2, (None, (20, None))), (3, (6, (7, 8)))]


def test_star_ignores_other_source_columns(create_table):
    table = create_table(COLUMNS, ROWS)
    table.run_sql(f"MERGE INTO $t t USING (SELECT 'x' AS NAME, 1L AS id, 7 AS extra) s {UPSERT}")
    assert table.read_rows() == [(1, "x"), (2, "b"), (3, "c")]


def test_schema_evolution_with_star(create_table):
    table = create_table(
        "id int, name string, s struct<a: int, b: int>", [(1, "a", (1, 2)), (2, "b", (3, 4))]
    )
    source = "SELECT id, 1.5D AS score, named_struct('c', 'new', 'a', 9) AS s FROM VALUES (2L), (3L) AS v(id)"
    table.run_sql(f"MERGE WITH SCHEMA EVOLUTION INTO $t t USING ({source}) s {UPSERT}")
    expected_type = "struct<id:int,name:string,s:struct<a:int,b:int,c:string>,score:double>"
    assert table.session.table(table.name).schema.simpleString() == expected_type
    assert table.read_rows() == [
        (1, "a", (1, 2, None), None),
        (2, "b", (9, 4, "new"), 1.5),
        (3, None, (9, None, "new"), 1.5),
    ]


def test_auto_merge_adds_only_assigned_columns(create_delta_table):
    table = create_delta_table(COLUMNS, ROWS[:2])
    text = """
        MERGE INTO $t t USING (SELECT :id AS id, 7 AS used, 8 AS unused) s ON t.id = s.id
        WHEN MATCHED THEN UPDATE SET t.used = s.used
    """
    with pytest.raises(AnalysisException, match="UNRESOLVED_COLUMN"):
        table.run_sql(text, id=1)
    table.session.conf.set("spark.databricks.delta.schema.autoMerge.enabled", "true")
    table.run_sql(text, id=9)
    assert table.read_rows() == [(1, "a", None), (2, "b", None)]
    table.run_sql(text, id=1)
    assert table.read_rows() == [(1, "a", 7), (2, "b", None)]


def test_generated_columns_and_constraints(create_delta_table):
    table = create_delta_table(
        "id int NOT NULL, t timestamp_ntz, day date GENERATED ALWAYS AS (CAST(t AS DATE))",
        clauses="PARTITIONED BY (day)",
    )
    table.run_sql("ALTER TABLE $t ADD CONSTRAINT positive CHECK (id > 0)")
    text = f"MERGE INTO $t t USING (SELECT :id AS id, :t AS t) s {UPSERT}"
    table.run_sql(text, id=1, t="2024-01-01 10:00:00")
    table.run_sql(text, id=1, t="2024-01-02 10:00:00")
    table.run_sql("UPDATE $t SET t = t + INTERVAL 1 DAY")
    for id_, message in ((None, "NOT NULL"), (0, "positive"), (2**31, "CAST_OVERFLOW")):
        with pytest.raises(PySparkException, match=message):
            table.run_sql(text, id=id_, t=None)
    with pytest.raises(PySparkException, match="generated column"):
        table.run_sql("UPDATE $t SET day = DATE '2000-01-01'")
    assert table.read_rows() == [(1, datetime.datetime(2024, 1, 3, 10), datetime.date(2024, 1, 3))]


def test_duplicate_source_rows(create_table):
    table = create_table(COLUMNS, ROWS)
    prefix = "MERGE INTO $t t USING (VALUES (1, 'x'), (1, 'y')) s(id, name) ON t.id = s.id WHEN MATCHED"
    condition = "DELTA_MULTIPLE_SOURCE_ROW" if table.provider == "delta" else "MERGE_CARDINALITY_VIOLATION"
    with pytest.raises(PySparkException, match=condition):
        table.run_sql(f"{prefix} THEN UPDATE SET *")
    table.run_sql(f"{prefix} AND s.name = 'y' THEN UPDATE SET *")
    assert table.read_rows() == [(1, "y"), *ROWS[1:]]
    table.run_sql(f"{prefix} THEN DELETE")
    assert table.read_rows() == ROWS[1:]


def test_invalid_statements_change_nothing(create_delta_table):
    table = create_delta_table("id int, name string, s struct<a: int>", [(1, "a", (1,))])
    table.run_sql("CREATE TEMPORARY VIEW source AS SELECT 1 AS id, 'x' AS name")
    commit_count = table.count_commits()
    for clauses, error_class, condition in [
        ("", ParseException, "MERGE_WITHOUT_WHEN"),
        ("WHEN MATCHED THEN DELETE WHEN MATCHED THEN DELETE", ParseException, "NON_LAST_MATCHED_CLAUSE"),
        ("WHEN NOT MATCHED THEN INSERT (id) VALUES (1, 2)", ParseException, "VALUE_COUNT_MISMATCH"),
        ("WHEN NOT MATCHED THEN DELETE", ParseException, "PARSE_SYNTAX_ERROR"),
        ("WHEN NOT MATCHED BY SOURCE THEN UPDATE SET *", ParseException, "PARSE_SYNTAX_ERROR"),
        ("WHEN MATCHED THEN UPDATE SET *", AnalysisException, "the source has only"),
        ("WHEN MATCHED THEN UPDATE SET name = name", AnalysisException, "AMBIGUOUS_REFERENCE"),
        ("WHEN MATCHED THEN UPDATE SET u.name = 'x'", AnalysisException, "UNRESOLVED_COLUMN"),
        ("WHEN MATCHED THEN UPDATE SET id = 1, t.id = 2", AnalysisException, "conflicting"),
        ("WHEN MATCHED THEN UPDATE SET s = NULL, s.a = 2", AnalysisException, "conflicting"),
        ("WHEN MATCHED THEN UPDATE SET name.a = 2", AnalysisException, "not a struct"),
        ("WHEN MATCHED THEN UPDATE SET id = array(1)", AnalysisException, "CANNOT_SAFELY_CAST"),
        ("WHEN MATCHED THEN UPDATE SET id = max(u.id)", AnalysisException, "aggregate"),
        ("WHEN MATCHED AND t.id THEN DELETE", AnalysisException, "BOOLEAN"),
        ("WHEN NOT MATCHED THEN INSERT (id) VALUES (t.id)", AnalysisException, "UNRESOLVED_COLUMN"),
        ("WHEN NOT MATCHED BY SOURCE AND u.id = 1 THEN DELETE", AnalysisException, "UNRESOLVED_COLUMN"),
        ("AND rand() < 0.5 WHEN MATCHED THEN DELETE", AnalysisException, "NON_DETERMINISTIC"),
    ]:
        with pytest.raises(error_class, match=condition):
            table.run_sql(f"MERGE INTO $t t USING source u ON t.id = u.id {clauses}")
    assert table.count_commits() == commit_count


def test_merge_into_of_a_data_frame(create_table):
    table = create_table(COLUMNS, ROWS)
    source = table.session.createDataFrame([(1, "x"), (2, None), (4, "y")], COLUMNS)
    target_id = F.col(f"{table.name}.id")
    writer = source.mergeInto(table.name, target_id == source.id)
    writer = writer.whenMatched(source.name.isNull()).delete().whenMatched().updateAll()
    writer = writer.whenNotMatched().insert({"id": source.id, "name": F.upper(source.name)})
    writer.whenNotMatchedBySource().update({"name": F.lit("old")}).merge()
    assert table.read_rows() == [(1, "x"), (3, "old"), (4, "Y")]


def test_result_and_history_equal_those_of_delta_rs(session, tmp_path):
    target = pa.table({"id": [*range(40), None], "part": [*"abcd" * 10, None], "amount": [*range(41)]})
    source = pa.table(
        {"id": [None, *range(25, 55)], "part": ["a", *"bcd" * 10], "amount": [None, *range(30)]}
    )
    paths = [str(tmp_path / name) for name in ("ours", "theirs")]
    for path in paths:
        deltalake.write_deltalake(path, target, partition_by=["part"])
    expected = (
        deltalake.DeltaTable(paths[1])
        .merge(source, "t.id = s.id", source_alias="s", target_alias="t")
        .when_matched_delete("s.amount < 3")
        .when_matched_update({"amount": "t.amount + s.amount", "part": "s.part"}, "t.part <> 'b'")
        .when_not_matched_insert_all("s.amount IS NULL OR s.amount > 20")
        .when_not_matched_by_source_delete("t.amount < 5")
        .when_not_matched_by_source_update({"amount": "0"}, "t.part = 'c'")
        .execute()
    )
    session.sql(
        f"""
        MERGE INTO delta.`{paths[0]}` t USING {{source}} s ON t.id = s.id
        WHEN MATCHED AND s.amount < 3 THEN DELETE
        WHEN MATCHED AND t.part <> 'b' THEN UPDATE SET amount = t.amount + s.amount, part = s.part
        WHEN NOT MATCHED AND s.amount IS NULL OR s.amount > 20 THEN INSERT *
        WHEN NOT MATCHED BY SOURCE AND t.amount < 5 THEN DELETE
        WHEN NOT MATCHED BY SOURCE AND t.part = 'c' THEN UPDATE SET amount = 0
        """,
        source=session.createDataFrame(source),
    )

    ours, theirs = (pa.table(deltalake.DeltaTable(path).scan()).to_pylist() for path in paths)
    assert sort_rows(row.values() for row in ours) == sort_rows(row.values() for row in theirs)
    [commit] = deltalake.DeltaTable(paths[0]).history(1)
    assert commit["operation"] == "MERGE"
    assert json.loads(commit["operationParameters"]["predicate"]) == ["t.id = s.id"]
    for action in ("Inserted", "Updated", "Deleted", "Copied"):
        actual_count = int(commit["operationMetrics"][f"numTargetRows{action}"])
        assert actual_count == expected[f"num_target_rows_{action.lower()}"]


def test_keys_and_values_of_every_type(session, create_delta_table):
    values = [
        *("id = 0", "tinyint(id)", "float(id)", "if(id = 0, double('nan'), id)", "id * 1.25", "string(id)"),
        *("binary(string(id))", "date '1500-01-01' + int(id)", "timestamp_micros(id + 1500)"),
        *("timestamp_ntz '2020-01-01 00:00:00.000123' + make_dt_interval(id)", "array(id)", "struct(id)"),
    ]
    items = ", ".join(f"{value} AS c{index}" for index, value in enumerate(values))
    rows = session.sql(f"SELECT id, {items}, map(id, 1) AS counts FROM range(3)")
    table = create_delta_table(rows.schema.toDDL())
    rows.filter("id < 2").writeTo(table.name).append()
    rows.createTempView("source")
    condition = " AND ".join(f"t.c{index} = s.c{index}" for index in range(len(values)))
    result = table.run_sql(f"MERGE INTO $t t USING source s {UPSERT.replace('t.id = s.id', condition)}")
    assert result == [(3, 2, 0, 1)]
    assert str(session.table(table.name).orderBy("id").collect()) == str(rows.collect())


def test_subquery_of_both_sides_needs_an_inner_join(create_delta_table):
    table = create_delta_table(COLUMNS, ROWS)
    merge = """
        MERGE INTO $t t USING range(2) s
        ON EXISTS (SELECT 1 FROM range(1, 3) r WHERE r.id = t.id AND r.id = s.id)
        WHEN MATCHED THEN DELETE
    """
    with pytest.raises(UnsupportedError, match="both sides"):
        table.run_sql(f"{merge} WHEN NOT MATCHED THEN INSERT (id) VALUES (id)")
    table.run_sql(merge)
    assert table.read_rows() == ROWS[1:]


def test_duplicate_matches_are_counted_at_any_row_index(create_delta_table):
    table = create_delta_table(COLUMNS, [(index, "a") for index in range(200)])
    merge = (
        "MERGE INTO $t t USING (SELECT id FROM range(0, 300, 2) UNION ALL SELECT -186) s ON t.id = abs(s.id)"
    )
    with pytest.raises(PySparkException, match="Multiple source rows"):
        table.run_sql(
            f"{merge} WHEN MATCHED AND s.id < 0 THEN DELETE WHEN MATCHED THEN UPDATE SET name = 'b'"
        )
    result = table.run_sql(f"{merge} WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT (id) VALUES (id)")
    assert result == [(150, 0, 100, 50)]
    assert sorted(row[0] for row in table.read_rows()) == [*range(1, 200, 2), *range(200, 300, 2)]


def test_small_merge_needs_no_shuffle(create_delta_table, monkeypatch):
    table = create_delta_table(COLUMNS, ROWS)
    monkeypatch.delattr(StageRunner, "run_shuffles")
    table.run_sql(f"MERGE INTO $t t USING (VALUES (3, 'x'), (4, 'y')) s(id, name) {UPSERT}")
    monkeypatch.undo()
    assert (table.read_rows(), len(table.list_files())) == ([*ROWS[:2], (3, "x"), (4, "y")], 1)
