"""The options of reads: partitions, pushdown, statements and the use of connections."""

import pytest
from pyspark.errors import AnalysisException, IllegalArgumentException
from pyspark.sql import functions as F

from tests.polling import wait_until
from tests.sql.jdbc.support import collect_sorted, read_table

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
STRINGS = ["'a'", "'A'", "'a '", "'B'", "'é'", "'e'", "'😀'", "'a%'", "'it''s'", "''"]
STRING_FILTERS = [
    "= 'a'",
    "!= 'a'",
    "< 'a'",
    ">= 'a '",
    "IN ('é', '😀')",
    "LIKE 'a%'",
    "= 'it\\'s'",
    "= '\\\\'",
]
# The last two are in an overlap and in a gap of New York's local time.
TIMES = ["'2020-01-01 00:00:00'", "'2020-11-01 00:59:00'", "'2020-11-01 01:30:00'", "'2020-03-08 02:30:00'"]
TIME_FILTERS = [
    "= '2020-01-01 05:00:00Z'",
    "> '2020-11-01 05:45:00Z'",
    "= '2020-03-08 07:30:00Z'",
    "< '2020-11-01 06:00:00Z'",
]
# A column's type, its values, and filters of which a plain translation would lose rows or fail.
PUSHDOWN_CASES = {
    "postgresql": [
        ('text COLLATE "und-x-icu"', STRINGS, STRING_FILTERS),
        ("char(4)", STRINGS, ["= 'a'", "!= 'a'", "LIKE 'a %'", "> 'a'"]),
        ("uuid", [f"'{UUID}'"], [f"= '{UUID}'", "!= 'x'", f"IN ('x', '{UUID}')"]),
        ("float4", ["0.1", "'NaN'", "'-0'", "'inf'"], ["= 0.1F", "> 1e30", "= 0", "= float('NaN')"]),
        ("numeric", ["1.0000000000000000001", "2"], ["= 1", "<= 1"]),
        ("timestamp", [*TIMES, "'infinity'"], [*TIME_FILTERS, "< '20000-01-01'"]),
        ("timestamptz", TIMES, ["= '2020-01-01 00:00:00Z'"]),
        # A composite type of two fields.
        ("pg_config", ["'(a,b)'", "'(a,)'", "'(,)'"], ["IS NOT NULL", "IS NULL"]),
    ],
    "mysql": [
        ("varchar(9) COLLATE utf8mb4_general_ci", STRINGS, STRING_FILTERS),
        ("varchar(9) CHARACTER SET latin1", STRINGS[:6], ["IN ('é', '😀')", "> 'e'"]),
        ("char(3) COLLATE utf8mb4_nopad_bin", STRINGS[:4], ["= 'a'"]),
        ("enum('b', 'a')", ["'a'", "'b'"], ["< 'b'", "= 'a'"]),
        ("tinyint(1)", ["0", "1", "2"], ["= true"]),
        ("float", ["0.1", "1.2345678"], ["= 0.1F", "< float('NaN')"]),
        ("date", ["'0000-00-00'", "'2020-01-01'"], ["IS NULL", "> '2019-01-01'"]),
        ("datetime", TIMES, TIME_FILTERS),
    ],
    "sqlite": [
        ("TEXT COLLATE NOCASE", [*STRINGS, "x'61'"], STRING_FILTERS),
        ("", ["1", "'1'", "'a'", "1.5"], ["= '1'"]),
        ("INTEGER", ["1", "'2'", "3.0"], ["= 2", "> 2"]),
        ("FLOAT", ["0.1", "'NaN'"], ["= 0.1F", "> 5"]),
        ("DECIMAL(5,2)", ["0.1", "0.104", "'7'"], ["= 0.1", "<= 0.1"]),
        ("TIMESTAMP", ["1577854800000", "'2020-01-01T00:00:00'"], TIME_FILTERS[:1]),
    ],
}
# The conditions of Spark's partitions, as their boundaries. The session's zone is Tokyo's.
PARTITION_CASES = [
    ("i", 0, 100, 3, "33, 66"),
    ("i", 1, 10, 4, "4, 6, 8"),
    ("i", -7, 1000, 7, "139, 282, 425, 568, 711, 854"),
    ("i", 0, 2, 5, "1"),
    ("i", 5, 5, 3, ""),
    ("i", 0, 11, 6, "3, 4, 5, 6, 7"),
    ("I", 1, 12, 3, "5, 8"),
    ('"i"', -(2**63), 2**63 - 1, 3, "-3074457345618258603, 3074457345618258602"),
    ("d", "2020-01-01", "2020-03-01", 4, "'2020-01-16', '2020-01-31', '2020-02-15'"),
    (
        "t",
        "2020-01-01",
        "2020-01-02 00:00:01",
        3,
        "'2020-01-01 08:00:00.333333', '2020-01-01 16:00:00.666666'",
    ),
]
ENDLESS_QUERIES = {
    "postgresql": "(SELECT generate_series(1, 1e12::bigint) AS id) AS numbers",
    "mysql": "(SELECT CAST(seq AS SIGNED) AS id FROM seq_1_to_1000000000000) AS numbers",
    "sqlite": "(WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n) SELECT id FROM n)",
}


