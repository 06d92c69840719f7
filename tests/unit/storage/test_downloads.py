"""Fetching scripts and dependencies from HTTP and FTP servers on loopback, and from storage URLs."""

import http.server
import socket
import socketserver
import threading
from contextlib import contextmanager
from pathlib import Path

import fsspec
import pytest

from sparkish.storage.downloads import expand_glob, fetch_dependencies, fetch_file


class HttpHandler(http.server.BaseHTTPRequestHandler):
    """Responds with the request's path. The response for `/truncated` lacks its last byte."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.path) + self.path.startswith("/truncated")))
        self.end_headers()
        self.wfile.write(self.path.encode())


class FtpHandler(socketserver.StreamRequestHandler):
    """Serves each file with its path as content. `truncated` lacks a byte, and `aborted` has no size."""

    def send_reply(self, text):
        self.wfile.write(f"{text}\r\n".encode())

    def handle(self):
        self.send_reply("220 ready")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
            for line in self.rfile:
                command, _, argument = line.decode().strip().partition(" ")
                if command == "RETR":
                    self.send_reply("150 sending")
                    with listener.accept()[0] as connection:
                        connection.sendall(argument.encode())
                size = len(argument) + (argument == "truncated")
                replies = {
                    "USER": "331 password required",
                    "PASS": "230 logged in" if argument == "s@cret" else "530 login failed",
                    "PASV": f"227 (127,0,0,1,{port >> 8},{port & 255})",
                    "SIZE": "502 not implemented" if argument == "aborted" else f"213 {size}",
                    "RETR": "426 aborted" if argument == "aborted" else "226 done",
                }
                self.send_reply(replies.get(command, "200 ok"))


@contextmanager
def serve_one_request(scheme):
    with socketserver.TCPServer(("127.0.0.1", 0), FtpHandler if scheme == "ftp" else HttpHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield f"{scheme}://user:s%40cret@127.0.0.1:{server.server_address[1]}"


@pytest.mark.parametrize(
    ("scheme", "path", "name", "content"),
    [
        ("http", "/a%20b?v=1#fragment", "a b", "/a%20b?v=1"),
        ("http", "/a é", "a é", "/a%20%C3%A9"),
        ("ftp", "/pub/a%20b", "a b", "pub/a b"),
    ],
)
def test_a_download_has_the_decoded_name(tmp_path, scheme, path, name, content):
    with serve_one_request(scheme) as url:
        (local_path,) = map(Path, fetch_dependencies([url + path], str(tmp_path), {}))
    assert (local_path.name, local_path.read_text()) == (name, content)


@pytest.mark.parametrize(
    ("scheme", "name"), [("http", "truncated"), ("ftp", "truncated"), ("ftp", "aborted")]
)
def test_the_error_for_an_incomplete_download_omits_credentials(tmp_path, scheme, name):
    expected = rf"^{scheme}://127.0.0.1:\d+/{name} could not be read .*(ended|426)"
    with serve_one_request(scheme) as url, pytest.raises(OSError, match=expected) as raised:
        fetch_file(f"{url}/{name}?token=cret", str(tmp_path), {})
    assert "cret" not in str(raised.value)


def test_storage_urls_accept_encoded_paths_globs_and_aliases(tmp_path):
    root = f"memory://{tmp_path.name}"
    for name in ("a b.txt", "c#%20.txt", "d%20e.csv"):
        fsspec.filesystem("memory").pipe(f"{root}/{name}", b"content")
    locations = [f"{root}/a%20b.txt#x%20y", f"{root}/*.txt", f"{root}/d%20e.csv"]
    names = [Path(path).name for path in fetch_dependencies(locations, str(tmp_path), {})]
    assert names == ["a b.txt#x y", "a b.txt", "c#%20.txt", "d%20e.csv"]


def test_a_glob_must_match_and_an_alias_must_be_unambiguous(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"\*\.txt matches no file"):
        expand_glob(f"{tmp_path}/*.txt", {})
    for name in ("a.txt", "b.txt"):
        (tmp_path / name).touch()
    with pytest.raises(ValueError, match="matches 2 files"):
        expand_glob(f"{tmp_path}/*.txt#alias", {})
