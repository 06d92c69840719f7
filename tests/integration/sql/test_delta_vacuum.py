"""`VACUUM` on S3, where a key can be a prefix of others, and one object has several URLs."""

import json
import time
from types import SimpleNamespace

from sparkish import SparkSession
from sparkish.sql.statements.maintenance import versions


def test_vacuum_deletes_only_unused_objects(make_context, s3_server, s3_bucket, monkeypatch):
    spark = SparkSession(make_context("local[1]", s3_server.conf))
    url, client = f"s3a://{s3_bucket}/t", s3_server.client
    # Some tools mark a directory with an empty object of the same name.
    client.put_object(Bucket=s3_bucket, Key="t/p=0", Body=b"")
    spark.range(0, 3, 1, 1).selectExpr("id", "id AS p").write.format("delta").partitionBy("p").save(url)
    spark.sql(f"DELETE FROM delta.`{url}` WHERE p = 2")
    commit_key = f"t/_delta_log/{0:020}.json"
    actions = [json.loads(line) for line in s3_server.read_object(s3_bucket, commit_key).splitlines()]
    for file in (action["add"] for action in actions if "add" in action):
        if file["path"].startswith("p=1/"):
            file["path"] = f"s3://{s3_bucket}/t/{file['path']}"
    client.put_object(Bucket=s3_bucket, Key=commit_key, Body="\n".join(map(json.dumps, actions)).encode())

    monkeypatch.setattr(versions, "time", SimpleNamespace(time=lambda: time.time() + 8 * 86_400))
    spark.sql(f"VACUUM delta.`{url}`")

    keys = [key for key in s3_server.list_keys(s3_bucket, "t/p=") if key.endswith(".parquet")]
    assert sorted(key.split("/")[1] for key in keys) == ["p=0", "p=1"]
    assert sorted(spark.read.format("delta").load(url).collect()) == [(0, 0), (1, 1)]
