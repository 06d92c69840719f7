"""The type and the value that is read from each type of column, and that is written for each Spark type."""

import datetime
import decimal

import pytest
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import functions as F

from tests.sql.jdbc.support import read_table, write_table

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
# Each row is a column's type, a value, and the Spark type and the text that are read. These are the answers
# of Spark 4.3 under `distinct_time_zones`, with pgjdbc 42.5, MariaDB Connector/J 2.7 and sqlite-jdbc 3.40.
SPARK_ANSWERS = {
    "postgresql": [
        ("bool", "true", "boolean", "true"),
        ("int2", "1", "smallint", "1"),
        ("serial", "1", "int", "1"),
        ("int8", "1", "bigint", "1"),
        ("oid", "5", "decimal(20,0)", "5"),
        ("float4", "1.2345678", "float", "1.2345678"),
        ("float8", "'NaN'", "double", "NaN"),
        ("numeric", "1.1234567890123456785", "decimal(38,18)", "1.123456789012345679"),
        ("numeric(10,2)", "1.5", "decimal(10,2)", "1.50"),
        ("numeric(50,10)", "1.5", "decimal(38,0)", "2"),
        ("numeric(50,45)", "0.000000015", "decimal(38,33)", "0.000000015000000000000000000000000"),
        ("money", "1234.5", "string", "$1,234.50"),
        ("char(5)", "'a'", "string", "a    "),
        ("varchar(5)", "'a'", "string", "a"),
        ("bpchar", "'a '", "string", "a "),
        ("bytea", r"'\x00ff'", "binary", "00FF"),
        ("date", "'0044-03-15 BC'", "date", "-0043-03-15"),
        ("timestamp", "'2020-11-01 01:30:00.123456'", "timestamp", "2020-11-01 15:30:00.123456"),
        ("timestamp", "'infinity'", "timestamp", "+10000-01-01 08:59:59.999"),
        ("timestamptz", "'2020-01-01 00:00:00+00'", "timestamp", "2020-01-01 09:00:00"),
        ("timestamptz", "'infinity'", "timestamp", "+10000-01-01 08:59:59.999"),
        ("timetz", "'01:02:03+02'", "timestamp", "1970-01-01 08:02:03"),
        ("interval", "'1 mon 2 days 3 hours'", "string", "1 mon 2 days 03:00:00"),
        ("uuid", f"'{UUID}'", "string", UUID),
        ("json", """'{"a":  1}'""", "string", '{"a":  1}'),
        ("inet", "'10.0.0.1'", "string", "10.0.0.1"),
        ("point", "'(1,2)'", "string", "(1,2)"),
        ("mood", "'ok'", "string", "ok"),
        ("positive", "3", "int", "3"),
        ("bit(1)", "B'1'", "boolean", "true"),
        ("bit(4)", "B'1010'", "binary", "31303130"),
        ("varbit", "B'101'", "string", "101"),
        ("int4range", "'[1,3)'", "string", "[1,3)"),
        ("int[]", "'{1,NULL}'", "array<int>", "[1, null]"),
        ("int[][]", "'{{1,2},{3,4}}'", "array<array<int>>", "[[1, 2], [3, 4]]"),
        ("numeric[]", "'{1.5}'", "array<decimal(38,18)>", "[1.500000000000000000]"),
        ("numeric(5,2)[]", "'{1.5}'", "array<decimal(5,2)>", "[1.50]"),
        ("uuid[]", f"'{{{UUID}}}'", "array<string>", f"[{UUID}]"),
        ("mood[]", "'{ok}'", "array<string>", "[ok]"),
        ("char(3)[]", "'{a}'", "array<string>", "[a  ]"),
        ("timestamp[]", "'{2020-01-01}'", "array<timestamp>", "[2020-01-01 14:00:00]"),
        ("jsonb[]", "'{1}'", "array<string>", "[1]"),
    ],
    "mysql": [
        ("tinyint(1)", "2", "boolean", "true"),
        ("tinyint", "-1", "tinyint", "-1"),
        ("tinyint unsigned", "200", "smallint", "200"),
        ("smallint", "1", "smallint", "1"),
        ("smallint unsigned", "1", "int", "1"),
        ("mediumint unsigned", "1", "int", "1"),
        ("int", "1", "int", "1"),
        ("int unsigned", "1", "bigint", "1"),
        ("bigint unsigned", "18446744073709551615", "decimal(20,0)", "18446744073709551615"),
        ("float unsigned", "1", "double", "1.0"),
        ("double", "1e300", "double", "1.0E300"),
        ("decimal(65,30)", "1.5", "decimal(38,3)", "1.500"),
        ("decimal(10,2) unsigned", "1.5", "decimal(10,2)", "1.50"),
        ("bit(1)", "1", "boolean", "true"),
        ("year", "2020", "date", "2020-01-01"),
        ("date", "'0000-00-00'", "date", None),
        ("datetime", "'0000-00-00'", "timestamp", None),
        ("datetime(6)", "'2020-11-01 01:30:00.123456'", "timestamp", "2020-11-01 15:30:00.123456"),
        ("timestamp NULL", "'2020-01-01 00:00:00'", "timestamp", "2020-01-01 14:00:00"),
        ("time", "'100:00:00'", "timestamp", "1970-01-05 18:00:00"),
        ("time", "'-01:00:00'", "timestamp", "1970-01-01 13:00:00"),
        ("char(5)", "'a'", "string", "a    "),
        ("varchar(5)", "'a'", "string", "a"),
        ("json", """'{"a": 1}'""", "string", '{"a": 1}'),
        ("set('a','b')", "'a,b'", "string", "a,b"),
        ("binary(3)", "'a'", "binary", "610000"),
        ("blob", "'a'", "binary", "61"),
        ("point", "point(1,2)", "binary", "000000000101000000000000000000F03F0000000000000040"),
    ],
    "sqlite": [
        ("INT", "1", "bigint", "1"),
        ("SMALLINT", "1", "int", "1"),
        ("BOOLEAN", "1", "boolean", "true"),
        ("REAL", "1.23456789012", "double", "1.23456789012"),
        ("FLOAT", "1.23456789012", "float", "1.2345679"),
        ("NUMERIC", "1.5", "decimal(38,18)", "1.500000000000000000"),
        ("DECIMAL(10,2)", "1.5", "decimal(10,2)", "1.50"),
        ("VARCHAR(5)", "'abcdefg'", "string", "abcdefg"),
        ("BLOB", "x'00'", "binary", "00"),
        ("DATE", "1577941200000", "date", "2020-01-02"),
        ("TIMESTAMP", "'2020-01-02 03:04:05.123'", "timestamp", "2020-01-02 17:04:05.123"),
        ("TIMESTAMP", "1577941200000", "timestamp", "2020-01-02 14:00:00"),
    ],
}
# For these, Spark's driver changes the value or fails. docs/jdbc.md lists them.
OWN_ANSWERS = {
    "postgresql": [
        ("numeric(3,-2)", "1200", "decimal(5,0)", "1200"),
        ("date", "'infinity'", "date", "9999-12-31"),
        ("date", "'-infinity'", "date", "0001-01-01"),
        ("time", "'01:02:03.456789'", "timestamp", "1970-01-01 15:02:03.456789"),
        ("text", "'\ufeffa'", "string", "\ufeffa"),
    ],
    "mysql": [
        ("float", "1.2345678", "float", "1.2345678"),
        ("bit(10)", "513", "binary", "0201"),
        ("enum('a','bcd')", "'a'", "string", "a"),
    ],
    "sqlite": [
        ("INTEGER", "5000000000", "bigint", "5000000000"),
        ("DATE", "'2020-01-02'", "date", "2020-01-02"),
        ("DATETIME", "'2020-01-02T03:04:05Z'", "timestamp", "2020-01-02 12:04:05"),
        ("JSON", "'{}'", "string", "{}"),
        ("", "1", "bigint", "1"),
    ],
}
SPECIAL_TEXT = "\"quote\" 'single' \\ \\. , \t\r\n\\.\nNULL {a} %s é😀 "
ALL_TYPES = (
    "id int, bool boolean, byte tinyint, short smallint, long bigint, float float, double double, "
    "small decimal(5,2), wide decimal(38,18), string string, binary binary, date date, ntz timestamp_ntz"
)
ALL_ROWS = [
    (
        *(1, True, -128, -32768, -(2**63), -0.25, 5e-324, decimal.Decimal("-999.99")),
        *(decimal.Decimal("12345678901234567890.123456789012345678"), SPECIAL_TEXT, bytes(range(256))),
        *(datetime.date(1, 1, 1), datetime.datetime(2020, 3, 8, 2, 30, 0, 1)),
    ),
    (
        *(2, False, 127, 32767, 2**63 - 1, 1024.5, 1.7976931348623157e308, decimal.Decimal("0.01")),
        *(decimal.Decimal("1E-18"), "", b"", datetime.date(9999, 12, 31), datetime.datetime(1500, 1, 1)),
    ),
    (3, *[None] * 12),
]