def create_numbers(database):
    rows = ", ".join(f"({n}, '2020-01-{n + 1:02}', '2020-01-01 {n:02}:00:00')" for n in range(20))
    database.execute(
        "CREATE TABLE t (i bigint, d date, t timestamp NULL)",
        f"INSERT INTO t VALUES {rows}, (NULL, NULL, NULL)",
    )


def count_other_connections(database):
    if database.dialect == "postgresql":
        query = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()"
    else:
        query = "SELECT count(*) - 1 FROM information_schema.processlist WHERE db = database()"
    return database.execute(query)[0][0]


def test_pushdown_keeps_every_row(spark, database, distinct_time_zones):
    for index, (type_name, values, filters) in enumerate(PUSHDOWN_CASES[database.dialect]):
        rows = ", ".join(f"({row_index}, {value})" for row_index, value in enumerate([*values, "NULL"]))
        database.execute(
            f"CREATE TABLE t{index} (id int, c {type_name})", f"INSERT INTO t{index} VALUES {rows}"
        )
        frame = read_table(spark, database, f"t{index}")
        # In a projection, a condition is evaluated for all rows.
        all_rows = frame.selectExpr("id", *(f"c {condition}" for condition in filters)).collect()
        for column_index, condition in enumerate(filters, 1):
            expected = sorted(((row.id,) for row in all_rows if row[column_index]), key=repr)
            assert collect_sorted(frame.where(f"c {condition}").select("id")) == expected, (
                type_name,
                condition,
            )
        assert any(any(row[1:]) for row in all_rows)


def test_columns_filters_and_limits_reach_the_database(spark, postgresql_database, queries):
    create_numbers(postgresql_database)
    frame = read_table(spark, postgresql_database)
    assert frame.where("i IN (1, 2) OR d > '2020-01-19'").select("i").count() == 3
    frame.select("i").show(3)
    assert frame.count() == 21
    plain_frame = read_table(spark, postgresql_database, pushDownPredicate=False, pushDownLimit=False).select(
        "i"
    )
    assert (plain_frame.where("i = 1").count(), len(plain_frame.take(1))) == (1, 1)
    assert queries == [
        """SELECT "i", "d" FROM t WHERE ((("i" IN (1, 2)) OR ("d" > '2020-01-19')))""",
        'SELECT "i" FROM t LIMIT 4',
        "SELECT NULL FROM t",
        *['SELECT "i" FROM t'] * 2,
    ]


def test_char_column_is_compared_without_trailing_spaces(spark, postgresql_server):
    frame = read_table(
        spark, postgresql_server, "(SELECT 'a'::char(3) c, 'a'::char(5) e, 'a'::text s) AS row"
    )
    true_conditions = [
        "c = 'a'",
        "c = 'a    '",
        "c IN ('a', 'bbbbb')",
        "c = e",
        "c <=> 'a'",
        "c = concat('a', '')",
    ]
    false_conditions = ["c = s", "c < 'a '", "c LIKE 'a'", "c BETWEEN 'a' AND 'a'", "upper(c) = 'A'"]
    assert frame.selectExpr(*true_conditions, *false_conditions).first() == (True,) * 6 + (False,) * 5


