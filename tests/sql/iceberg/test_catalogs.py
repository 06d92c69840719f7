"""Each kind of catalog against a real server, with pyiceberg's own client as the other party."""

import json
import os
import sqlite3
import sys
import threading
import traceback
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow as pa
import pytest
from pyspark.errors import AnalysisException, PySparkException

from sparkish.errors import UnsupportedError
from sparkish.sql.iceberg.metastores.rest import RestMetastore
from tests.sql.iceberg import lakes
from tests.sql.iceberg.lakes import Lake

SERVER_FIXTURES = {"postgresql+psycopg": "postgresql_database", "mysql+pymysql": "mariadb_database"}


@pytest.fixture(params=["sqlite", *SERVER_FIXTURES, "hadoop", "hadoop-s3", "rest"])
def any_lake(request, spark, tmp_path):
    if request.param == "sqlite":
        return Lake(spark, *lakes.build_sqlite_properties(tmp_path))
    if request.param == "hadoop":
        return Lake(spark, {"type": "hadoop", "warehouse": str(tmp_path)})
    if request.param in SERVER_FIXTURES:
        database = request.getfixturevalue(SERVER_FIXTURES[request.param])
        login = {f"jdbc.{key}": value for key, value in database.properties.items()}
        address = f"{database.user}:{database.password}@{database.host}:{database.port}/{database.name}"
        return Lake(
            spark,
            {
                "catalog-impl": "org.apache.iceberg.jdbc.JdbcCatalog",
                "uri": database.url,
                "warehouse": tmp_path,
                **login,
            },
            {"type": "sql", "uri": f"{request.param}://{address}", "warehouse": str(tmp_path)},
        )
    server = request.getfixturevalue("s3_server")
    if request.param == "rest":
        return Lake(spark, *lakes.build_rest_properties(server))
    warehouse = f"s3://{server.create_bucket()}/warehouse"
    return Lake(spark, {"type": "hadoop", "warehouse": warehouse, **lakes.build_s3_properties(server)})


def test_life_cycle_of_a_table(any_lake):
    lake = any_lake
    lake.run("CREATE NAMESPACE lake.db", "CREATE TABLE lake.db.empty (id BIGINT) USING iceberg")
    lake.run("CREATE TABLE lake.db.t PARTITIONED BY (bucket(2, id)) AS SELECT id FROM range(3)")
    assert lake.run("SHOW NAMESPACES IN lake") == [("db",)]
    assert [row[1] for row in lake.run("SHOW TABLES IN lake.db")] == ["empty", "t"]
    lake.run("ALTER TABLE lake.db.t ADD COLUMN s STRING", "INSERT INTO lake.db.t VALUES (3, 'x')")
    lake.run("DELETE FROM lake.db.t WHERE id = 1")
    assert lake.read_ids() == lake.read_ids_independently() == [0, 2, 3]
    assert lake.run("SELECT count(*) FROM lake.db.t.snapshots") == [(3,)]
    lake.run("CREATE OR REPLACE TABLE lake.db.t AS SELECT 'a' AS id")
    assert lake.read_ids() == lake.read_ids_independently() == ["a"]
    for statement, condition in [
        ("CREATE TABLE lake.db.t (id INT)", "TABLE_OR_VIEW_ALREADY_EXISTS"),
        ("CREATE NAMESPACE lake.db", "SCHEMA_ALREADY_EXISTS"),
        ("DROP NAMESPACE lake.db", "SCHEMA_NOT_EMPTY"),
        ("SHOW TABLES IN lake.missing", "SCHEMA_NOT_FOUND"),
        ("SELECT * FROM lake.db.missing", "TABLE_OR_VIEW_NOT_FOUND"),
    ]:
        with pytest.raises(AnalysisException, match=condition):
            lake.run(statement)
    lake.run("DROP TABLE lake.db.t PURGE", "DROP TABLE lake.db.empty", "DROP NAMESPACE IF EXISTS lake.db")
    assert lake.run("SHOW NAMESPACES IN lake") == []


@pytest.mark.parametrize(
    "any_lake",
    [
        "sqlite",
        "hadoop",
        "rest",
        *(pytest.param(name, marks=pytest.mark.slow) for name in (*SERVER_FIXTURES, "hadoop-s3")),
    ],
    indirect=True,
)
def test_a_commit_on_stale_metadata_is_rejected(any_lake):
    from pyiceberg.table.update import RemoveSnapshotRefUpdate

    from sparkish.sql.iceberg.metastores.interface import StaleMetadataError

    any_lake.run("CREATE NAMESPACE lake.db", "CREATE TABLE lake.db.t AS SELECT 1 AS id")
    stale = any_lake.get_table().state
    any_lake.run("INSERT INTO lake.db.t VALUES (2)")
    with pytest.raises(StaleMetadataError):
        stale.metastore.commit_table(stale, [RemoveSnapshotRefUpdate(ref_name="main")])
    assert any_lake.read_ids() == [1, 2]