def collect_texts(frame):
    texts = [F.hex(name) if type_ == "binary" else F.col(name).cast("string") for name, type_ in frame.dtypes]
    return [tuple(row) for row in frame.select(texts).collect()]


def create_one_row(database, cases):
    definitions = ", ".join(f"c{index} {case[0]}" for index, case in enumerate(cases))
    database.execute(
        f"CREATE TABLE t ({definitions})", f"INSERT INTO t VALUES ({', '.join(c[1] for c in cases)})"
    )


def test_column_types(spark, database, distinct_time_zones):
    cases = SPARK_ANSWERS[database.dialect] + OWN_ANSWERS[database.dialect]
    if database.dialect == "postgresql":
        database.execute("CREATE TYPE mood AS ENUM ('ok')", "CREATE DOMAIN positive AS int")
    create_one_row(database, cases)
    frame = read_table(spark, database)
    [texts] = collect_texts(frame)
    assert [
        (*case[:2], type_, text) for case, (_, type_), text in zip(cases, frame.dtypes, texts, strict=True)
    ] == cases


def test_prefer_timestamp_ntz(spark, postgresql_database, mariadb_database, distinct_time_zones):
    value = "'2020-11-01 01:30:00'"
    create_one_row(postgresql_database, [("timestamp", value), ("timestamptz", value)])
    create_one_row(mariadb_database, [("datetime", value), ("timestamp", value)])
    for database, instant in (postgresql_database, "10:30:00"), (mariadb_database, "15:30:00"):
        frame = read_table(spark, database, preferTimestampNTZ=True)
        assert frame.dtypes == [("c0", "timestamp_ntz"), ("c1", "timestamp")]
        assert collect_texts(frame) == [("2020-11-01 01:30:00", f"2020-11-01 {instant}")]


