"""Files, records and columns that are processed together give the results that they give separately."""

import gzip

import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from sparkish.sql.functions.records.json_blocks import parse_json_lines
from sparkish.sql.functions.records.json_inference import (
    build_json_schema,
    infer_lines_type,
    infer_texts_type,
)
from sparkish.sql.functions.records.json_values import JsonConverter
from sparkish.sql.functions.records.options import Options
from sparkish.sql.functions.records.parsed_records import apply_parse_mode, remove_corrupt_column
from sparkish.sql.functions.records.settings import parse_json_settings
from sparkish.sql.parser.entry_points import parse_schema
from sparkish.sql.settings import SqlSettings


def write_partitions(directory, texts):
    for index, text in enumerate(texts):
        (directory / f"p={index}").mkdir()
        (directory / f"p={index}" / "part").write_text(text)
    return str(directory)


@pytest.mark.parametrize(
    ("file_format", "texts", "options", "expected"),
    [
        ("csv", ["v\n1\n2\n", "v\n", "v\nx\n3"], {}, [("1", 0), ("2", 0), ("x", 2), ("3", 2)]),
        (
            "csv",
            ["v\n\n1\n", "v\n2\n", "v\n3,4\n5"],
            {"mode": "DROPMALFORMED"},
            [("1", 0), ("2", 1), ("5", 2)],
        ),
        ("csv", ['v\n"1\n', 'v\n2"\n'], {}, [("1", 0), ('2"', 1)]),
        ("csv", ["\ufeffv\n\ufeff1", "v\n\ufeff2"], {}, [("\ufeff1", 0), ("\ufeff2", 1)]),
        ("json", ['{"v":"1"}\n{"v":', '{"v":"2"}'], {}, [("1", 0), (None, 0), ("2", 1)]),
        # The numbers of lines and of rows are equal.
        ("json", ["[]", '[{"v":"1"},{"v":"2"}]'], {}, [("1", 1), ("2", 1)]),
        ("text", ["1\n\n", "\n", "2"], {}, [("1", 0), ("", 0), ("", 1), ("2", 2)]),
        ("text", ["1|2", "3\n4"], {"lineSep": "|"}, [("1", 0), ("2", 0), ("3\n4", 1)]),
    ],
)
def test_rows_of_small_files_keep_their_partition(spark, tmp_path, file_format, texts, options, expected):
    frame = spark.read.load(
        write_partitions(tmp_path, texts), file_format, "v string", header=True, **options
    )
    assert [tuple(row) for row in frame.coalesce(1).sortWithinPartitions("p").collect()] == expected


def test_error_names_the_malformed_one_of_several_small_files(spark, tmp_path):
    frame = spark.read.csv(write_partitions(tmp_path, ["1", "x", "3"]), "v int", mode="FAILFAST")
    with pytest.raises(Exception, match=r"Cannot read \S*/p=1/part"):
        frame.agg(F.sum("v")).collect()


def test_error_of_a_later_small_file_does_not_replace_the_first(spark, tmp_path):
    directory = write_partitions(tmp_path, ['{"v":"x"}', "{'v':" + "[" * 300, *["{}"] * 6])
    with pytest.raises(Exception, match=r"Cannot read \S*/p=0/part"):
        spark.read.json(directory, "v int", mode="FAILFAST").agg(F.sum("v")).collect()


@pytest.mark.parametrize(
    ("index", "row_count", "expected"),
    [(0, 1, ["timestamp", "decimal(19,0)"]), (5, 9, ["string", "decimal(20,0)"])],
)
def test_csv_inference_reads_larger_files_first(spark, tmp_path, index, row_count, expected):
    texts = ["2020-01-02 03:04:05,9999999999999999999"] * 20
    texts[index] = "2020,3000000000\n" * row_count
    frame = spark.read.csv(write_partitions(tmp_path, texts), inferSchema=True)
    assert [type_name for _, type_name in frame.dtypes[:2]] == expected


@pytest.mark.parametrize(("file_format", "line"), [("csv", "{}.5\n"), ("json", '{{"_c0":{}.5}}\n')])
def test_inference_uses_the_records_before_a_truncation(spark, tmp_path, file_format, line):
    data = gzip.compress("".join(map(line.format, range(100))).encode())
    (tmp_path / "part.gz").write_bytes(data[:-20])
    frame = spark.read.load(str(tmp_path), file_format, inferSchema=True, ignoreCorruptFiles=True)
    assert frame.dtypes == [("_c0", "double")]


