"""The rules that Delta applies to written rows. delta-rs reads the results."""

import datetime
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyspark.errors import PySparkException
from pyspark.sql import Observation
from pyspark.sql import functions as F

OVERWRITE_MODE_KEY = "spark.sql.sources.partitionOverwriteMode"
OLD_ROWS = [(1, "a"), (2, "a"), (3, "b")]


class DeltaPath:
    """A Delta table at a path."""

    def __init__(self, spark, path):
        self.spark, self.path, self.name = spark, str(path), f"delta.`{path}`"

    def save(self, query, mode="append", partition_names=None, **options):
        self.spark.sql(query).write.save(self.path, "delta", mode, partition_names, **options)

    def run_sql(self, statement, **parameters):
        self.spark.sql(statement.replace("{t}", self.name), parameters)

    def load_table(self):
        import deltalake

        return deltalake.DeltaTable(self.path)

    def read_rows(self):
        rows = self.load_table().to_pyarrow_table(engine="datafusion").to_pylist()
        return sorted((tuple(row.values()) for row in rows), key=repr)

    def read_schema(self):
        return self.spark.table(self.name).schema.simpleString()


@pytest.fixture
def missing_table(spark, tmp_path):
    return DeltaPath(spark, tmp_path / "table")


@pytest.fixture
def table(missing_table):
    missing_table.save("VALUES (1, 'a'), (2, 'a'), (3, 'b') AS v(id, p)", partition_names="p")
    return missing_table


def test_save_modes(table, raises_condition):
    with raises_condition("DELTA_PATH_EXISTS"):
        table.save("SELECT 4 AS id, 'c' AS p", "errorifexists")
    table.save("SELECT 4 AS id, 'c' AS p", "ignore")
    table.save("SELECT 'c' AS P, 5 AS ID")
    assert table.read_rows() == [*OLD_ROWS, (5, "c")]
    table.save(f"SELECT id * 2 AS id, p FROM {table.name} WHERE id > 2", "overwrite")
    assert table.read_rows() == [(10, "c"), (6, "b")]
    assert table.load_table().metadata().partition_columns == ["p"]


def test_missing_fields_are_null_and_void_fields_are_dropped(missing_table, raises_condition):
    table = missing_table
    table.save("SELECT 1 AS id, NULL AS v, named_struct('x', 1, 'v', NULL, 'y', 'a') AS s")
    table.save("SELECT NULL AS w, named_struct('Y', 'b', 'w', NULL) AS s")
    table.save("SELECT 2Y AS id, NULL AS s")
    assert table.read_rows() == [(1, {"x": 1, "y": "a"}), (2, None), (None, {"x": None, "y": "b"})]
    with raises_condition("DELTA_COMPLEX_TYPE_COLUMN_CONTAINS_NULL_TYPE"):
        table.save("SELECT array(NULL) AS a", mergeSchema=True)


@pytest.mark.parametrize(
    ("query", "arguments", "condition"),
    [
        ("SELECT 4 AS id, 1 AS extra", {}, "DELTA_METADATA_MISMATCH"),
        ("SELECT 4 AS id, 1 AS extra", {"mode": "overwrite"}, "DELTA_METADATA_MISMATCH"),
        ("SELECT 4 AS id, 1 AS extra", {"overwriteSchema": True}, "DELTA_METADATA_MISMATCH"),
        ("SELECT 4L AS id", {"mergeSchema": True}, "DELTA_FAILED_TO_MERGE_FIELDS"),
        (
            "SELECT 4 AS id",
            {"mode": "overwrite", "replaceWhere": "id"},
            "DATATYPE_MISMATCH.FILTER_NOT_BOOLEAN",
        ),
        ("SELECT 4 AS id, 4 AS ID", {}, "COLUMN_ALREADY_EXISTS"),
        (
            "SELECT 4 AS id, 'a' AS p",
            {"mode": "overwrite", "partition_names": "id"},
            "DELTA_METADATA_MISMATCH",
        ),
        (
            "SELECT 4 AS id, 'b' AS p",
            {"mode": "overwrite", "replaceWhere": "p = 'a'"},
            "DELTA_REPLACE_WHERE_MISMATCH",
        ),
        ("SELECT 4 AS id", {"mode": "overwrite", "replaceWhere": "p = 'a'"}, "DELTA_REPLACE_WHERE_MISMATCH"),
        (
            "SELECT 4 AS id, 'a' AS p",
            {"mode": "overwrite", "replaceWhere": "p = 'a'", "partitionOverwriteMode": "dynamic"},
            "DELTA_REPLACE_WHERE_WITH_DYNAMIC_PARTITION_OVERWRITE",
        ),
    ],
)
def test_rejected_save_commits_nothing(table, raises_condition, query, arguments, condition):
    with raises_condition(condition):
        table.save(query, **arguments)
    assert table.load_table().version() == 0


