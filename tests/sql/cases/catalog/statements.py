"""The statements that define and describe databases, tables of plain files, and views."""

import os

from tests.sql.harness import Cases

cases = Cases()
OPTIONS = {"conf": {"spark.sql.ansi.enabled": "true"}, "is_isolated": True}
VARIABLE_ROWS = ("Created Time", "Created By", "Owner")


def describe_result(action, directory):
    """Return the text of what `action` returns, or its error's condition."""
    try:
        result = action()
        if hasattr(result, "schema"):
            rows = [tuple(row) for row in result.collect() if row[0] not in VARIABLE_ROWS]
            is_ordered = result.columns[:1] in (["col_name"], ["info_name"])
            result = result.schema.simpleString(), rows if is_ordered else sorted(rows, key=repr)
    except Exception as error:
        condition = error.getCondition()
        result = "error" if not condition or condition.startswith("_LEGACY") else condition
    return repr(result).replace(str(directory), "DIRECTORY")


def list_data_directories(directory):
    """Return the directories that have a data file."""
    return sorted(
        os.path.relpath(path, directory)
        for path, _, names in os.walk(directory)
        if any(name.startswith("part-") for name in names)
    )


def run_script(spark, directory, script):
    """Run each line in the new database `db`: SQL, or a Python expression after `>`."""
    spark.sql(f"CREATE DATABASE db LOCATION '{directory}/db'")
    names = {"spark": spark, "catalog": spark.catalog, "DIRECTORY": str(directory)}
    try:
        spark.sql("USE db")
        for line in map(str.strip, script.strip().splitlines()):
            if line.startswith(">"):
                result = describe_result(lambda line=line: eval(line[1:].strip(), names), directory)
            else:
                result = describe_result(
                    lambda line=line: spark.sql(line.replace("DIRECTORY", str(directory))), directory
                )
            print(line, "->", result)
        print(list_data_directories(directory))
    finally:
        spark.sql("USE default")
        spark.sql("DROP DATABASE IF EXISTS db CASCADE")


@cases.add_program(**OPTIONS)
def databases(spark, directory):
    script = """
        CREATE SCHEMA IF NOT EXISTS Db
        CREATE DATABASE db
        CREATE NAMESPACE Db_Other COMMENT 'c' LOCATION 'DIRECTORY/other' WITH DBPROPERTIES (a = 'b', password 'x')
        DESCRIBE DATABASE EXTENDED db_other
        ALTER DATABASE db_other SET DBPROPERTIES ('z' = '1')
        ALTER NAMESPACE db_other UNSET PROPERTIES ('a')
        ALTER DATABASE db_other SET LOCATION 'DIRECTORY/moved'
        COMMENT ON DATABASE db_other IS 'new'
        DESC SCHEMA EXTENDED spark_catalog.db_other
        DESCRIBE DATABASE db
        SHOW DATABASES LIKE 'db|db_o*'
        SHOW NAMESPACES IN db
        USE spark_catalog.DB_OTHER
        SELECT current_database(), current_catalog(), current_schema()
        SHOW CURRENT NAMESPACE
        SET CATALOG spark_catalog
        SHOW CURRENT NAMESPACE
        SHOW CATALOGS
        CREATE TABLE t AS SELECT 1 AS a
        USE db
        SELECT * FROM t
        DROP DATABASE db_other
        DROP DATABASE db_other CASCADE
        DROP DATABASE db_other
        DROP DATABASE IF EXISTS db_other
        DROP DATABASE default
        CREATE DATABASE global_temp
        CREATE DATABASE db_other WITH PROPERTIES (location = 'x')
        USE missing
        DESCRIBE DATABASE missing
        ALTER DATABASE missing SET PROPERTIES (a = 'b')
        SHOW TABLES IN missing
    """
    run_script(spark, directory, script)


