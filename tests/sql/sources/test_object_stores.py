"""DataFrames on Azure and Google Cloud Storage, with keys that are set at run time."""

import io

import pytest
from pyarrow import parquet

from tests.servers.azurite import DFS_HOST

ROWS = [(1, "a b"), (2, "100%/?#é"), (3, None)]


@pytest.fixture
def set_keys(spark):
    """Return a function that sets `spark.hadoop.*` keys without that prefix, until the end of the test."""
    keys = []

    def set_keys(conf):
        for key, value in conf.items():
            keys.append(key.removeprefix("spark.hadoop."))
            spark.conf.set(keys[-1], value)

    yield set_keys
    for key in keys:
        spark.conf.unset(key)


@pytest.mark.parametrize(
    ("store", "url_template"), [("azure", f"abfss://{{}}@{DFS_HOST}/t"), ("gcs", "gs://{}/t")]
)
def test_partitioned_round_trip(spark, set_keys, request, store, url_template):
    server = request.getfixturevalue(f"{store}_server")
    container = request.getfixturevalue("azure_container" if store == "azure" else "gcs_bucket")
    url = url_template.format(container)
    set_keys(server.conf)
    writer = spark.createDataFrame(ROWS, "id long, name string").write.partitionBy("name")
    writer.parquet(url)
    writer.parquet(url, mode="overwrite")

    assert sorted(map(tuple, spark.read.parquet(url).collect())) == ROWS
    keys = [key for key in server.list_keys(container) if key != "t/_SUCCESS"]
    tables = [parquet.read_table(io.BytesIO(server.read_object(container, key))) for key in keys]
    assert {key.split("/")[1]: table["id"].to_pylist() for key, table in zip(keys, tables, strict=True)} == {
        "name=a b": [1],
        "name=100%25%2F%3F%23é": [2],
        "name=__HIVE_DEFAULT_PARTITION__": [3],
    }


def test_set_redacts_secrets(spark, set_keys):
    key = f"fs.azure.account.key.{DFS_HOST}"
    set_keys({key: "secret-value"})
    for statement in ("SET", f"SET {key}"):
        assert dict(spark.sql(statement).collect())[key] == "*********(redacted)"
    assert spark.conf.get(key) == "secret-value"
