"""RDDs on S3, Azure and Google Cloud Storage, with the URLs and the keys that Spark's users write."""

import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from sparkish.storage.filesystem import resolve_url
from tests.servers.azurite import BLOB_HOST, DFS_HOST

LINES = [f"line {index}" for index in range(100)]


def check_round_trip(sc, url, server, container):
    """Save to `url`, which is `a b/out` in `container`, and read it with Sparkish and with `server`."""
    sc.parallelize(LINES, 2).saveAsTextFile(url)
    part_keys = [f"a b/out/part-0000{index}" for index in range(2)]
    assert server.list_keys(container) == ["a b/out/_SUCCESS", *part_keys]
    assert b"".join(server.read_object(container, key) for key in part_keys).decode().splitlines() == LINES
    assert sc.textFile(url, 5).collect() == LINES
    assert sc.wholeTextFiles(f"{url}/part-*0").keys().collect() == [f"{url}/part-00000"]


@pytest.mark.parametrize("scheme", ["s3", "s3a", "s3n"])
def test_s3_url(make_context, s3_server, s3_bucket, scheme):
    sc = make_context(conf=s3_server.conf)
    check_round_trip(sc, f"{scheme}://{s3_bucket}/a b/out", s3_server, s3_bucket)


@pytest.mark.parametrize(("scheme", "host"), [("abfss", DFS_HOST), ("wasbs", BLOB_HOST)])
def test_azure_url(make_context, azure_server, azure_container, scheme, host):
    sc = make_context(conf=azure_server.conf)
    check_round_trip(sc, f"{scheme}://{azure_container}@{host}/a b/out", azure_server, azure_container)


def test_gcs_url(make_context, gcs_server, gcs_bucket):
    check_round_trip(make_context(conf=gcs_server.conf), f"gs://{gcs_bucket}/a b/out", gcs_server, gcs_bucket)


def test_s3n_keys_through_the_hadoop_configuration(sc, s3_server, s3_bucket):
    configuration = sc._jsc.hadoopConfiguration()
    configuration.set("fs.s3a.endpoint", s3_server.endpoint)
    configuration.set("fs.s3n.awsAccessKeyId", s3_server.access_key)
    configuration.set("fs.s3n.awsSecretAccessKey", s3_server.secret_key)
    check_round_trip(sc, f"s3n://{s3_bucket}/a b/out", s3_server, s3_bucket)


def test_denied_s3_request_names_the_path_and_the_permission(s3_server, s3_bucket):
    conf = {**s3_server.conf, "spark.hadoop.fs.s3a.secret.key": "incorrect"}
    filesystem, path = resolve_url(f"s3a://{s3_bucket}/in/a.txt", conf)
    with pytest.raises(PermissionError, match=rf"s3://{s3_bucket}/in/a\.txt.*s3:ListBucket"):
        filesystem.get_status(path)


@pytest.mark.parametrize(
    ("url", "extra", "library"),
    [("s3a://data/x", "s3", "s3fs"), ("gs://data/x", "gcs", "gcsfs.core"), ("az://data/x", "azure", "adlfs")],
)
def test_missing_library_names_its_extra(monkeypatch, url, extra, library):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"sparkish.storage.remote.{extra}_client", raising=False)
    # These endpoints make the options differ from those of any cached client.
    names = ("s3a.endpoint", "gs.storage.root.url", "azure.abfs.endpoint")
    filesystem, path = resolve_url(url, {f"spark.hadoop.fs.{name}": "http://127.0.0.1:1/x" for name in names})
    with pytest.raises(ImportError, match=rf"install sparkish\[{extra}\]"):
        filesystem.get_status(path)


def test_denied_gcs_request_raises_permission_error():
    class DenyingHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(HTTPStatus.FORBIDDEN)

    with HTTPServer(("127.0.0.1", 0), DenyingHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        conf = {
            "spark.hadoop.fs.gs.auth.type": "UNAUTHENTICATED",
            "spark.hadoop.fs.gs.storage.root.url": f"http://127.0.0.1:{server.server_port}",
        }
        filesystem, path = resolve_url("gs://data/table", conf)
        try:
            with pytest.raises(PermissionError, match="Forbidden"):
                filesystem.list_directory(path)
        finally:
            server.shutdown()
