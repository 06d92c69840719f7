"""Names of Delta and Iceberg tables, the statements on them, and what the catalog shows."""

import pytest
from pyspark.errors import AnalysisException

from sparkish.errors import UnsupportedError
from tests.sql.catalog.queries import get_condition, run_sql


def test_sessions_share_tables_but_not_the_current_database(session, spark):
    run_sql(session, "CREATE TABLE t AS SELECT 1 AS a; CREATE VIEW v AS SELECT * FROM t")
    assert spark.catalog.currentDatabase() == "default"
    assert run_sql(spark, "INSERT INTO db.t VALUES (2); TABLE db.v") == [(1,), (2,)]


def test_hive_support_without_a_metastore_creates_tables_and_warns(session, caplog):
    session.conf.set("spark.sql.catalogImplementation", "hive")
    session.range(1).write.saveAsTable("t")
    assert run_sql(session, "CREATE VIEW v AS TABLE t; TABLE v") == [(0,)]
    assert "the name db.t ends with this app" in caplog.text
    for statement in ("TABLE other", "USE other"):
        with pytest.raises(AnalysisException, match="there is no Hive metastore"):
            session.sql(statement)


@pytest.mark.parametrize(
    "key, value",
    [
        ("hive.metastore.uris", "thrift://127.0.0.1:9083"),
        ("spark.hadoop.hive.metastore.client.factory.class", "com.example.Factory"),
        ("spark.sql.catalog.spark_catalog", "org.apache.iceberg.spark.SparkSessionCatalog"),
    ],
)
def test_no_table_is_created_for_a_program_that_configures_a_metastore(session, tmp_path, key, value):
    session.conf.set("spark.sql.catalogImplementation", "hive")
    session.conf.set(key, value)
    for statement in ("CREATE TABLE t AS SELECT 1 AS a", "CREATE VIEW v AS SELECT 1 AS a"):
        with pytest.raises(UnsupportedError, match=f"Hive metastore that {key}"):
            session.sql(statement)
    assert run_sql(session, "CREATE TEMPORARY VIEW v AS SELECT 1; TABLE v") == [(1,)]
    assert list(tmp_path.iterdir()) == []


def test_a_catalog_is_opened_only_when_it_is_named(session):
    session.conf.set("spark.sql.catalog.spark_catalog", "org.apache.spark.sql.delta.catalog.DeltaCatalog")
    session.conf.set("spark.sql.catalog.other", "com.example.Catalog")
    assert run_sql(session, "CREATE TABLE t (a INT); SHOW CATALOGS") == [
        ("lake",),
        ("other",),
        ("spark_catalog",),
    ]
    with pytest.raises(UnsupportedError, match=r"com\.example\.Catalog"):
        session.table("other.db.t")
    assert get_condition(session, "SET CATALOG missing") == "CATALOG_NOT_FOUND"


def test_secrets_are_redacted(session):
    options = "('password' = 'hunter2', 'url' = 'x://h?p=hunter2', 'fs_credential' = 'hunter2')"
    run_sql(session, f"CREATE TABLE t (a INT) OPTIONS {options} TBLPROPERTIES {options}")
    run_sql(session, f"ALTER DATABASE db SET PROPERTIES {options}")
    session.conf.set("spark.sql.catalog.lake.jdbc.password", "hunter2")
    for statement in (
        "DESCRIBE EXTENDED t",
        "SHOW CREATE TABLE t",
        "SHOW TBLPROPERTIES t",
        "DESCRIBE DATABASE EXTENDED db",
        "SET",
    ):
        text = repr(run_sql(session, statement))
        assert "(redacted)" in text and "hunter2" not in text
    assert "hunter2" not in repr(session.catalog.getTableProperties("t"))
    with pytest.raises(AnalysisException) as error:
        session.sql(f"ALTER DATABASE db SET DBPROPERTIES {options} x")
    assert "hunter2" not in str(error.value)


def test_delta_time_travel_never_reads_the_cached_version(session, tmp_path):
    path = f"{tmp_path}/t"
    run_sql(session, f"CREATE TABLE t USING delta LOCATION '{path}' AS SELECT 1 AS a")
    by_path = session.read.format("delta").load(path).cache()
    run_sql(session, "CACHE TABLE t")
    assert by_path.count() == 1
    assert run_sql(session, f"INSERT INTO delta.`{path}` VALUES (2); TABLE t") == [(1,), (2,)]
    assert by_path.count() == 2
    assert run_sql(session, "SELECT old.a FROM t FOR VERSION AS OF 0 old") == [(1,)]
    assert session.read.option("versionAsOf", 0).table("t").count() == 1
    assert session.read.format("delta").load(f"{path}@v0").count() == 1
    latest = "(SELECT max(timestamp) FROM {history})"
    history = session.sql("DESCRIBE HISTORY t")
    assert session.sql(f"SELECT * FROM t TIMESTAMP AS OF {latest}", history=history).count() == 2


