"""The vectorized parsers give the results of the exact ones, on seeded random input."""

import random

import pyarrow as pa
import pytest
from pyspark.sql import types

from sparkish.sql.execution.values import list_values
from sparkish.sql.functions.records.csv_fields import CsvSplitter, find_multiline_records, remove_blank_lines
from sparkish.sql.functions.records.csv_syntax import CsvScanner
from sparkish.sql.functions.records.json_blocks import convert_json_block
from sparkish.sql.functions.records.json_values import JsonConverter
from sparkish.sql.functions.records.options import Options
from sparkish.sql.functions.records.settings import parse_csv_settings, parse_json_settings
from sparkish.sql.functions.records.text_values import build_value_parser, parse_values
from sparkish.sql.parser.entry_points import parse_data_type
from sparkish.sql.settings import SqlSettings

CSV_FIELDS = [
    "",
    "a",
    " a ",
    " ",
    '""',
    '"a,b"',
    '" a"',
    '"a""b"',
    r'"a\"b"',
    r'"a\\"',
    r'"a\b"',
    "a\\",
    'a"b',
    ' "a"',
    '"a" ',
    '"a',
    '"a\nb"',
    "#",
    "|",
]
VALUE_TEXTS = [
    *[
        "0",
        "+1",
        "007",
        "127",
        "128",
        "-129",
        "0x1F",
        "1.5",
        ".5",
        "5.",
        "1e2",
        "1e400",
        "1d",
        "9999.995",
        "12345.6",
        "inf",
        "nan",
        "NaN",
        "-",
        "true",
    ],
    *[
        "2020-01-02",
        "2020-02-30",
        "0000-01-01",
        "2020-01-02 03",
        "2020-01-02T03:04",
        "2020-01-02 24:00:00",
        " 1",
    ],
    *["2020-01-02 03:04:60", "2020-01-02 03:04:05.5", "2020-01-02T03:04:05-0130", "2020-01-02T03:04Z"],
]
JSON_VALUES = [
    "null",
    "1",
    "-0",
    "300",
    "1.0",
    "1e2",
    "1.255",
    "123456",
    "true",
    '""',
    '"1"',
    '"1,0"',
    '"2020-01-02"',
    '"\\ud800"',
    "[]",
    "[1,null]",
    "{}",
    '{"v":1}',
    '{"v":1,"v":2}',
    "NaN",
    "1e999",
    "9223372036854775809",
    '[{"a":1},null,{}]',
]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"escape": '"', "comment": "#"},
        {"quote": "", "nullValue": "a"},
        {"sep": "||", "emptyValue": "E", "nullValue": "N"},
        {"ignoreLeadingWhiteSpace": True},
        {"ignoreTrailingWhiteSpace": True, "nullValue": "N"},
    ],
)
@pytest.mark.parametrize("is_multiline", [False, True])
def test_csv_fields(options, is_multiline):
    settings, generator = parse_csv_settings(Options(options), SqlSettings()), random.Random(0)
    splitter, scanner = CsvSplitter(settings, 2, [1, 0]), CsvScanner(settings.dialect, None)
    block_count = 0
    for _ in range(200):
        text = "\n".join(
            settings.dialect.separator.join(generator.choices(CSV_FIELDS, k=2)) for _ in range(2)
        )
        lines = remove_blank_lines(pa.array(text.split("\n")), settings.dialect.comment)
        if is_multiline:
            lines = pa.array(find_multiline_records(text, settings, is_final=True)[0], pa.string())
        records = [[*scanner.split_record(line), None] for line in lines.to_pylist()]
        texts = [
            [settings.empty_text if fields[i] == "" else fields[i] for fields in records] for i in (1, 0)
        ]
        expected = [[None if text == settings.null_text else text for text in column] for column in texts]
        block = splitter.split_block(text.encode(), is_multiline)
        block_count += block is not None
        for fields in filter(None, [block, splitter.split_lines(lines)]):
            assert [column.to_pylist() for column in fields.columns] == expected, text
    assert block_count


@pytest.mark.parametrize(
    "name", ["tinyint", "bigint", "float", "double", "decimal(6,2)", "date", "timestamp", "timestamp_ntz"]
)
def test_text_values(name):
    data_type, settings = parse_data_type(name), parse_csv_settings(Options({}), SqlSettings()).record.values
    for texts in [VALUE_TEXTS * 10, *([text] for text in VALUE_TEXTS)]:
        expected = list(map(build_value_parser(data_type, settings), texts))
        assert repr(list_values(parse_values(pa.array(texts), data_type, settings))) == repr(expected), texts


@pytest.mark.parametrize(
    "name",
    [
        "string",
        "boolean",
        "tinyint",
        "float",
        "double",
        "decimal(5,2)",
        "date",
        "array<int>",
        "struct<v:int>",
        "map<string,tinyint>",
        "map<string,string>",
        "map<string,double>",
        "map<string,boolean>",
        "map<string,date>",
        "struct<v:array<map<string,bigint>>>",
    ],
)
def test_json_values(name):
    schema, settings = (
        types.StructType().add("v", parse_data_type(name)),
        parse_json_settings(Options({}), SqlSettings()),
    )
    block_count = 0
    nested_values = [f'{{"w":null,"v":{value},"w":null}}' for value in JSON_VALUES]
    for text in (f'{{"v": {value}}}' for value in JSON_VALUES + nested_values):
        if block := convert_json_block(pa.array([text]), schema, settings):
            exact = JsonConverter(schema, settings, keeps_source=True).convert_records([text])
            assert exact.corrupt_texts.to_pylist() == [None], text
            assert repr(block.columns[0].to_pylist()) == repr(exact.columns[0].to_pylist()), text
            block_count += 1
    assert block_count > 1
