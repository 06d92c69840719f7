"""Values, partition values and metrics, compared with pyiceberg's own reader, writer and transforms."""

import pyarrow as pa
import pytest
from pyiceberg.avro.decoder import StreamingBinaryDecoder
from pyiceberg.conversions import from_bytes
from pyiceberg.io.pyarrow import parquet_file_to_data_file
from pyspark.errors import AnalysisException

from sparkish.errors import UnsupportedError
from tests.sql.iceberg.delete_files import list_data_files
from tests.sql.iceberg.samples import (
    ALL_COLUMNS,
    ATOMIC_COLUMNS,
    PARTITIONINGS,
    ROW_COUNT,
    build_query,
    normalize_rows,
)


def read_rows(lake):
    return normalize_rows(lake.spark.table("lake.db.t").toArrow())


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            name, marks=pytest.mark.slow if name in ("years", "days", "hours", "identity-wide") else ()
        )
        for name in PARTITIONINGS
    ],
)
def test_written_values_and_partitions(lake, monkeypatch, name):
    lake.spark.conf.set("spark.sql.session.timeZone", "Asia/Kathmandu")
    query = build_query(ALL_COLUMNS)
    lake.run(f"CREATE TABLE lake.db.t PARTITIONED BY ({', '.join(PARTITIONINGS[name])}) AS {query}")
    table, source = lake.load_table(), lake.spark.sql(query).toArrow()
    assert read_rows(lake) == normalize_rows(table.scan().to_arrow()) == normalize_rows(source)
    columns = source.flatten()
    # The compiled decoder of pyiceberg rounds a double partition value to a float.
    monkeypatch.setattr("pyiceberg.avro.file.new_decoder", StreamingBinaryDecoder)
    for file in list_data_files(table):
        row_index = from_bytes(table.schema().find_type("id"), file.lower_bounds[1])
        for index, field in enumerate(table.spec().fields):
            value = columns[table.schema().find_column_name(field.source_id)][row_index]
            value = value.value if pa.types.is_temporal(value.type) else value.as_py()
            expected = field.transform.transform(table.schema().find_type(field.source_id))(value)
            assert repr(file.partition[index]) == repr(expected), field.name


@pytest.mark.parametrize("partition_names", [(), ("boolean", "long", "small", "string", "date", "ntz")])
def test_values_that_pyiceberg_wrote(lake, partition_names):
    rows = lake.spark.sql(build_query(ALL_COLUMNS)).toArrow()
    lake.client.create_namespace("db")
    table = lake.client.create_table("db.t", rows.schema)
    with table.update_spec() as update:
        for name in partition_names:
            update.add_identity(name)
    table.append(rows)
    assert read_rows(lake) == normalize_rows(rows)


def test_partitions_of_dates_that_python_lacks(lake):
    days = [-800_000, 3_000_000]
    lake.run(
        "CREATE TABLE lake.db.t PARTITIONED BY (days(d), months(e)) AS "
        f"SELECT id, date_from_unix_date(id) d, date_from_unix_date(id) e "
        f"FROM VALUES {days[0]}, {days[1]} v(id)"
    )
    assert sorted(file.partition[0] for file in list_data_files(lake.load_table())) == days
    assert lake.read_ids(f"lake.db.t WHERE d = date_from_unix_date({days[1]}) AND e >= d") == days[1:]
    assert lake.read_ids(f"lake.db.t WHERE e <= date_from_unix_date({days[0]})") == days[:1]


def test_long_partition_values_that_share_a_directory(lake):
    lake.run(
        "CREATE TABLE lake.db.t PARTITIONED BY (s) AS SELECT id, repeat('中', 300) || id s FROM range(2)"
    )
    assert lake.read_ids("lake.db.t WHERE s = repeat('中', 300) || 1") == [1]
    assert lake.read_ids_independently() == [0, 1]


def test_small_integers_and_varchar_become_wider_types(lake):
    lake.run("CREATE TABLE lake.db.t AS SELECT 1Y AS id, array(2S) AS a, CAST('x' AS VARCHAR(3)) AS s")
    assert lake.spark.table("lake.db.t").dtypes == [("id", "int"), ("a", "array<int>"), ("s", "string")]
    assert lake.load_table().scan().to_arrow().to_pylist() == [{"id": 1, "a": [2], "s": "x"}]


@pytest.mark.parametrize("value", ["NULL", "INTERVAL 1 DAY", "array(INTERVAL 1 YEAR)", "parse_json('1')"])
def test_types_that_iceberg_lacks_are_refused(lake, tmp_path, value):
    with pytest.raises((UnsupportedError, AnalysisException), match="`c`"):
        lake.run(f"CREATE TABLE lake.db.t AS SELECT {value} AS c")
    assert not (tmp_path / "warehouse").exists()


def test_metrics_equal_those_that_pyiceberg_computes(lake):
    long_columns = {
        "text": ("STRING", ["repeat('é', 20)", "repeat('z', 30)"]),
        "bytes": ("BINARY", ["repeat('a', 20)"]),
    }
    query = build_query(ATOMIC_COLUMNS | long_columns)
    lake.run(f"CREATE TABLE lake.db.t AS SELECT /*+ COALESCE(1) */ * FROM ({query})")
    table = lake.load_table()
    [file] = list_data_files(table)
    expected = parquet_file_to_data_file(table.io, table.metadata, file.file_path)
    assert file.record_count == ROW_COUNT
    for name in ("column_sizes", "value_counts", "null_value_counts", "lower_bounds", "upper_bounds"):
        assert dict(getattr(file, name)) == getattr(expected, name), name
    assert (file.split_offsets, file.file_size_in_bytes) == (
        expected.split_offsets,
        expected.file_size_in_bytes,
    )


def test_metrics_modes_and_bounds_that_cannot_be_incremented(lake):
    modes = {"default": "truncate(2)", "column.b": "counts", "column.c": "none", "column.d": "full"}
    properties = ", ".join(f"'write.metadata.metrics.{key}' = '{mode}'" for key, mode in modes.items())
    lake.run(
        f"CREATE TABLE lake.db.t TBLPROPERTIES ({properties}) AS "
        "SELECT 'a\ud7ffc' a, 1 b, 1 c, 'abc' d, X'FFFFFF' e, 'a\U0010ffffc' f"
    )
    [file] = list_data_files(lake.load_table())
    assert sorted(file.value_counts) == [1, 2, 4, 5, 6]
    assert dict(file.upper_bounds) == {1: "a\ue000".encode(), 4: b"abc", 6: b"b"}
