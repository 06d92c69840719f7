"""Reading Parquet files that other programs wrote, and discovering files and partitions."""

import datetime
import decimal
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import functions as F

from tests.sql.harness import Cases

cases = Cases()


def write_table(path, columns, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)


def write_tree(directory, paths):
    for index, path in enumerate(paths):
        write_table(f"{directory}/{path}", {"v": [index]})


@cases.add_program(parameters=[False, True])
def map_types(spark, directory, parameter):
    moment = datetime.datetime(2020, 1, 2, 3, 4, 5, 6000)
    columns = {
        "u8": pa.array([255, None], pa.uint8()),
        "u32": pa.array([2**32 - 1, None], pa.uint32()),
        "u64": pa.array([2**64 - 1, None], pa.uint64()),
        "i16": pa.array([-1, None], pa.int16()),
        "ms": pa.array([moment, None], pa.timestamp("ms")),
        "utc": pa.array([[moment], None], pa.list_(pa.timestamp("us", "UTC"))),
        "wide": pa.array([decimal.Decimal("1.5"), None], pa.decimal128(38, 10)),
        "fixed": pa.array([b"ab", None], pa.binary(2)),
        "category": pa.array(["x", None]).dictionary_encode(),
        "file_row_number": ["a", "b"],
        "file_index": [7, 8],
        "a.b 'c'": [{"x": [{"y": 1}, None], "z": None}, None],
        "m": pa.array([[("k", {"v": 1})], None], pa.map_(pa.string(), pa.struct([("v", pa.int32())]))),
    }
    write_table(f"{directory}/f[1]*.parquet", columns, use_deprecated_int96_timestamps=parameter)
    return spark.read.parquet(directory)


@cases.add_program(
    parameters=[
        "I long, missing array<int>, F double, m decimal(9,3)",
        "i decimal(12,2), s binary, d timestamp_ntz",
        "t struct<Y: string, missing: int, x: long>",
        "i string",
        "f int",
        "m decimal(5,1)",
    ]
)
def read_with_schema(spark, directory, parameter):
    columns = {
        "i": pa.array([1], pa.int32()),
        "f": pa.array([0.1], pa.float32()),
        "m": pa.array([decimal.Decimal("1.25")], pa.decimal128(5, 2)),
        "s": ["é"],
        "d": [datetime.date(2020, 1, 2)],
        "t": [{"x": 1, "y": "a"}],
        "nanoseconds": pa.array([1], pa.timestamp("ns")),
    }
    write_table(f"{directory}/a", columns)
    return spark.read.schema(parameter).parquet(directory)


@cases.add_program
def read_nanoseconds(spark, directory):
    write_table(f"{directory}/a", {"t": pa.array([1], pa.timestamp("ns"))})
    return spark.read.parquet(directory)


@cases.add_program(parameters=[False, True])
def merge_schemas(spark, directory, parameter):
    write_table(f"{directory}/a", {"a": [1], "t": [{"x": 1}]})
    write_table(f"{directory}/b", {"t": [{"y": "p", "x": 2}], "b": ["q"], "a": [2]})
    return spark.read.parquet(directory, mergeSchema=parameter)


@cases.add_program(conf={"spark.sql.files.maxPartitionBytes": "2000"})
def filter_row_groups(spark, directory):
    values = [float(index) for index in range(1000)]
    write_table(f"{directory}/a", {"i": range(1000), "d": values}, row_group_size=64)
    frame = spark.read.parquet(directory)
    return [frame.agg(F.count("*"), F.sum("i")), frame.where("d > 997")]


@cases.add_program(parameters=[False, True])
def read_corrupt_file(spark, directory, parameter):
    write_tree(directory, ["k=1/a", "k=3/c"])
    Path(directory, "k=1/b").write_bytes(b"not Parquet")
    return spark.read.option("ignoreCorruptFiles", parameter).parquet(directory)


@cases.add_program(parameters=[False, True])
def read_deleted_file(spark, directory, parameter):
    write_tree(directory, ["a", "b"])
    frame = spark.read.option("ignoreMissingFiles", parameter).parquet(directory)
    os.remove(f"{directory}/a")
    return frame


@cases.add_program(
    parameters=[
        ["a=1/b=x%2Fy%3D/f", "a=007/b=__HIVE_DEFAULT_PARTITION__/f", "a=1/b=é z/sub/f"],
        ["a=1/b=1/c=1/d=1.5/e=1e5/f", "a=3000000000/b=1.5/c=99999999999999999999/d=3000000000/e=1d/f"],
        ["a=2020-01-02/b=2020-01-02/c=2020-1-2/d=true/f", "a=2020-01-03/b=2020-01-02 03%3A04%3A05/c=x/d=1/f"],
        ["_a=1/f", "_a=2/.f", "_a=2/_f", "_a=2/f._COPYING_", "_hidden/f", "f"],
        ["v=7/f"],
        ["f", "sub/f"],
        ["sub/f"],
        ["a=1/f", "sub/a=2/f"],
        ["a=1/f", "b=1/f"],
        [],
    ]
)
def discover_partitions(spark, directory, parameter):
    write_tree(directory, parameter)
    return spark.read.parquet(directory)


@cases.add_program
def select_files(spark, directory):
    write_tree(directory, ["y=1/m=1/a.parquet", "y=1/m=2/b.data", "y=2/m=1/c d.parquet"])
    os.utime(f"{directory}/y=1/m=2/b.data", (1e9, 1e9))
    frame = spark.read.parquet(directory)
    return [
        spark.read.parquet(f"{directory}/y=1"),
        spark.read.parquet(f"{directory}/y=*/m={{1,3}}"),
        spark.read.option("basePath", directory).parquet(f"{directory}/y=1/m=2", f"{directory}/y=2"),
        spark.read.parquet(directory, pathGlobFilter="*.{parquet,pq}"),
        spark.read.parquet(directory, recursiveFileLookup=True),
        spark.read.parquet(directory, modifiedBefore="2010-01-01T00:00:00"),
        spark.read.parquet(directory, modifiedAfter="2010-01-01T00:00:00"),
        spark.read.schema("M string, v long").parquet(directory),
        frame.where("y + m = 3 AND v > 1"),
        frame.where("y = 3"),
        frame.groupBy("m").count(),
        frame.select("v", F.replace(F.input_file_name(), F.lit(directory)).alias("name")),
        sorted(url.replace(directory, "") for url in frame.inputFiles()),
    ]


@cases.add_program(parameters=["missing", "*.missing"])
def read_missing_path(spark, directory, parameter):
    return spark.read.parquet(f"{directory}/{parameter}")
