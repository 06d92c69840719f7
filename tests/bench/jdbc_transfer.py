"""Measures writing a table to a database, and copying it to Parquet in one task, against PySpark.

python -m tests.bench.jdbc_transfer

It needs the PySpark of `scripts/test-oracle`, and Debian's libpostgresql-jdbc-java and libmariadb-java.
CPU time excludes the database's. Peak RSS is the sum over the executor's processes, or that of the JVM.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from tests.bench.local_runner import PROGRAMS_DIRECTORY
from tests.checkout import ROOT
from tests.servers.databases import run_mariadb, run_postgresql

PROGRAM = PROGRAMS_DIRECTORY / "jdbc_workloads.py"
SERVERS = {"postgresql": run_postgresql, "mariadb": run_mariadb}
SPARKISH_CONF = {"spark.master": "local-cluster[1,2,512]"}
PYSPARK_CONF = {
    "spark.master": "local[2]",
    "spark.ui.enabled": "false",
    "spark.driver.extraClassPath": "/usr/share/java/postgresql.jar:/usr/share/java/mariadb-java-client.jar",
}
# Without these, Spark's drivers hold a whole result in memory, and insert one row per statement.
PYSPARK_OPTIONS = {
    "postgresql": {"driver": "org.postgresql.Driver", "reWriteBatchedInserts": "true"},
    "mariadb": {"driver": "org.mariadb.jdbc.Driver", "rewriteBatchedStatements": "true"},
}
PYSPARK_BATCH_OPTIONS = {"fetchsize": "10000", "batchsize": "10000"}


def run_engine(launcher, conf, options, row_counts):
    with tempfile.TemporaryDirectory() as directory:
        arguments = {
            "conf": conf,
            "options": options,
            "row_counts": row_counts,
            "directory": f"{directory}/rows",
        }
        result = subprocess.run(
            [*launcher, PROGRAM],
            input=json.dumps(arguments),
            capture_output=True,
            text=True,
            cwd=directory,
            env=os.environ | {"SPARK_LOCAL_IP": "127.0.0.1", "TZ": "UTC"},
        )
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads(result.stdout.splitlines()[-1])


@click.command()
@click.option("--rows", "row_counts", default=(1_000, 10_000_000), multiple=True, show_default=True)
@click.option(
    "--database", "server_names", type=click.Choice(list(SERVERS)), multiple=True, default=list(SERVERS)
)
@click.option(
    "--pyspark-python", default=str(ROOT / ".venv-oracle/bin/python"), help="An interpreter with PySpark."
)
def main(row_counts, server_names, pyspark_python):
    print("| Database | Rows | Action | Sparkish | PySpark | Speedup |\n|---|---|---|---|---|---|")
    for name in server_names:
        with SERVERS[name]() as server:
            options = server.create_database().build_options(dbtable="orders", sslmode="disable")
            launcher = [
                Path(sys.executable).with_name("sparkish"),
                "run",
                "--master",
                SPARKISH_CONF["spark.master"],
            ]
            own_results = run_engine(launcher, SPARKISH_CONF, options, row_counts)
            peer_options = options | PYSPARK_OPTIONS[name] | PYSPARK_BATCH_OPTIONS
            peer_results = run_engine([pyspark_python], PYSPARK_CONF, peer_options, row_counts)
        for row_count, own, peer in zip(row_counts, own_results, peer_results, strict=True):
            assert own["checksum"] == peer["checksum"], "the engines copied different rows"
            for action in "read", "write":
                cells = [
                    "{seconds:.2f} s, {cpu_seconds:.1f} CPU s, {peak_mib:.0f} MiB".format(**results[action])
                    for results in (own, peer)
                ]
                speedup = peer[action]["seconds"] / own[action]["seconds"]
                print(f"| {name} | {row_count:,} | {action} | {' | '.join(cells)} | {speedup:.1f}x |")


if __name__ == "__main__":
    main()