def test_inference_reads_each_of_many_small_files(spark, tmp_path):
    texts = ["a,b\n1,2\n"] * 40
    texts[17], texts[23] = "a,b\n1.5,\na,b\n", "a,b"
    frame = spark.read.csv(write_partitions(tmp_path, texts), header=True, inferSchema=True)
    assert frame.schema.simpleString() == "struct<a:double,b:int,p:int>"


@pytest.mark.parametrize(
    "text", ['{"v":1,"w":[2', "null", "7", "x", " ", "[]", '[{"v":5},{"v":6}]', '{"v":8} x']
)
@pytest.mark.parametrize("mode", ["PERMISSIVE", "DROPMALFORMED"])
def test_json_line_that_is_no_object_among_objects(text, mode):
    texts = [text, '{"v":1,"w":[]}', ' {"v":null} ', text, '{"w":[null,3]}']
    schema = parse_schema("v bigint, _corrupt_record string, w array<int>")
    settings = parse_json_settings(Options({"mode": mode}), SqlSettings())
    converter = JsonConverter(remove_corrupt_column(schema, settings.record), settings, keeps_source=True)
    expected = apply_parse_mode(converter.convert_records(texts), schema, settings.record)
    assert list(parse_json_lines(pa.array(texts), schema, settings, keeps_source=True)) == [expected]
    assert set(infer_lines_type(pa.array(texts), settings)) == set(infer_texts_type(texts, settings))


@pytest.mark.parametrize(
    "text",
    [
        *('{"i":1.5}', '{"i":1e2}', '{"i":9223372036854775808}', '{"i":"1"}', '{"i":true}', '{"i":""}'),
        *(
            '{"d":123456789012345678901}',
            '{"d":1e999}',
            '{"d":NaN}',
            '{"d":[]}',
            '{"b":0}',
            '{"s":{"x":[1]}}',
        ),
        *(
            '{"n":""}',
            '{"n":1}',
            '{"a":[1.5]}',
            '{"a":[[]]}',
            '{"e":[true]}',
            '{"o":{"new":null}}',
            '{"o":[]}',
        ),
        *('{"new":1}', '{"I":1}', '{"i":1,}', '{"s":"\t"}', '{"s":01}', '{"i":1} {"new":1}', '{"field0":1}'),
    ],
)
def test_late_json_record_changes_the_inferred_type_as_an_early_one_does(text):
    common_text = '{"i":1,"d":0.5,"b":true,"s":"x","n":null,"a":[1],"e":[],"o":{"a b":1}}'
    settings = parse_json_settings(Options({}), SqlSettings())
    data_type = infer_lines_type(pa.array([common_text] * 1000 + [text]), settings)
    expected_type = infer_texts_type([common_text, text], settings)
    assert build_json_schema([data_type], settings) == build_json_schema([expected_type], settings)


@pytest.mark.parametrize(
    "options", [{}, {"sep": "_"}, {"quote": "a"}, {"comment": "a"}, {"lineSep": "b"}, {"quoteAll": True}]
)
def test_csv_header_has_the_text_of_a_row_of_its_names(spark, tmp_path, options):
    names = ("a_1", "b", "é")
    spark.createDataFrame([names], names).coalesce(1).write.save(
        str(tmp_path / "t"), "csv", header=True, **options
    )
    [path] = (tmp_path / "t").glob("part-*")
    text = path.read_text()
    assert text[: len(text) // 2] == text[len(text) // 2 :]


def test_wide_record_has_the_text_of_its_parts(spark):
    values = [
        "'#a,\"b'",
        "if(id = 0, -0.0d, double('NaN'))",
        "if(id = 0, NULL, ' ')",
        "NULL",
        "id * 1e9d",
        "if(id = 0, NULL, timestamp'1500-01-02 03:04:05')",
        "array(id, NULL)",
        "named_struct('a', id, 'b', '')",
    ]
    names = [f"c{index}" for index in range(5 * len(values))]
    frame = spark.range(2).selectExpr(*(values * 5)).toDF(*names)
    parts = [F.struct(*names[:20]), F.struct(*names[20:])]
    whole = F.struct(*names)
    for csv, json, *texts in frame.select(
        F.to_csv(whole), F.to_json(whole), *map(F.to_csv, parts), *map(F.to_json, parts)
    ).collect():
        assert csv == f"{texts[0]},{texts[1]}"
        assert json == f"{texts[2][:-1]},{texts[3][1:]}"
    nulls = F.struct(*(F.lit(None).cast("int").alias(name) for name in names))
    assert spark.range(1).select(F.to_json(nulls), F.to_csv(nulls)).first() == ("{}", "," * 39)
