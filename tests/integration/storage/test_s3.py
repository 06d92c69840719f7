"""Storage against an S3-compatible server that this module starts on loopback."""

import gzip
import os
import signal
from pathlib import Path

import boto3
import pytest

from sparkish import SparkConf, SparkContext, SparkFiles
from sparkish.errors import JobError, OutputError
from sparkish.storage.committer import OutputCommitter
from sparkish.storage.filesystem import resolve_url
from sparkish.storage.output_layout import AppAttempt
from tests.unit.storage.helpers import create_task


@pytest.fixture(scope="module")
def bucket(s3_server):
    resource = boto3.resource(
        "s3",
        endpoint_url=s3_server.endpoint,
        region_name=s3_server.region,
        aws_access_key_id=s3_server.access_key,
        aws_secret_access_key=s3_server.secret_key,
    )
    return resource.create_bucket(Bucket="data")


@pytest.fixture(scope="module")
def sc(s3_server, bucket):
    with SparkContext("local[1]", conf=SparkConf().setAll(s3_server.conf.items())) as context:
        yield context


def list_keys(bucket, prefix):
    return [item.key.removeprefix(prefix) for item in bucket.objects.filter(Prefix=prefix)]


def test_directories_globs_and_splits_are_read(sc, bucket):
    lines = [f"line {number}" for number in range(3000)]
    objects = {
        "in/": b"",
        "in/_SUCCESS": b"x",
        "in/a b.txt": "\r\n".join(lines).encode(),
        "in/b.gz": gzip.compress(b"compressed\n"),
        "input/other": b"other\n",
    }
    for key, body in objects.items():
        bucket.put_object(Key=key, Body=body)
    assert sc.textFile("s3a://data/in/", 5).collect() == [*lines, "compressed"]
    assert sc.textFile("s3://data/*/*.gz,s3a://data/input/other").collect() == ["compressed", "other"]
    assert sc.wholeTextFiles("s3a://data/input").collect() == [("s3a://data/input/other", "other\n")]
    with pytest.raises(FileNotFoundError, match=r"s3a://data/i$"):
        sc.textFile("s3a://data/i").count()

    sc.addFile("s3a://data/input", recursive=True)
    assert sc.range(1).map(lambda _: Path(SparkFiles.get("input/other")).read_text()).collect() == ["other\n"]


def test_output_is_committed_once(sc, bucket):
    bucket.put_object(Key="out1/keep", Body=b"x")
    with pytest.raises(ZeroDivisionError):
        sc.range(3, numSlices=3).map(lambda number: 1 / (number - 2)).saveAsTextFile("s3a://data/out[1]")
    assert list_keys(bucket, "out") == ["1/keep"]

    sc.range(100, numSlices=2).saveAsPickleFile("s3a://data/out[1]")
    with pytest.raises(FileExistsError):
        sc.range(1).saveAsTextFile("s3a://data/out[1]")
    assert list_keys(bucket, "out[1]/") == ["_SUCCESS", "part-00000", "part-00001"]
    assert sc.pickleFile(r"s3a://data/out\[1]").collect() == list(range(100))


def test_a_task_that_is_killed_during_a_write_leaves_no_multipart_upload(sc, bucket):
    def generate_rows_and_crash(_):
        yield from ["x" * (1 << 20)] * 20
        os.kill(os.getpid(), signal.SIGKILL)

    other_upload = bucket.Object("killed-not/part").initiate_multipart_upload()
    with pytest.raises(JobError, match="SIGKILL"):
        sc.range(1).flatMap(generate_rows_and_crash).saveAsTextFile("s3a://data/killed")
    assert [upload.id for upload in bucket.multipart_uploads.all()] == [other_upload.id]
    other_upload.abort()


def test_a_later_attempt_fences_an_earlier_one(sc, bucket):
    filesystem, directory = resolve_url("s3a://data/fenced", sc._driver.conf)
    old_committer, new_committer = (
        OutputCommitter(filesystem, directory, AppAttempt("app", attempt)) for attempt in (1, 2)
    )
    old_committer.setup_job()
    staged_part = old_committer.write_part(create_task(0), "", [b"old"])

    def generate_blocks_and_supersede():
        yield b"old"
        new_committer.setup_job()
        new_committer.commit_job([new_committer.write_part(create_task(0), "", [b"new"])])

    with pytest.raises(OutputError, match="later attempt"):
        old_committer.write_part(create_task(1), "", generate_blocks_and_supersede())
    with pytest.raises(OutputError, match="later attempt"):
        old_committer.commit_job([staged_part])
    old_committer.abort_job()
    assert list_keys(bucket, "fenced/") == ["_SUCCESS", "part-00000"]
    assert sc.textFile("s3a://data/fenced").collect() == ["new"]
