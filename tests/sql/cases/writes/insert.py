"""`INSERT` into tables of plain files: column matching, store assignment, defaults and partitions."""

from tests.sql.harness import Cases

cases = Cases()
ANSI = {"spark.sql.ansi.enabled": "true"}
DYNAMIC = {**ANSI, "spark.sql.sources.partitionOverwriteMode": "dynamic"}


def run_statements(spark, definition, statements, **parameters):
    """Return the rows of a new table `{t}` after `statements`, which are separated by semicolons."""
    spark.sql(f"CREATE TABLE insert_target {definition}")
    try:
        for statement in statements.split(";"):
            spark.sql(statement.replace("{t}", "insert_target"), parameters or None)
        table = spark.table("insert_target")
        return [table.dtypes, sorted(map(repr, table.collect()))]
    finally:
        spark.sql("DROP TABLE insert_target")


def assign_value(spark, column_type, value):
    return run_statements(spark, f"(c {column_type}) USING parquet", f"INSERT INTO {{t}} SELECT {value}")


@cases.add_program(
    conf=ANSI,
    parameters=[
        "INSERT INTO {t} VALUES (1, 'a', 1.5), (2, NULL, 2); INSERT INTO TABLE {t} SELECT * FROM {t}",
        "INSERT INTO {t} VALUES (1, 'a', 1); INSERT OVERWRITE {t} (SELECT 2 AS b, 3 AS a, 4)",
        "INSERT INTO {t} VALUES (1, 'a', 1); INSERT OVERWRITE TABLE {t} SELECT 1, 2, 3 WHERE false",
        "INSERT INTO {t} (C, a) VALUES (1, 2); INSERT INTO {t} (b) (SELECT 'x')",
        "INSERT INTO {t} BY NAME SELECT 1 AS C, 2 AS a",
        "INSERT INTO {t} VALUES (DEFAULT, DEFAULT, DEFAULT), (1, 'a', DEFAULT); INSERT INTO {t} (c, b) SELECT DEFAULT, default",
        "INSERT INTO {t} SELECT 1, default, 2 FROM VALUES ('column') AS v(default)",
        "WITH s AS (SELECT 1 AS x) INSERT INTO {t} SELECT x, x, x FROM s",
        "INSERT INTO {t} WITH s AS (SELECT 1 AS x) SELECT x, x, x FROM s",
        "INSERT INTO {t} VALUES (1, 'a')",
        "INSERT INTO {t} VALUES (1, 'a', 2, 3)",
        "INSERT INTO {t} (a, A) VALUES (1, 2)",
        "INSERT INTO {t} (a, z) VALUES (1, 2)",
        "INSERT INTO {t} (a, b) VALUES (1)",
        "INSERT INTO {t} BY NAME SELECT 1 AS a, 2 AS z",
        "INSERT INTO {t} BY NAME SELECT 1 AS a, 2 AS a",
        "INSERT INTO {t} BY NAME SELECT 1 AS a, 2 AS b, 3 AS c, 4 AS d",
        "INSERT INTO {t} REPLACE WHERE a = 1 VALUES (1, 'a', 1)",
        "INSERT WITH SCHEMA EVOLUTION INTO {t} VALUES (1, 'a', 1)",
        "INSERT INTO missing_target VALUES (1)",
    ],
)
def match_columns(spark, parameter):
    definition = "(a INT, b STRING DEFAULT 'none', c DECIMAL(5, 2) DEFAULT 1 + 2) USING parquet"
    return run_statements(spark, definition, parameter)


