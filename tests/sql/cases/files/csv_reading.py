"""Reading CSV files as people save them."""

import gzip
from pathlib import Path

from tests.sql.harness import Cases

cases = Cases()
INFERRED = {"header": True, "inferSchema": True}
RAGGED = b'a,b,c\n1,x,2.5\n2,y\n3,z,4,5\nq,w,e\n\n  \n,,\n4,"u,v",\n'
RAGGED_SCHEMA = "a int, b string, c double, _corrupt_record string"
QUOTES = (
    b'"a""b",1\n"a\\"b",2\n"a\\\\b",3\na\\b,4\n"a\\b",5\na"b,6\n"a"b,7\n"a" ,8\n "a",9\n"",10\n"a,11\n'
    b'"a\\",12\n"""a""",13\n"a"" ,b",14\n'
)
NOTES = b'id,note\r\n1,"two\r\nlines"\r\n\r\n2,"say ""hi"", ok"\r\n3,last'
TYPES = (
    b"i,l,m,d,e,dt,ts,mixed,b,s,n,x,hex,w,t\n"
    b"+1,1,1,1,1e5,2020-01-02,2020-01-02 03:04:05,2020-01-02,true,1,,NaN,0x1F, 1,2020-1-2\n"
    b"007,3000000000,99999999999999999999,-.5,2E-3,2020-12-31,2020-01-02T03:04:05.5+02:00,"
    b"2020-01-02 03:04,FALSE,true,,-Inf,1,2 ,2020-01-02\n"
)


def read_csv(spark, directory, content, schema=None, name="input.csv", **options):
    Path(directory, name).write_bytes(content)
    return spark.read.options(**options).csv(f"{directory}/{name}", schema)


@cases.add_program(
    is_ordered=True,
    parameters=[
        ("TYPES", None, INFERRED),
        ("TYPES", None, {**INFERRED, "preferDate": False, "timeZone": "Asia/Tokyo"}),
        ("TYPES", None, {}),
        ("RAGGED", None, INFERRED),
        ("RAGGED", RAGGED_SCHEMA, {"header": True}),
        ("RAGGED", RAGGED_SCHEMA, {"header": True, "multiLine": True}),
        ("RAGGED", RAGGED_SCHEMA, {"header": True, "mode": "dropMalformed"}),
        ("RAGGED", RAGGED_SCHEMA, {"header": True, "mode": "FAILFAST"}),
        ("RAGGED", "a string, B string, c string", {"header": True, "enforceSchema": False}),
        ("RAGGED", "a string, c string, b string", {"header": True, "enforceSchema": False}),
        ("RAGGED", "a array<int>", {}),
        ("RAGGED", "a int, _corrupt_record int", {}),
        ("QUOTES", "s string, i int", {}),
        ("QUOTES", "s string, i int", {"escape": '"'}),
        ("QUOTES", "s string, i int", {"quote": ""}),
        ("QUOTES", "s string, i int", {"ignoreLeadingWhiteSpace": True, "nullValue": "a", "emptyValue": "E"}),
        ("NOTES", None, INFERRED),
        ("NOTES", None, {**INFERRED, "multiLine": True, "escape": '"'}),
        ("NOTES", None, {"header": True, "multiLine": True}),
    ],
)
def read_sample(spark, directory, parameter):
    name, schema, options = parameter
    content = {"TYPES": TYPES, "RAGGED": RAGGED, "QUOTES": QUOTES, "NOTES": NOTES}[name]
    return read_csv(spark, directory, content, schema, **options)