@pytest.mark.parametrize("any_lake", ["rest"], indirect=True)
def test_rest_commit_between_the_load_and_the_commit(any_lake, intercept_commit):
    lake = any_lake

    def run_concurrently(statement, concurrent_statement):
        intercept_commit(lambda commit: (lake.run(concurrent_statement), commit())[1], RestMetastore)
        lake.run(statement)

    create, insert = "CREATE TABLE lake.db.t AS SELECT {} AS id", "INSERT INTO lake.db.t VALUES ({})"
    update = "UPDATE lake.db.t SET id = {} WHERE id = {}"
    lake.run("CREATE NAMESPACE lake.db")
    with pytest.raises(AnalysisException, match="TABLE_OR_VIEW_ALREADY_EXISTS"):
        run_concurrently(create.format(0), create.format(1))
    run_concurrently(insert.format(2), insert.format(3))
    run_concurrently(update.format(20, 2), insert.format(4))
    with pytest.raises(PySparkException, match="CONCURRENT_MODIFICATION"):
        run_concurrently(update.format(30, 3), update.format(31, 3))
    with pytest.raises(PySparkException, match="CONCURRENT_MODIFICATION"):
        run_concurrently("ALTER TABLE lake.db.t ADD COLUMN a INT", "ALTER TABLE lake.db.t ADD COLUMN b INT")
    assert lake.read_ids() == lake.read_ids_independently() == [1, 4, 20, 31]
    assert lake.spark.table("lake.db.t").columns == ["id", "b"]


@pytest.mark.parametrize("any_lake", ["sqlite", *SERVER_FIXTURES, "rest"], indirect=True)
def test_tables_of_another_client(any_lake):
    lake, rows = any_lake, pa.table({"id": [1, 2]})
    lake.client.create_namespace("db", {"team": "data"})
    lake.client.create_table("db.t", rows.schema).append(rows)
    lake.run("INSERT INTO lake.db.t VALUES (3)")
    lake.load_table().append(pa.table({"id": [4]}))
    assert lake.read_ids() == lake.read_ids_independently() == [1, 2, 3, 4]


def test_jdbc_catalog_with_the_tables_of_java_without_views(lake, tmp_path):
    with closing(sqlite3.connect(tmp_path / "catalog.db", isolation_level=None)) as database:
        database.executescript("""
            CREATE TABLE iceberg_tables(catalog_name VARCHAR(255) NOT NULL,
                table_namespace VARCHAR(255) NOT NULL, table_name VARCHAR(255) NOT NULL,
                metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000),
                PRIMARY KEY (catalog_name, table_namespace, table_name));
            CREATE TABLE iceberg_namespace_properties(catalog_name VARCHAR(255) NOT NULL,
                namespace VARCHAR(255) NOT NULL, property_key VARCHAR(255), property_value VARCHAR(1000),
                PRIMARY KEY (catalog_name, namespace, property_key));
            INSERT INTO iceberg_namespace_properties
                VALUES ('lake', 'a.b', 'exists', 'true'), ('other', 'c', 'k', 'v')
        """)
        lake.run("CREATE TABLE lake.a.b.t AS SELECT 1 AS id", "INSERT INTO lake.a.b.t VALUES (2)")
        lake.run("ALTER TABLE lake.a.b.t RENAME TO lake.a.b.u")
        [row] = database.execute("SELECT * FROM iceberg_tables")
    directory = f"{tmp_path}/warehouse/a/b/t/metadata"
    assert row[:3] == ("lake", "a.b", "u")
    assert [location.split("-")[:-5] for location in row[3:]] == [
        f"{directory}/0000{i}".split("-") for i in (1, 0)
    ]
    assert lake.run("SHOW NAMESPACES IN lake") == [("a",)]
    assert lake.read_ids("lake.a.b.u") == [1, 2]


def test_namespace_properties_and_table_defaults(spark, tmp_path):
    properties, client_properties = lakes.build_sqlite_properties(tmp_path)
    properties |= {
        "table-default.a": "1",
        "table-default.b": "1",
        "table-override.c": "1",
        "default-namespace": "db",
    }
    lake = Lake(spark, properties, client_properties)
    lake.run(f"CREATE NAMESPACE lake.db LOCATION '{tmp_path}/other' WITH PROPERTIES (k = 'v')", "USE lake")
    lake.run("CREATE TABLE t (id INT COMMENT 'key') COMMENT 'text' OPTIONS (b '2') TBLPROPERTIES (c '2')")
    table = lake.load_table()
    assert {key: table.properties[key] for key in "abc"} == {"a": "1", "b": "2", "c": "1"}
    assert (table.location(), table.properties["comment"]) == (f"{tmp_path}/other/t", "text")
    assert table.schema().find_field("id").doc == "key"
    assert lake.client.load_namespace_properties("db")["k"] == "v"


