"""Measures writing, scanning and pruning a Delta table, against delta-rs.

python -m tests.bench.delta_io
"""

import json
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import click
import deltalake
import pyarrow as pa
import pyarrow.dataset as ds

from sparkish import SparkSession
from tests.bench.delta_merge import DAY_COUNT, ROW_COUNTS, generate_rows

AGGREGATION = "SELECT day, count(*), max(customer), min(amount) FROM {table} GROUP BY day ORDER BY day"
LOOKUP = "SELECT id FROM {table} WHERE id = 0"


def write_with_sparkish(spark, source_path, path):
    spark.read.parquet(source_path).write.format("delta").partitionBy("day").save(path)
    return deltalake.DeltaTable(path).count()


def write_with_delta_rs(spark, source_path, path):
    deltalake.write_deltalake(path, ds.dataset(source_path).scanner().to_reader(), partition_by="day")
    return deltalake.DeltaTable(path).count()


def query_with_sparkish(spark, query, path):
    return [tuple(row) for row in spark.sql(query.format(table=f"delta.`{path}`")).collect()]


def query_with_delta_rs(spark, query, path):
    result = (
        deltalake.QueryBuilder().register("t", deltalake.DeltaTable(path)).execute(query.format(table="t"))
    )
    return [tuple(row.values()) for row in pa.table(result).to_pylist()]


READERS = query_with_sparkish, query_with_delta_rs


def create_many_files(path, file_count):
    """Create a table with one real file, and a checkpoint of others that `LOOKUP` must skip."""
    deltalake.write_deltalake(path, pa.table({"id": [0]}))
    with Path(path, "_delta_log", f"{1:020}.json").open("w") as stream:
        for index in range(1, file_count):
            bounds = {"minValues": {"id": index}, "maxValues": {"id": index}, "nullCount": {"id": 0}}
            action = {"path": f"{index}.parquet", "size": 500, "modificationTime": 0, "dataChange": True}
            action |= {"partitionValues": {}, "stats": json.dumps({"numRecords": 1, **bounds})}
            print(json.dumps({"add": action}), file=stream)
    deltalake.DeltaTable(path).create_checkpoint()


def compare_engines(title, functions, get_arguments, run_count):
    """Print the median times. The engines alternate, and the first run of each is untimed."""
    samples, results = [[], []], []
    for _ in range(run_count + 1):
        for function, engine_samples in zip(functions, samples, strict=True):
            arguments, started_at = get_arguments(), time.perf_counter()
            results.append(function(*arguments))
            engine_samples.append(time.perf_counter() - started_at)
    if any(result != results[0] for result in results):
        raise click.ClickException(f"{title}: the results differ.")
    seconds, peer_seconds = (statistics.median(engine_samples[1:]) for engine_samples in samples)
    click.echo(
        f"{title}: Sparkish {seconds:.3f} s, delta-rs {peer_seconds:.3f} s, {peer_seconds / seconds:.2f}x"
    )


def compare_transfers(spark, directory, row_count, run_count):
    source, table = f"{directory}/source", f"{directory}/table"
    generate_rows(spark, 0, row_count, row_count // DAY_COUNT).write.parquet(source)
    write_with_sparkish(spark, source, table)
    compare_engines(
        f"Write of {row_count:,} rows",
        (write_with_sparkish, write_with_delta_rs),
        lambda: (spark, source, tempfile.mkdtemp(dir=directory)),
        run_count,
    )
    compare_engines(
        f"Aggregation of {row_count:,} rows", READERS, lambda: (spark, AGGREGATION, table), run_count
    )


def compare_lookups(spark, directory, file_count, run_count):
    table = f"{directory}/table"
    create_many_files(table, file_count)
    compare_engines(
        f"First look-up in {file_count:,} files",
        READERS,
        lambda: (spark, LOOKUP, shutil.copytree(table, f"{tempfile.mkdtemp(dir=directory)}/copy")),
        run_count,
    )
    compare_engines(
        f"Repeated look-up in {file_count:,} files", READERS, lambda: (spark, LOOKUP, table), run_count
    )


@click.command()
@click.option(
    "--rows", "row_counts", default=ROW_COUNTS, multiple=True, show_default=True, help="Table sizes."
)
@click.option(
    "--files", "file_counts", default=(100, 100_000), multiple=True, show_default=True, help="Files to prune."
)
@click.option("--runs", "run_count", default=3, show_default=True)
def main(row_counts, file_counts, run_count):
    spark = SparkSession.builder.master("local[*]").getOrCreate()
    for compare_size, sizes in (compare_transfers, row_counts), (compare_lookups, file_counts):
        for size in sizes:
            with tempfile.TemporaryDirectory(prefix="bench-") as directory:
                compare_size(spark, directory, size, run_count)
    spark.stop()


if __name__ == "__main__":
    main()
