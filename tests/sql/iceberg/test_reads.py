"""Pruning, schema and partition evolution, delete files, time travel and metadata tables."""

import json
import math
import uuid
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import types as ice
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.table.name_mapping import create_mapping_from_schema
from pyiceberg.typedef import Record
from pyspark.errors import AnalysisException, PySparkException

from sparkish.errors import UnsupportedError
from sparkish.sql.execution.values import list_values
from sparkish.sql.parser.entry_points import parse_statement
from sparkish.sql.sources import filters
from tests.sql.iceberg import delete_files
from tests.sql.iceberg.delete_files import list_data_files
from tests.sql.iceberg.samples import ATOMIC_COLUMNS, PARTITIONINGS, build_query, normalize_rows

COMPARISONS = {"=": [0], "!=": [-1, 1], "<": [-1], "<=": [-1, 0], ">": [1], ">=": [0, 1]}


def compare_values(left, right):
    """Compare as Spark does, for which NaN is greatest."""
    left, right = ((isinstance(v, float) and math.isnan(v), v if v == v else 0) for v in (left, right))
    return (left > right) - (left < right)


def list_filters(column, values):
    """Yield filters, each with the predicate of the values that pass it."""
    yield filters.IsNull(column), lambda other: other is None
    yield filters.IsNotNull(column), lambda other: other is not None
    for value in (value for value in values if value is not None):
        for operator, signs in COMPARISONS.items():
            yield (
                filters.Comparison(column, operator, value),
                lambda other, v=value, signs=signs: other is not None and compare_values(other, v) in signs,
            )
        yield filters.In(column, (value, values[0])), lambda other, v=value: other in (v, values[0])
        if isinstance(value, str):
            for prefix in (value[:1], value[:4]):
                yield (
                    filters.StartsWith(column, prefix),
                    lambda other, p=prefix: other is not None and other.startswith(p),
                )


@pytest.mark.parametrize(
    "name",
    [
        name if name == "identity" else pytest.param(name, marks=pytest.mark.slow)
        for name in PARTITIONINGS
        if name != "identity-wide"
    ],
)
def test_no_file_with_a_matching_row_is_pruned(lake, name):
    query = build_query(ATOMIC_COLUMNS)
    lake.run(f"CREATE TABLE lake.db.t PARTITIONED BY (id, {', '.join(PARTITIONINGS[name])}) AS {query}")
    state, snapshot = lake.spark._sql_session.state, lake.get_table().get_snapshot()
    rows = state.collect(state.analyze(parse_statement(query)).plan)
    for field, array in zip(snapshot.schema, rows.columns, strict=True):
        values = list_values(array.combine_chunks())
        for source_filter, is_match in list_filters(filters.FilterColumn(field.name, field.dataType), values):
            files = snapshot.list_files([source_filter]).data_files
            expected = {id_ for id_, value in enumerate(values) if is_match(value)}
            assert expected <= {file.entry.file.partition[0] for file in files}, source_filter


def test_nan_is_found_in_a_file_whose_bounds_omit_it(lake):
    lake.run(
        "CREATE TABLE lake.db.t AS SELECT /*+ COALESCE(1) */ * "
        "FROM VALUES (1, 1D), (2, double('NaN')) v(id, x)"
    )
    assert lake.read_ids("lake.db.t WHERE x > 5") == lake.read_ids("lake.db.t WHERE x != 1") == [2]


def test_excluded_manifests_and_files_are_not_opened(lake):
    lake.run(
        "CREATE TABLE lake.db.t (id BIGINT, `t.s` TIMESTAMP, v INT) "
        "PARTITIONED BY (days(`t.s`), bucket(4, id)) TBLPROPERTIES ("
        "'write.metadata.metrics.default' = 'none', 'write.metadata.metrics.column.v' = 'full')",
        *(
            f"INSERT INTO lake.db.t SELECT id, TIMESTAMP '2024-01-0{day} 10:00', id + {offset} FROM range(8)"
            for day, offset in ((1, 0), (2, 0), (2, 100))
        ),
    )
    table = lake.load_table()
    bucket = table.spec().fields[1].transform.transform(ice.LongType())(3)
    files = list_data_files(table)
    kept_file = [file for file in files if file.partition[1] == bucket][-1]
    for path in {file.file_path for file in files} - {kept_file.file_path}:
        Path(path).unlink()
    Path(table.current_snapshot().manifests(table.io)[-1].manifest_path).unlink()
    assert lake.run("SELECT v FROM lake.db.t WHERE `t.s` >= '2024-01-02' AND id = 3 AND v > 50") == [(103,)]