def test_only_purge_deletes_files(lake, tmp_path):
    for name, option in (("t", ""), ("u", "PURGE")):
        lake.run(
            f"CREATE TABLE lake.db.{name} AS SELECT 1 AS id", f"INSERT OVERWRITE lake.db.{name} VALUES (2)"
        )
        lake.run(f"DROP TABLE lake.db.{name} {option}")
    assert {path.parts[-3] for path in tmp_path.glob("warehouse/db/*/*/*")} == {"t"}


def test_hadoop_table_by_path_and_without_a_current_hint(spark, tmp_path):
    lake = Lake(spark, {"type": "hadoop", "warehouse": f"file://{tmp_path}"})
    lake.run(
        "CREATE TABLE lake.db.t TBLPROPERTIES ('write.metadata.compression-codec' = 'gzip') AS SELECT 1 AS id"
    )
    lake.run("INSERT INTO lake.db.t VALUES (2)")
    reader, directory = lake.spark.read.format("iceberg"), tmp_path / "db/t"
    for hint in ("1", "", "7"):
        (directory / "metadata/version-hint.text").write_text(hint)
        assert reader.load(str(directory)).count() == 2
    (directory / "metadata/version-hint.text").unlink()
    (directory / "metadata/version-hint.text").mkdir()
    assert reader.load(str(directory)).count() == 2
    assert reader.load(f"{directory}/metadata/v1.gz.metadata.json").count() == 1
    assert reader.load(f"{directory}#snapshots").count() == 2
    with pytest.raises(AnalysisException, match="cannot name a directory"):
        lake.run("CREATE TABLE lake.`..`.t (id INT)")


def test_session_catalog(spark, tmp_path):
    conf = lakes.build_conf({"type": "hadoop", "warehouse": tmp_path}, "spark_catalog")
    conf["spark.sql.catalog.spark_catalog"] = "org.apache.iceberg.spark.SparkSessionCatalog"
    session = lakes.create_session(spark, conf)
    assert session.catalog.listTables() == []
    session.range(3).writeTo("t").using("iceberg").create()
    assert session.table("default.t").count() == 3
    assert (tmp_path / "default/t/metadata/v1.metadata.json").exists()
    with pytest.raises(UnsupportedError, match="USING parquet"):
        session.sql("CREATE TABLE u (id INT) USING parquet")


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({}, "type hive"),
        ({"type": "glue"}, "type glue"),
        ({"catalog-impl": "org.apache.iceberg.nessie.NessieCatalog"}, "NessieCatalog"),
        ({"type": "hadoop", "io-impl": "com.example.FileIO"}, "io-impl=com.example.FileIO"),
        ({"type": "hadoop", "lock-impl": "x"}, "lake.lock-impl"),
        ({"type": "jdbc", "uri": "jdbc:oracle:thin:@db"}, "jdbc:oracle"),
    ],
)
def test_unsupported_catalogs_are_refused_by_name(spark, properties, expected):
    with pytest.raises(UnsupportedError, match=expected):
        Lake(spark, properties).run("SHOW NAMESPACES IN lake")


@pytest.mark.parametrize(("dialect", "driver"), [("postgresql", "psycopg"), ("mysql", "pymysql")])
def test_a_missing_driver_names_its_extra(spark, monkeypatch, dialect, driver):
    monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(UnsupportedError, match=r"sparkish\[jdbc]"):
        Lake(spark, {"type": "jdbc", "uri": f"jdbc:{dialect}://127.0.0.1/db"}).run("SHOW NAMESPACES IN lake")


def test_a_wrong_password_is_in_no_message(spark, postgresql_database, tmp_path):
    uri = f"{postgresql_database.url}?user={postgresql_database.user}&password=wrong-secret"
    with pytest.raises(PySparkException, match="authentication failed") as raised:
        Lake(spark, {"type": "jdbc", "uri": uri, "warehouse": tmp_path}).run("SHOW NAMESPACES IN lake")
    assert "wrong-secret" not in "".join(traceback.format_exception(raised.value))