@cases.add_program(
    conf=ANSI,
    parameters=[
        "SELECT named_struct('p', 1L, 'q', 2), array(named_struct('p', 1, 'q', 'a'), NULL), map(1, named_struct('p', 1, 'q', 'a'))",
        "BY NAME SELECT named_struct('Y', 'a', 'x', 1) AS s, array(named_struct('y', 'b', 'x', 2L)) AS a, map('k', named_struct('y', 'c', 'x', 3)) AS m",
        "BY NAME SELECT CAST(NULL AS STRUCT<y: STRING, x: INT>) AS s, array() AS a, map() AS m",
        "(s) SELECT named_struct('y', 1, 'x', 2)",
        "SELECT struct(1), NULL, NULL",
        "SELECT struct(1, 2, 3), NULL, NULL",
        "(s) SELECT array(1)",
        "(a) SELECT array(struct('1', 'a'))",
        "BY NAME SELECT named_struct('x', 1) AS s",
        "BY NAME SELECT named_struct('x', 1, 'y', 'a', 'z', 2) AS s",
    ],
)
def match_nested_fields(spark, parameter):
    pair = "STRUCT<x: INT, y: STRING>"
    definition = f"(s {pair}, a ARRAY<{pair}>, m MAP<STRING, {pair}>) USING parquet"
    return run_statements(spark, definition, f"INSERT INTO {{t}} {parameter}")


@cases.add_program(
    conf={"spark.sql.ansi.enabled": "false"},
    parameters=[
        ("INT", "'1'"),
        ("INT", "true"),
        ("INT", "-1.9D"),
        ("INT", "3000000000"),
        ("INT", "double('NaN')"),
        ("TINYINT", "127.9"),
        ("FLOAT", "1e300"),
        ("DECIMAL(3, 1)", "1.25"),
        ("DECIMAL(3, 1)", "100"),
        ("DECIMAL(3, 1)", "double('NaN')"),
        ("DECIMAL(3, 1)", "1e5"),
        ("DATE", "'2020-01-02'"),
        ("DATE", "TIMESTAMP'2020-01-02 03:04:05'"),
        ("TIMESTAMP_NTZ", "DATE'2020-01-02'"),
        ("STRING", "1e10"),
        ("STRING", "array(1)"),
        ("BINARY", "'a'"),
        ("ARRAY<TINYINT>", "array(1, 300)"),
        ("CHAR(3)", "'é'"),
        ("CHAR(3)", "'ab     '"),
        ("CHAR(3)", "1234"),
        ("VARCHAR(3)", "'a     '"),
        ("VARCHAR(3)", "'abc d'"),
        ("MAP<VARCHAR(2), ARRAY<STRUCT<x: VARCHAR(1)>>>", "map('a', array(struct('b ')))"),
        ("ARRAY<VARCHAR(1)>", "array('a', 'bc')"),
    ],
)
def cast_by_ansi_policy(spark, parameter):
    return assign_value(spark, *parameter)


@cases.add_program(
    conf={**ANSI, "spark.sql.storeAssignmentPolicy": "legacy"},
    parameters=[("INT", "'x'"), ("INT", "3000000000"), ("DATE", "'2020-01-02'"), ("INT", "array(1)")],
)
def cast_by_legacy_policy(spark, parameter):
    return assign_value(spark, *parameter)


@cases.add_program(
    conf={**ANSI, "spark.sql.storeAssignmentPolicy": "strict"},
    parameters=[("BIGINT", "1"), ("INT", "1L"), ("INT", "NULL"), ("DOUBLE", "1.5")],
)
def cast_by_strict_policy(spark, parameter):
    return assign_value(spark, *parameter)


def change_partitions(spark, statement):
    rows = "INSERT INTO {t} VALUES (1, 1, 'a'), (2, 1, 'b'), (3, 2, 'a'), (4, NULL, NULL)"
    return run_statements(
        spark, "(v INT, p INT, q STRING) USING parquet PARTITIONED BY (p, q)", f"{rows};{statement}"
    )


OVERWRITES = [
    "INSERT OVERWRITE {t} VALUES (9, 1, 'a')",
    "INSERT OVERWRITE {t} PARTITION (P = 1, q) VALUES (9, 'c')",
    "INSERT OVERWRITE {t} PARTITION (p = '01', q = 'a') SELECT 9 WHERE false",
]