def test_columns_are_matched_by_id_after_schema_changes(lake):
    lake.run(
        "CREATE TABLE lake.db.t (id INT, a STRING, b STRING, f FLOAT, s STRUCT<x: DECIMAL(5, 2), y: INT>, "
        "l ARRAY<STRUCT<x: INT>>) PARTITIONED BY (id)",
        "INSERT INTO lake.db.t VALUES (1, 'a', 'b', 1.5, (1.25, 2), array(struct(3)))",
    )
    for change in (
        "DROP COLUMN a",
        "RENAME COLUMN b TO a",
        "ADD COLUMN b STRING AFTER id",
        "ALTER COLUMN id TYPE BIGINT",
        "ALTER COLUMN f TYPE DOUBLE",
        "ALTER COLUMN s.x TYPE DECIMAL(30, 2)",
        "DROP COLUMN s.y",
        "ADD COLUMN s.y STRING FIRST",
        "RENAME COLUMN l.element.x TO z",
        "ADD COLUMN l.element.x INT",
    ):
        lake.run(f"ALTER TABLE lake.db.t {change}")
    lake.run("INSERT INTO lake.db.t (id, b, l) VALUES (5000000000, 'new', array())")
    assert lake.run("SELECT id, b, a, f, to_json(s), to_json(l) FROM lake.db.t ORDER BY id") == [
        (1, None, "b", 1.5, '{"x":1.25}', '[{"z":3}]'),
        (5_000_000_000, "new", None, None, None, "[]"),
    ]
    assert lake.read_ids("lake.db.t WHERE id < 2 AND f = 1.5 AND b IS NULL AND a = 'b'") == [1]
    assert normalize_rows(lake.load_table().scan().to_arrow()) == normalize_rows(
        lake.spark.table("lake.db.t").toArrow()
    )
    first_id = lake.list_snapshot_ids()[0]
    assert lake.run(f"SELECT a, b FROM lake.db.t VERSION AS OF {first_id}") == [("a", "b")]
    for change in (
        "ALTER COLUMN id TYPE INT",
        "ALTER COLUMN a TYPE BINARY",
        "DROP COLUMN id",
        "ADD COLUMN n INT NOT NULL",
    ):
        with pytest.raises(AnalysisException):
            lake.run(f"ALTER TABLE lake.db.t {change}")


@pytest.mark.parametrize("format_version", [1, 2])
def test_partition_evolution(lake, format_version):
    lake.run(
        "CREATE TABLE lake.db.t (id BIGINT NOT NULL, p STRING NOT NULL, d DATE) PARTITIONED BY (p) "
        f"TBLPROPERTIES ('format-version' = '{format_version}')",
        "INSERT INTO lake.db.t VALUES (1, 'a', DATE '2024-01-01'), (2, 'a', DATE '2024-02-01')",
        "ALTER TABLE lake.db.t ADD PARTITION FIELD months(d)",
        "ALTER TABLE lake.db.t DROP PARTITION FIELD p",
        "INSERT INTO lake.db.t VALUES (3, 'a', DATE '2024-01-05'), (4, 'b', DATE '2024-01-06')",
        "INSERT INTO lake.db.t VALUES (5, 'b', NULL)",
    )
    assert lake.read_ids("lake.db.t WHERE p = 'a' AND d < '2024-02-01'") == [1, 3]
    assert lake.read_ids_independently() == [1, 2, 3, 4, 5]
    assert lake.run("SELECT partition.*, record_count FROM lake.db.t.partitions ORDER BY 1, 2") == [
        (None, None, 1),
        (None, 648, 2),
        ("a", None, 2),
    ]
    if format_version == 2:
        lake.run("ALTER TABLE lake.db.t DROP COLUMN p")
    lake.run("DELETE FROM lake.db.t WHERE id IN (1, 4)", "ALTER TABLE lake.db.t DROP PARTITION FIELD d_month")
    assert lake.read_ids() == [2, 3, 5]


def import_file(table, path, rows, partition=(), file_format=FileFormat.PARQUET):
    pq.write_table(rows, path)
    file = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=str(path),
        file_format=file_format,
        partition=Record(*partition),
        record_count=len(rows),
        file_size_in_bytes=path.stat().st_size,
    )
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(file)


