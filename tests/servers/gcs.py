"""gcp-storage-emulator, which emulates the JSON API of Google Cloud Storage.

It checks no credentials, ignores preconditions such as `ifGenerationMatch`, and cannot list objects through
the XML API, which `deltalake` uses.
"""

import json
import secrets
import sys
import tempfile
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.servers.processes import LOOPBACK, choose_port, is_listening, run_server


@dataclass(frozen=True)
class GcsServer:
    endpoint: str

    @property
    def conf(self):
        """The Spark settings for this server."""
        return {
            "spark.hadoop.fs.gs.storage.root.url": self.endpoint,
            "spark.hadoop.fs.gs.auth.type": "UNAUTHENTICATED",
        }

    def create_bucket(self):
        """Create a bucket with a unique name, and return the name."""
        bucket = f"bucket-{secrets.token_hex(6)}"
        self._send_request("/storage/v1/b", json.dumps({"name": bucket}).encode())
        return bucket

    def list_keys(self, bucket, prefix=""):
        listing = json.loads(self._send_request(f"/storage/v1/b/{bucket}/o"))
        return sorted(item["name"] for item in listing.get("items", ()) if item["name"].startswith(prefix))

    def read_object(self, bucket, key):
        return self._send_request(f"/download/storage/v1/b/{bucket}/o/{quote(key, safe='')}?alt=media")

    def _send_request(self, path, body=None):
        request = urllib.request.Request(self.endpoint + path, body, {"Content-Type": "application/json"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.read()


@contextmanager
def run_gcs_emulator():
    """Run an emulator on loopback, and yield its `GcsServer`."""
    port = choose_port()
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--in-memory"]
    command += ["--host", LOOPBACK, "--port", port]
    with (
        tempfile.TemporaryDirectory(prefix="gcs-") as directory,
        run_server(command, Path(directory, "server.log"), lambda: is_listening(port), cwd=directory),
    ):
        yield GcsServer(f"http://{LOOPBACK}:{port}")


@pytest.fixture(scope="session")
def gcs_server():
    with run_gcs_emulator() as server:
        yield server


@pytest.fixture
def gcs_bucket(gcs_server):
    """Return the name of a new, empty bucket."""
    return gcs_server.create_bucket()
