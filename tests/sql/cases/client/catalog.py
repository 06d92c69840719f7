"""Temporary views, registered functions, `spark.catalog`, and the SQL statements other than queries."""

from tests.sql.harness import Cases

cases = Cases()


def run_statements(spark, text):
    """Return the rows, or the error's class and condition, of each line of `text`."""
    results = []
    for statement in filter(None, map(str.strip, text.splitlines())):
        try:
            frame = spark.sql(statement)
            results.append((statement, repr(frame.schema), repr(frame.collect())))
        except Exception as error:
            results.append((statement, type(error).__name__, error.getCondition()))
    return results


@cases.add_program(is_isolated=True)
def manage_views(spark):
    return run_statements(
        spark,
        """
        CREATE TEMP VIEW Numbers (n) AS SELECT id FROM range(2)
        CREATE TEMP VIEW numbers AS SELECT 1
        CREATE OR REPLACE GLOBAL TEMP VIEW shared AS SELECT 'a' AS s
        SELECT numbers.n, shared.s FROM NUMBERS, global_temp.shared ORDER BY n
        SELECT * FROM shared
        SHOW TABLES
        SHOW TABLES IN global_temp LIKE 'sh*|x'
        SHOW TABLES IN missing
        SHOW VIEWS LIKE 'N*'
        SHOW DATABASES
        SHOW COLUMNS IN numbers
        DESCRIBE numbers
        DESCRIBE QUERY SELECT array(1.5) AS a
        CREATE OR REPLACE GLOBAL TEMP VIEW shared AS SELECT * FROM global_temp.shared
        USE default
        USE missing
        DROP VIEW global_temp.shared
        DROP TABLE numbers
        DROP VIEW numbers
        DROP VIEW IF EXISTS numbers
        """,
    )


@cases.add_program(is_isolated=True)
def replace_a_view_that_others_use(spark):
    spark.range(1).createTempView("base")
    frame = spark.table("base")
    spark.sql("SELECT * FROM base").createTempView("of_frame")
    spark.sql("CREATE TEMP VIEW of_text AS SELECT * FROM base")
    spark.range(2).createOrReplaceTempView("base")
    return frame.count(), [spark.table(name).count() for name in ("base", "of_frame", "of_text")]


@cases.add_program(is_isolated=True)
def change_settings(spark):
    return run_statements(
        spark,
        """
        SET spark.sql.ansi.enabled=false
        SELECT 1 / 0 AS a
        SET TIME ZONE 'Asia/Tokyo'
        SELECT string(timestamp_seconds(0)) AS a
        SET custom.key = a b
        SET custom.key
        RESET custom.key
        SET custom.key
        SET spark.sql.caseSensitive
        """,
    )


@cases.add_program(is_isolated=True)
def cache_views(spark):
    catalog = spark.catalog
    spark.sql("CACHE TABLE cached AS SELECT id + 71 AS id FROM range(3)")
    states = [catalog.isCached("cached"), spark.table("cached").collect()]
    spark.sql("UNCACHE TABLE cached")
    states.append(catalog.isCached("cached"))
    catalog.cacheTable("cached")
    catalog.refreshTable("cached")
    states.append(repr(spark.table("cached").storageLevel))
    catalog.uncacheTable("cached")
    spark.sql("CACHE LAZY TABLE cached OPTIONS ('storageLevel' 'DISK_ONLY')")
    states.append(repr(spark.table("cached").storageLevel))
    return states, catalog.dropTempView("cached"), catalog.dropTempView("cached")


@cases.add_program(is_isolated=True)
def describe_views(spark):
    catalog = spark.catalog
    spark.range(1).createTempView("v")
    results = [catalog.listTables(), catalog.listTables(pattern="x"), catalog.getTable("v")]
    results += [catalog.listColumns("v"), catalog.tableExists("V"), catalog.tableExists("w")]
    results += [catalog.currentDatabase(), catalog.databaseExists("x"), catalog.listCatalogs()]
    return list(map(repr, results))


@cases.add_program(is_isolated=True)
def register_a_function(spark):
    spark.udf.register("Twice", lambda value: 2 * value, "int")
    names = [function.name for function in spark.catalog.listFunctions(pattern="twi*")]
    exists = [spark.catalog.functionExists(name) for name in ("TWICE", "abs", "missing")]
    return names, exists, spark.sql("SHOW USER FUNCTIONS"), spark.sql("SELECT twice(2) AS a")


@cases.add_program(is_isolated=True)
def create_a_view_of_files(spark, directory):
    spark.range(2).write.parquet(f"{directory}/a")
    spark.sql(f"CREATE TEMP VIEW files USING parquet OPTIONS (path '{directory}/a')")
    counts = [spark.table("files").count()]
    spark.range(3).write.parquet(f"{directory}/a", mode="append")
    spark.catalog.refreshTable("files")
    return [*counts, spark.table("files").count()]