@cases.add_program(**OPTIONS)
def descriptions(spark, directory):
    script = """
        CREATE TABLE T (a INT NOT NULL COMMENT 'it\\'s', p STRING, b VARCHAR(3) DEFAULT 'z', `x y` STRUCT<s: STRING, n: ARRAY<INT>>) USING parquet OPTIONS (password 'x') PARTITIONED BY (P) COMMENT 'c' TBLPROPERTIES (k = 'v', secret = 's', n = 1)
        DESCRIBE t
        DESCRIBE TABLE EXTENDED db.t
        DESCRIBE t a
        DESCRIBE EXTENDED t b
        DESCRIBE t missing
        SHOW CREATE TABLE t
        SHOW COLUMNS IN t
        SHOW TBLPROPERTIES t
        SHOW TBLPROPERTIES t ('k')
        SHOW TBLPROPERTIES t (secret)
        SHOW TBLPROPERTIES t (missing)
        > spark.table('t').dtypes
        CREATE TABLE l LIKE t
        DESCRIBE FORMATTED l
        CREATE EXTERNAL TABLE e (a INT) USING csv OPTIONS (header true) LOCATION 'DIRECTORY/e'
        ANALYZE TABLE e COMPUTE STATISTICS
        DESCRIBE EXTENDED e
        SHOW CREATE TABLE e
        CREATE TEMPORARY VIEW v AS SELECT 1 AS a
        DESCRIBE EXTENDED v
        SHOW CREATE TABLE v
        SHOW TABLES
        SHOW TABLES FROM db LIKE 'e|v'
        SHOW VIEWS
    """
    run_script(spark, directory, script)


@cases.add_program(**OPTIONS)
def invalid_definitions(spark, directory):
    script = """
        CREATE TABLE t (a INT) USING json
        CREATE TABLE t (b INT)
        CREATE TABLE IF NOT EXISTS t (b INT)
        SELECT * FROM t
        CREATE TABLE `a b` (a INT)
        CREATE TABLE `a-b` (a INT)
        CREATE TABLE missing.t (a INT)
        CREATE TABLE a.b.c (a INT)
        SELECT * FROM a.b.c
        CREATE TABLE z USING parquet
        CREATE TABLE z (a INT, A INT)
        CREATE TABLE z (a INT) PARTITIONED BY (b)
        CREATE TABLE z (a INT) PARTITIONED BY (a)
        CREATE TABLE z (a INT, b ARRAY<INT>) PARTITIONED BY (b)
        CREATE TABLE z (a INT, b INT GENERATED ALWAYS AS (a))
        CREATE TABLE z (a INT DEFAULT 'x')
        CREATE TABLE z (a INT DEFAULT b, b INT)
        CREATE TABLE z (a ARRAY<INT>) USING csv
        CREATE TABLE z (a INT) COMMENT 'a' COMMENT 'b'
        CREATE TABLE z (a INT) AS SELECT 1
        CREATE TABLE z (a INT) LOCATION ''
        CREATE TABLE z (a INT) TBLPROPERTIES (provider = 'x')
        CREATE TABLE z USING parquet LOCATION 'DIRECTORY/missing'
        DROP TABLE z
        DROP TABLE IF EXISTS missing.z
        DROP VIEW t
        SELECT * FROM t VERSION AS OF 1
        SELECT * FROM t FOR TIMESTAMP AS OF '2020-01-01'
        SELECT * FROM t TIMESTAMP AS OF 'x'
        SHOW TABLES
    """
    run_script(spark, directory, script)


@cases.add_program(**OPTIONS)
def alterations(spark, directory):
    script = """
        CREATE TABLE t (a INT, p INT) PARTITIONED BY (p)
        INSERT INTO t VALUES (1, 2)
        ALTER TABLE t ADD COLUMNS (b STRING COMMENT 'b', c MAP<INT, INT>)
        ALTER TABLE t ALTER COLUMN A COMMENT 'new'
        ALTER TABLE t SET TBLPROPERTIES (k = 'v', l = 'w')
        ALTER TABLE t UNSET TBLPROPERTIES IF EXISTS (l, missing)
        COMMENT ON TABLE t IS 'c'
        DESCRIBE EXTENDED t
        ALTER TABLE t ADD COLUMN A INT
        ALTER TABLE t DROP COLUMN a
        ALTER TABLE t RENAME COLUMN a TO z
        ALTER TABLE t ALTER COLUMN a TYPE BIGINT
        ALTER TABLE t ALTER COLUMN a FIRST
        ALTER TABLE t ALTER COLUMN a SET NOT NULL
        ALTER TABLE t ALTER COLUMN p COMMENT 'p'
        ALTER TABLE t ALTER COLUMN missing COMMENT 'p'
        ALTER TABLE t ADD CONSTRAINT positive CHECK (a > 0)
        ALTER TABLE t RENAME TO default.u
        ALTER VIEW t RENAME TO u
        CREATE TABLE taken (a INT)
        ALTER TABLE t RENAME TO taken
        ALTER TABLE t RENAME TO U
        SELECT * FROM t
        SELECT * FROM u
        CREATE TABLE t AS SELECT 5 AS a
        SELECT db.t.a, spark_catalog.db.u.p, u.* FROM t, u
        SELECT t.a FROM db.t AS x
    """
    run_script(spark, directory, script)