@pytest.fixture
def serve_responses():
    """Return a function that serves `(status, body)` by path, or by method and path with query.

    It returns the URL and a log of requests.
    """
    requests, responses = [], {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(
                (self.path, self.headers, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            )
            keys = ((self.command, self.path), self.path.partition("?")[0])
            status, body = next(responses[key] for key in keys if key in responses)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    def serve(responses_by_path):
        responses.update({"/v1/config": (200, {"defaults": {}, "overrides": {}}), **responses_by_path})
        return f"http://127.0.0.1:{server.server_port}", requests

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield serve
        server.shutdown()


def test_oauth_headers_and_vended_credentials(spark, s3_server, s3_bucket, serve_responses):
    storage = lakes.build_s3_properties(s3_server)
    writer = Lake(spark, {"type": "hadoop", "warehouse": f"s3://{s3_bucket}", **storage})
    writer.run("CREATE TABLE lake.db.t AS SELECT 7 AS id")
    secrets = {key: storage.pop(key) for key in ("s3.access-key-id", "s3.secret-access-key")}
    table = {
        "metadata-location": f"s3://{s3_bucket}/db/t/metadata/v1.metadata.json",
        "metadata": json.loads(s3_server.read_object(s3_bucket, "db/t/metadata/v1.metadata.json")),
        "config": storage,
        "storage-credentials": [{"prefix": f"s3://{s3_bucket}/db/t", "config": secrets}],
    }
    error = {
        "error": {"type": "Forbidden", "code": 403, "message": "client-secret and header-secret are invalid"}
    }
    uri, requests = serve_responses(
        {
            "/v1/oauth/tokens": (200, {"access_token": "issued", "token_type": "bearer"}),
            "/v1/namespaces/db/tables/t": (200, table),
            "/v1/namespaces/db/tables/u": (403, error),
        }
    )
    lake = Lake(
        spark, {"type": "rest", "uri": uri, "credential": "me:client-secret", "header.X-Key": "header-secret"}
    )
    assert lake.read_ids() == [7]
    assert b"client_secret=client-secret" in requests[0][2]
    assert (requests[-1][1]["Authorization"], requests[-1][1]["X-Key"]) == ("Bearer issued", "header-secret")
    assert s3_server.secret_key not in lake.run("EXPLAIN EXTENDED SELECT * FROM lake.db.t")[0][0]
    with pytest.raises(PySparkException, match=r"ForbiddenError.*\*\*\* and \*\*\* are") as raised:
        lake.read_ids("lake.db.u")
    assert "-secret" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("key", "value"), [("token", "hidden\n"), ("header.X-Key", "hidden\nkey"), ("uri", "me:hidden@catalog")]
)
def test_a_malformed_secret_is_in_no_message(spark, serve_responses, key, value):
    lake = Lake(spark, {"type": "rest", "uri": serve_responses({})[0], key: value})
    with pytest.raises(AnalysisException, match=f"lake.{key} must") as raised:
        lake.run("SHOW NAMESPACES IN lake")
    assert "hidden" not in "".join(traceback.format_exception(raised.value))


@pytest.fixture
def table_response(lake):
    """Return a REST server's response for a table with two snapshots, which share no data file."""
    lake.run("CREATE TABLE lake.db.t AS SELECT 1 AS id", "INSERT OVERWRITE lake.db.t VALUES (2)")
    table = lake.load_table()
    metadata = json.loads(table.metadata.model_dump_json())
    return {"metadata-location": table.metadata_location, "metadata": metadata}


def test_snapshot_loading_mode_makes_no_file_an_orphan(spark, tmp_path, table_response, serve_responses):
    metadata, path = table_response["metadata"], "/v1/namespaces/db/tables/t"
    partial_response = table_response | {"metadata": metadata | {"snapshots": metadata["snapshots"][1:]}}
    uri, _ = serve_responses(
        {path: (200, table_response), ("GET", f"{path}?snapshots=refs"): (200, partial_response)}
    )
    for file_path in tmp_path.rglob("*"):
        os.utime(file_path, (1, 1))
    lake = Lake(spark, {"type": "rest", "uri": uri, "snapshot-loading-mode": "refs"})
    assert lake.run("CALL lake.system.remove_orphan_files('db.t')") == []


def test_a_commit_with_an_invalid_response_keeps_its_files(spark, tmp_path, table_response, serve_responses):
    path = "/v1/namespaces/db/tables/t"
    invalid_response = table_response | {"metadata": table_response["metadata"] | {"current-schema-id": 9}}
    uri, _ = serve_responses({path: (200, table_response), ("POST", path): (200, invalid_response)})
    with pytest.raises(PySparkException, match="COMMIT_STATE_UNKNOWN"):
        Lake(spark, {"type": "rest", "uri": uri}).run("INSERT INTO lake.db.t VALUES (3)")
    assert len(list(tmp_path.rglob("*.parquet"))) == 3