def test_time_travel_options_are_refused_for_a_view(session):
    run_sql(session, "CREATE TABLE t (a INT) USING delta; CREATE VIEW v AS TABLE t")
    with pytest.raises(AnalysisException, match="TIME_TRAVEL"):
        session.read.option("versionAsOf", 0).table("v")


def test_a_replaced_delta_table_keeps_its_location(session, tmp_path):
    run_sql(session, "CREATE TABLE t USING delta AS SELECT 1 AS a")
    statement = f"REPLACE TABLE t (a INT) USING delta LOCATION '{tmp_path}/other'"
    assert get_condition(session, statement) == "DELTA_TABLE_LOCATION_MISMATCH"
    assert run_sql(session, "REPLACE TABLE t AS SELECT 2 AS a; SELECT * FROM t VERSION AS OF 0") == [(1,)]


def test_delta_paths_that_are_not_tables(session, tmp_path):
    for name, expected in (("missing", "PATH_NOT_FOUND"), ("", "DELTA_MISSING_DELTA_TABLE")):
        with pytest.raises(AnalysisException) as error:
            session.read.format("delta").load(f"{tmp_path}/{name}")
        assert error.value.getCondition() == expected
    assert not session.catalog.tableExists(f"delta.`{tmp_path}`")


def test_an_existing_delta_table_must_match_its_definition(session, tmp_path):
    clauses = f"USING delta LOCATION '{tmp_path}/t'"
    columns = "(a INT NOT NULL, b INT GENERATED ALWAYS AS (a + 1), p INT)"
    definition = f"{columns} {clauses} PARTITIONED BY (p) TBLPROPERTIES (k = 'v', delta.minWriterVersion = 4)"
    run_sql(session, f"CREATE TABLE t {definition}; INSERT INTO t (a, p) VALUES (1, 3); DROP TABLE t")
    for old, new, expected in (
        ("p INT", "p STRING", "DELTA_CREATE_TABLE_SCHEME_MISMATCH"),
        ("a + 1", "a + 2", "DELTA_CREATE_TABLE_SCHEME_MISMATCH"),
        ("BY (p)", "BY (a)", "DELTA_CREATE_TABLE_WITH_DIFFERENT_PARTITIONING"),
        ("'v'", "'w'", "DELTA_CREATE_TABLE_WITH_DIFFERENT_PROPERTY"),
        ("a + 1", "a + 1L", "DELTA_GENERATED_COLUMNS_EXPR_TYPE_MISMATCH"),
        ("a + 1", "b", "DELTA_INVALID_GENERATED_COLUMN_REFERENCES"),
        ("a + 1", "max(a)", "DELTA_NON_DETERMINISTIC_EXPRESSION_IN_GENERATED_COLUMN"),
    ):
        assert get_condition(session, f"CREATE TABLE t {definition.replace(old, new)}") == expected
    assert run_sql(session, f"CREATE TABLE IF NOT EXISTS t {definition}; TABLE t") == [(1, 2, 3)]


def test_a_constraint_is_checked_against_existing_and_new_rows(session):
    run_sql(session, "CREATE TABLE t USING delta AS SELECT * FROM VALUES (1), (NULL) AS t(a)")
    add = "ALTER TABLE t ADD CONSTRAINT c CHECK"
    assert get_condition(session, f"{add} (a > 0)") == "DELTA_NEW_CHECK_CONSTRAINT_VIOLATION"
    assert get_condition(session, f"{add} (a)") == "DELTA_NON_BOOLEAN_CHECK_CONSTRAINT"
    with pytest.raises(UnsupportedError, match="ADD CONSTRAINT"):
        session.sql("ALTER TABLE t SET TBLPROPERTIES (delta.constraints.c = 'a > 5')")
    with pytest.raises((AnalysisException, UnsupportedError)):
        session.sql("ALTER TABLE t ALTER COLUMN a SET NOT NULL")
    run_sql(session, f"{add} (a > 0 OR a IS NULL)")
    assert get_condition(session, f"{add} (true)") == "DELTA_CONSTRAINT_ALREADY_EXISTS"
    run_sql(session, "CREATE TABLE u LIKE t")
    for name in ("t", "u"):
        with pytest.raises(Exception, match="DELTA_VIOLATE_CONSTRAINT"):
            session.sql(f"INSERT INTO {name} VALUES (0)")
    run_sql(session, "ALTER TABLE t DROP CONSTRAINT C; ALTER TABLE t DROP CONSTRAINT IF EXISTS c")
    assert run_sql(session, "INSERT INTO t VALUES (0); TABLE t") == [(0,), (1,), (None,)]