def test_merge_schema(missing_table, set_conf, raises_condition):
    table = missing_table
    table.save("SELECT 1S AS id, array(named_struct('x', 1)) AS a")
    table.save("SELECT 'new' AS n, array(named_struct('y', 2)) AS a, 70000 AS id", mergeSchema=True)
    assert table.read_schema() == "struct<id:int,a:array<struct<x:int,y:int>>,n:string>"
    assert sorted(table.spark.table(table.name).collect()) == [
        (1, [(1, None)], None),
        (70000, [(None, 2)], "new"),
    ]
    set_conf("spark.databricks.delta.schema.autoMerge.enabled", "true")
    with raises_condition("DELTA_METADATA_MISMATCH"):
        table.save("SELECT 1 AS b", mergeSchema=False)
    table.save("SELECT 1 AS b")
    table.run_sql("INSERT INTO {t} SELECT 1, NULL, 'x', '2', 3L AS c")
    assert table.read_schema().endswith(",n:string,b:int,c:bigint>")


def test_type_widening_and_explicit_evolution(missing_table, raises_condition):
    table = missing_table
    table.save("SELECT 1 AS id, 1L AS n", **{"delta.enableTypeWidening": "true"})
    with raises_condition("DELTA_METADATA_MISMATCH"):
        table.save("SELECT 3000000000 AS id")
    table.save("SELECT 3000000000 AS id, 2 AS n", mergeSchema=True)
    table.run_sql("INSERT WITH SCHEMA EVOLUTION INTO {t} BY NAME SELECT 'x' AS s")
    assert set(table.spark.table(table.name).collect()) == {
        (1, 1, None),
        (3000000000, 2, None),
        (None, None, "x"),
    }


def test_overwrite_schema_replaces_partitioning_and_keeps_properties(missing_table):
    table = missing_table
    table.save("SELECT 1 AS id, 'a' AS p", partition_names="p", **{"delta.checkpointInterval": "5"})
    table.save("SELECT 'x' AS id, 2 AS p", "overwrite", "p", overwriteSchema=True)
    assert table.read_rows() == [("x", 2)]
    table.save(f"SELECT p, id AS q FROM {table.name}", "overwrite", "q", overwriteSchema=True)
    metadata = table.load_table().metadata()
    assert (table.read_rows(), metadata.partition_columns) == ([(2, "x")], ["q"])
    assert metadata.configuration == {"delta.checkpointInterval": "5"}


def test_replace_where(missing_table, set_conf, raises_condition):
    table = missing_table
    with raises_condition("DELTA_REPLACE_WHERE_MISMATCH"):
        table.save("SELECT 0 AS id, 'a' AS p", "overwrite", replaceWhere="id > 0")
    table.save("VALUES (1, 'a'), (2, 'a'), (3, 'b') AS v(id, p)", "overwrite", "p", replaceWhere="id > 0")
    set_conf(OVERWRITE_MODE_KEY, "dynamic")
    table.save("SELECT 4 AS id, 'a' AS p", "overwrite", replaceWhere="id % 2 = 0")
    table.run_sql("INSERT INTO {t} REPLACE WHERE p = :p VALUES (5, :p)", p="b")
    table.spark.sql("SELECT 0 AS id, 'c' AS p").writeTo(table.name).overwrite(F.col("id") < 2)
    assert table.read_rows() == [(0, "c"), (4, "a"), (5, "b")]
    set_conf("spark.databricks.delta.replaceWhere.constraintCheck.enabled", "false")
    table.save("SELECT 6 AS id, 'b' AS p", "overwrite", replaceWhere="p <> 'b'")
    assert table.read_rows() == [(5, "b"), (6, "b")]


