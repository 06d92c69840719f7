"""Malformed records, legacy datetime parsing, unusual paths, and files from other writers."""

import datetime
import decimal
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tests.sql.harness import Cases

cases = Cases()
ANSI = {"spark.sql.ansi.enabled": "true"}
LEGACY = {**ANSI, "spark.sql.legacy.timeParserPolicy": "LEGACY"}
SMALL_SPLITS = {**ANSI, "spark.sql.files.maxPartitionBytes": "150", "spark.sql.files.openCostInBytes": "1"}
JSON_RECORD = '{"a":1,"c":[1,2],"d":{"e":-1.5,"f":"y\\n"},"g":[{"h":true}],"m":{"k":1},"b":["x"]}'
JSON_SCHEMA = "a int, b string, c array<int>, d struct<e: double, f: string>, g array<struct<h: boolean>>, m map<string, int>"
PARTITION_VALUES = [
    None,
    "",
    "a/b",
    "a=b",
    "100%",
    "%2F",
    "é日本",
    "..",
    ".",
    "_a",
    " a ",
    "a'b\"",
    "[x]*?{",
    "a\\b",
    "a\nb",
    "a+b",
    "null",
]


def write_file(directory, content, name="input"):
    Path(directory, name).write_bytes(content.encode())
    return f"{directory}/{name}"


@cases.add_program(conf=ANSI, is_ordered=True, parameters=["truncate", "delete", "insert"])
def read_json_syntax_errors(spark, directory, parameter):
    splits = [(JSON_RECORD[:index], JSON_RECORD[index:]) for index in range(1, len(JSON_RECORD))]
    lines = [
        {"truncate": head, "delete": head + tail[1:], "insert": f"{head}x{tail}"}[parameter]
        for head, tail in splits
    ]
    path = write_file(directory, "\n".join(lines))
    return [
        spark.read.json(path, JSON_SCHEMA),
        spark.read.text(path).selectExpr(f"from_json(value, '{JSON_SCHEMA}') AS s"),
    ]


@cases.add_program(
    conf=ANSI,
    is_ordered=True,
    parameters=[{}, {"escape": '"'}, {"ignoreTrailingWhiteSpace": True}, {"multiLine": True}],
)
def read_stray_quotes(spark, directory, parameter):
    lines = [
        '"b "\\"',
        '"ab"\\ "',
        '"b"\\,b',
        '"""\\,,a',
        '""\\\\a',
        '"b"\\a",',
        '""  a"a',
        '"" a" ',
        '"" a",b',
        '"a"\\ ',
        '"x",y',
    ]
    return spark.read.options(**parameter).csv(write_file(directory, "\n".join(lines)), "a string, b string")


@cases.add_program(conf=ANSI, parameters=[3, 4])
def limit_column_count(spark, directory, parameter):
    return spark.read.csv(write_file(directory, "a,b\na,b,c,\n"), "a string, b string", maxColumns=parameter)


@cases.add_program(conf=ANSI, is_refused=True, parameters=["csv", "json"])
def infer_from_sample(spark, directory, parameter):
    return spark.read.load(
        write_file(directory, '{"a": 1}\n' * 20), parameter, inferSchema=True, samplingRatio=0.5
    ).schema.names


@cases.add_program(
    conf=LEGACY,
    is_ordered=True,
    parameters=[
        {},
        {
            "dateFormat": "dd/MM/yyyy",
            "timestampFormat": "dd/MM/yyyy HH:mm",
            "timestampNTZFormat": "yyyy-MM-dd HH:mm:ss",
        },
        {"timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS", "enableDateTimeParsingFallback": False},
    ],
)
def use_legacy_datetime_patterns(spark, directory, parameter):
    texts = [
        "2020-1-2",
        "2020-01-02x",
        "20-01-02",
        "2020",
        "2020-01-02 03:04:05",
        "2020-01-02T03:04:05.5Z",
        "2020-01-02T03:04:05.123456Z",
        "2/1/20",
        " 02/01/2020 10:11",
    ]
    reader = spark.read.options(**parameter)
    frame = reader.csv(
        write_file(directory, "".join(f"{text},{text},{text}\n" for text in texts) * 30),
        "d date, t timestamp, n timestamp_ntz",
    )
    frame.write.options(**parameter).csv(f"{directory}/output")
    inferred = reader.csv(write_file(directory, ",".join(texts), "row"), inferSchema=True)
    return [
        frame.selectExpr("string(d)", "string(t)", "string(n)").distinct().sort("d", "t", "n"),
        spark.read.text(f"{directory}/output").distinct().sort("value"),
        inferred.dtypes,
    ]