def test_imported_files_without_ids_or_partition_columns(lake, tmp_path):
    lake.run("CREATE TABLE lake.db.t (id BIGINT, s STRUCT<a: BIGINT>, p STRING) PARTITIONED BY (p)")
    mapping = create_mapping_from_schema(lake.load_table().schema()).model_dump_json()
    lake.run(f"ALTER TABLE lake.db.t SET TBLPROPERTIES ('schema.name-mapping.default' = '{mapping}')")
    import_file(lake.load_table(), tmp_path / "a.parquet", pa.table({"s": [{"a": 5}], "id": [1]}), ["x"])
    lake.run("ALTER TABLE lake.db.t RENAME COLUMN id TO key", "ALTER TABLE lake.db.t RENAME COLUMN s.a TO b")
    import_file(lake.load_table(), tmp_path / "b.parquet", pa.table({"key": [2]}), ["y"])
    assert lake.run("SELECT key, s.b, p FROM lake.db.t ORDER BY key") == [(1, 5, "x"), (2, None, "y")]
    lake.run("ALTER TABLE lake.db.t DROP PARTITION FIELD p", "INSERT INTO lake.db.t (key) VALUES (3)")
    with pytest.raises(UnsupportedError, match="imported files without the column `p`"):
        lake.run("SELECT * FROM lake.db.t")


def test_uuid_and_fixed_columns_are_read_only(lake):
    value = uuid.uuid4()
    lake.client.create_namespace("db")
    schema = Schema(ice.NestedField(1, "u", ice.UUIDType()), ice.NestedField(2, "f", ice.FixedType(2)))
    table = lake.client.create_table("db.t", schema)
    table.append(pa.table({"u": [value.bytes], "f": [b"ab"]}, schema.as_arrow()))
    assert lake.run(f"SELECT * FROM lake.db.t WHERE u = '{value}'") == [(str(value), b"ab")]
    with pytest.raises(UnsupportedError, match="type uuid"):
        lake.run("INSERT INTO lake.db.t SELECT * FROM lake.db.t")


@pytest.fixture
def two_files(lake):
    """Return a table with the ids 0 to 4 in one file and 5 to 9 in another, and those files."""
    lake.run(
        "CREATE TABLE lake.db.t (id BIGINT)",
        *(f"INSERT INTO lake.db.t SELECT * FROM range({start}, {start + 5}, 1, 1)" for start in (0, 5)),
    )
    table = lake.load_table()
    return table, *list_data_files(table)


def count_delete_files(lake):
    return lake.run("SELECT count(*) FROM lake.db.t.delete_files")[0][0]


def test_position_deletes_are_applied_and_dropped_with_their_last_data_file(lake, two_files):
    table, first, second = two_files
    delete_files.add_position_deletes(table, {first: [0, 2, 4], second: [1]})
    delete_files.add_position_deletes(table, {second: [1, 4]})
    assert lake.read_ids() == lake.read_ids_independently() == [1, 3, 5, 7, 8]
    assert lake.run("SELECT count(*) FROM lake.db.t") == [(5,)]
    lake.run("UPDATE lake.db.t SET id = 10 WHERE id = 1")
    assert lake.read_ids() == lake.read_ids_independently() == [3, 5, 7, 8, 10]
    assert count_delete_files(lake) == 2
    lake.run("DELETE FROM lake.db.t WHERE id = 7")
    assert lake.read_ids() == lake.read_ids_independently() == [3, 5, 8, 10]
    assert count_delete_files(lake) == 0


def edit_metadata(table, edit):
    path = Path(table.metadata_location)
    metadata = json.loads(path.read_text())
    edit(metadata)
    path.write_text(json.dumps(metadata))


def test_deletion_vectors_of_format_version_3(lake, two_files):
    table, first, second = two_files
    delete_files.add_position_deletes(table, {first: [0]})
    puffin_path = Path(delete_files.add_deletion_vectors(table, {first: [0, 3], second: [1, 2]}))
    edit_metadata(table, lambda metadata: metadata.update({"format-version": 3, "next-row-id": 0}))
    assert lake.read_ids() == lake.read_ids_independently() == [1, 2, 4, 5, 8, 9]
    for statement in ("DELETE FROM lake.db.t WHERE id = 1", "ALTER TABLE lake.db.t ADD COLUMN x INT"):
        with pytest.raises(UnsupportedError, match="format-version=3"):
            lake.run(statement)
    content = puffin_path.read_bytes()
    puffin_path.write_bytes(content[:30] + b"\x7f" + content[31:])
    with pytest.raises((PySparkException, OSError), match="deletion vector at offset 4 "):
        lake.read_ids()


