"""Sail reads what Sparkish writes to a Delta table, and the reverse."""

import pytest

from tests.oracle.sql_engines import run_statements
from tests.sql.delta.samples import ATOMIC_COLUMNS, NESTED_COLUMNS, build_sample, describe_rows

CONF = {"spark.sql.session.timeZone": "America/Los_Angeles"}
SAMPLE = build_sample(ATOMIC_COLUMNS | NESTED_COLUMNS)
# The rows of each table, and the clauses that create it.
TABLES = {
    "plain": (SAMPLE, ""),
    "mapped": (SAMPLE, "TBLPROPERTIES ('delta.columnMapping.mode' = 'name')"),
    **{f"by_{name}": (SAMPLE.select(["id", name]), f"PARTITIONED BY (`{name}`)") for name in ATOMIC_COLUMNS},
}


@pytest.mark.parametrize(("writer", "reader"), [("sparkish", "sail"), ("sail", "sparkish")])
def test_every_type_and_partition_type_is_read_back_equal(tmp_path, writer, reader):
    statements = [
        f"CREATE TABLE {name} USING delta {clauses} LOCATION '{tmp_path / name}' AS SELECT * FROM {name}_rows"
        for name, (_, clauses) in TABLES.items()
    ]
    run_statements(writer, statements, {f"{name}_rows": rows for name, (rows, _) in TABLES.items()}, CONF)
    results = run_statements(
        reader, [f"SELECT * FROM delta.`{tmp_path / name}`" for name in TABLES], conf=CONF
    )
    for (rows, _), result in zip(TABLES.values(), results, strict=True):
        assert describe_rows(result, rows.schema) == describe_rows(rows, rows.schema)


def test_engines_alternate_on_a_table_with_deletion_vectors(tmp_path):
    table, properties = f"delta.`{tmp_path}`", "'delta.enableDeletionVectors' = 'true'"
    query = f"SELECT id FROM {table} ORDER BY id"
    creation = (
        f"CREATE TABLE {table} USING delta TBLPROPERTIES ({properties}) AS SELECT * FROM range(0, 8, 1, 2)"
    )
    run_statements("sparkish", [creation])
    run_statements("sail", [f"DELETE FROM {table} WHERE id IN (1, 6)"])
    assert list(tmp_path.rglob("deletion_vector_*.bin"))
    rows, _ = run_statements("sparkish", [query, f"UPDATE {table} SET id = 9 WHERE id < 2"])
    assert rows["id"].to_pylist() == [0, 2, 3, 4, 5, 7]
    assert run_statements("sail", [query])[0]["id"].to_pylist() == [2, 3, 4, 5, 7, 9]
