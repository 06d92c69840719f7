"""The scans and the writer that Delta and Iceberg share, with a snapshot that is a plain list of files."""

from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql.types import ArrayType, LongType, MapType, StringType, StructField, StructType

from sparkish.sql.execution.local_sources import RangeSource
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.source import build_scan
from sparkish.sql.logical.traversal import walk_plans
from sparkish.sql.optimizer.pipeline import optimize_plan
from sparkish.sql.parser.entry_points import parse_statement
from sparkish.sql.sources import filters
from sparkish.sql.sources.file_index import FileIndex
from sparkish.sql.sources.parquet.schema import FIELD_ID_KEY, NESTED_IDS_KEY
from sparkish.sql.tables.data_writer import DataFileLayout, write_data_files
from sparkish.sql.tables.snapshot import DataFile, SnapshotFiles
from sparkish.sql.tables.snapshot_source import SnapshotSource, build_files_scan
from sparkish.storage.filesystem import LocalFileSystem
from sparkish.storage.input_file import InputFile

ID_SCHEMA = StructType([StructField("id", LongType())])


class ListSnapshot:
    name = url = "list"

    def __init__(self, deleted_rows_by_path, schema=ID_SCHEMA, stored_schema=ID_SCHEMA):
        self.schema, self.stored_schema = schema, stored_schema
        self._deleted_rows_by_path = deleted_rows_by_path

    def list_files(self, source_filters):
        files = [InputFile(LocalFileSystem(), str(p), p.stat().st_size) for p in self._deleted_rows_by_path]
        data_files = [
            DataFile(None, None, partial(pa.array, rows, pa.int64()) if rows else None)
            for rows in self._deleted_rows_by_path.values()
        ]
        return SnapshotFiles(FileIndex("list", files, StructType(), []), data_files, source_filters)


@pytest.fixture
def state(spark):
    return spark._sql_session.state


def collect_rows(state, plan):
    return [tuple(row.values()) for row in state.collect(plan).to_pylist()]


def write_ids(path, ids):
    pq.write_table(pa.table({"id": pa.array(ids, pa.int64())}), path, row_group_size=100)
    return path


