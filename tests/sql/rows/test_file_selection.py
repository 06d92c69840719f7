"""Which files a command reads and rewrites. A file that it must not read is hidden while it runs."""

from contextlib import contextmanager

import pyarrow.parquet as pq
import pytest

from sparkish.sql.statements.rewrites import distribution
from tests.sql.conftest import FORCE_EXCHANGES_KEY

COLUMNS = "id int, day date, amount int"
UPSERT = "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
# Day 0 has the ids from 0 to 9, day 1 those from 10 to 19, and so on.
SELECT_ROWS = "SELECT int(id) AS id, date '2024-01-01' + int(id div 10) AS day, -1 AS amount FROM"


def create_days(create_table, partitioning="day"):
    """Return a table of four days with one file each, and those files in order."""
    table = create_table(COLUMNS, clauses=f"PARTITIONED BY ({partitioning})")
    table.run_sql(f"INSERT INTO $t SELECT id, day, id % 10 FROM ({SELECT_ROWS} range(0, 40, 1, 1))")
    return table, sorted(table.list_files(), key=lambda path: pq.ParquetFile(path).read(["id"])[0][0].as_py())


@contextmanager
def hide_files(*paths):
    for path in paths:
        path.rename(path.with_suffix(".hidden"))
    try:
        yield
    finally:
        for path in paths:
            path.with_suffix(".hidden").rename(path)


@pytest.mark.parametrize(
    ("source", "condition", "hidden_indexes", "rewritten_indexes"),
    [
        # The set of keys excludes the files between them, also if the source's type is wider.
        ("VALUES (1L), (35L) AS v(id)", "t.id = s.id", [1, 2], [0, 3]),
        ("VALUES (11), (12) AS v(id)", "t.day = s.day AND t.id % 100 = s.id", [0, 2, 3], [1]),
        ("VALUES (21) AS v(id)", "abs(t.id) = s.id AND t.day >= '2024-01-02'", [0], [2]),
        ("VALUES (21) AS v(id)", "abs(t.id) = s.id AND t.id >= (SELECT max(id) FROM range(21))", [0, 1], [2]),
        ("VALUES (21) AS v(id)", "abs(t.id) = s.id AND t.id IN (SELECT * FROM range(15, 25))", [0, 3], [2]),
        ("range(30, 5000)", "s.id <=> t.id", [0, 1, 2], [3]),
    ],
)
def test_merge_reads_and_rewrites_only_matching_files(
    create_table, source, condition, hidden_indexes, rewritten_indexes
):
    table, files = create_days(create_table)
    with hide_files(*(files[index] for index in hidden_indexes)):
        table.run_sql(
            f"MERGE INTO $t t USING ({SELECT_ROWS} {source}) s ON {condition} WHEN MATCHED THEN UPDATE SET *"
        )
    assert set(files) - table.list_files() == {files[index] for index in rewritten_indexes}
    assert len(table.list_files()) == len(files)


def test_files_stay_unless_a_clause_applies(create_table):
    table, files = create_days(create_table)
    merge = f"MERGE INTO $t t USING ({SELECT_ROWS} range(41)) s ON t.id = s.id"
    table.run_sql(f"{merge} WHEN MATCHED AND t.id + s.id = 30 THEN UPDATE SET *")
    table.run_sql(f"{merge} WHEN NOT MATCHED THEN INSERT *")
    table.run_sql("UPDATE $t SET amount = 0 WHERE id % 20 = 19 AND id % 3 = 0")
    assert set(files) - table.list_files() == {files[1], files[3]}


def test_unmatched_clause_and_subquery_prune_files(create_delta_table):
    table, files = create_days(create_delta_table)
    with hide_files(files[0], files[2]):
        table.run_sql(
            f"MERGE INTO $t t USING ({SELECT_ROWS} range(10, 12)) s ON t.id = s.id {UPSERT} "
            "WHEN NOT MATCHED BY SOURCE AND day = '2024-01-04' THEN DELETE"
        )
        table.run_sql(f"DELETE FROM $t WHERE day IN (SELECT day FROM ({SELECT_ROWS} range(10, 12)))")
    assert table.list_files() == {files[0], files[2]}


@pytest.mark.parametrize(
    "condition",
    ["day <= '2024-01-02'", "dayofmonth(day) IN (1, 2)", "id < 20", "id < 10 OR day = '2024-01-02'"],
)
def test_delete_of_whole_files_reads_no_data(create_table, condition):
    table, files = create_days(create_table)
    with hide_files(*files):
        result = table.run_sql(f"DELETE FROM $t WHERE {condition}")
    assert table.list_files() == set(files[2:])
    assert result == ([(20,)] if table.provider == "delta" else [])


def test_delete_by_a_partition_transform_reads_no_data(create_iceberg_table):
    table, files = create_days(create_iceberg_table, "days(day)")
    with hide_files(*files):
        table.run_sql("DELETE FROM $t WHERE day > '2024-01-01'")
    assert table.list_files() == {files[0]}


def test_statistics_do_not_drop_nulls_or_nan(create_table):
    table = create_table("id int, score double", [(1, 1.0), (None, 2.0)], [(9, 1.0), (9, float("nan"))])
    table.run_sql("DELETE FROM $t WHERE id < 5")
    table.run_sql("DELETE FROM $t WHERE score < 2")
    assert [row[0] for row in table.read_rows()] == [9, None]


@pytest.mark.parametrize("forces_exchanges", [False, True])
def test_output_has_few_files(create_delta_table, forces_exchanges, monkeypatch):
    table, _ = create_days(create_delta_table)
    table.session.conf.set(FORCE_EXCHANGES_KEY, forces_exchanges)
    table.session.conf.set("spark.sql.shuffle.partitions", 8)
    source = f"SELECT /*+ REPARTITION(8) */ * FROM ({SELECT_ROWS} range(80))"
    monkeypatch.setattr(distribution, "_MIN_TASK_ROW_BYTES", 1000)
    table.run_sql(f"MERGE INTO $t t USING ({source}) s ON t.id = s.id {UPSERT}")
    assert [row[0] for row in table.read_rows()] == list(range(80))
    # Eight days, of which each boundary between the ranges of new rows may split one.
    assert 8 <= len(table.list_files()) <= 12