@cases.add_program(conf=LEGACY, is_refused=True)
def read_out_of_range_legacy_date(spark, directory):
    return spark.read.csv(write_file(directory, "2020-02-30"), "d date").collect()


@cases.add_program(conf=ANSI, parameters=["parquet", "json"])
def round_trip_partition_values(spark, directory, parameter):
    rows = spark.createDataFrame(list(enumerate(PARTITION_VALUES)), "id long, k string").coalesce(1)
    path = f"{directory}/table"
    rows.write.save(path, parameter, partitionBy="k")
    names = sorted(name for name in os.listdir(path) if name.startswith("k="))
    rows.where("id % 2 = 0").selectExpr("id + 100 AS id", "k").write.save(
        path, parameter, "overwrite", "k", partitionOverwriteMode="dynamic"
    )
    return [
        names,
        spark.read.load(path, parameter),
        spark.read.load(path, parameter).where("k IS NULL OR k = '%2F'"),
    ]


@cases.add_program(conf=ANSI, parameters=["a'b\"c", "a b%20c#d", "é=日", "a[1]", "a*{x}?"])
def round_trip_unusual_path(spark, directory, parameter):
    spark.range(5, 6).write.parquet(f"{directory}/a1")
    spark.range(2).write.parquet(f"{directory}/{parameter}")
    escaped = "".join("\\" * (character in "[]*{}?") + character for character in parameter)
    return spark.read.parquet(f"{directory}/{escaped}")


@cases.add_program(conf=ANSI, parameters=["append", "overwrite"])
def save_to_cached_path(spark, directory, parameter):
    path = f"{directory}/table"
    spark.range(2).write.parquet(path)
    cached = spark.read.parquet(path).cache()
    cached.count()
    spark.range(5, 7).write.parquet(path, parameter)
    result = [sorted(cached.collect()), sorted(spark.read.parquet(path).collect())]
    cached.unpersist()
    return result


@cases.add_program(conf=ANSI, parameters=["append", "overwrite"])
def save_to_path_of_view(spark, directory, parameter):
    path = f"{directory}/table"
    spark.range(2).write.parquet(path)
    frame = spark.read.parquet(path)
    spark.range(5, 7).write.parquet(path, parameter)
    return frame


@cases.add_program(
    conf=SMALL_SPLITS,
    parameters=[("\r\n", {}), ("\r", {}), ("\n", {}), ("\r\n", {"multiLine": True}), ("¦", {"lineSep": "¦"})],
)
def read_across_split_boundaries(spark, directory, parameter):
    line_end, options = parameter
    inner = line_end if "multiLine" in options else ","
    for name in "ab":
        lines = ["\ufeffid,text", *(f'{index},"{"日😀é" * (index % 7)}{inner}{name}"' for index in range(40))]
        write_file(directory, line_end.join(lines), name)
    frame = spark.read.options(header=True, inferSchema=True, **options).csv(str(directory))
    return frame.selectExpr("count(*)", "sum(id)", "sum(crc32(text))")


@cases.add_program(
    conf=ANSI,
    parameters=[
        {"use_deprecated_int96_timestamps": True},
        {"coerce_timestamps": "ms", "allow_truncated_timestamps": True},
        {"version": "2.4", "data_page_version": "2.0"},
        {},
    ],
)
def read_arrow_files_with_other_column_orders(spark, directory, parameter):
    times = [
        datetime.datetime(1969, 12, 31, 23, 59, 59, 999999),
        datetime.datetime(2020, 1, 2, 3, 4, 5, 123456),
        None,
    ]
    table = pa.table(
        {
            "t": pa.array(times, pa.timestamp("ns")),
            "z": pa.array(times, pa.timestamp("us", "Asia/Tokyo")),
            "c": pa.array(["x", None, "x"]).dictionary_encode(),
            "u": pa.array([2**64 - 1, 0, None], pa.uint64()),
            "w": pa.array([2**32 - 1, 0, None], pa.uint32()),
            "p": pa.array([1, 2, 3], pa.duration("s")),
            "e": pa.array([decimal.Decimal("-1.25"), None, None], pa.decimal128(30, 2)),
            "l": pa.array([[times[0]], [], None], pa.large_list(pa.timestamp("us"))),
            "n": pa.nulls(3),
        }
    )
    structs = [[{"x": 1, "y": 2}], [{"y": 3, "x": 4}]]
    pq.write_table(table.append_column("s", pa.array([structs[0]] * 3)), f"{directory}/a", **parameter)
    pq.write_table(
        table.select(table.column_names[::-1]).append_column("s", pa.array([structs[1]] * 3)),
        f"{directory}/b",
        **parameter,
    )
    return spark.read.parquet(str(directory))