def test_partition_overwrites(table, set_conf):
    table.save("SELECT 4 AS id, 'b' AS p", "overwrite", partitionOverwriteMode="dynamic")
    table.run_sql("INSERT OVERWRITE {t} PARTITION (p = NULL) VALUES (5)")
    table.run_sql("INSERT OVERWRITE {t} PARTITION (p = 'a') VALUES (6)")
    assert table.read_rows() == [(4, "b"), (5, None), (6, "a")]
    set_conf(OVERWRITE_MODE_KEY, "dynamic")
    table.spark.sql("SELECT 7, NULL").write.insertInto(table.name, overwrite=True)
    assert table.read_rows() == [(4, "b"), (6, "a"), (7, None)]
    table.save("SELECT 8 AS id, 'b' AS p", "overwrite", partitionOverwriteMode="static")
    assert table.read_rows() == [(8, "b")]


def test_insert_applies_explicit_casts(missing_table, raises_condition):
    table = missing_table
    table.run_sql("CREATE TABLE {t} (id INT, day DATE, code VARCHAR(2)) USING delta")
    table.run_sql("INSERT INTO {t} VALUES ('1', '2020-01-02', 3)")
    with raises_condition("CAST_INVALID_INPUT"):
        table.run_sql("INSERT INTO {t} (id) VALUES ('x')")
    with raises_condition("EXCEED_LIMIT_LENGTH"):
        table.save("SELECT 'abc' AS code")
    assert table.read_rows() == [(1, datetime.date(2020, 1, 2), "3")]


def test_not_null_is_enforced_at_any_depth(missing_table, raises_condition):
    table, pair = missing_table, "STRUCT<x: INT NOT NULL>"
    table.run_sql(f"CREATE TABLE {{t}} (s {pair}, id INT NOT NULL) USING delta")
    for values, path in [("NULL, NULL", "id"), ("struct(nullif(id, 1)), 1", "s.x")]:
        with raises_condition("DELTA_NOT_NULL_CONSTRAINT_VIOLATED", f"column: {path}"):
            table.run_sql(f"INSERT INTO {{t}} SELECT {values} FROM range(3)")
    with raises_condition("INCOMPATIBLE_DATA_FOR_TABLE.CANNOT_FIND_DATA"):
        table.save("SELECT named_struct('x', 1) AS s")
    table.run_sql("INSERT INTO {t} SELECT NULL, NULL FROM range(3) WHERE id > 5")
    table.run_sql("INSERT INTO {t} VALUES (NULL, 1)")
    assert table.spark.table(table.name).collect() == [(None, 1)]


def test_not_null_is_enforced_in_collections(missing_table, raises_condition):
    import deltalake
    from deltalake.schema import ArrayType, Field, MapType, Schema

    table = missing_table
    fields = [Field("a", ArrayType("integer", False)), Field("m", MapType("string", "integer", False))]
    deltalake.DeltaTable.create(table.path, Schema(fields))
    for query, path in [
        ("SELECT array(1, NULL) AS a", "a.element"),
        ("SELECT map('k', NULL) AS m", "m.value"),
    ]:
        with raises_condition("DELTA_NOT_NULL_CONSTRAINT_VIOLATED", f"column: {path}"):
            table.save(query)
    table.save("SELECT array(1) AS a")
    assert table.read_rows() == [([1], None)]


