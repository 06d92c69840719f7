"""The rules that Iceberg applies to written rows, and the writers' ways to name its tables."""

import itertools

import pytest
from pyspark.sql import functions as F
from pyspark.sql.functions import partitioning

_catalog_ids = itertools.count()


@pytest.fixture
def name(set_conf, tmp_path):
    """Return the name of a missing table in a new catalog."""
    catalog = f"writes_{next(_catalog_ids)}"
    set_conf(f"spark.sql.catalog.{catalog}", "org.apache.iceberg.spark.SparkCatalog")
    set_conf(f"spark.sql.catalog.{catalog}.type", "hadoop")
    set_conf(f"spark.sql.catalog.{catalog}.warehouse", str(tmp_path))
    return f"{catalog}.db.t"


@pytest.fixture
def load_table(tmp_path):
    """Return a function that opens the table's newest metadata with pyiceberg."""
    from pyiceberg.table import StaticTable

    def load_newest_version():
        paths = (tmp_path / "db/t/metadata").glob("v*.metadata.json")
        return StaticTable.from_metadata(str(max(paths, key=lambda path: int(path.name[1:].split(".")[0]))))

    return load_newest_version


def read_rows(table):
    return sorted((tuple(row.values()) for row in table.scan().to_arrow().to_pylist()), key=repr)


def build_pairs(spark, values):
    return spark.sql(f"VALUES {values} AS v(id, p)")


def test_create_with_transforms_and_properties(spark, name, load_table, raises_condition):
    frame = spark.sql("SELECT 1 AS id, 'abc' AS s, *, a AS b, a AS c, a AS d FROM VALUES (now()) AS v(a)")
    with raises_condition("TABLE_OR_VIEW_NOT_FOUND"):
        frame.writeTo(name).replace()
    transforms = [
        partitioning.years("a"),
        partitioning.months("b"),
        partitioning.days("c"),
        partitioning.hours("d"),
    ]
    transforms += [partitioning.bucket(4, "id"), F.expr("truncate(2, s)"), "ID"]
    frame.writeTo(name).using("iceberg").partitionedBy(*transforms).tableProperty("team", "data").create()
    table = load_table()
    expected = ["year", "month", "day", "hour", "bucket[4]", "truncate[2]", "identity"]
    assert [str(field.transform) for field in table.spec().fields] == expected
    assert (table.properties["team"], len(read_rows(table))) == ("data", 1)
    with raises_condition("TABLE_OR_VIEW_ALREADY_EXISTS"):
        frame.writeTo(name).create()
    spark.table(name).select("s").writeTo(name).createOrReplace()
    assert read_rows(load_table()) == [("abc",)]


def test_overwrites(spark, name, load_table, set_conf):
    build_pairs(spark, "(1, 'a'), (2, 'b'), (3, 'c'), (4, 'd')").writeTo(name).partitionedBy("p").create()
    build_pairs(spark, "(5, 'a')").writeTo(name).overwritePartitions()
    build_pairs(spark, "(6, 'e')").writeTo(name).overwrite(F.col("p") == "b")
    spark.sql(f"INSERT OVERWRITE {name} PARTITION (p = 'c') VALUES (7)")
    set_conf("spark.sql.sources.partitionOverwriteMode", "dynamic")
    spark.sql(f"INSERT OVERWRITE {name} VALUES (8, 'd')")
    assert read_rows(load_table()) == [(5, "a"), (6, "e"), (7, "c"), (8, "d")]
    spark.table(name).where("id = 5").writeTo(name).overwrite(F.lit(True))
    assert read_rows(load_table()) == [(5, "a")]


def test_data_frame_writer(spark, name, load_table, tmp_path):
    build_pairs(spark, "(1, 'a'), (2, 'b')").write.format("iceberg").partitionBy("p").save(name)
    build_pairs(spark, "(3L, 'a')").write.mode("append").saveAsTable(name)
    build_pairs(spark, "(4, 'a')").write.save(str(tmp_path / "db/t"), "iceberg", "append")
    build_pairs(spark, "(5, 'b')").write.option("overwrite-mode", "dynamic").save(
        name, "iceberg", "overwrite"
    )
    assert read_rows(load_table()) == [(1, "a"), (3, "a"), (4, "a"), (5, "b")]
    spark.range(1).write.mode("overwrite").saveAsTable(name)
    assert read_rows(load_table()) == [(0,)]


def test_merge_schema_needs_the_table_property(spark, name, load_table, raises_condition):
    spark.sql(f"CREATE TABLE {name} AS SELECT 1 AS id, named_struct('x', 1) AS s")
    frame = spark.sql("SELECT named_struct('y', 2) AS s, 2L AS id, 'new' AS n")
    with raises_condition("INSERT_COLUMN_ARITY_MISMATCH.TOO_MANY_DATA_COLUMNS"):
        frame.writeTo(name).option("mergeSchema", True).append()
    spark.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ('write.spark.accept-any-schema' = 'true')")
    frame.writeTo(name).option("merge-schema", True).append()
    assert spark.table(name).schema.simpleString() == "struct<id:bigint,s:struct<x:int,y:int>,n:string>"
    assert read_rows(load_table()) == [(1, {"x": 1, "y": None}, None), (2, {"x": None, "y": 2}, "new")]


def test_required_columns(spark, name, load_table, raises_condition):
    spark.sql(f"CREATE TABLE {name} (id BIGINT NOT NULL, p STRING) USING iceberg")
    nullable_frame = spark.range(1, 3).select(F.nullif("id", F.lit(2)).alias("id"))
    with raises_condition("NOT_NULL_ASSERT_VIOLATION"):
        nullable_frame.writeTo(name).append()
    with raises_condition("INCOMPATIBLE_DATA_FOR_TABLE.CANNOT_SAFELY_CAST"):
        spark.sql(f"INSERT INTO {name} VALUES ('1', 'a')")
    spark.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ('write.spark.accept-any-schema' = 'true')")
    with raises_condition("INCOMPATIBLE_DATA_FOR_TABLE.NULLABLE_COLUMN"):
        nullable_frame.dropna().writeTo(name).append()
    nullable_frame.dropna().writeTo(name).option("check-nullability", False).append()
    assert read_rows(load_table()) == [(1, None)]
