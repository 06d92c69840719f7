"""The Delta and PostgreSQL examples in pods, against servers that listen only on the cluster's network."""

import gzip
import json
import re
import secrets
from contextlib import ExitStack

import deltalake
import pytest
import yaml

from tests.checkout import ROOT
from tests.e2e.support.apps import App
from tests.e2e.support.nodes import BRIDGE_ADDRESS, enter_cluster_network
from tests.sample_orders import check_exported_orders, create_orders_table
from tests.servers.databases import run_postgresql
from tests.servers.seaweedfs import run_seaweedfs

# Spark needs these. They must cause no warning.
DELTA_CONF = {
    "spark.jars.packages": "io.delta:delta-spark_2.13:4.0.0,org.apache.hadoop:hadoop-aws:3.4.1",
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
CUSTOMERS_HEADER = "customer_id,email,country,updated_at\n"


@pytest.fixture
def start_server(nodes):
    """Return a function that runs a server, such as `run_postgresql`, until the end of the test."""
    with ExitStack() as stack:

        def start_server(run_server):
            with enter_cluster_network():
                return stack.enter_context(run_server(BRIDGE_ADDRESS))

        yield start_server


@pytest.fixture
def s3_server(start_server, kube):
    """Return a server whose address and keys are in the Secret `s3`."""
    server = start_server(run_seaweedfs)
    create_secret(
        kube,
        "s3",
        AWS_ENDPOINT_URL=server.endpoint,
        AWS_DEFAULT_REGION=server.region,
        AWS_ACCESS_KEY_ID=server.access_key,
        AWS_SECRET_ACCESS_KEY=server.secret_key,
        AWS_EC2_METADATA_DISABLED="true",
    )
    return server


@pytest.fixture
def s3_bucket(s3_server):
    with enter_cluster_network():
        return s3_server.create_bucket()


def create_secret(kube, name, **values):
    kube.apply_objects(
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values}
    )


def submit_example(kube, name, *arguments, **spec):
    """Submit the example `name` under a unique name, with `arguments` and the other fields in `spec`."""
    example = yaml.safe_load((ROOT / "examples" / f"{name}.yaml").read_text())
    example["metadata"]["name"] += f"-{secrets.token_hex(2)}"
    example["spec"] |= {"arguments": list(arguments), **spec}
    kube.apply_objects(example)
    return App(kube, example["metadata"]["name"])


def download_bucket(server, bucket, directory):
    with enter_cluster_network():
        for key in server.list_keys(bucket):
            (directory / key).parent.mkdir(parents=True, exist_ok=True)
            (directory / key).write_bytes(server.read_object(bucket, key))


@pytest.mark.slow
def test_the_delta_example_merges_batches_and_ignores_a_repeated_one(kube, s3_server, s3_bucket, tmp_path):
    batches = {
        "first": "1,a@old,DE,2026-03-01 08:00:00\n2,b@old,FR,2026-03-01 08:00:00\n",
        "second": "2,b@mid,FR,2026-03-02 08:00:00\n2,b@new,,2026-03-02 09:00:00\n3,c@new,JP,2026-03-02\n",
    }
    with enter_cluster_network():
        for name, rows in batches.items():
            s3_server.client.put_object(Bucket=s3_bucket, Key=f"{name}/a.csv", Body=CUSTOMERS_HEADER + rows)

    for name, expected_line in [
        ("first", "2 customers, last updated at 2026-03-01 08:00:00"),
        ("second", "3 customers, last updated at 2026-03-02 09:00:00"),
        ("first", "3 customers, last updated at 2026-03-02 09:00:00"),
    ]:
        arguments = (f"s3a://{s3_bucket}/customers", f"s3a://{s3_bucket}/{name}")
        app = submit_example(kube, "delta-incremental-load", *arguments, sparkConf=DELTA_CONF, backoffLimit=0)
        driver_log = app.wait_for_output()
        assert expected_line in driver_log and "no effect" not in driver_log

    download_bucket(s3_server, s3_bucket, tmp_path)
    rows = deltalake.DeltaTable(tmp_path / "customers").to_pyarrow_table(engine="datafusion").to_pylist()
    assert sorted((row["customer_id"], row["email"], row["country"]) for row in rows) == [
        (1, "a@old", "DE"),
        (2, "b@new", None),
        (3, "c@new", "JP"),
    ]


@pytest.mark.slow
def test_the_postgresql_example_exports_orders_and_shows_no_password(
    kube, shared_release, start_server, s3_server, s3_bucket, tmp_path
):
    database = start_server(run_postgresql)
    with enter_cluster_network():
        create_orders_table(database)
    create_secret(kube, "postgres", username=database.user, password=database.password)

    conf = {"spark.eventLog.dir": f"s3a://{s3_bucket}/events", "spark.log.level": "INFO"}
    app = submit_example(
        kube, "postgres-to-parquet", database.url, f"s3a://{s3_bucket}/orders", sparkConf=conf
    )
    driver_log = app.wait_for_output()
    assert re.search(r"\|2026-03\| +\d+\|", driver_log)
    download_bucket(s3_server, s3_bucket, tmp_path)
    check_exported_orders(tmp_path / "orders")

    event_log_paths = (tmp_path / "events").glob("*/*.jsonl.gz")
    texts = {
        "the driver's log": driver_log,
        "the operator's log": shared_release.release.read_logs(),
        "the app": json.dumps(app.get_object()),
        "the pods and Events": json.dumps(kube.list_objects("pods,jobs,events")),
        "the event log": "".join(gzip.decompress(path.read_bytes()).decode() for path in event_log_paths),
    }
    for name, text in texts.items():
        assert app.name in text or text is driver_log, f"{name} does not mention the app"
        assert database.password not in text and s3_server.secret_key not in text, f"{name} has a secret"


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_one_task_reads_ten_million_rows_in_a_small_executor(kube, start_server):
    database = start_server(run_postgresql)
    login = {"user": database.user, "password": database.password}
    query = "SELECT n AS id, lpad(n::text, 200, '0') AS payload FROM generate_series(1, 10000000) AS n"
    source = f"""
        from pyspark.sql import SparkSession

        spark = SparkSession.builder.getOrCreate()
        rows = spark.read.format("jdbc").options(url={database.url!r}, query={query!r}, **{login!r}).load()
        print(tuple(rows.selectExpr("count(*)", "sum(id)", "sum(length(payload))").first()))
    """
    executor = {"instances": 1, "cores": 1, "memory": "512Mi"}
    # The rows have four times the executor's memory. Without retries, a single OOM kill fails the app.
    app = App.submit(kube, source, executor=executor, sparkConf={"spark.task.maxFailures": "1"})
    assert "(10000000, 50000005000000, 2000000000)" in app.wait_for_output(timeout=800)
