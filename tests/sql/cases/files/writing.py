"""Writing files: their names and text, the save modes, and reading them back."""

import re
from pathlib import Path

from tests.sql.harness import Cases, Table

cases = Cases()
ATOMIC = Table(
    "s string, t tinyint, l long, f float, d double, m decimal(5,2), w decimal(38,10), b boolean, dt date, "
    "ts timestamp, n timestamp_ntz",
    ('a,"b"/é', 1, 2**62, 0.1, 1e10, "1.50", "1e20", True, "2020-01-02", "2020-01-02 03:04:05.678",
     "2020-01-02 03:04:05"),
    ("", -1, 0, float("nan"), float("-inf"), "-0.01", "0", False, "1500-01-01", "1969-12-31 23:59:59", None),
    (None,) * 11,
)  # fmt: skip
NESTED = Table(
    "y binary, a array<struct<`x y`:timestamp>>, k map<string,array<int>>, t struct<p:struct<q:date>>",
    (b"\xff", [("2020-01-02 03:04:05",), None], {"k": [1, None], "n": None}, (("2020-01-02",),)),
    (b"", [], {}, (None,)),
    (None,) * 4,
)
STRINGS = Table(
    "`s,x` string, i int",
    *[(text, 1) for text in ("a", "", None, " a ", 'a"b', '"a', "a\\b", "a\\,b", "a\nb", "#a", "  ")],
)
PAIRS = Table("k string, v int", ("a", 3), ("b", 2), ("a", 1), (None, 4), ("", 5), ("a", 2))


def list_files(directory, includes_content=False):
    paths = sorted(path for path in Path(directory).rglob("[!.]*") if path.is_file())
    names = [re.sub(r"[0-9a-f-]{36}(?=[.-]c)", "ID", str(path.relative_to(directory))) for path in paths]
    if not includes_content:
        return names
    return {name: path.read_bytes() for name, path in zip(names, paths, strict=True) if name != "_SUCCESS"}


@cases.add_program(parameters=["parquet", "json", "csv"])
def write_and_read(spark, directory, parameter):
    frames = []
    for index, table in enumerate([ATOMIC] if parameter == "csv" else [ATOMIC, NESTED]):
        frame, path = table.create_frame(spark), f"{directory}/{index}"
        frame.write.save(path, parameter)
        frames.append(spark.read.load(path, parameter, None if parameter == "parquet" else frame.schema))
    return frames


@cases.add_program
def write_intervals_and_nulls(spark, directory):
    spark.sql("SELECT INTERVAL 1 DAY d, INTERVAL 2 YEAR y, NULL n").write.parquet(f"{directory}/out")
    return spark.read.parquet(f"{directory}/out")


@cases.add_program(
    parameters=[
        ("csv", {"header": True}),
        ("csv", {"quoteAll": True, "nullValue": "N", "lineSep": "\r\n", "header": True}),
        ("csv", {"escape": '"', "emptyValue": "E", "ignoreTrailingWhiteSpace": False}),
        ("csv", {"escapeQuotes": False, "sep": "||", "extension": "psv"}),
        ("csv", {"encoding": "UTF-16", "maxRecordsPerFile": 6, "header": True}),
        ("json", {"ignoreNullFields": False, "lineSep": ";"}),
        ("text", {}),
    ]
)
def write_strings(spark, directory, parameter):
    file_format, options = parameter
    frame = STRINGS.create_frame(spark).coalesce(1)
    (frame.drop("i") if file_format == "text" else frame).write.save(
        f"{directory}/out", file_format, **options
    )
    return list_files(f"{directory}/out", includes_content=True)


@cases.add_program(parameters=[("parquet", "zstd"), ("parquet", "none"), ("csv", "gzip"), ("json", "bzip2")])
def compress(spark, directory, parameter):
    (file_format, codec), path = parameter, f"{directory}/out"
    PAIRS.create_frame(spark).coalesce(1).write.save(path, file_format, compression=codec)
    return [list_files(path), spark.read.load(path, file_format)]


@cases.add_program
def partition_rows(spark, directory):
    writer = PAIRS.create_frame(spark).coalesce(1).write
    writer.partitionBy("K").option("maxRecordsPerFile", 2).csv(f"{directory}/out")
    return [list_files(f"{directory}/out", includes_content=True), spark.read.csv(f"{directory}/out")]


@cases.add_program
def partition_by_every_type(spark, directory):
    frame, path = ATOMIC.create_frame(spark).coalesce(1), f"{directory}/out"
    frame.write.parquet(path, partitionBy=[name for name in frame.columns if name != "l"])
    return [list_files(path), spark.read.parquet(path), spark.read.schema(frame.schema).parquet(path)]


@cases.add_program(parameters=["parquet", "csv", "json"])
def write_no_rows(spark, directory, parameter):
    frame = PAIRS.create_frame(spark).where("v > 9")
    frame.write.save(f"{directory}/a", parameter, header=True)
    frame.write.save(f"{directory}/b", parameter, partitionBy="k")
    return [list_files(directory), spark.read.load(f"{directory}/a", parameter, header=True).columns]


@cases.add_program(
    parameters=[
        ("append", "static"),
        ("overwrite", "static"),
        ("overwrite", "DYNAMIC"),
        ("ignore", "static"),
        ("error", "static"),
    ]
)
def save_twice(spark, directory, parameter):
    frame, path = PAIRS.create_frame(spark), f"{directory}/out"
    for rows in (frame, frame.where("v = 1")):
        rows.write.option("partitionOverwriteMode", parameter[1]).parquet(path, parameter[0], "k")
    return [spark.read.parquet(path), sorted(entry.name for entry in Path(path).glob("k=*"))]


@cases.add_program(
    parameters=[
        ("csv", "array(1) a", []),
        ("text", "1 a", []),
        ("json", "1 a, 2 A", []),
        ("json", "1 a", ["a"]),
        ("json", "1 a", ["b"]),
        ("json", "1 a, array(1) b", ["b"]),
        ("parquet", "make_interval(1) a", []),
    ]
)
def reject_schema(spark, directory, parameter):
    file_format, columns, partition_columns = parameter
    spark.sql(f"SELECT {columns}").write.save(f"{directory}/out", file_format, partitionBy=partition_columns)
