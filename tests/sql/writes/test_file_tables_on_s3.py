"""Parquet, CSV and JSON tables on a real S3 server, with pyarrow as the independent reader and writer."""

import base64
import datetime
import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.json
import pytest

from sparkish.errors import UnsupportedError

INSTANT = datetime.datetime(2020, 1, 2, 3, 4, 5, 678000)
# By Spark type: the Arrow type, and two values.
ATOMIC_COLUMNS = {
    "boolean": (pa.bool_(), True, False),
    "tinyint": (pa.int8(), -128, 127),
    "smallint": (pa.int16(), -32768, 32767),
    "int": (pa.int32(), -(2**31), 2**31 - 1),
    "bigint": (pa.int64(), -(2**63), 2**63 - 1),
    "float": (pa.float32(), 0.5, -1024.25),
    "double": (pa.float64(), 0.1, -1e300),
    "decimal(5,2)": (pa.decimal128(5, 2), Decimal("-0.01"), Decimal("999.99")),
    "decimal(38,10)": (pa.decimal128(38, 10), Decimal("1.0000000001"), Decimal("9" * 28 + ".5")),
    "string": (pa.string(), 'a,"b"\\ é😀', "null"),
    "char(2)": (pa.string(), "ab", "cd"),
    "varchar(2)": (pa.string(), "a", "é"),
    "date": (pa.date32(), datetime.date(1582, 10, 15), datetime.date(9999, 12, 31)),
    "timestamp": (pa.timestamp("us", "UTC"), INSTANT, INSTANT.replace(year=1969)),
    "timestamp_ntz": (pa.timestamp("us"), INSTANT, INSTANT.replace(year=1969)),
}
NESTED_COLUMNS = {
    "array<int>": (pa.list_(pa.int32()), [1, None], []),
    "struct<x:int,y:array<string>>": (
        pa.struct({"x": pa.int32(), "y": pa.list_(pa.string())}),
        {"x": 1, "y": ["a"]},
        {"x": None, "y": None},
    ),
}
# pyarrow's JSON reader has neither maps nor Base64.
PARQUET_COLUMNS = {
    "binary": (pa.binary(), b"\x00\xff", b""),
    "map<string,int>": (pa.map_(pa.string(), pa.int32()), [("k", 1), ("n", None)], []),
}
COLUMNS_BY_FORMAT = {
    "parquet": ATOMIC_COLUMNS | NESTED_COLUMNS | PARQUET_COLUMNS,
    "json": ATOMIC_COLUMNS | NESTED_COLUMNS,
    "csv": ATOMIC_COLUMNS,
}
PARTITION_VALUES = [None, "a b", "a/b", "a=b", "50%", "%2F", "a+b&c?d#e", "a:b*[c]", "'\"\\", "_x", ".."]
PARTITIONING = ds.partitioning(pa.schema({"p": pa.string(), "day": pa.date32()}), flavor="hive")
TABLE_OPTIONS = {"parquet": "", "json": "", "csv": """OPTIONS (header true, escape '"')"""}


def build_rows(format_name, partition_values):
    """Return two rows of values and a row of nulls, repeated so that there is one for each partition."""
    columns = {"id": pa.array(range(len(partition_values)), pa.int32())}
    for index, (arrow_type, *values) in enumerate(COLUMNS_BY_FORMAT[format_name].values()):
        columns[f"c{index}"] = pa.array(
            ([*values, None] * len(partition_values))[: len(partition_values)], arrow_type
        )
    days = [datetime.date(2020, 1, 2) if index % 2 else None for index in range(len(partition_values))]
    return pa.table({**columns, "p": partition_values, "day": days})


@pytest.fixture
def create_table(spark, set_conf, s3_server, s3_bucket):
    """Return a function that creates the table `on_s3` at the prefix `table/`."""
    for key, value in s3_server.conf.items():
        set_conf(key, value)

    def create(format_name, columns=None):
        columns = columns or ", ".join(
            f"c{i} {name}" for i, name in enumerate(COLUMNS_BY_FORMAT[format_name])
        )
        spark.sql(
            f"CREATE TABLE on_s3 (id int, {columns}, p string, day date) USING {format_name} "
            f"{TABLE_OPTIONS[format_name]} PARTITIONED BY (p, day) LOCATION 's3a://{s3_bucket}/table'"
        )

    yield create
    spark.sql("DROP TABLE IF EXISTS on_s3")