def test_mysql_properties_that_select_types(spark, mariadb_database):
    create_one_row(
        mariadb_database, [("tinyint(1)", "2"), ("year", "2020"), ("datetime", "'2020-01-01 09:00'")]
    )
    options = {"tinyInt1isBit": False, "yearIsDateType": False, "serverTimezone": "Asia/Tokyo"}
    assert collect_texts(read_table(spark, mariadb_database, **options)) == [
        ("2", "2020", "2020-01-01 00:00:00")
    ]
    mariadb_database.execute("UPDATE t SET c2 = '0000-00-00'")
    with pytest.raises(PySparkException, match=r"`c2`.*0000-00-00"):
        read_table(spark, mariadb_database, zeroDateTimeBehavior="EXCEPTION").collect()


def test_custom_schema(spark, postgresql_database, distinct_time_zones):
    day = "'2020-01-01'"
    cases = [("int", "1"), ("date", day), ("timestamp", day), ("timestamptz", day), ("numeric", "1.5")]
    create_one_row(postgresql_database, [*cases, ("text", "'12'"), ("float8", "1.7")])
    schema = "C0 string, c1 timestamp, c2 date, c3 string, c4 int, c5 long, c6 decimal(3,0), missing int"
    frame = read_table(spark, postgresql_database, customSchema=schema).where("c4 = 1 AND c6 = 2")
    expected = ("1", "2020-01-01 14:00:00", "2020-01-01", "2019-12-31 19:00:00-05", "1", "12", "2")
    assert collect_texts(frame) == [expected]


@pytest.mark.parametrize(
    ("kind", "type_name", "value"),
    [
        ("postgresql", "numeric", "'NaN'"),
        ("postgresql", "numeric", "1e20"),
        ("mariadb", "date", "'2020-00-00'"),
        ("sqlite", "INTEGER", "1.5"),
        ("sqlite", "INTEGER", "''"),
        ("sqlite", "SMALLINT", "5000000000"),
    ],
)
def test_value_outside_its_type_is_an_error(spark, request, kind, type_name, value):
    database = request.getfixturevalue(f"{kind}_database")
    create_one_row(database, [(type_name, value)])
    with pytest.raises(PySparkException, match="The column `c0`"):
        read_table(spark, database).collect()
    assert read_table(spark, database, customSchema="c0 string").first()[0] is not None