@pytest.mark.parametrize(
    "name, clauses",
    [("t", "USING delta TBLPROPERTIES (delta.columnMapping.mode = 'name')"), ("lake.db.t", "")],
)
def test_columns_are_altered(session, name, clauses):
    run_sql(session, f"CREATE TABLE {name} (a INT NOT NULL, s STRUCT<x: INT>, z INT) {clauses}")
    run_sql(session, f"INSERT INTO {name} VALUES (1, struct(2), 3)")
    for action in (
        "ADD COLUMNS (b STRING COMMENT 'b' FIRST, S.y INT, c INT AFTER B)",
        "RENAME COLUMN A TO renamed",
        "ALTER COLUMN renamed DROP NOT NULL",
        "ALTER COLUMN s AFTER c",
        "CHANGE COLUMN c COMMENT 'c'",
        "DROP COLUMNS IF EXISTS (Z, missing)",
    ):
        session.sql(f"ALTER TABLE {name} {action}")
    assert list(map(tuple, session.sql(f"DESCRIBE {name}").collect())) == [
        ("b", "string", "b"),
        ("c", "int", "c"),
        ("s", "struct<x:int,y:int>", None),
        ("renamed", "int", None),
    ]
    assert run_sql(session, f"TABLE {name}") == [(None, None, (2, None), 1)]
    run_sql(session, f"COMMENT ON TABLE {name} IS 'text'")
    assert session.catalog.getTable(name).description == "text"


def test_statements_on_an_iceberg_catalog(session):
    run_sql(session, "CREATE NAMESPACE IF NOT EXISTS lake.sales COMMENT 'c'; USE lake.sales")
    assert run_sql(session, "SELECT current_catalog(), current_database()") == [("lake", "sales")]
    run_sql(
        session, "CREATE TABLE t (id BIGINT, d DATE) USING iceberg PARTITIONED BY (month(D), bucket(4, id))"
    )
    run_sql(session, "INSERT INTO t VALUES (1, DATE '2020-01-02'); CACHE TABLE t")
    [(snapshot_id,)] = run_sql(session, "SELECT snapshot_id FROM lake.sales.t.snapshots")
    run_sql(session, "ALTER TABLE t DROP PARTITION FIELD bucket(4, id); INSERT INTO t VALUES (2, NULL)")
    assert run_sql(session, "SELECT lake.sales.t.id FROM t") == [(1,), (2,)]
    assert run_sql(session, f"SELECT id FROM sales.t VERSION AS OF {snapshot_id}") == [(1,)]
    assert session.read.format("iceberg").load("lake.sales.t").count() == 2
    assert ("Part 0", "months(d)", "") in run_sql(session, "DESCRIBE EXTENDED t")
    assert "PARTITIONED BY (months(d))" in session.catalog.getCreateTableString("t")
    run_sql(session, "ALTER TABLE t RENAME TO lake.sales.u; CREATE TABLE like_u LIKE u")
    assert run_sql(session, "SHOW TABLES") == [("sales", "like_u", False), ("sales", "u", False)]
    assert [database.description for database in session.catalog.listDatabases()] == ["c"]
    assert get_condition(session, "DROP NAMESPACE sales") == "SCHEMA_NOT_EMPTY"
    assert run_sql(session, "DROP NAMESPACE sales CASCADE; SHOW NAMESPACES") == []
    assert run_sql(session, "USE spark_catalog; SHOW CURRENT NAMESPACE") == [("spark_catalog", "default")]


def test_the_default_catalog_resolves_unqualified_names(session):
    other = session.newSession()
    for key, value in session.conf.getAll.items():
        other.conf.set(key, value)
    other.conf.set("spark.sql.defaultCatalog", "lake")
    assert run_sql(
        other, "CREATE TEMPORARY VIEW v AS SELECT 1 AS a; CREATE TABLE db.t AS TABLE v; TABLE db.t"
    ) == [(1,)]
    assert session.catalog.tableExists("lake.db.t") and not session.catalog.tableExists("db.t")


def test_show_create_table_gives_a_statement_that_creates_the_table(session):
    run_sql(
        session,
        r"CREATE TABLE t (`a b` VARCHAR(2) COMMENT 'it\'s \\', m MAP<STRING, STRUCT<x: INT>>) USING json",
    )
    statement = session.catalog.getCreateTableString("t")
    run_sql(session, f"DROP TABLE t; {statement}")
    assert session.catalog.getCreateTableString("t") == statement