def read_with_pyarrow(s3_server, bucket, directory, format_name, schema):
    paths = []
    for key in s3_server.list_keys(bucket, "table/p="):
        path = directory / key
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(s3_server.read_object(bucket, key))
        paths.append(str(path))
    fields = list(schema)[:-2]
    if format_name == "json":
        # pyarrow's JSON reader expects a date to be a number.
        fields = [field.with_type(pa.string()) if field.type == pa.date32() else field for field in fields]
    file_schema = pa.schema(fields)
    file_format = {
        "parquet": ds.ParquetFileFormat(),
        "csv": ds.CsvFileFormat(
            convert_options=pa.csv.ConvertOptions(
                column_types=file_schema, strings_can_be_null=True, null_values=[""]
            )
        ),
        "json": ds.JsonFileFormat(parse_options=pa.json.ParseOptions(explicit_schema=file_schema)),
    }[format_name]
    read_schema = pa.schema([*fields, *PARTITIONING.schema])
    dataset = ds.dataset(paths, read_schema, file_format, None, PARTITIONING, str(directory / "table"))
    return dataset.to_table().cast(schema).sort_by("id")


def write_with_pyarrow(s3_server, bucket, directory, format_name, rows):
    """Upload `rows`. pyarrow cannot write JSON, so Python's `json` converts each of its Parquet files."""
    ds.write_dataset(
        rows, directory, format="csv" if format_name == "csv" else "parquet", partitioning=PARTITIONING
    )
    for path in directory.glob("*/*/*"):
        content = path.read_bytes()
        if format_name == "json":
            records = ds.dataset(path).to_table().to_pylist()
            content = "\n".join(json.dumps(record, default=str) for record in records).encode()
        s3_server.client.put_object(Bucket=bucket, Key=f"table/{path.relative_to(directory)}", Body=content)


@pytest.mark.parametrize("format_name", COLUMNS_BY_FORMAT)
def test_pyarrow_reads_an_inserted_table(spark, create_table, s3_server, s3_bucket, tmp_path, format_name):
    rows = build_rows(format_name, [*PARTITION_VALUES, "é😀"])
    create_table(format_name)
    spark.createDataFrame(rows).write.insertInto("on_s3")
    assert (
        read_with_pyarrow(s3_server, s3_bucket, tmp_path, format_name, rows.schema).to_pylist()
        == rows.to_pylist()
    )
    assert spark.table("on_s3").orderBy("id").toArrow().to_pylist() == rows.to_pylist()


@pytest.mark.parametrize("format_name", COLUMNS_BY_FORMAT)
def test_table_reads_the_files_of_pyarrow(spark, create_table, s3_server, s3_bucket, tmp_path, format_name):
    rows = build_rows(format_name, PARTITION_VALUES)
    write_with_pyarrow(s3_server, s3_bucket, tmp_path, format_name, rows)
    create_table(format_name)
    spark.sql("MSCK REPAIR TABLE on_s3")
    assert spark.table("on_s3").orderBy("id").toArrow().to_pylist() == rows.to_pylist()


def test_intervals_in_parquet_and_binary_and_maps_in_json(
    spark, create_table, s3_server, s3_bucket, tmp_path
):
    create_table("parquet", "d interval day to second, m interval year to month")
    spark.sql("INSERT INTO on_s3 VALUES (0, INTERVAL 2 SECONDS, INTERVAL 2 YEARS, 'parquet', NULL)")
    schema = pa.schema(
        {"id": pa.int32(), "d": pa.int64(), "m": pa.int32(), "p": pa.string(), "day": pa.date32()}
    )
    [row] = read_with_pyarrow(s3_server, s3_bucket, tmp_path, "parquet", schema).to_pylist()
    assert (row["d"], row["m"]) == (2_000_000, 24)

    spark.sql("DROP TABLE on_s3")
    create_table("json", "b binary, m map<string, int>")
    spark.sql("INSERT OVERWRITE on_s3 VALUES (0, X'00FF', map('k', 1), 'json', NULL)")
    [key] = s3_server.list_keys(s3_bucket, "table/p=")
    expected = {"id": 0, "b": base64.b64encode(b"\x00\xff").decode(), "m": {"k": 1}}
    assert json.loads(s3_server.read_object(s3_bucket, key)) == expected


def test_overwrite_refuses_a_partition_with_another_spelling(
    spark, create_table, s3_server, s3_bucket, tmp_path
):
    """pyarrow names the directory `p=a%20b`. Writing to `p=a b` would leave both in the table."""
    write_with_pyarrow(s3_server, s3_bucket, tmp_path, "parquet", build_rows("parquet", ["a b"]))
    create_table("parquet")
    spark.sql("MSCK REPAIR TABLE on_s3")
    with pytest.raises(UnsupportedError, match="canonical"):
        spark.sql("INSERT OVERWRITE on_s3 PARTITION (p = 'a b', day = NULL) (id) VALUES (1)")
    assert spark.table("on_s3").select("id", "p").collect() == [(0, "a b")]