@cases.add_program(conf=ANSI)
def read_int96_outside_nanosecond_range(spark, directory):
    times = pa.array([datetime.datetime(1, 1, 2), datetime.datetime(9999, 12, 30, 1, 2, 3, 4)])
    pq.write_table(pa.table({"t": times}), f"{directory}/a", use_deprecated_int96_timestamps=True)
    return spark.read.parquet(str(directory)).selectExpr("string(t)")


@cases.add_program(conf=ANSI, parameters=["_k", "_temporary", "k k", "k=%", "K"])
def round_trip_partition_column_name(spark, directory, parameter):
    rows = spark.range(2).selectExpr("id", f"id AS `{parameter}`")
    rows.write.parquet(f"{directory}/table", partitionBy=parameter)
    rows.where("id = 1").write.parquet(f"{directory}/table", "overwrite", parameter)
    return spark.read.parquet(f"{directory}/table")


@cases.add_program(conf=ANSI, parameters=["static", "dynamic"])
def overwrite_with_no_rows(spark, directory, parameter):
    rows, path = spark.range(2).selectExpr("id", "id AS k"), f"{directory}/table"
    rows.write.parquet(path, partitionBy="k")
    rows.where("id < 0").write.save(path, "parquet", "overwrite", "k", partitionOverwriteMode=parameter)
    return spark.read.schema(rows.schema).parquet(path)


@cases.add_program(
    conf=ANSI,
    parameters=[
        "double(id) / 3",
        "id = 0",
        "timestamp_micros(id * 1500000)",
        "decimal(id) / 4",
        "format_string('%03d', id)",
        "binary(string(id))",
    ],
)
def round_trip_partition_type(spark, directory, parameter):
    spark.range(2).selectExpr("id", f"{parameter} AS k").write.parquet(f"{directory}/table", partitionBy="k")
    return [
        sorted(name for name in os.listdir(f"{directory}/table") if "=" in name),
        spark.read.parquet(f"{directory}/table"),
    ]


@cases.add_program(conf=ANSI, parameters=["file_index", "file_row_number", "filename", "p2"])
def read_column_named_like_virtual_column(spark, directory, parameter):
    for index in range(2):
        Path(directory, f"k={index}").mkdir()
        pq.write_table(
            pa.table({parameter: [7, 0, 9], "b": [1, 2, 3]}), f"{directory}/k={index}/a", row_group_size=1
        )
    whole = spark.read.parquet(str(directory)).collect()
    spark.conf.set("spark.sql.files.maxPartitionBytes", "200")
    try:
        return [sorted(whole), sorted(spark.read.parquet(str(directory)).collect())]
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")


@cases.add_program(
    conf=ANSI,
    is_ordered=True,
    parameters=[
        ('{"a":1,"a":2,"b":{"x":1,"x":2}}', None),
        ('{"a":1,"a":2}\n{"a":3,"a":null}', "a int"),
        ('{"a":1e400,"b":-0,"c":1.005}\n{"a":0.1,"b":1,"c":1e1}', "a double, b double, c decimal(5,2)"),
        ('{"a":-0,"b":-0.0}', "a double, b double"),
        ('{"a":"\\ud83d","b":"\\u0000"}', "a string, b string"),
        ('{"a":"2020-01-02 03:04:05","b":["2020-01-02"]}', None),
        ('{"a":[null,null]}\n{"a":[null,1]}\n{"b":[null,{"c":[null]}]}', None),
        ('{"a":[[null],null,[null,1.5]]}', None),
    ],
)
def read_unusual_json_values(spark, directory, parameter):
    return spark.read.json(write_file(directory, parameter[0]), parameter[1])