def test_partitions_are_those_of_spark(spark, postgresql_database, distinct_time_zones, queries):
    create_numbers(postgresql_database)
    for column, lower, upper, count, boundaries in PARTITION_CASES:
        options = {
            "partitionColumn": column,
            "lowerBound": lower,
            "upperBound": upper,
            "numPartitions": count,
        }
        queries.clear()
        partition_count = read_table(spark, postgresql_database, **options).rdd.getNumPartitions()
        assert partition_count == len(queries)
        assert (
            ", ".join(query.rpartition(">= ")[2].split(" AND ")[0].rstrip(")") for query in queries[1:])
            == boundaries
        )


def test_partitions_have_each_row_once(spark, database):
    create_numbers(database)
    expected = collect_sorted(read_table(spark, database))
    assert len(expected) == 21
    properties = database.build_options()
    for bounds in ("i", 5, 15), ("d", "2020-01-03", "2020-01-09"), ("t", "2020-01-01", "2020-01-01 09:00"):
        frame = spark.read.jdbc(database.url, "t", *bounds, 3, properties=properties)
        assert collect_sorted(frame) == expected
    frame = spark.read.jdbc(database.url, "t", predicates=["i = 1 OR i = 2", "i > 18"], properties=properties)
    assert collect_sorted(frame.where("i > 1").select("i", F.spark_partition_id())) == [(19, 1), (2, 0)]


def test_statement_options(spark, database):
    create_numbers(database)
    frame = read_table(
        spark,
        database,
        None,
        sessionInitStatement="CREATE TEMPORARY TABLE small AS SELECT i FROM t WHERE i < 3",
        prepareQuery="WITH doubled AS (SELECT 2 * i AS i FROM small)",
        query="SELECT i FROM doubled WHERE '%' <> '?' -- comment;",
        fetchsize=10,
    )
    assert collect_sorted(frame) == [(0,), (2,), (4,)]


def test_rows_stream_and_the_connection_is_closed(spark, database):
    frame = read_table(spark, database, ENDLESS_QUERIES[database.dialect])
    assert frame.where("id % 20000 = 0").take(2) == [(20000,), (40000,)]
    with pytest.raises(Exception, match="USER_RAISED_EXCEPTION"):
        frame.select(F.sum(F.when(F.col("id") > 30000, F.raise_error("stop")).otherwise(1))).collect()
    if database.dialect != "sqlite":
        wait_until(lambda: not count_other_connections(database), "the connections to close")


def test_query_timeout(spark, postgresql_server):
    frame = read_table(spark, postgresql_server, "(SELECT pg_sleep(60)::text) AS slow", queryTimeout=1)
    with pytest.raises(AnalysisException, match="statement timeout"):
        frame.collect()


@pytest.mark.slow
def test_query_timeout_of_an_endless_scan(spark, database):
    frame = read_table(spark, database, ENDLESS_QUERIES[database.dialect], queryTimeout=1)
    with pytest.raises(AnalysisException, match=r"statement timeout|interrupted"):
        frame.where("id < 0").collect()


@pytest.mark.parametrize(
    ("options", "error_class", "message"),
    [
        ({"table": "missing"}, AnalysisException, "no such table"),
        ({"table": None}, IllegalArgumentException, "dbtable and query"),
        ({"query": "SELECT 1"}, IllegalArgumentException, "dbtable and query"),
        ({"partitionColumn": "i"}, IllegalArgumentException, "require each other"),
        ({"driver": "oracle.jdbc.OracleDriver"}, NotImplementedError, "driver=oracle"),
        ({"keytab": "user.keytab"}, NotImplementedError, "keytab"),
        ({"customSchema": "i map<int, int>"}, NotImplementedError, "customSchema"),
        ({"url": "jdbc:sqlserver://localhost;password=x"}, NotImplementedError, "jdbc:sqlserver: is not"),
    ],
)
def test_invalid_options(spark, sqlite_database, options, error_class, message):
    create_numbers(sqlite_database)
    with pytest.raises(error_class, match=message):
        read_table(spark, sqlite_database, **options)