@cases.add_program(**OPTIONS)
def external_tables(spark, directory):
    script = """
        > spark.sql('SELECT * FROM VALUES (1, 1, "x"), (2, 2, "a/b"), (3, 2, NULL) AS t(a, p, q)').write.partitionBy('p', 'q').parquet(DIRECTORY + '/e')
        CREATE TABLE e USING parquet LOCATION 'DIRECTORY/e'
        DESCRIBE e
        SELECT * FROM e
        INSERT INTO e VALUES (4, 1, 'x'), (5, 7, 'y')
        SHOW PARTITIONS e
        SELECT * FROM e
        MSCK REPAIR TABLE e
        SHOW PARTITIONS e PARTITION (p = 2)
        SELECT * FROM e WHERE p = 2
        ALTER TABLE e DROP PARTITION (p = 1, q = 'x')
        SELECT * FROM e
        ALTER TABLE e ADD PARTITION (p = '09', q = 'own') LOCATION 'DIRECTORY/e/p=1/q=x'
        SELECT * FROM e
        TRUNCATE TABLE e
        CREATE TABLE flat (q STRING, a INT) USING parquet OPTIONS (path 'DIRECTORY/e/p=7/q=y')
        SELECT * FROM flat
        ALTER TABLE flat SET LOCATION 'DIRECTORY/e/p=1/q=x'
        ALTER TABLE flat RENAME TO renamed
        SELECT * FROM renamed
        DROP TABLE renamed PURGE
        DROP TABLE e
    """
    run_script(spark, directory, script)


@cases.add_program(**OPTIONS)
def managed_partitions(spark, directory):
    script = """
        CREATE TABLE t (a INT) PARTITIONED BY (d DATE, n INT)
        ALTER TABLE t ADD PARTITION (d = '2020-01-02', n = '01') PARTITION (N = 2, d = DATE '2020-01-02')
        ALTER TABLE t ADD PARTITION (d = '2020-01-02', n = 1)
        ALTER TABLE t ADD IF NOT EXISTS PARTITION (d = '2020-01-02', n = 1) PARTITION (d = NULL, n = -1)
        ALTER TABLE t ADD PARTITION (d = '2020-01-02')
        ALTER TABLE t ADD PARTITION (d = '2020-01-02', n = 'x')
        ALTER TABLE t ADD PARTITION (d = '2020-01-02', z = 1)
        SHOW PARTITIONS t
        INSERT INTO t VALUES (1, DATE '2020-01-02', 1), (2, DATE '2020-01-03', 1), (3, DATE '2020-01-04', 1)
        INSERT OVERWRITE t PARTITION (d = '2020-01-02', n) VALUES (4, 5)
        SHOW PARTITIONS t
        ALTER TABLE t DROP PARTITION (d = '2020-01-03', n = 1)
        ALTER TABLE t DROP PARTITION (d = '2020-01-03', n = 1)
        ALTER TABLE t DROP IF EXISTS PARTITION (d = '2020-01-03', n = 1)
        TRUNCATE TABLE t PARTITION (d = '2020-01-04')
        > catalog.listPartitions('t')
        SELECT * FROM t
        > __import__('shutil').rmtree(DIRECTORY + '/db/t/d=2020-01-04')
        MSCK REPAIR TABLE t SYNC PARTITIONS
        SHOW PARTITIONS t
        CREATE TABLE n (a INT)
        SHOW PARTITIONS n
        MSCK REPAIR TABLE n
    """
    run_script(spark, directory, script)


