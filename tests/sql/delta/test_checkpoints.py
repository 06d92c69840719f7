"""What checkpoints and log cleanup keep of a log that another engine wrote."""

import os
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.sql.delta import logs


def create_old_table(path, properties):
    """Write two 100-day-old commits. The second removes a file, and the next one gets a checkpoint."""
    seconds = int(time.time()) - 100 * 86_400
    actions = logs.build_table_actions(
        [logs.build_field("id")],
        ["deletionVectors"],
        ["domainMetadata"],
        (),
        {"delta.checkpointInterval": "2", **properties},
    )
    vector = logs.write_deletion_vector(path, "u", [1])
    actions += [
        logs.write_data_file(
            path, "kept", pa.table({"id": [1, 2]}), stats='{"numRecords":2}', deletionVector=vector
        ),
        logs.write_data_file(path, "removed", pa.table({"id": [3]})),
        {"txn": {"appId": "app", "version": 3}},
        {"domainMetadata": {"domain": "custom", "configuration": "{}", "removed": False}},
    ]
    logs.write_commit(path, 0, actions)
    logs.write_commit(
        path, 1, [{"remove": {"path": "removed", "dataChange": True, "deletionTimestamp": seconds * 1000}}]
    )
    for version in (0, 1):
        os.utime(logs.get_commit_path(path, version), (seconds, seconds))


def get_checkpoint_path(path):
    return logs.get_commit_path(path, 2).with_suffix(".checkpoint.parquet")


def test_checkpoint_keeps_the_state_of_expired_commits(spark, path):
    create_old_table(path, {"delta.deletedFileRetentionDuration": "interval 365 days"})
    logs.write_delta(spark.range(1), path)
    assert not logs.get_commit_path(path, 0).exists()
    with get_checkpoint_path(path).open("rb") as stream:
        checkpoint = pq.read_table(stream)
    assert [action["path"] for action in checkpoint["remove"].drop_null().to_pylist()] == ["removed"]
    assert [action["domain"] for action in checkpoint["domainMetadata"].drop_null().to_pylist()] == ["custom"]
    logs.write_delta(spark.range(1), path, txnAppId="app", txnVersion=3)
    assert logs.collect_sorted(logs.read_delta(spark, path)) == [(0,), (1,)]


@pytest.mark.parametrize(
    ("duration", "is_expired"),
    [
        ("interval 365 days", False),
        ("365 days", False),
        ("INTERVAL 365 DAYS", False),
        ("interval 1 week 358 days", False),
        ("30 days", True),
    ],
)
def test_cleanup_honours_each_spelling_of_the_log_retention(spark, path, duration, is_expired):
    create_old_table(path, {"delta.logRetentionDuration": duration})
    logs.write_delta(spark.range(1), path)
    assert get_checkpoint_path(path).exists()
    assert logs.get_commit_path(path, 0).exists() != is_expired


def test_checkpoint_that_would_lose_a_tombstone_is_skipped(spark, path, caplog):
    create_old_table(path, {"delta.deletedFileRetentionDuration": "365 days"})
    logs.write_delta(spark.range(1), path)
    assert not get_checkpoint_path(path).exists()
    assert "cannot parse delta.deletedFileRetentionDuration='365 days'" in caplog.text


@pytest.mark.parametrize(
    "properties",
    [
        {"delta.enableTypeWidening": "true", "delta.enableChangeDataFeed": "true"},
        {"delta.enableInCommitTimestamps": "true", "delta.columnMapping.mode": "id"},
        {"delta.checkpointPolicy": "v2", "delta.columnMapping.mode": "name"},
    ],
)
def test_table_with_features_is_read_from_its_checkpoint(spark, path, properties):
    for row_id in range(3):
        frame = spark.sql(f"SELECT {row_id} AS id, TIMESTAMP'2024-01-02 03:04:05' AS p")
        logs.write_delta(frame, path, partition_by=["p"], **properties, **{"delta.checkpointInterval": 2})
    for version in (0, 1):
        logs.get_commit_path(path, version).unlink()
    result = logs.read_delta(spark, path).filter("id = 1")
    assert logs.collect_sorted(result.selectExpr("id", "string(p)")) == [(1, "2024-01-02 03:04:05")]