def test_deleted_rows_are_omitted_from_each_split_of_a_file(spark, state, tmp_path):
    first, second, third = (write_ids(tmp_path / f"{i}", range(i, i + 1000)) for i in (0, 1000, 2000))
    snapshot = ListSnapshot({first: [999, 0, 100], second: [], third: list(range(1, 1000))})
    scan = build_files_scan(state, snapshot, snapshot.list_files(()), has_row_ids=True)
    expected = [(i, i // 1000, i % 1000) for i in range(2001) if i not in (0, 100, 999)]
    assert collect_rows(state, scan) == expected
    spark.conf.set("spark.sql.files.maxPartitionBytes", "2000")
    try:
        scan = build_files_scan(state, snapshot, snapshot.list_files(()), has_row_ids=True)
        assert collect_rows(state, scan) == expected
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")


def test_each_query_reads_the_latest_version(state, tmp_path):
    versions = [ListSnapshot({write_ids(tmp_path / "a", [1]): []})]
    scan = build_scan(SnapshotSource(state, versions[0], lambda: versions[-1]))
    versions.append(ListSnapshot({write_ids(tmp_path / "b", [2]): []}))
    assert collect_rows(state, scan) == [(2,)]
    versions.append(ListSnapshot({}, StructType([StructField("id", StringType())])))
    with pytest.raises(Exception, match=r"`id` of list has changed"):
        state.collect(scan)


def test_field_ids_are_written_and_outrank_names(state, tmp_path):
    def build_schema(first_name, second_name):
        nested_type = MapType(StringType(), ArrayType(LongType()))
        nested_ids = {"key": 4, "value": 5, "value.element": 6}
        return StructType(
            [
                StructField(first_name, LongType(), metadata={FIELD_ID_KEY: 1}),
                StructField(second_name, LongType(), metadata={FIELD_ID_KEY: 2}),
                StructField("m", nested_type, metadata={FIELD_ID_KEY: 3, NESTED_IDS_KEY: nested_ids}),
            ]
        )

    plan = state.analyze(parse_statement("SELECT 1L, 2L, map('k', array(3L))")).plan
    layout = DataFileLayout(
        filesystem=LocalFileSystem(),
        directory=str(tmp_path),
        columns=plan.output,
        stored_schema=build_schema("a", "b"),
        summarize=lambda footer: str(footer.schema),
    )
    [file] = write_data_files(state, plan, layout, {})
    assert all(
        f"field_id={id_} {name}" in file.summary
        for id_, name in enumerate(["a", "b", "m", "key", "value", "element"], 1)
    )
    renamed_schema = build_schema("b", "a")
    snapshot = ListSnapshot({tmp_path / file.path: []}, renamed_schema, renamed_schema)
    assert collect_rows(state, build_scan(SnapshotSource(state, snapshot))) == [(1, 2, [("k", [3])])]


def test_a_full_file_is_continued_in_another(state, tmp_path):
    plan = build_scan(RangeSource(0, 2_500_000, 1, 1))
    layout = DataFileLayout(
        filesystem=LocalFileSystem(),
        directory=str(tmp_path),
        columns=plan.output,
        stored_schema=ID_SCHEMA,
        summarize=bool,
        max_file_bytes=1000,
    )
    files = write_data_files(state, plan, layout, {})
    assert len(files) > 1
    assert [(tmp_path / file.path).stat().st_size for file in files] == [file.size for file in files]
    ids = pa.concat_tables(pq.read_table(tmp_path / file.path) for file in files)["id"]
    assert ids.equals(pa.chunked_array([pa.arange(0, 2_500_000)]))


def format_filter(source_filter):
    match source_filter:
        case filters.And(children) | filters.Or(children):
            return f"{type(source_filter).__name__}({', '.join(map(format_filter, children))})"
        case filters.Comparison(column, operator, value):
            return f"{column.name} {operator} {value}"
        case filters.In(column, value) | filters.StartsWith(column, value):
            return f"{column.name} {type(source_filter).__name__} {value}"
    return f"{source_filter.column.name} {type(source_filter).__name__}"


@pytest.mark.parametrize(
    ("predicate", "expected"),
    [
        ("1 < i AND NOT s = 'a'", ["i > 1", "s != a"]),
        ("i = 5L", ["i = 5"]),
        ("i < 5000000000", []),
        ("CAST(i AS TINYINT) = 5", []),
        ("i > 1.5", ["i > 1"]),
        ("NOT (i < 1 OR s IS NULL)", ["And(i >= 1, s IsNotNull)"]),
        ("NOT (i < 1 AND length(s) = 1)", []),
        ("i = 1 OR (s = 'a' AND length(s) = 1)", ["Or(i = 1, s = a)"]),
        ("i IN (1, 2, 1)", ["i In (1, 2)"]),
        ("i NOT IN (1, 2)", []),
        ("i <=> NULL", ["i IsNull"]),
        ("NOT i <=> 1", []),
        ("s LIKE 'ab_c%'", ["s StartsWith ab"]),
        ("startswith(s, 'a%')", ["s StartsWith a%"]),
        ("s ILIKE 'a%'", []),
        ("d >= date_add('1970-01-02', 1)", ["d >= 2"]),
        ("NOT b", ["b = False"]),
    ],
)
def test_filters_are_implied_by_the_predicate(spark, state, tmp_path, predicate, expected):
    spark.read.schema("i int, s string, d date, b boolean").parquet(str(tmp_path)).createOrReplaceTempView(
        "filtered"
    )
    plan = optimize_plan(state.analyze(parse_statement(f"SELECT * FROM filtered WHERE {predicate}")).plan)
    [scan] = (node for node in walk_plans(plan) if isinstance(node, lp.Scan))
    assert list(map(format_filter, filters.translate_filters(scan))) == expected


def test_files_whose_structs_differ_only_by_name_are_not_confused(spark, tmp_path):
    for name in ("a", "b"):
        pq.write_table(pa.table({name: [{"x": name}]}), tmp_path / f"{name}.parquet")
    frame = spark.read.schema("a struct<x string>, b struct<x string>").parquet(str(tmp_path))
    assert frame.selectExpr("max(a.x)", "max(b.x)").collect() == [("a", "b")]