def test_equality_deletes_are_refused_until_an_overwrite(lake, two_files):
    table, first, _ = two_files
    delete_files.add_equality_deletes(table, first, [1])
    for statement in ("SELECT * FROM lake.db.t", "DELETE FROM lake.db.t WHERE id = 2"):
        with pytest.raises(UnsupportedError, match="equality deletes"):
            lake.run(statement)
    lake.run("INSERT INTO lake.db.t VALUES (100)")
    assert lake.read_ids("lake.db.t WHERE id > 50") == [100]
    lake.run("INSERT OVERWRITE lake.db.t VALUES (1)")
    assert (lake.read_ids(), count_delete_files(lake)) == ([1], 0)


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ({"type": "time"}, "type time"),
        ({"type": "timestamp_ns"}, "type timestamp_ns"),
        ({"type": "variant"}, "variant"),
        ({"initial-default": 5}, "default value"),
    ],
)
def test_unsupported_columns_are_refused_by_name(lake, field, expected):
    lake.run("CREATE TABLE lake.db.t (id INT)")
    edit_metadata(lake.load_table(), lambda metadata: metadata["schemas"][0]["fields"][0].update(field))
    with pytest.raises(UnsupportedError, match=expected):
        lake.read_ids()


def test_orc_files_are_refused(lake, tmp_path):
    lake.run("CREATE TABLE lake.db.t (id BIGINT)")
    import_file(lake.load_table(), tmp_path / "a.orc", pa.table({"id": [1]}), file_format=FileFormat.ORC)
    with pytest.raises(UnsupportedError, match="ORC data files"):
        lake.read_ids()


def test_time_travel(lake):
    lake.run("CREATE TABLE lake.db.t AS SELECT 1 AS id", "ALTER TABLE lake.db.t CREATE TAG v1")
    lake.run("ALTER TABLE lake.db.t CREATE BRANCH audit", "INSERT INTO lake.db.t VALUES (2)")
    current = lake.spark.table("lake.db.t")
    lake.run("DELETE FROM lake.db.t WHERE id = 1", "INSERT INTO lake.db.t VALUES (3)")
    assert sorted(row.id for row in current.collect()) == [2, 3]
    first, second, *_ = lake.load_table().snapshots()
    timestamp = datetime.fromtimestamp(first.timestamp_ms / 1000, UTC).isoformat()

    def read_ids(options):
        return sorted(
            row.id for row in lake.spark.read.format("iceberg").options(**options).load("lake.db.t").collect()
        )

    for name, value in {
        "snapshot-id": first.snapshot_id,
        "as-of-timestamp": second.timestamp_ms - 1,
        "branch": "audit",
        "tag": "v1",
        "versionAsOf": first.snapshot_id,
        "timestampAsOf": timestamp,
    }.items():
        assert read_ids({name: value}) == [1], name
    for suffix in (
        " VERSION AS OF 'v1'",
        f" TIMESTAMP AS OF '{timestamp}'",
        ".tag_v1",
        f".snapshot_id_{first.snapshot_id}",
    ):
        assert lake.read_ids(f"lake.db.t{suffix}") == [1], suffix
    assert read_ids({"start-snapshot-id": first.snapshot_id}) == [2, 3]
    assert read_ids({"start-snapshot-id": first.snapshot_id, "end-snapshot-id": second.snapshot_id}) == [2]
    for options in (
        {"snapshot-id": 1},
        {"tag": "missing"},
        {"as-of-timestamp": first.timestamp_ms - 1},
        {"start-snapshot-id": 1},
        {"tag": "v1", "branch": "audit"},
    ):
        with pytest.raises(AnalysisException, match=next(iter(options))):
            read_ids(options)


def test_metadata_tables_agree_with_pyiceberg(lake):
    lake.run(
        "CREATE TABLE lake.db.t PARTITIONED BY (p) AS SELECT id, id % 2 AS p FROM range(6)",
        "DELETE FROM lake.db.t WHERE id = 1",
        "ALTER TABLE lake.db.t CREATE BRANCH b RETAIN 2 DAYS WITH SNAPSHOT RETENTION 3 SNAPSHOTS 4 HOURS",
    )
    inspect = lake.load_table().inspect

    def list_rows(table, names):
        rows = table.select(names).to_pylist()
        return sorted(
            repr([v.replace(tzinfo=None) if isinstance(v, datetime) else v for v in row.values()])
            for row in rows
        )

    for name in ("snapshots", "history", "refs", "manifests", "partitions", "files"):
        expected = getattr(inspect, name)()
        names = [column for column in expected.column_names if column != "readable_metrics"]
        actual = lake.spark.table(f"lake.db.t.{name}").toArrow()
        assert actual.column_names == names
        assert list_rows(actual, names) == list_rows(expected, names), name
    with pytest.raises(UnsupportedError, match="all_entries"):
        lake.run("SELECT * FROM lake.db.t.all_entries")