def test_every_type_is_read_back_equal(spark, database, distinct_time_zones):
    instant = datetime.datetime(2020, 7, 1, 12, 0, 0, 123456)
    frame = spark.createDataFrame(ALL_ROWS, ALL_TYPES)
    write_table(frame, database)
    write_table(spark.sql(f"SELECT timestamp '{instant}Z' AS instant"), database, table="instants")

    assert read_table(spark, database, preferTimestampNTZ=True).orderBy("id").collect() == ALL_ROWS
    assert collect_texts(read_table(spark, database, "instants")) == [("2020-07-01 21:00:00.123456",)]
    client_rows = database.execute("SELECT * FROM t ORDER BY id")
    assert client_rows == [
        tuple(convert_for_client(database.dialect, value) for value in row) for row in ALL_ROWS
    ]
    assert (
        database.execute("SELECT * FROM instants")[0][0]
        == {
            "postgresql": instant.replace(tzinfo=datetime.UTC),
            # As in Spark, MySQL gets the local time of the system.
            "mysql": instant.replace(hour=8),
            "sqlite": f"{instant}+00:00",
        }[database.dialect]
    )


def convert_for_client(dialect, value):
    """Return `value` as the database's Python client represents it."""
    match dialect, value:
        case "mysql", bool():
            return bytes([value])
        case "sqlite", datetime.date():
            return str(value)
        case "sqlite", decimal.Decimal():
            return f"{value:f}" if value.as_tuple().exponent < -2 else float(value)
    return value


def test_postgresql_arrays_and_special_values(spark, postgresql_database):
    rows = [
        (
            [SPECIAL_TEXT, None, "", "NULL"],
            [[1, None], [3, 4]],
            [b"\0\\", b""],
            [True, False],
            [float("inf")],
        ),
        ([], [], [], [None], []),
        (None,) * 5,
    ]
    schema = "a array<string>, b array<array<int>>, c array<binary>, d array<boolean>, e array<double>"
    write_table(spark.createDataFrame(rows, schema).coalesce(1), postgresql_database)
    assert postgresql_database.execute("SELECT * FROM t") == rows
    assert read_table(spark, postgresql_database).collect() == rows

    frame = spark.sql(
        "SELECT double('NaN') a, float('-inf') b, date '-0043-03-15' c, timestamp '-0043-03-15 01:02:03' d, "
        "timestamp '12345-01-01 00:00:00' e, array(timestamp '2020-01-01', NULL) f, "
        "array(date '2020-01-01') g"
    )
    write_table(frame, postgresql_database, "overwrite")
    assert collect_texts(read_table(spark, postgresql_database)) == collect_texts(frame)


def test_mysql_values_of_every_length_encoding(spark, mariadb_database):
    mariadb_database.execute("SET GLOBAL max_allowed_packet = 64 << 20")
    # With its prefix and the other column, the last but one fills exactly one packet.
    lengths = [0, 250, 251, 65535, 65536, (1 << 24) - 7, 1 << 24]
    selects = " UNION ALL ".join(f"SELECT repeat('x', {length}) AS text, 7 AS tail" for length in lengths)
    frame = read_table(spark, mariadb_database, f"({selects}) AS texts")
    assert frame.select(F.length("text"), "tail").collect() == [(length, 7) for length in lengths]


@pytest.mark.parametrize("value", ["map(1, 1)", "struct(1)", "NULL", "interval 1 day", "array(struct(1))"])
def test_type_that_spark_cannot_write_is_refused(spark, sqlite_database, postgresql_server, value):
    for database in sqlite_database, postgresql_server:
        with pytest.raises(AnalysisException, match="cannot store the column `c`"):
            write_table(spark.sql(f"SELECT {value} AS c"), database, "overwrite")
        assert database.list_tables() == []


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("mariadb", "double('NaN')"),
        ("mariadb", "double('inf')"),
        ("mariadb", "date '-0043-03-15'"),
        ("mariadb", "timestamp '1900-01-01'"),
        ("sqlite", "double('NaN')"),
        ("sqlite", "date '12345-01-01'"),
        ("postgresql", "concat('a', chr(0), 'b')"),
    ],
)
def test_value_that_the_database_cannot_store_is_an_error(spark, request, kind, value):
    database = request.getfixturevalue(f"{kind}_database")
    with pytest.raises(PySparkException, match=r"FAILED_JDBC|DATETIME_OVERFLOW"):
        write_table(spark.sql(f"SELECT {value} AS c"), database)
    assert database.list_tables() == []