def test_check_constraint_applies_only_to_written_rows(missing_table, raises_condition):
    table = missing_table
    table.save("SELECT 1L AS id")
    table.run_sql("ALTER TABLE {t} ADD CONSTRAINT positive CHECK (id > 0)")
    table.save("SELECT l.id FROM range(-5, 5) AS l JOIN range(2, 3) AS r ON l.id = r.id")
    for query in ("SELECT id FROM range(3)", "SELECT CAST(NULL AS BIGINT) AS id"):
        with raises_condition("DELTA_VIOLATE_CONSTRAINT_WITH_VALUES", r"positive \(id > 0\)"):
            table.save(query)
    with raises_condition("DELTA_VIOLATE_CONSTRAINT_WITH_VALUES"):
        table.save("SELECT 0 AS id", "overwrite", overwriteSchema=True)
    assert table.read_rows() == [(1,), (2,)]


def test_generated_columns(missing_table, raises_condition):
    table = missing_table
    table.run_sql(
        "CREATE TABLE {t} (day DATE, y INT NOT NULL GENERATED ALWAYS AS (year(day))) "
        "USING delta PARTITIONED BY (y)"
    )
    table.save("SELECT DATE'2020-01-02' AS day")
    table.run_sql("INSERT INTO {t} VALUES ('2021-01-02')")
    table.run_sql("INSERT INTO {t} VALUES ('2022-01-02', 2022)")
    with raises_condition("DELTA_VIOLATE_CONSTRAINT_WITH_VALUES", "generated column `y`"):
        table.run_sql("INSERT INTO {t} VALUES ('2022-01-02', 1999)")
    assert [year for _, year in table.read_rows()] == [2020, 2021, 2022]


def test_save_as_table_registers_an_existing_path(spark, table, raises_condition):
    frame = spark.sql("SELECT 4 AS id, 'a' AS p")
    try:
        frame.write.saveAsTable("registered", "delta", "append", "p", path=table.path)
        assert spark.table("registered").cache().count() == 4
        frame.write.saveAsTable("registered", mode="overwrite", replaceWhere="p = 'a'")
        assert sorted(spark.table("registered").collect()) == [(3, "b"), (4, "a")]
        with raises_condition("DELTA_METADATA_MISMATCH"):
            spark.range(1).toDF("x").write.saveAsTable("registered", "delta", "overwrite")
        spark.range(1).toDF("x").writeTo("registered").using("delta").replace()
        assert table.read_rows() == [(0,)]
    finally:
        spark.sql("DROP TABLE IF EXISTS registered")


def test_save_as_table_keeps_the_other_rows_of_an_earlier_run(spark, tmp_path):
    # The outcome depends on whether the database has been listed, so no other test may share it.
    spark.sql(f"CREATE DATABASE rerun LOCATION '{tmp_path}'")
    earlier_table = DeltaPath(spark, f"{tmp_path}/earlier")
    earlier_table.save("VALUES (1, 'a'), (2, 'b') AS v(id, p)")
    try:
        frame = spark.sql("SELECT 3 AS id, 'a' AS p")
        frame.write.saveAsTable("rerun.earlier", "delta", "overwrite", replaceWhere="p = 'a'")
        assert sorted(spark.table("rerun.earlier").collect()) == [(2, "b"), (3, "a")]
    finally:
        spark.sql("DROP DATABASE rerun CASCADE")


def test_observe(spark, table):
    observation = Observation()
    spark.table(table.name).observe(observation, F.sum("id").alias("total")).writeTo(table.name).append()
    assert (observation.get, len(table.read_rows())) == ({"total": 6}, 6)


def test_concurrent_appends_to_a_missing_table(missing_table):
    barrier = threading.Barrier(2)

    def append_value(value):
        barrier.wait()
        missing_table.save(f"SELECT {value} AS id")

    with ThreadPoolExecutor(2) as pool:
        errors = [future.exception() for future in [pool.submit(append_value, value) for value in (0, 1)]]
    assert missing_table.read_rows() == [(value,) for value in (0, 1) if errors[value] is None]
    for error in filter(None, errors):
        assert isinstance(error, PySparkException)
        assert error.getCondition() in ("DELTA_PROTOCOL_CHANGED", "DELTA_PATH_EXISTS")
