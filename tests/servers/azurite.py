"""Azurite: Microsoft's emulator of Azure Blob Storage, which verifies account keys and SAS tokens."""

import base64
import functools
import os
import secrets
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.servers.processes import LOOPBACK, choose_port, find_program, is_listening, run_server

ACCOUNT = "tests"
DFS_HOST = f"{ACCOUNT}.dfs.core.windows.net"
BLOB_HOST = f"{ACCOUNT}.blob.core.windows.net"


@dataclass(frozen=True)
class AzureServer:
    """The address and the account key of a running emulator, in the form that each client takes."""

    # `scheme://host:port`, without the account.
    endpoint: str
    account_key: str
    certificate_path: Path | None

    @property
    def endpoint_conf(self):
        """The Spark settings that direct the account's URLs to this server."""
        return {f"spark.hadoop.fs.azure.abfs.endpoint.{DFS_HOST}": self.endpoint}

    @property
    def conf(self):
        """`endpoint_conf`, and the account key."""
        return {**self.endpoint_conf, f"spark.hadoop.fs.azure.account.key.{DFS_HOST}": self.account_key}

    @property
    def storage_options(self):
        """The `storage_options` with which `deltalake` reads or writes `az://CONTAINER/PATH`."""
        return {
            "azure_storage_endpoint": f"{self.endpoint}/{ACCOUNT}",
            "azure_storage_account_name": ACCOUNT,
            "azure_storage_account_key": self.account_key,
            "azure_allow_http": "true",
        }

    @functools.cached_property
    def client(self):
        """A `BlobServiceClient`."""
        from azure.storage.blob import BlobServiceClient

        credential = {"account_name": ACCOUNT, "account_key": self.account_key}
        verification = {"connection_verify": str(self.certificate_path)} if self.certificate_path else {}
        return BlobServiceClient(f"{self.endpoint}/{ACCOUNT}", credential, **verification)

    def create_container(self):
        """Create a container with a unique name, and return the name."""
        return self.client.create_container(f"container-{secrets.token_hex(6)}").container_name

    def list_keys(self, container, prefix=""):
        return sorted(self.client.get_container_client(container).list_blob_names(name_starts_with=prefix))

    def read_object(self, container, key):
        return self.client.get_blob_client(container, key).download_blob().readall()


@contextmanager
def run_azurite(certificate_path=None):
    """Run an emulator on loopback, and yield its `AzureServer`.

    With `certificate_path`, from `write_certificate`, it serves HTTPS and accepts access tokens.
    """
    port, account_key = choose_port(), base64.b64encode(secrets.token_bytes(64)).decode()
    command = [find_program("azurite-blob"), "--blobHost", LOOPBACK, "--blobPort", port]
    command += ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
    if certificate_path:
        command += [
            "--cert",
            certificate_path,
            "--key",
            certificate_path.with_suffix(".key"),
            "--oauth",
            "basic",
        ]
    with (
        tempfile.TemporaryDirectory(prefix="azurite-") as directory,
        run_server(
            command,
            Path(directory, "server.log"),
            lambda: is_listening(port),
            cwd=directory,
            env={**os.environ, "AZURITE_ACCOUNTS": f"{ACCOUNT}:{account_key}"},
        ),
    ):
        scheme = "https" if certificate_path else "http"
        yield AzureServer(f"{scheme}://{LOOPBACK}:{port}", account_key, certificate_path)


@pytest.fixture(scope="session")
def azure_server():
    with run_azurite() as server:
        yield server


@pytest.fixture
def azure_container(azure_server):
    """Return the name of a new, empty container."""
    return azure_server.create_container()
