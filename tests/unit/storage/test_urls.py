"""A URL's account, user, host and port reach the client and stay in returned URLs. Only loopback is used."""

import gzip
import importlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
from fsspec.implementations.arrow import HadoopFileSystem
from fsspec.implementations.ftp import FTPFileSystem
from fsspec.implementations.webhdfs import WebHDFS

from sparkish.errors import MissingFileError
from sparkish.storage.filesystem import resolve_url
from sparkish.storage.formats.text import read_lines
from sparkish.storage.remote.fsspec_filesystem import FsspecFileSystem
from sparkish.storage.splits import Split
from sparkish.storage.urls import qualify_url, redact_url
from tests.unit.storage.helpers import create_lister


@pytest.fixture
def recording_clients(monkeypatch):
    """Replace each client with one that parses URLs as the real one does, and only records its options."""
    parsers = {"hdfs": HadoopFileSystem, "ftp": FTPFileSystem, "webhdfs": WebHDFS}
    for protocol, parser in parsers.items():

        class RecordingFileSystem(fsspec.AbstractFileSystem):
            _strip_protocol = staticmethod(parser._strip_protocol)
            _get_kwargs_from_urls = staticmethod(parser._get_kwargs_from_urls)

        monkeypatch.setitem(
            importlib.import_module("fsspec.registry")._registry, protocol, RecordingFileSystem
        )


def get_client_options(url, hadoop_conf=None):
    conf = {f"spark.hadoop.{name}": value for name, value in (hadoop_conf or {}).items()}
    filesystem, _ = resolve_url(url, conf)
    assert isinstance(filesystem, FsspecFileSystem)
    options = dict(filesystem.client.storage_options)
    del options["use_listings_cache"]
    return options


@pytest.mark.parametrize(
    ("url", "expected_path", "expected_options"),
    [
        ("hdfs://nn:8020/", "/", {"host": "nn", "port": 8020}),
        ("hdfs://etl@nn:8020/a/b?#.txt", "/a/b?#.txt", {"host": "nn", "port": 8020, "user": "etl"}),
        ("webhdfs://etl@nn:9870/a", "/a", {"host": "nn", "port": 9870, "user": "etl"}),
        (
            "ftp://me:s3%2Fcret@files:2121/a",
            "/a",
            {"host": "files", "port": 2121, "username": "me", "password": "s3/cret"},
        ),
    ],
)
def test_a_url_keeps_its_authority(recording_clients, url, expected_path, expected_options):
    filesystem, path = resolve_url(url, {})
    assert (path, get_client_options(url)) == (expected_path, expected_options)
    assert filesystem.get_url(path) == url.replace(":s3%2Fcret", "")
    assert get_client_options(filesystem.get_url(path)) == expected_options


def test_a_url_with_one_slash_is_not_a_local_path(recording_clients):
    filesystem, path = resolve_url("hdfs:/data/x", {})
    assert filesystem.get_url(path) == "hdfs:///data/x"


def test_the_default_file_system_qualifies_paths(monkeypatch):
    monkeypatch.setenv("HADOOP_USER_NAME", "etl")
    conf = {"spark.hadoop.fs.defaultFS": "hdfs://nn:8020/"}
    assert [qualify_url(url, conf) for url in ("/a", "a", "hdfs:///a", "file:/a", "hdfs://other/a")] == [
        "hdfs://nn:8020/a",
        "hdfs://nn:8020/user/etl/a",
        "hdfs://nn:8020/a",
        "file:/a",
        "hdfs://other/a",
    ]


@pytest.mark.parametrize("default_filesystem", ["file:///", "file:///tmp", "file:/"])
def test_a_local_default_filesystem_keeps_relative_paths(default_filesystem):
    assert qualify_url("a", {"spark.hadoop.fs.defaultFS": default_filesystem}) == "a"


def test_secrets_are_removed_from_urls():
    urls = "ftp://me:p@ss@files:21/a,https://files:8443/a@b?sig=secret,s3a://key:se/cret@bucket/a?"
    assert redact_url(urls) == "ftp://me@files:21/a,https://files:8443/a@b,s3a://key@bucket/a?"
    with pytest.raises(ValueError, match="cannot hold credentials") as error:
        resolve_url("s3a://key:se/cret@bucket/a", {})
    assert "se/cret" not in str(error.value)


@pytest.fixture
def http_address():
    content = gzip.compress(b"a\nb\n")

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            status = {"/data.gz?sig=token": 200, "/busy": 503}.get(self.path, 404)
            # me:secret
            self.send_response(status if self.headers["Authorization"] == "Basic bWU6c2VjcmV0" else 401)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_http_sends_the_login_and_reports_only_404_as_missing(http_address):
    lister = create_lister()
    (file,) = lister.list_files(f"http://me:secret@{http_address}/data.gz?sig=token")
    assert file.url == f"http://me@{http_address}/data.gz"
    assert list(read_lines(Split(file, 0, file.size), True)) == ["a", "b"]
    with pytest.raises(MissingFileError, match=f"http://me@{http_address}/absent$"):
        lister.list_files(f"http://me:secret@{http_address}/absent")
    with pytest.raises(OSError, match=f"http://me@{http_address}/busy: HTTP status 503"):
        lister.list_files(f"http://me:secret@{http_address}/busy")