@cases.add_program(**OPTIONS)
def views(spark, directory):
    script = """
        CREATE TABLE t AS SELECT 1 AS a, 'x' AS b
        CREATE VIEW v (x COMMENT 'c', y) COMMENT 'd' TBLPROPERTIES (k = 'v') AS SELECT * FROM t
        CREATE VIEW w AS SELECT * FROM t WHERE a IN (SELECT x FROM v)
        CREATE TEMPORARY VIEW temporary_view AS SELECT * FROM t
        DESCRIBE EXTENDED v
        SHOW CREATE TABLE v
        ALTER TABLE t ADD COLUMN c INT
        INSERT INTO t VALUES (2, 'y', 3)
        CREATE TEMPORARY VIEW t AS SELECT 9 AS a, 'shadow' AS b
        USE default
        SELECT * FROM db.v
        SELECT db.w.* FROM db.w
        USE db
        DROP VIEW t
        SELECT * FROM temporary_view
        CREATE VIEW v AS SELECT 1 AS a
        CREATE VIEW IF NOT EXISTS v AS SELECT 1 AS a
        CREATE OR REPLACE VIEW v AS SELECT a AS x FROM w
        CREATE OR REPLACE VIEW t AS SELECT 1 AS a
        CREATE VIEW z AS SELECT * FROM temporary_view
        CREATE VIEW z (a, b) AS SELECT 1
        CREATE VIEW z (a) AS SELECT 1, 2
        CREATE VIEW z AS SELECT 1 AS a, 2 AS a
        CREATE TABLE v (a INT)
        ALTER VIEW v AS SELECT 2 AS x
        ALTER VIEW v SET TBLPROPERTIES (l = 'w')
        SHOW TBLPROPERTIES v
        SELECT * FROM w
        ALTER TABLE v RENAME TO u
        ALTER TABLE v ADD COLUMN z INT
        ALTER VIEW v RENAME TO u
        ALTER VIEW temporary_view RENAME TO renamed
        SHOW VIEWS
        SELECT * FROM w
        DROP TABLE t
        SELECT * FROM renamed
        CREATE TABLE t AS SELECT 'new' AS b, 7 AS a, 8 AS c
        SELECT * FROM renamed
        DROP VIEW u
        DROP VIEW u
    """
    run_script(spark, directory, script)


@cases.add_program(**OPTIONS)
def caching(spark, directory):
    script = """
        CREATE TABLE t AS SELECT 1 AS a
        > globals().update(frame=spark.table('t'), total=spark.sql('SELECT sum(a) FROM t').cache(), nested=spark.sql('SELECT (SELECT max(a) FROM t) AS m').cache())
        CACHE TABLE t
        > total.collect(), nested.collect(), catalog.isCached('db.T')
        INSERT INTO t VALUES (2)
        > frame.count(), spark.table('t').count(), spark.sql('SELECT sum(a) FROM t').collect(), nested.select('m').collect(), total.select('*').collect(), catalog.isCached('t')
        > spark.range(1).selectExpr('3 AS a').write.mode('append').parquet(DIRECTORY + '/db/t')
        REFRESH TABLE t
        SELECT * FROM t
        ALTER TABLE t RENAME TO u
        > catalog.isCached('u')
        UNCACHE TABLE u
        > catalog.isCached('u')
        > spark.table('u').cache().count(), catalog.isCached('u')
        DROP TABLE u
        CREATE TABLE u AS SELECT 4 AS a
        > catalog.isCached('u'), spark.table('u').collect()
        CACHE TABLE missing
        REFRESH TABLE missing
        UNCACHE TABLE IF EXISTS missing
    """
    run_script(spark, directory, script)


