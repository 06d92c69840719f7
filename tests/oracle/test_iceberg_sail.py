"""Sail reads what Sparkish writes to an Iceberg table, and the reverse."""

from tests.oracle.sql_engines import run_statements
from tests.sql.iceberg.lakes import build_conf
from tests.sql.iceberg.samples import ALL_COLUMNS, ATOMIC_COLUMNS, PARTITIONINGS, build_query, normalize_rows

# The columns and the partitioning of each table.
TABLES = {
    "plain": (ALL_COLUMNS, []),
    **{f"by_{name}": ({name: column}, [f"`{name}`"]) for name, column in ATOMIC_COLUMNS.items()},
    **{name: (ATOMIC_COLUMNS, items) for name, items in PARTITIONINGS.items() if "identity" not in name},
}


def format_partitioning(items):
    return f"PARTITIONED BY ({', '.join(items)})" if items else ""


def compute_samples():
    tables = run_statements("sparkish", [build_query(columns) for columns, _ in TABLES.values()])
    return dict(zip(TABLES, tables, strict=True))


def test_sail_reads_every_type_and_transform(tmp_path):
    samples = compute_samples()
    statements = [
        f"CREATE TABLE lake.db.{name} {format_partitioning(items)} AS SELECT * FROM {name}_rows"
        for name, (_, items) in TABLES.items()
    ]
    views = {f"{name}_rows": rows for name, rows in samples.items()}
    run_statements(
        "sparkish", statements, views, build_conf({"type": "hadoop", "warehouse": tmp_path.as_uri()})
    )
    results = run_statements("sail", [f"SELECT * FROM iceberg.`{tmp_path}/db/{name}`" for name in TABLES])
    for (name, rows), result in zip(samples.items(), results, strict=True):
        assert normalize_rows(result) == normalize_rows(rows), name


def test_every_type_and_transform_that_sail_wrote(tmp_path):
    samples = compute_samples()
    # Sail would name a directory with all 300 digits of the first value.
    samples["by_double"] = samples["by_double"].slice(1)
    statements = [
        f"CREATE TABLE t_{name} USING iceberg {format_partitioning(items)} LOCATION '{tmp_path}/db/{name}' "
        f"AS SELECT * FROM {name}_rows"
        for name, (_, items) in TABLES.items()
    ]
    views = {f"{name}_rows": rows for name, rows in samples.items()}
    run_statements("sail", statements, views, {"spark.sql.session.timeZone": "UTC"})
    conf = build_conf({"type": "hadoop", "warehouse": tmp_path})
    results = run_statements("sparkish", [f"SELECT * FROM lake.db.{name}" for name in TABLES], conf=conf)
    for (name, rows), result in zip(samples.items(), results, strict=True):
        assert normalize_rows(result) == normalize_rows(rows), name