@cases.add_program(
    conf=ANSI,
    parameters=[
        *OVERWRITES,
        "INSERT INTO {t} PARTITION (q = 'a/b=%', p = -1) VALUES (9); INSERT INTO {t} PARTITION (p, q) VALUES (8, 1, '')",
        "INSERT OVERWRITE {t} PARTITION (p = NULL, q = NULL) VALUES (9)",
        "INSERT OVERWRITE {t} PARTITION (p = 1, q) (q, v) VALUES ('c', 9)",
        "INSERT OVERWRITE {t} PARTITION (p = 1, q = 'a') IF NOT EXISTS VALUES (9); INSERT OVERWRITE {t} PARTITION (p = 3, q = 'a') IF NOT EXISTS VALUES (8)",
        "INSERT OVERWRITE {t} PARTITION (p = 1, q) IF NOT EXISTS VALUES (9, 'a')",
        "INSERT INTO {t} PARTITION (p, q = 'a') VALUES (9, 1)",
        "INSERT INTO {t} PARTITION (q = 'a') VALUES (9, 1)",
        "INSERT INTO {t} PARTITION (v = 1) VALUES (9, 'a')",
        "INSERT INTO {t} PARTITION (p = 'x', q) VALUES (9, 'a')",
        "INSERT INTO {t} PARTITION (p = 1, q = 'a') VALUES (9, 1)",
        "INSERT INTO {t} PARTITION (p = 1, q) (v, p) VALUES (9, 1)",
        "INSERT INTO {t} PARTITION (p = 1, p = 2) VALUES (9)",
    ],
)
def write_static_partitions(spark, parameter):
    return change_partitions(spark, parameter)


@cases.add_program(conf=DYNAMIC, parameters=OVERWRITES)
def write_dynamic_partitions(spark, parameter):
    return change_partitions(spark, parameter)


@cases.add_program(conf=ANSI, parameters=["csv OPTIONS (header true, sep '|')", "json"])
def insert_with_parameters(spark, parameter):
    definition = f"(v INT, s STRING, day DATE) USING {parameter} PARTITIONED BY (day)"
    statement = "INSERT OVERWRITE {t} PARTITION (day = :day) VALUES (:v, :s)"
    return run_statements(spark, definition, statement, day="2020-01-02", v=1, s="it's | here")


@cases.add_program(conf=ANSI)
def compare_char_columns(spark, directory):
    spark.sql("VALUES ('a', 'a', 'a'), ('toolong', NULL, 'x') AS v(c, d, s)").write.parquet(f"{directory}/t")
    spark.sql(f"CREATE TABLE chars (c CHAR(3), d CHAR(5), s STRING) USING parquet LOCATION '{directory}/t'")
    queries = [
        "SELECT c, c = 'a', 'a' < c, c <=> 'a    ', c != 'a', c = d, c = s, c = NULL, c LIKE 'a' FROM chars",
        "SELECT c IN ('a', 'bbbbbb'), c IN ('a', s), c = concat('a', ''), CASE c WHEN 'a' THEN 1 END FROM chars",
        "SELECT x = 'a', y = 'A' FROM (SELECT c AS x, upper(c) AS y FROM chars)",
        "SELECT c = 'a', count(*) FROM chars GROUP BY c",
        "SELECT * FROM (SELECT c FROM chars) JOIN (SELECT d AS c FROM chars) USING (c)",
        "SELECT l.c, r.d FROM chars AS l JOIN chars AS r ON l.c = r.d",
    ]
    try:
        spark.catalog.cacheTable("chars")
        return [
            spark.catalog.isCached("chars"),
            *(sorted(map(repr, spark.sql(q).collect())) for q in queries),
        ]
    finally:
        spark.sql("DROP TABLE chars")


@cases.add_program(conf=ANSI)
def overwrite_directory(spark, directory):
    spark.sql(f"INSERT OVERWRITE DIRECTORY '{directory}/out' USING parquet SELECT 1 AS a")
    spark.sql(
        f"INSERT OVERWRITE DIRECTORY USING csv OPTIONS (path '{directory}/out', header true) SELECT 2 AS b"
    )
    return spark.read.text(f"{directory}/out")


cases.add_queries(
    {},
    """
    FROM range(2) INSERT INTO t SELECT id
    INSERT OVERWRITE DIRECTORY 'out' STORED AS parquet SELECT 1
    INSERT OVERWRITE LOCAL DIRECTORY 'out' USING csv SELECT 1
    """,
    conf=ANSI,
    is_refused=True,
)
