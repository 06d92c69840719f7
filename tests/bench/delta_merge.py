"""Measures a MERGE that changes 1% of a partitioned Delta table, against the merge of delta-rs.

python -m tests.bench.delta_merge
"""

import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import click
import deltalake
import pyarrow.parquet as pq

from sparkish import SparkSession

DAY_COUNT = 100
ROW_COUNTS = (10_000, 20_000_000)
# The condition names no constant day, so each engine must derive the partition from the source's rows.
CONDITION = "t.day = s.day AND t.id = s.id"
CHECKSUM = "count(*), sum(id % 97 * bigint(amount * 100)), sum(id % 89 * length(customer) * dayofyear(day))"


def generate_rows(spark, start, end, rows_per_day, day=None):
    """Return the ids from `start` to `end`, on the day that their range belongs to or else on `day`."""
    day_index = f"id div {rows_per_day}" if day is None else day
    return spark.range(start, end).selectExpr(
        "id",
        f"date '2024-01-01' + int({day_index}) AS day",
        f"(id * 7919 + {start} + 1) % 100003 / 100 AS amount",
        "concat('customer ', id * 104729 % 50021) AS customer",
    )


def merge_with_sparkish(spark, table_path, source_path):
    spark.sql(
        f"MERGE INTO delta.`{table_path}` t USING parquet.`{source_path}` s ON {CONDITION} "
        "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    )


def merge_with_delta_rs(spark, table_path, source_path):
    # delta-rs prunes files by the source's values only if it does not stream the source.
    merger = deltalake.DeltaTable(table_path).merge(
        pq.read_table(source_path), CONDITION, source_alias="s", target_alias="t", streamed_exec=False
    )
    merger.when_matched_update_all().when_not_matched_insert_all().execute()


def measure_merge(spark, merge_rows, directory):
    """Merge into a copy of the table. Return the seconds, the files removed and added, and a checksum."""
    path = Path(tempfile.mkdtemp(dir=directory)) / "table"
    shutil.copytree(directory / "table", path, copy_function=os.link)
    old_files = set(deltalake.DeltaTable(path).file_uris())
    started_at = time.perf_counter()
    merge_rows(spark, path, directory / "source")
    seconds = time.perf_counter() - started_at
    new_files = set(deltalake.DeltaTable(path).file_uris())
    checksum = spark.sql(f"SELECT {CHECKSUM} FROM delta.`{path}`").first()
    shutil.rmtree(path)
    return seconds, len(old_files - new_files), len(new_files - old_files), tuple(checksum)


def compare_merges(spark, row_count, run_count):
    rows_per_day = row_count // DAY_COUNT
    row_count = rows_per_day * DAY_COUNT
    engines = {"Sparkish": merge_with_sparkish, "delta-rs": merge_with_delta_rs}
    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        directory = Path(name)
        rows = generate_rows(spark, 0, row_count, rows_per_day)
        rows.write.format("delta").partitionBy("day").save(str(directory / "table"))
        file_count = len(deltalake.DeltaTable(directory / "table").file_uris())
        # Nine tenths of the source update the last day, and the others are new.
        start = row_count - rows_per_day * 9 // 10
        source = generate_rows(spark, start, start + rows_per_day, rows_per_day, DAY_COUNT - 1)
        source.write.parquet(str(directory / "source"))
        # The engines alternate. The first run of each is untimed, because it imports modules.
        samples = {engine: [] for engine in engines}
        for _ in range(run_count + 1):
            for engine, merge_rows in engines.items():
                samples[engine].append(measure_merge(spark, merge_rows, directory))

    if len({sample[-1] for engine in engines for sample in samples[engine]}) > 1:
        raise click.ClickException(f"The merged tables differ: {samples}")
    click.echo(f"MERGE of {rows_per_day:,} rows into {row_count:,} rows in {file_count} files")
    medians = {engine: statistics.median(sample[0] for sample in samples[engine][1:]) for engine in engines}
    for engine, seconds in medians.items():
        _, removed_count, added_count, _ = samples[engine][-1]
        click.echo(f"{engine}: {seconds:.3f} s, {removed_count} files removed, {added_count} added")
    click.echo(f"Speed of Sparkish relative to delta-rs: {medians['delta-rs'] / medians['Sparkish']:.2f}x")


@click.command()
@click.option(
    "--rows", "row_counts", default=ROW_COUNTS, multiple=True, show_default=True, help="Table sizes."
)
@click.option("--runs", "run_count", default=5, show_default=True)
def main(row_counts, run_count):
    spark = SparkSession.builder.master("local[*]").getOrCreate()
    for row_count in row_counts:
        compare_merges(spark, row_count, run_count)
    spark.stop()


if __name__ == "__main__":
    main()
