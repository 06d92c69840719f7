"""Reading JSON and text files."""

from pathlib import Path

from tests.sql.harness import Cases

cases = Cases()
CLEAN = (
    b'{"z": 1, "s": "2020-01-02", "d": 1, "a": [1, null], "t": {"y": [{"k": 1}], "x": null}, "e": {}, "b": true}\n'
    b'{"z": null, "s": "", "d": 2.5, "a": [], "t": {"y": [{"j": "\\u00e9"}]}, "n": [], "q": ""}\n'
)
MIXED = (
    b'{"a": 1, "b": {"k" : [1.50, 2]}, "c": 1, "d": ""}\r\n\r\n'
    b"  {'a': 'x', 'b': 1e2, 'c': 99999999999999999999, 'd': 1}  \n"
    b'[{"a": true}, {"a": 2.0}]\n[]\n{"a": 1} {"a": 2}\n{"a": \n1}\nnull\n7\n{"c": 3},\n'
)


def read_file(spark, directory, file_format, content, schema=None, **options):
    Path(directory, "input").write_bytes(content)
    return spark.read.load(f"{directory}/input", file_format, schema, **options)


@cases.add_program(
    is_ordered=True,
    parameters=[
        ("CLEAN", None, {}),
        ("CLEAN", None, {"primitivesAsString": True, "dropFieldIfAllNull": True}),
        ("CLEAN", None, {"prefersDecimal": True, "inferTimestamp": True}),
        ("CLEAN", "z tinyint, d decimal(4,2), t struct<y: array<struct<k: float>>>, Z2 date", {}),
        ("CLEAN", "s date, d int, t map<string, string>, bad string", {"columnNameOfCorruptRecord": "bad"}),
        ("MIXED", None, {}),
        ("MIXED", None, {"mode": "DROPMALFORMED"}),
        ("MIXED", "a int, _corrupt_record string", {}),
        ("MIXED", "a int", {"mode": "DROPMALFORMED"}),
        ("MIXED", "a int", {"mode": "FAILFAST"}),
    ],
)
def read_json_sample(spark, directory, parameter):
    name, schema, options = parameter
    return read_file(spark, directory, "json", {"CLEAN": CLEAN, "MIXED": MIXED}[name], schema, **options)


@cases.add_program(
    is_ordered=True,
    parameters=[
        (b'\xef\xbb\xbf{"a": 1}\r\n{"a": NaN}', {}),
        (b'{"a": 1, "b": 1}\n{"a": Inf}', {}),
        (b'[\n {"a": 1},\n {"a": 2, "b": [\n1], "c": "x"}, {"c": [ 1 ]}\n]\n', {"multiLine": True}),
        (b'[\n {\n"a": 1},\n {"a": 2.5, "b": {"c": [1]}}\n]\n', {"multiLine": True}),
        (b'{\n "a": 1\n}\n{"a": 2}', {"multiLine": True}),
        ('{\n"a": "é"}'.encode("utf-16"), {"multiLine": True}),
        ('{"a": "é"}\n'.encode("latin-1"), {"encoding": "ISO-8859-1", "lineSep": "\n"}),
        ('{"a": "é"}\n{"a": "b"}'.encode("utf-16-le"), {"encoding": "UTF-16LE", "lineSep": "\n"}),
        (b'{"a":\n1}|{"a": 2}', {"lineSep": "|"}),
        (b'{a: 01, /* c */ "b": "\\q\t"} // d', {
            "allowUnquotedFieldNames": True, "allowComments": True, "allowNumericLeadingZeros": True,
            "allowBackslashEscapingAnyCharacter": True, "allowUnquotedControlChars": True,
        }),
        (b'{"a": 1, "A": 2}', {}),
        (b'{"a": [1, "x"], "b": [[1], [2.5]], "c": [{"k": 1}, 2]}', {}),
        (b"", {}),
    ],
)  # fmt: skip
def read_json(spark, directory, parameter):
    return read_file(spark, directory, "json", parameter[0], **parameter[1])


@cases.add_program(conf={"spark.sql.files.maxPartitionBytes": "20000"})
def read_json_with_few_malformed_records(spark, directory):
    lines = [f'{{"i": {index}, "k": "{index % 3}"}}' if index % 900 else "{" for index in range(2000)]
    frame = read_file(spark, directory, "json", "\n".join(lines).encode())
    return frame.groupBy("k", "_corrupt_record").agg({"i": "sum"})


@cases.add_program(is_ordered=True, parameters=[{}, {"wholetext": True}, {"lineSep": ","}])
def read_text(spark, directory, parameter):
    frame = read_file(spark, directory, "text", b"a,b\r\n\n \xc3\xa9\rlast,\n", **parameter)
    return [frame, frame.count()]


@cases.add_program
def read_text_with_two_columns(spark, directory):
    return read_file(spark, directory, "text", b"a", "a string, b int")


@cases.add_program
def read_records_from_rows(spark):
    records = ['{"a": 1, "b": [1]}', '[{"a": 2.5}, {"b": "x"}]', "{"]
    lines = spark.sparkContext.parallelize(["a,b", "1,x", "", "a,b", "2"], 2)
    return [
        spark.read.json(spark.sparkContext.parallelize(records, 2)),
        spark.read.json(spark.createDataFrame(records, "string"), "a int"),
        spark.read.csv(lines, header=True, inferSchema=True),
        spark.read.csv(lines).count(),
    ]