@cases.add_program(**OPTIONS)
def catalog_methods(spark, directory):
    script = """
        > catalog.createTable('t', source='json', schema=spark.range(1).schema, description='c')
        > spark.range(2).selectExpr('id', 'id AS p').write.partitionBy('p').csv(DIRECTORY + '/e', header=True)
        > catalog.createTable('db.e', DIRECTORY + '/e', 'csv', header='true')
        > catalog.recoverPartitions('e')
        > spark.table('e')
        > spark.read.option('header', 'false').table('e')
        CREATE VIEW v AS SELECT 1 AS a
        CREATE TEMPORARY VIEW temporary_view AS SELECT 1 AS a
        > catalog.listTables()
        > catalog.listTables('spark_catalog.db', 'e*')
        > catalog.listViews()
        > catalog.getTable('db.T')
        > catalog.getTable('missing')
        > catalog.listColumns('e')
        > [catalog.tableExists(name) for name in ('t', 'db.v', 'spark_catalog.db.e', 'default.t', 'missing.t')]
        > catalog.getTableProperties('e')['option.header']
        > catalog.getCreateTableString('t')
        > catalog.currentDatabase(), catalog.databaseExists('DB'), catalog.databaseExists('missing')
        > catalog.getDatabase('db')
        > catalog.listDatabases('db')
        > catalog.createDatabase('db', ifNotExists=True)
        > catalog.analyzeTable('t'), catalog.truncateTable('t')
        > catalog.dropView('v'), catalog.dropTable('e'), catalog.dropTable('e', ifExists=True)
        > catalog.dropDatabase('db')
        > catalog.listTables()
    """
    run_script(spark, directory, script)


@cases.add_program(**OPTIONS)
def earlier_directories(spark, directory):
    script = """
        > spark.range(2).write.parquet(DIRECTORY + '/db/t')
        CREATE TABLE t (id BIGINT)
        CREATE TABLE IF NOT EXISTS t AS SELECT 1 AS a
        > spark.range(1).write.mode('append').saveAsTable('t')
        CREATE TABLE u AS SELECT 1 AS a
        ALTER TABLE u RENAME TO t
        SHOW TABLES
        > spark.read.parquet(DIRECTORY + '/db/t')
    """
    run_script(spark, directory, script)


@cases.add_program(**OPTIONS)
def char_columns(spark, directory):
    script = """
        CREATE TABLE t (c CHAR(3), d CHAR(5), s STRING)
        INSERT INTO t VALUES ('a', 'a', 'a'), ('abc', 'b', 'abc'), (NULL, NULL, NULL)
        SELECT * FROM t
        SELECT c, c = 'a', 'a     ' = c, c != 'a', c <=> 'a', c > 'a', c = d, c = s, c = NULL FROM t
        SELECT c, c IN ('a', 'abcd', NULL), c BETWEEN 'a' AND 'a', c LIKE 'a', upper(c) = 'A', c IN (d) FROM t
        SELECT x FROM (SELECT c AS x FROM t) WHERE x = concat('a', '')
        SELECT c, CASE c WHEN 'a' THEN 1 END, nullif(c, 'a') FROM t
        SELECT c IN ('a', 'abcd'), c IN (d, 'x'), 'a' IN (c), c = CAST('a' AS STRING) FROM t
        SELECT c FROM t JOIN (SELECT d AS c FROM t) USING (c)
        CREATE TABLE u (a INT, p CHAR(3)) PARTITIONED BY (p)
        INSERT INTO u VALUES (1, 'a'), (2, 'b')
        ALTER TABLE u DROP PARTITION (p = 'a')
        SELECT * FROM u WHERE p IN ('a', 'b')
        SELECT l.c FROM t l JOIN t r ON l.c = r.d
        > (lambda t: t.where((t.c == 'a') & t.d.isin('a')))(spark.table('t'))
    """
    run_script(spark, directory, script)


cases.add_queries(
    {},
    """
    CREATE TABLE t (a INT) CLUSTERED BY (a) INTO 4 BUCKETS
    CREATE TABLE t (a INT) CLUSTER BY (a)
    CREATE TABLE t (a INT) STORED AS parquet
    CREATE TABLE t (a INT) ROW FORMAT SERDE 'x'
    CREATE TABLE t (a INT) USING hive
    CREATE TABLE t (a INT) USING orc
    CREATE TABLE t (a INT) USING iceberg
    CREATE TABLE t (a INT PRIMARY KEY)
    CREATE TABLE t (a ARRAY<CHAR(1)>)
    CREATE TABLE t (a INT, d DATE) PARTITIONED BY (days(d))
    CREATE TABLE t (a INT DEFAULT 1) USING delta
    CREATE TABLE t (a BIGINT GENERATED ALWAYS AS IDENTITY) USING delta
    ALTER TABLE t SET SERDE 'x'
    DESCRIBE EXTENDED t AS JSON
    """,
    conf=OPTIONS["conf"],
    is_refused=True,
)