@cases.add_program(
    is_ordered=True,
    parameters=[
        (b"\xef\xbb\xbfa,b\r\n1,2\r\n", {}),
        (b'\xef\xbb\xbf"a",b\r1,2\r', {"multiLine": True}),
        (b"a;b\n1,5;\xe9\n", {"SEP": ";", "encoding": "ISO-8859-1"}),
        (b"a,b\n1,\xe9\n", {}),
        ("a\tb\r\n1\té\r\n".encode("utf-16"), {"sep": "\\t", "encoding": "UTF-16", "multiLine": True}),
        (b'a||b\n1||"x||y"\n2||x|y\n', {"delimiter": "||"}),
        (b"a\tb\n\t\n1\t\n", {"sep": "\t"}),
        (b"a,A,,b,a\n1,2,3,4,5\n", {}),
        (
            b"\n#x\n a , b \n#y\n 1 , 'z, ' \n",
            {"comment": "#", "quote": "'", "ignoreLeadingWhiteSpace": True},
        ),
        (b"a, b\n 1 ,  \n", {"ignoreLeadingWhiteSpace": True, "ignoreTrailingWhiteSpace": True}),
        (b"a,b\n1,2\na,b\n3,4\n", {}),
        (b"a,b|1,x\ny|2,z|", {"lineSep": "|"}),
        (b'a,b\nNA,""\n1,\n', {"nullValue": "NA"}),
        (b"a,b\nnan,+oo\n1,2\n", {"nanValue": "nan", "positiveInf": "+oo"}),
        (
            b"d,t\n31/01/2020,1/31/20 5:06 PM\n",
            {"dateFormat": "dd/MM/yyyy", "timestampFormat": "M/d/yy h:mm a"},
        ),
        (b"a\n1\n \n\n2", {}),
        (b"a,b\n", {}),
        (b"", {}),
    ],
)
def read_with_header(spark, directory, parameter):
    return read_csv(spark, directory, parameter[0], **INFERRED, **parameter[1])


@cases.add_program(
    parameters=["tinyint", "bigint", "float", "double", "decimal(6,2)", "date", "timestamp", "timestamp_ntz"]
)
def convert_values(spark, directory, parameter):
    values = (
        '1|-07|+5|128| 7|1.005|"1,234.5"|1e3|.5|1.|1f|inf|Inf|Infinity|0x10|1_0|2020-02-30|2020-02-03|2020-2-3|'
        "2020-02-03 04|2020-02-03T04:05:06.1234567|2020-02-03T04:05:06Z|02/03/2020"
    )
    content = "".join(f"{index},{value}\n" for index, value in enumerate(values.split("|"))).encode()
    # Repeating the records makes the vectorized parsers read them.
    frames = [
        read_csv(spark, directory, content * count, f"i int, v {parameter}", f"{count}.csv")
        for count in (1, 20)
    ]
    return frames[0].union(frames[1]).distinct()


@cases.add_program(conf={"spark.sql.session.timeZone": "America/New_York"})
def parse_local_times(spark, directory):
    content = b"2021-03-14 02:30:00,14.03.2021 02:30\n2021-11-07 01:30:00,7.11.2021 01:30\n" * 200
    formatted = read_csv(
        spark, directory, content, "a string, b timestamp", timestampFormat="dd.MM.yyyy HH:mm"
    )
    inferred = read_csv(spark, directory, content, name="other.csv", inferSchema=True)
    return [formatted.distinct(), inferred.distinct()]


@cases.add_program
def prune_columns(spark, directory):
    frame = read_csv(spark, directory, RAGGED, RAGGED_SCHEMA, header=True, mode="DROPMALFORMED")
    return [frame.count(), frame.select("b"), frame.select("c", "a")]


@cases.add_program
def select_only_corrupt_records(spark, directory):
    return read_csv(spark, directory, RAGGED, RAGGED_SCHEMA).select("_corrupt_record").collect()


@cases.add_program
def read_several_files(spark, directory):
    Path(directory, "a.csv").write_bytes(b"x,y\n1,2\n")
    Path(directory, "b.csv.gz").write_bytes(gzip.compress(b"p,q\n3,4.5\n"))
    Path(directory, "empty.csv").touch()
    return [spark.read.csv(directory, header=True), spark.read.csv(directory, "a int, b double", header=True)]


@cases.add_program(conf={"spark.sql.files.maxPartitionBytes": "300"})
def read_many_splits(spark, directory):
    lines = ["id,text", *(f'{index},"x,{index % 7}"' if index % 50 else f"{index}.5" for index in range(200))]
    frame = read_csv(spark, directory, "\r\n".join(lines).encode(), **INFERRED)
    return frame.groupBy("text").agg({"id": "sum"})


@cases.add_program(
    is_refused=True,
    parameters=[{"locale": "de-DE"}, {"unescapedQuoteHandling": "SKIP_VALUE"}, {"fs.s3a.endpoint": "x"}],
)
def refuse_option(spark, directory, parameter):
    return read_csv(spark, directory, b"1", **parameter)
